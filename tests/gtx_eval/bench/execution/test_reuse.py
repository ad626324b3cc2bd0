"""Which results a run reuses, and which it computes again."""

import functools
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import gtx_eval
from conversion.add import add_series
from gtx_eval.bench.execution.devices import resolve_device
from tests.small_runs import get_cache_mtimes, get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")


class ScaledLinear(nn.Module):
    scale = 1.0

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(80, 1)

    def forward(self, inputs):
        return self.linear(inputs.flatten(1) * self.scale)


class ConstantMethod:
    def __init__(self):
        self.level = 1.0
        self.sample_count = 0
        self.sample_limit = None

    def __call__(self, model, inputs, target):
        if self.sample_count == self.sample_limit:
            raise KeyboardInterrupt
        self.sample_count += len(inputs)
        return torch.full_like(inputs, self.level)


def get_reused_counts(run):
    entries = [jobs for jobs in run.record.reused if jobs.stage in ("training", "quality", "probe", "attribution")]
    return {jobs.method or jobs.stage: jobs.reused_count for jobs in entries}


def test_run_computes_only_new_or_corrupt_results(demo_data, tmp_path):
    run_small_benchmark(demo_data, tmp_path)
    mtimes = get_cache_mtimes(tmp_path)
    expected = run_small_benchmark(demo_data, tmp_path, methods=["grad", "intg"])
    assert get_metric_value(expected, "intg", "completeness_error") >= 0
    assert mtimes.items() < get_cache_mtimes(tmp_path).items()
    assert get_reused_counts(expected) == {"training": 1, "quality": 1, "grad": 1}
    grad_stages = {jobs.stage for jobs in expected.record.reused if jobs.method == "grad"}
    assert grad_stages == {"attribution", "randomization", "deletion"}
    for index, path in enumerate(tmp_path.glob("*/*.safetensors")):
        content = path.read_bytes()
        path.write_bytes(content[:50] if index % 2 else content[:-1] + bytes([content[-1] ^ 1]))
    actual = run_small_benchmark(demo_data, tmp_path, methods=["grad", "intg"])
    pd.testing.assert_frame_equal(actual.results, expected.results, check_exact=True)


@pytest.mark.parametrize(
    "change", [{"train_steps": 31}, {"window": 9}, {"steps": 3, "max_steps": 3}, {"split": "validation"}]
)
def test_run_matches_empty_directory_when_setting_changes(demo_data, tmp_path, change):
    earlier = run_small_benchmark(demo_data, tmp_path / "used", methods=["intg"])
    repeated = run_small_benchmark(demo_data, tmp_path / "used", methods=["intg"], **change)
    assert repeated.results.equals(
        run_small_benchmark(demo_data, tmp_path / "empty", methods=["intg"], **change).results
    )
    assert not repeated.results.equals(earlier.results)


def test_run_recomputes_everything_when_data_changes(tmp_path):
    rows = np.arange(600)
    masks = np.column_stack([rows % 20 > 14, rows < 0])
    runs = []
    for seed in (0, 1):
        readings = np.random.default_rng(seed).normal(size=masks.shape) + masks
        add_series("own", readings, label=masks.any(1), masks=masks, group=rows // 20, out=tmp_path / "gtx")
        runs.append(run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "own", window=4))
    assert not runs[1].record.reused
    assert get_metric_value(runs[0], "grad", "mass_accuracy") != get_metric_value(runs[1], "grad", "mass_accuracy")


