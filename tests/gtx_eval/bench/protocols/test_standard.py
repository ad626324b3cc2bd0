"""Complete runs of `gtx run`, on data small enough for a test."""

import gc
import json
import random
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import Saliency
from sklearn.metrics import average_precision_score, precision_recall_curve
from torch import nn

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_series
from gtx_eval.results.files import lock_directory
from tests.small_runs import get_cache_mtimes, get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")


def build_linear_model(input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), 1))


def test_run_matches_captum_and_scikit_learn_on_stored_masks(demo_data, tmp_path):
    run_small_benchmark(demo_data, tmp_path, samples=20)
    run = gtx_eval.load_run(tmp_path)
    windows = hub_datasets.windows(hub_datasets.load("demo", demo_data)["test"], 8)
    batch = windows[pd.Index(windows.ids).get_indexer(run.samples()["ids"])]
    model = run.model()
    assert batch["explanation"][:, -1].any(1).all()
    saliency = Saliency(lambda inputs: model(inputs).diff()[:, 0] / 2)
    gradients = saliency.attribute(torch.tensor(batch["x"], requires_grad=True), abs=False)
    np.testing.assert_allclose(run.maps("grad"), gradients.abs(), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(run.maps("grad", signed=True), gradients, rtol=1e-3, atol=1e-5)

    ground_truth = batch["explanation"].ravel()
    scores = np.ravel(run.maps("grad"))
    precision, recall, _ = precision_recall_curve(ground_truth, scores)
    assert get_metric_value(run, "grad", "f1") == pytest.approx(
        np.max(2 * precision * recall / (precision + recall + 1e-300))
    )
    assert get_metric_value(run, "grad", "average_precision") == pytest.approx(
        average_precision_score(ground_truth, scores)
    )
    assert get_metric_value(run, "grad", "n_groups") == len(set(batch["group"]))
    assert (
        get_metric_value(run, "grad", "f1", "ci_low")
        < get_metric_value(run, "grad", "f1")
        < get_metric_value(run, "grad", "f1", "ci_high")
    )
    assert set(run.results["method"]) == {"model", "grad", "random", "deviation", "recent_deviation"}


def test_run_depends_on_seed_and_not_on_other_models_or_methods(demo_data, tmp_path):
    alone = run_small_benchmark(demo_data, tmp_path / "a", methods=["lime"]).results
    combined = run_small_benchmark(
        demo_data, tmp_path / "b", models=["lr", "lstm"], methods=["gradient_shap", "lime"]
    ).results
    combined = combined.query("model == 'lstm' and method != 'gradient_shap'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, combined, check_exact=True)
    assert not alone.equals(run_small_benchmark(demo_data, tmp_path / "a", methods=["lime"], seed=1).results)


def test_run_leaves_process_state_unchanged(demo_data, tmp_path, monkeypatch):
    def capture_state():
        cudnn = torch.backends.cudnn
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state()[1].tolist(),
            "torch": torch.get_rng_state().tolist(),
            "cudnn": (cudnn.enabled, cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32),
            "path": list(sys.path),
            "gc": gc.get_threshold(),
        }

    monkeypatch.chdir(tmp_path)
    (tmp_path / "noise_method.py").write_text("import torch\ndef explain(m, x, t):\n    return torch.rand_like(x)\n")
    expected = capture_state()
    run = run_small_benchmark(demo_data, "run", methods=["gradient_shap", "noise_method:explain"])
    run.problems()
    assert not run.failures
    assert capture_state() == expected


def test_run_reports_failing_methods_and_keeps_other_results(demo_data, tmp_path):
    def erase_weights(model, inputs, target):
        for weights in model.parameters():
            weights.zero_()
        raise KeyError("oops")

    methods = {
        "erase": erase_weights,
        "nan": lambda model, inputs, target: inputs * np.nan,
        "truncated": lambda model, inputs, target: inputs[:, :3],
        "quality": lambda model, inputs, target: 1 / 0,
        "grad": "grad",
    }
    run = run_small_benchmark(demo_data, tmp_path / "a", methods=methods)
    assert run.failures["lstm: erase"] == "KeyError: 'oops'"
    assert "NaN" in run.failures["lstm: nan"]
    assert "(3, 10)" in run.failures["lstm: truncated"]
    assert "ZeroDivisionError" in run.failures["lstm: method quality"]
    assert run.results.equals(run_small_benchmark(demo_data, tmp_path / "b").results)


def test_run_keeps_other_models_when_builder_fails(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, models={"invalid": lambda width: nn.Linear(width, 2), "lr": "lr"})
    assert "input_shape, n_classes" in run.failures["invalid"]
    assert set(run.results["model"]) == {"lr"}


def test_run_leaves_out_default_classifiers_when_training_has_no_positives(tmp_path):
    rows = np.arange(600)
    masks = np.column_stack([(rows >= 400) & (rows % 20 > 14), rows < 0])
    readings = np.random.default_rng(0).normal(size=masks.shape) + 9 * masks
    splits = np.where(rows < 400, "train", "test")
    add_series("own", readings, label=masks.any(1), masks=masks, split=splits, out=tmp_path / "gtx")
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "own", models=None, window=4)
    assert not run.failures
    assert set(run.results["model"]) == {"forecaster"}
    assert sum(": left out: " in note for note in run.record.notes) == 2
    assert "lr" in run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "own", models=["forecaster", "lr"]).failures


