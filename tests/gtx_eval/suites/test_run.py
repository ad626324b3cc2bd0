"""A small suite is frozen on the demo plant, and then used as a published one is."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.metrics import average_precision_score

import conversion
import gtx_eval
import hub_datasets
from gtx_eval.bench.suite.freezing import freeze_task
from gtx_eval.suites.definition import Sample, Task, TaskModel, read_task, write_task
from gtx_eval.suites.registry import make_suites
from hub_datasets.errors import InvalidInputError
from tests.loopback_cluster import start_cluster

PRECISION = "sample_average_precision"
WINDOW = 20


def explain_with_noise(model, inputs, target):
    (gradients,) = torch.autograd.grad(model(inputs)[:, 1].sum(), inputs)
    return gradients * torch.rand_like(inputs)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suite") / "gtx"
    conversion.convert("demo", out=directory, raw=True)
    return directory


@pytest.fixture(scope="module")
def rows(data):
    splits = hub_datasets.load("demo_raw", data).values()
    return pd.concat([split.to_pandas() for split in splits]).sort_values("id").set_index("id", drop=False)


@pytest.fixture(scope="module")
def suites(data, rows):
    event_rows = rows[(rows["y"] == 1) & rows["annotated"]].groupby(["domain", "event"]).nth(5)
    samples = [Sample(*values) for values in zip(event_rows["id"], event_rows["group"], strict=True)]
    normal_samples = [Sample(row_id, row_id) for row_id in rows.loc[rows["y"] == 0, "id"][500::5000]]
    draft = Task(
        name="demo",
        config_name="demo",
        directory=data.parent,
        model=TaskModel(kind="forecaster", description="Forecaster"),
        level="sensor",
        window=WINDOW,
        batch_size=3,
        samples=samples[::2][:10],
        validation_samples=samples[1::2][:4],
        faithfulness_count=4,
        training_ids=sorted(set(rows["id"].str[:-10])),
    )
    write_task(freeze_task(draft, data, [*draft.samples, *normal_samples]))
    return make_suites("small", [read_task(data.parent / "demo.json")], data.parent / "reference")


@pytest.fixture
def suite(suites):
    return suites["small"]


@pytest.fixture
def run_suite(suite, data, tmp_path):
    def run(methods=None, suite=suite, **options):
        options = {"data": data, "out": tmp_path / "results", "progress": False} | options
        return gtx_eval.run_suite(suite, methods, **options)

    return run


def read_table(run, name, suite):
    assert not run.failures
    return gtx_eval.read_result(run.paths[name], suite).tasks["demo"]


def read_windows(rows, task, column):
    stops = rows.index.get_indexer(task.ids) + 1
    return np.array([np.stack(rows[column].iloc[stop - WINDOW : stop]) for stop in stops])


def test_run_suite_scores_each_sample_as_scikit_learn(run_suite, suite, rows):
    task = suite.tasks["demo"]
    weights = torch.arange(10.0) % 4 - 1.5
    run = run_suite({"fixed": lambda model, inputs, target: weights.expand_as(inputs)})
    table = read_table(run, "fixed", suite)
    masks = read_windows(rows, task, "explanation").any(1)
    expected = [average_precision_score(mask, weights.abs()) for mask in masks]
    np.testing.assert_allclose(table[PRECISION], expected, atol=1e-6)
    np.testing.assert_allclose([sample.chance for sample in task.samples], masks.mean(1))
    np.testing.assert_array_equal(table["model_gain"], [0] * 4 + [np.nan] * 6)
    assert not table["model_calls"].any()


def test_result_has_no_local_path(run_suite, suite, tmp_path):
    run = run_suite(["grad", "random", "recent_deviation", explain_with_noise])
    assert [path.relative_to(tmp_path).as_posix() for path in run.paths.values()][::3] == [
        "results/small/grad.json",
        "results/small/explain_with_noise.json",
    ]
    assert all(str(tmp_path.parent) not in path.read_text() for path in run.paths.values())
    assert read_table(run, "grad", suite)["model_calls"].eq(2).all()
    assert read_table(run, "grad", suite)["model_gain"].mean() > 0
    assert gtx_eval.read_result(run.paths["random"], suite).method.kind == "baseline"


@pytest.mark.parametrize("method", ["gradient_shap", explain_with_noise])
def test_mini_suite_gives_prefix_of_full_result(run_suite, suites, tmp_path, method):
    full = read_table(run_suite({"m": method}), "m", suites["small"])
    mini_run = run_suite({"m": method}, suites["small-mini"], out=tmp_path / "other")
    pd.testing.assert_frame_equal(read_table(mini_run, "m", suites["small-mini"]), full.head(4))


def test_run_suite_resumes_after_interruption(run_suite, suite):
    batch_sizes = []

    def explain(model, inputs, target):
        batch_sizes.append(len(inputs))
        if len(batch_sizes) == interrupted_call:
            raise KeyboardInterrupt
        return inputs

    interrupted_call = 0
    expected = read_table(run_suite(explain), "explain", suite)
    call_count = len(batch_sizes)
    interrupted_call = 2 * call_count
    with pytest.raises(KeyboardInterrupt):
        run_suite(explain)
    batch_sizes.clear()
    pd.testing.assert_frame_equal(read_table(run_suite(explain), "explain", suite), expected)
    assert 0 < len(batch_sizes) < call_count


def test_run_suite_reports_failure_and_keeps_other_methods(run_suite):
    run = run_suite({"broken": lambda model, inputs, target: 1 / 0, "grad": "grad"})
    assert list(run.paths) == ["grad"]
    assert run.failures == {"demo: broken": "ZeroDivisionError: division by zero"}


def test_run_suite_gives_same_result_on_dask(run_suite, suite, tmp_path):
    expected = read_table(run_suite("intg"), "intg", suite)
    with start_cluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://") as cluster:
        run = run_suite("intg", scheduler=cluster.scheduler_address, out=tmp_path / "dask")
    pd.testing.assert_frame_equal(read_table(run, "intg", suite), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda task: {"expected_outputs": dict.fromkeys(task.ids, -5.0)}, "the model is not the suite's"),
        (lambda task: {"training_digest": "other"}, "the training rows of demo_raw differ"),
        (lambda task: {"samples": [task.samples[0]._replace(digest="other")]}, "1 samples of demo_raw differ"),
        (lambda task: {"samples": [Sample("west/other/000000050", "a")]}, "lacks 50 of the ids"),
    ],
    ids=["model", "training", "sample", "missing"],
)
def test_run_suite_refuses_other_data_or_model(run_suite, suite, change, message):
    task = suite.tasks["demo"]
    run = run_suite("grad", replace(suite, tasks={"demo": replace(task, **change(task))}))
    assert not run.paths
    assert message in run.failures["demo"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "grad", "data": "nowhere"}, "nowhere has no config demo_raw: run `gtx suite prepare"),
        ({"methods": "grad_cam"}, "applies to none of demo"),
        ({"methods": "grad", "tasks": "dem"}, "Did you mean demo"),
        ({}, "expected a method"),
    ],
)
def test_run_suite_rejects_invalid_arguments(run_suite, options, message):
    with pytest.raises(InvalidInputError, match=message):
        run_suite(**options)


def test_prepare_suite_converts_only_missing_config(suite, tmp_path):
    preparation = gtx_eval.prepare_suite(suite, data=tmp_path / "gtx", progress=False)
    assert (preparation.ready_tasks, preparation.failures) == (["demo"], {})
    other_suite = replace(suite, tasks={"demo": replace(suite.tasks["demo"], training_digest="other")})
    card_time = (tmp_path / "gtx/README.md").stat().st_mtime_ns
    preparation = gtx_eval.prepare_suite(other_suite, data=tmp_path / "gtx", progress=False)
    assert "To replace it, pass --source demo=PATH" in preparation.failures["demo"]
    assert (tmp_path / "gtx/README.md").stat().st_mtime_ns == card_time


@pytest.mark.parametrize("method", ["smoothgrad(steps=4)", "deviation", explain_with_noise])
@pytest.mark.parametrize("metric", [PRECISION, "model_gain", "deletion_gap", "model_calls"])
def test_verify_result_finds_edited_number(run_suite, suite, data, method, metric):
    (path,) = run_suite(method).paths.values()
    options = {"suite": suite, "data": data, "seed": 1, "samples": 1, "progress": False}
    options["method"] = method if callable(method) else None
    if metric == PRECISION:
        verification = gtx_eval.verify_result(path, **options)
        assert verification.recomputed_counts["demo"] >= 1
        assert not verification.problems
    document = json.loads(path.read_text())
    values = document["tasks"]["demo"]["metrics"][metric]
    values[:4] = [abs(value - 0.01) if metric != "deletion_gap" else 1e4 for value in values[:4]]
    path.write_text(json.dumps(document))
    problems = gtx_eval.verify_result(path, **options).problems
    assert problems
    assert all(problem.startswith(f"tasks.demo.metrics.{metric}[") for problem in problems)


def test_verify_result_imports_no_code_that_file_names(run_suite, suite, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "payload.py").write_text("open('imported', 'w').close()")
    path = run_suite(explain_with_noise).paths["explain_with_noise"]
    document = json.loads(path.read_text())
    document["method"]["implementation"] = "payload:run"
    path.write_text(json.dumps(document))
    assert not gtx_eval.verify_result(path, suite=suite, data=data).recomputed_counts
    document["method"]["kind"] = "built_in"
    path.write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match="got 'payload:run'"):
        gtx_eval.verify_result(path, suite=suite, data=data)
    assert not (tmp_path / "imported").exists()


def test_exported_inputs_reproduce_method_through_map_files(run_suite, suite, data, tmp_path):
    (directory,) = gtx_eval.export_suite(suite, data=data, out=tmp_path / "inputs", progress=False)
    samples = pd.read_csv(directory / "samples.csv", index_col="id")
    assert samples["outputs"].head(4).to_dict() == pytest.approx(
        {sample_id: suite.tasks["demo"].expected_outputs[sample_id] for sample_id in samples.index[:4]}, abs=1e-4
    )
    assert all(len(array) == 1 for array in load_file(directory / "weights.safetensors").values())
    (tmp_path / "jax").mkdir()
    shutil.copy(directory / "inputs.npz", tmp_path / "jax/DEMO.npz")
    run = run_suite(maps=tmp_path / "jax")
    expected = read_table(run_suite({"inputs": lambda model, inputs, target: inputs}), "inputs", suite)
    pd.testing.assert_frame_equal(read_table(run, "jax", suite), expected[[PRECISION, "rank_accuracy"]])
    verification = gtx_eval.verify_result(run.paths["jax"], suite=suite, data=data, maps=tmp_path / "jax")
    assert (verification.recomputed_counts, verification.problems) == ({"demo": 10}, [])


def test_map_file_is_matched_by_id_and_may_have_one_value_per_sensor(run_suite, suite, rows, tmp_path):
    task = suite.tasks["demo"]
    masks = read_windows(rows, task, "explanation").any(1)
    np.savez(tmp_path / "demo.npz", attributions=-1.0 * masks[::-1], id=task.ids[::-1])
    assert read_table(run_suite("oracle", maps=tmp_path), "oracle", suite)[PRECISION].eq(1).all()


@pytest.mark.parametrize(
    ("count", "shape", "has_ids", "message"),
    [
        (9, (WINDOW, 10), True, "no attribution for 1 of the 10 samples"),
        (10, (WINDOW, 10), False, "needs the id of its sample"),
        (10, (10, WINDOW), True, "transpose the attribution"),
    ],
)
def test_map_file_is_rejected_unless_it_fits(run_suite, suite, tmp_path, count, shape, has_ids, message):
    columns = {"id": suite.tasks["demo"].ids[:count]} if has_ids else {}
    np.savez(tmp_path / "demo.npz", attributions=np.ones((count, *shape)), **columns)
    with pytest.raises(InvalidInputError, match=f"demo.npz: .*{message}"):
        run_suite(maps=tmp_path)
    assert not list(tmp_path.glob("results/*/*.json"))
