from dataclasses import replace

import pytest
import torch
from captum.attr import FeatureAblation

from gtx_eval.explain import AttributionBudget, BuiltInMethod, attribute
from tests.gtx_eval.explain.problems import (
    compute_nonlinear_logits,
    make_image_problem,
    make_series_problem,
    make_transformer_problem,
)


@pytest.mark.parametrize(
    "make_problem", [lambda: make_series_problem(compute_nonlinear_logits), lambda: make_transformer_problem("llama")]
)
def test_occlusion_matches_captum_feature_ablation(make_problem):
    problem = make_problem()
    group_count = int(problem.feature_mask.max()) + 1
    problem.inputs[1] = problem.baselines[1].where(problem.feature_mask[0] == 2, problem.inputs[1])
    expected = FeatureAblation(problem.model).attribute(
        problem.inputs, problem.baselines, problem.target, feature_mask=problem.feature_mask
    )
    explanation = attribute("occlusion", problem, AttributionBudget())
    torch.testing.assert_close(explanation.attributions, expected)
    assert explanation.diagnostics["model_calls"].tolist() == [group_count + 1, group_count, group_count + 1]


def test_rise_locates_signed_evidence_whatever_the_output_offset():
    def compute_logits(images):
        evidence = images[:, 0, 4, 5] - images[:, 0, 16, 22]
        return torch.stack([evidence, evidence - 1000], dim=1)

    inputs = torch.ones(2, 3, 21, 28)
    problem = replace(
        make_image_problem(),
        model=compute_logits,
        inputs=inputs,
        baselines=torch.zeros_like(inputs),
        target=torch.tensor([0, 1]),
        seeds=torch.tensor([1, 1]),
        batch_size=500,
    )
    explanation = attribute(BuiltInMethod("rise", {"masks": 2000}), problem, AttributionBudget())
    first, second = explanation.attributions[:, 0]
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)
    assert divmod(int(first.argmax()), 28) == pytest.approx((4, 5), abs=1)
    assert divmod(int(first.argmin()), 28) == pytest.approx((16, 22), abs=1)
    # Bilinear interpolation scales the variance 1/4 of a cell by about 2/3 per axis, and the probability is 1/2.
    assert float(first[4, 5]) == pytest.approx(2 / 9, abs=0.04)
    assert explanation.diagnostics["model_calls"].tolist() == [2000, 2000]
    assert 0 < explanation.diagnostics["convergence_error"][0] < 0.4
