"""`select`: the validation split chooses among the variants of a method."""

import functools
from dataclasses import replace

import pytest
import torch

import conversion
import gtx_eval
from tests.small_configs import make_graphs
from tests.small_runs import get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")

METRIC = "sample_average_precision"


def weight_sensor(model, inputs, target, sensor_index):
    attributions = inputs.new_zeros(inputs.shape)
    attributions[..., sensor_index] = 1
    return attributions


VARIANTS = {
    "pair": functools.partial(weight_sensor, sensor_index=[2, 4]),
    "single": functools.partial(weight_sensor, sensor_index=6),
}


def test_select_tests_only_the_variant_that_is_best_on_validation(demo_data, tmp_path):
    options = {"models": "lr", "methods": {**VARIANTS, "grad": "grad"}, "faithfulness_samples": 0}
    run = functools.partial(run_small_benchmark, demo_data, **options)
    validation = run(tmp_path, split="validation")
    validation_scores = {name: get_metric_value(validation, name, METRIC) for name in VARIANTS}
    best_name = max(validation_scores, key=validation_scores.get)
    unselected = run(tmp_path)
    assert best_name != max(VARIANTS, key=lambda name: get_metric_value(unselected, name, METRIC))

    selected = run(tmp_path, select=True)
    assert set(selected.results["method"]) == set(unselected.results["method"]) - set(VARIANTS) | {best_name}
    assert get_metric_value(selected, best_name, METRIC) == get_metric_value(unselected, best_name, METRIC)
    assert selected.record.models["lr"].methods[best_name].selection.scores == pytest.approx(validation_scores)

    run(tmp_path, methods=["intg"])
    (note,) = [note for note in gtx_eval.load_run(tmp_path).record.notes if "on validation" in note]
    assert note.count("(not tested)") == len(VARIANTS) - 1
    assert f"{best_name} {validation_scores[best_name]:.3f}" in note


def test_select_reports_failing_variant_and_tests_another(demo_data, tmp_path):
    methods = {"invalid": functools.partial(weight_sensor, sensor_index=99), "valid": VARIANTS["single"]}
    run = run_small_benchmark(demo_data, tmp_path, models="lr", methods=methods, select=True)
    assert "IndexError" in run.failures["lr: invalid"]
    assert "valid" in set(run.results["method"])


def scale_gradient(model, inputs, target, factor):
    (gradients,) = torch.autograd.grad(model(inputs)[:, target].sum(), inputs)
    return factor * gradients * inputs


def test_select_uses_deletion_gap_averaged_over_seeds_without_masks(tmp_path):
    parsed = make_graphs(count=60)
    samples = [sample | {"explanation": None} if sample["y"] else sample for sample in parsed.samples]
    conversion.build(replace(parsed, samples=samples), tmp_path / "gtx")
    methods = [f"{__name__}:scale_gradient(factor={factor})" for factor in (-1, 1)]
    options = {"models": "gnn", "methods": methods, "sign": "raw", "repeats": 2, "train_steps": 2}
    run_benchmark = functools.partial(run_small_benchmark, tmp_path / "gtx", tmp_path / "run", "graphs", **options)
    run = run_benchmark(select=True)
    validation = run_benchmark(split="validation")
    expected = {name: get_metric_value(validation, name, "deletion_gap") for name in methods}
    selection = run.record.models["gnn"].methods[max(expected, key=expected.get)].selection
    assert selection.metric == "deletion_gap"
    assert selection.scores == pytest.approx(expected)
    assert min(expected, key=expected.get) not in set(run.results["method"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 2}, "cannot be combined with folds"), ({"split": "validation"}, "split must be 'test'")],
)
def test_select_rejects_options_that_would_choose_on_tested_samples(demo_data, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        run_small_benchmark(demo_data, tmp_path, select=True, **options)
