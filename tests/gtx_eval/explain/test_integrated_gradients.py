from dataclasses import replace

import torch

from gtx_eval.explain import AttributionBudget, attribute
from tests.gtx_eval.explain.problems import (
    SENSOR_WEIGHTS,
    compute_attributions,
    compute_linear_logits,
    make_series_problem,
)


def test_integrated_gradients_equals_weighted_difference_for_linear_model():
    problem = make_series_problem()
    expected = SENSOR_WEIGHTS * (problem.inputs - problem.baselines)
    torch.testing.assert_close(compute_attributions("intg", problem), expected)


def test_integrated_gradients_refinement_resolves_steep_output_that_fixed_steps_miss():
    problem = make_series_problem(lambda inputs: torch.sigmoid(3000 * (compute_linear_logits(inputs) - 1)))
    problem = replace(problem, inputs=problem.inputs.abs() * SENSOR_WEIGHTS.sign(), baselines=0 * problem.inputs)
    unrefined = attribute("intg", problem, AttributionBudget(steps=200, max_steps=200))
    assert unrefined.diagnostics["completeness_error"].min() > 0.5
    refined = attribute("intg", problem, AttributionBudget(steps=20, max_steps=200))
    assert refined.diagnostics["completeness_error"].max() < 0.05
    expected = SENSOR_WEIGHTS * problem.inputs / compute_linear_logits(problem.inputs)[:, 1, None, None]
    torch.testing.assert_close(refined.attributions, expected, rtol=0.05, atol=1e-6)