def test_run_reports_paper_stderr_only_when_draws_differ(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, preset="paper", draws=4, models="lr")
    assert 6 < get_metric_value(run, "grad", "n_samples") <= 24
    assert get_metric_value(run, "grad", "n_empty_masks") > 0
    assert get_metric_value(run, "grad", "paper_f1", "stderr") > 0
    equal_draws = run_small_benchmark(demo_data, tmp_path, draws=3, samples=10**6, models="lr", split="validation")
    assert np.isnan(get_metric_value(equal_draws, "grad", "paper_f1", "stderr"))
    assert get_metric_value(equal_draws, "grad", "paper_f1") == pytest.approx(
        get_metric_value(equal_draws, "grad", "f1")
    )


def test_run_tests_every_event_with_its_own_fold(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, folds=3, samples=100, models="lr")
    event_groups = {
        group
        for split in hub_datasets.load("demo", demo_data).values()
        for group, label in zip(split["group"][:], split["y"][:], strict=True)
        if label
    }
    assert set(run.samples()["groups"]) == event_groups
    assert len({run.model(fold=fold).head.weight.abs().sum().item() for fold in range(3)}) == 3
    assert gtx_eval.score(run.maps("grad"), **run.samples())["f1"] == get_metric_value(run, "grad", "f1")


def test_run_matches_attribution_file_by_id(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path / "run")
    ids = run.samples()["ids"]
    maps = np.array(run.maps("grad"))
    path = tmp_path / "mine.npz"
    np.savez(path, attributions=-maps[::-1], id=ids[::-1])
    joined = run_small_benchmark(demo_data, tmp_path / "run", models=["lr", "lstm"], maps=[path])
    assert get_metric_value(joined, "mine", "f1") == get_metric_value(run, "grad", "f1")
    np.savez(path, attributions=maps[1:], id=ids[1:])
    with pytest.raises(ValueError, match=f"mine.npz: .*{ids[0]}"):
        run_small_benchmark(demo_data, tmp_path / "run", maps=[path])


def test_run_matches_numbered_files_by_order(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path / "run", models="lr")
    (tmp_path / "numbered").mkdir()
    for index, array in enumerate(run.maps("grad")):
        np.save(tmp_path / "numbered" / f"map_{index}.npy", array)
    joined = run_small_benchmark(demo_data, tmp_path / "run", models="lr", maps=[tmp_path / "numbered"])
    assert get_metric_value(joined, "numbered", "average_precision") == get_metric_value(
        run, "grad", "average_precision"
    )