def test_run_recomputes_user_method_when_imported_module_changes(demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_method.py").write_text("def explain(m, x, t):\n    from own_helper import f\n    return f(x)\n")
    maps = []
    mtimes = []
    for expression in ("x", "x", "x * 0 + 1"):
        (tmp_path / "own_helper.py").write_text(f"def f(x):\n    return {expression}\n")
        for name in ("own_method", "own_helper"):
            sys.modules.pop(name, None)
        maps.append(
            np.array(run_small_benchmark(demo_data, "run", methods=["own_method:explain"]).maps("own_method:explain"))
        )
        mtimes.append(get_cache_mtimes(tmp_path / "run"))
    assert mtimes[0] == mtimes[1]
    assert not (maps[0] == 1).all()
    assert (maps[2] == 1).all()


def test_run_recomputes_closure_and_partial_when_value_changes(demo_data, tmp_path):
    def fill(model, inputs, target, level):
        return torch.full_like(inputs, level)

    def make_closure(level):
        return lambda model, inputs, target: torch.full_like(inputs, level)

    for level in (1, 2):
        methods = {"closure": make_closure(level), "partial": functools.partial(fill, level=level)}
        run = run_small_benchmark(demo_data, tmp_path, methods=methods)
        assert np.unique(run.maps("closure") + run.maps("partial")) == [level]
        assert run.record.models["lstm"].methods["partial"].identity.arguments == {"level": level}
    assert get_metric_value(run, "closure", "f1") == pytest.approx(get_metric_value(run, "closure", "f1_chance"))


def test_run_recomputes_user_method_and_keeps_earlier_maps_when_environment_changes(demo_data, tmp_path, monkeypatch):
    def fill(model, inputs, target):
        return torch.full_like(inputs, float(os.environ["FILL_LEVEL"]))

    runs = []
    for level in ("1", "2"):
        monkeypatch.setenv("FILL_LEVEL", level)
        runs.append(run_small_benchmark(demo_data, tmp_path, models="lr", methods={"fill": fill, "grad": "grad"}))
    assert [np.unique(run.maps("fill")).tolist() for run in runs] == [[1], [2]]
    assert [get_reused_counts(run) for run in runs] == [{}, {"training": 1, "quality": 1, "grad": 1}]
    first_methods, second_methods = (run.record.models["lr"].methods for run in runs)
    assert first_methods["fill"].identity != second_methods["fill"].identity
    assert first_methods["grad"].identity == second_methods["grad"].identity
    assert not list(tmp_path.glob("*/*.provisional"))


@pytest.mark.parametrize(("level", "expected_reused_count"), [(1.0, 1), (2.0, 0)])
def test_run_resumes_user_method_only_when_recomputed_chunk_matches(demo_data, tmp_path, level, expected_reused_count):
    method = ConstantMethod()
    options = {"models": "lr", "methods": {"constant": method}, "samples": 70, "faithfulness_samples": 0}
    method.sample_limit = 64
    with pytest.raises(KeyboardInterrupt):
        run_small_benchmark(demo_data, tmp_path, **options)
    method.sample_limit = None
    method.sample_count = 0
    method.level = level
    run = run_small_benchmark(demo_data, tmp_path, **options)
    assert method.sample_count == 70 - 32 * expected_reused_count
    assert get_reused_counts(run).get("constant", 0) == expected_reused_count
    assert np.unique(run.maps("constant")).tolist() == [level]


@pytest.mark.parametrize("is_trained", [False, True])
def test_run_recomputes_user_model_when_class_attribute_changes(demo_data, tmp_path, monkeypatch, is_trained):
    models = {"scaled": ScaledLinear() if is_trained else lambda: ScaledLinear()}
    earlier = run_small_benchmark(demo_data, tmp_path / "used", models=models)
    earlier_maps = np.array(earlier.maps("grad"))
    earlier_mtimes = get_cache_mtimes(tmp_path / "used")
    monkeypatch.setattr(ScaledLinear, "scale", -3.0)
    repeated = run_small_benchmark(demo_data, tmp_path / "used", models=models)
    expected = run_small_benchmark(demo_data, tmp_path / "empty", models=models)
    assert not repeated.failures
    assert repeated.results.equals(expected.results)
    np.testing.assert_array_equal(repeated.maps("grad"), expected.maps("grad"))
    assert not np.allclose(repeated.maps("grad"), earlier_maps)
    assert earlier_mtimes.items() < get_cache_mtimes(tmp_path / "used").items()
    assert repeated.record.models["scaled"].code != earlier.record.models["scaled"].code


def test_run_keys_results_by_resolved_device(demo_data, tmp_path):
    device = resolve_device("auto")
    assert run_small_benchmark(demo_data, tmp_path, models="lr").record.device == device
    assert len(get_reused_counts(run_small_benchmark(demo_data, tmp_path, models="lr", device=device))) == 3
    assert not get_reused_counts(run_small_benchmark(demo_data, tmp_path, models="lr", device="cpu:0"))


def test_run_reuses_results_when_dataset_directory_moves(demo_data, tmp_path):
    run_small_benchmark(demo_data, tmp_path / "run", models="lr")
    copied_data = shutil.copytree(demo_data, tmp_path / "copy")
    assert len(get_reused_counts(run_small_benchmark(copied_data, tmp_path / "run", models="lr"))) == 3


def test_maps_names_cache_file_when_cache_is_deleted(demo_data, tmp_path):
    maps = run_small_benchmark(demo_data, tmp_path, models="lr").maps("grad")
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(ValueError, match="cache file is missing or corrupt; repeat the run"):
        gtx_eval.load_run(tmp_path).maps("grad")
    np.testing.assert_array_equal(run_small_benchmark(demo_data, tmp_path, models="lr").maps("grad"), maps)
