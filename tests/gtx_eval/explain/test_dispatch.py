import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from gtx_eval.explain import METHODS, AttributionBudget, BuiltInMethod, attribute
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import (
    compute_attributions,
    make_series_problem,
    make_transformer_problem,
)


@pytest.mark.parametrize("method", ["gradient_shap", "lime", "shap"])
def test_attribute_returns_exactly_zero_for_features_equal_to_baseline(method):
    weights = torch.tensor([100.0, 100.0, 1.0, 100.0, 100.0, 100.0])
    problem = make_series_problem(lambda inputs: (inputs * weights).sum((1, 2))[:, None].expand(-1, 2), sensor_count=6)
    inputs = problem.baselines.clone()
    inputs[1:, :, 2] += 1
    attributions = compute_attributions(method, replace(problem, inputs=inputs))
    assert torch.equal(attributions != 0, inputs != problem.baselines)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "predicted_span"])
def test_attribute_is_independent_of_batch_size_and_sample_grouping(name):
    definition = METHODS[name]
    if definition.required_modality_or_task == "image" or "series" in definition.unsupported_modalities:
        problem = make_transformer_problem("vit")
    else:
        problem = make_series_problem(lambda inputs: (inputs.sigmoid().sum(2) * inputs[:, :, 0])[:, :2], sensor_count=9)
    method = BuiltInMethod(name, {"rise": {"masks": 14}, "learned_mask": {"iterations": 10}}.get(name, {}))
    budget = AttributionBudget(steps=5, max_steps=40, perturbations=8)
    problem = replace(problem, seeds=torch.tensor([5, 6, 7]), batch_size=1000)
    expected = attribute(method, problem, budget)
    assert expected.attributions.any()
    batch_sizes = []

    def record_batch_size(module, arguments):
        if arguments and arguments[0].shape[1:] == problem.inputs.shape[1:]:
            batch_sizes.append(len(arguments[0]))

    for indices, batch_size in [([0, 1, 2], 2), ([2, 0], 3), ([1], 1)]:
        batch_sizes.clear()
        with torch.nn.modules.module.register_module_forward_pre_hook(record_batch_size):
            actual = attribute(method, replace(problem.select_samples(indices), batch_size=batch_size), budget)
        assert max(batch_sizes) <= batch_size
        torch.testing.assert_close(actual.attributions, expected.attributions[indices], atol=1e-4, rtol=1e-3)
    if definition.is_stochastic:
        assert "convergence_error" in expected.diagnostics
        reseeded = attribute(method, replace(problem, seeds=problem.seeds + 10), budget)
        assert not torch.equal(reseeded.attributions, expected.attributions)


def test_attribute_detaches_and_times_result_of_user_method():
    explanation = attribute(lambda model, inputs, target: 2 * inputs, make_series_problem(), AttributionBudget())
    assert not explanation.attributions.requires_grad
    assert explanation.diagnostics["model_calls"].tolist() == [0, 0, 0]
    assert explanation.seconds > 0


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("saliency", "`method` must be a callable or one of grad, .* got 'saliency'"),
        (lambda model, inputs, target: inputs[0], r"one attribution per sample, got shape \(5, 4\)"),
        (lambda model, inputs, target: None, "must return a tensor or an array, got NoneType"),
    ],
)
def test_attribute_rejects_invalid_method(method, message):
    with pytest.raises(InvalidInputError, match=message):
        compute_attributions(method, make_series_problem())


def test_package_import_loads_neither_torch_nor_captum():
    code = "import sys; from gtx_eval.explain import AttributionBudget; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "captum"} & set(output.split())