def test_run_trains_user_model_that_reopens_with_its_builder(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, models=build_linear_model)
    weights = run.model()[1].weight.detach()
    np.testing.assert_allclose(run.maps("grad")[0], weights.abs().reshape(8, 10), rtol=1e-5)
    with pytest.raises(ValueError, match="holds no code"):
        gtx_eval.load_run(tmp_path).model()
    reopened = gtx_eval.load_run(tmp_path, models={"build_linear_model": build_linear_model})
    assert torch.equal(reopened.model()[1].weight, weights)
    trained = run_small_benchmark(demo_data, tmp_path / "other", models={"trained": run.model()})
    assert get_metric_value(trained, "grad", "f1") == get_metric_value(run, "grad", "f1")


def test_run_gives_trained_module_raw_units_of_raw_config(tmp_path):
    conversion.convert("demo", out=tmp_path / "gtx", raw=True)
    methods = {"identity": lambda model, inputs, target: inputs}
    run = run_small_benchmark(
        tmp_path / "gtx", tmp_path / "run", "demo_raw", models=build_linear_model((8, 10)), methods=methods
    )
    sensor_index = hub_datasets.feature_names("demo_raw", tmp_path / "gtx").index("pump_speed")
    assert np.array(run.maps("identity"))[..., sensor_index].min() > 1000


def test_run_accepts_annotations_that_only_a_type_checker_resolves(demo_data, tmp_path):
    def build_model(input_shape: Shape) -> Network:  # noqa: F821
        return build_linear_model(input_shape)

    def compute_distance(model: Network, inputs, target, baselines: Array):  # noqa: F821
        return (inputs - baselines).abs()

    run = run_small_benchmark(demo_data, tmp_path, models={"own": build_model}, methods={"distance": compute_distance})
    assert not run.failures
    assert get_metric_value(run, "distance", "f1") > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["itng"]}, "[Dd]id you mean '?intg"),
        ({"methods": ["grad", "no:such"]}, "cannot load 'no:such'"),
        ({"methods": ["grad_cam"]}, "does not apply to series data"),
        ({"methods": {"random": "grad"}}, "already has a row named random"),
        ({"models": "resnet"}, "resnet: .*lr, lstm"),
        ({"models": ["lr", "lsmt"]}, "lsmt: .*lr, lstm"),
        ({"maps": ["missing.npz"]}, "missing.npz"),
        ({"samples": 0}, "samples must be at least 1, got 0"),
        ({"negatives": 1.5}, r"negatives must be in \[0, 1\), got 1.5"),
        ({"window": 10**6}, "window"),
        ({"device": "tpu"}, "not available"),
        ({"methods": ["intg(stpes=5)"]}, "intg takes only .*got 'stpes'"),
        ({"metrics": "hit_rat"}, "[Dd]id you mean '?hit_rate"),
        ({"metrics": "span_f1"}, "span_f1"),
        ({"level": "word"}, "level 'word' needs text data, got series"),
        ({"linear_probe": True}, "lstm: linear_probe"),
        ({"splits": "source", "folds": 2}, "splits must be 'stored'"),
        ({"preset": "slow"}, "preset must be 'quick' or 'paper', got 'slow'"),
    ],
)
def test_run_rejects_invalid_option_before_training(demo_data, tmp_path, options, message):
    with pytest.raises((ValueError, OSError), match=message):
        run_small_benchmark(demo_data, tmp_path, **options)
    assert not get_cache_mtimes(tmp_path)


def test_run_rejects_locked_or_newer_directory(demo_data, tmp_path):
    with lock_directory(tmp_path), pytest.raises(OSError, match="another run"):
        run_small_benchmark(demo_data, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="upgrade gtx"):
        run_small_benchmark(demo_data, tmp_path)
    assert not get_cache_mtimes(tmp_path)
