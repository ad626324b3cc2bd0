from dataclasses import replace

import torch

from gtx_eval.explain import BuiltInMethod
from tests.gtx_eval.explain.problems import compute_attributions, make_series_problem


def make_problem_with_one_relevant_reading():
    problem = make_series_problem(lambda inputs: 1e-3 * inputs[:, 3, :2])
    return replace(problem, inputs=problem.inputs + 5)


def test_learned_mask_reaches_closed_form_optimum_for_linear_model():
    method = BuiltInMethod("learned_mask", {"iterations": 300, "sparsity": 8})
    masks = compute_attributions(method, make_problem_with_one_relevant_reading())
    # The loss of the only relevant reading, of 20, is (1 - m)**2 + 8 * m / 20.
    expected = torch.zeros_like(masks)
    expected[:, 3, 1] = 0.8
    torch.testing.assert_close(masks, expected, atol=0.02, rtol=0)


def test_learned_mask_extends_over_time_with_smoothness():
    problem = make_problem_with_one_relevant_reading()
    masks = compute_attributions(BuiltInMethod("learned_mask", {"smoothness": 5}), problem)
    assert masks[:, :, 1].min() > 0.6 > 0.2 > masks[:, :, 0].max()
