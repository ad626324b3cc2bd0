from dataclasses import replace

import pytest
import torch
from captum.attr import GradientShap, InputXGradient, NoiseTunnel, Saliency

from gtx_eval.explain import AttributionBudget, BuiltInMethod, attribute
from tests.gtx_eval.explain.problems import (
    SENSOR_WEIGHTS,
    compute_attributions,
    compute_nonlinear_logits,
    compute_relative_error,
    make_series_problem,
)


def test_gradient_equals_weights_of_linear_model():
    problem = make_series_problem()
    torch.testing.assert_close(compute_attributions("grad", problem), SENSOR_WEIGHTS.expand_as(problem.inputs))


def test_gradient_shap_equals_weighted_difference_for_linear_model():
    problem = make_series_problem()
    expected = SENSOR_WEIGHTS * (problem.inputs - problem.baselines)
    torch.testing.assert_close(compute_attributions("gradient_shap", problem, steps=5), expected)


def test_input_x_gradient_matches_captum():
    problem = make_series_problem(compute_nonlinear_logits)
    expected = InputXGradient(problem.model).attribute(problem.inputs.clone().requires_grad_(), problem.target)
    torch.testing.assert_close(compute_attributions("input_x_gradient", problem), expected)


def test_smoothgrad_matches_captum_in_expectation():
    problem = replace(make_series_problem(compute_nonlinear_logits, sample_count=1), batch_size=4096)
    noise_std = 0.15 * float(problem.inputs.max() - problem.inputs.min())
    expected = NoiseTunnel(Saliency(problem.model)).attribute(
        problem.inputs.clone().requires_grad_(), target=1, nt_samples=20_000, stdevs=noise_std, abs=False
    )
    assert compute_relative_error(compute_attributions("smoothgrad", problem, steps=20_000), expected) < 0.03
    without_noise = compute_attributions(BuiltInMethod("smoothgrad", {"noise": 0}), problem)
    torch.testing.assert_close(without_noise, compute_attributions("grad", problem))
    assert compute_relative_error(without_noise, expected) > 0.1


def test_gradient_shap_matches_captum_in_expectation():
    problem = replace(make_series_problem(compute_nonlinear_logits, sample_count=1), batch_size=4096)
    difference = problem.inputs - problem.baselines
    expected = difference * GradientShap(problem.model, multiply_by_inputs=False).attribute(
        problem.inputs, problem.baselines, 20_000, stdevs=0.1 * float(difference.std(correction=0)), target=1
    )
    assert compute_relative_error(compute_attributions("gradient_shap", problem, steps=20_000), expected) < 0.03


@pytest.mark.parametrize("method", ["smoothgrad", "gradient_shap"])
def test_convergence_error_falls_with_square_root_of_steps(method):
    problem = replace(make_series_problem(compute_nonlinear_logits, sample_count=30), batch_size=4096)
    few, many = (attribute(method, problem, AttributionBudget(steps=steps)).diagnostics for steps in (20, 2000))
    assert 6 < few["convergence_error"].mean() / many["convergence_error"].mean() < 15
    assert few["model_calls"].tolist() == [40] * 30
