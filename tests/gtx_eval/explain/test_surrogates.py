from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

from gtx_eval.explain import AttributionBudget, attribute, compute_output_change
from tests.gtx_eval.explain.problems import (
    SENSOR_WEIGHTS,
    compute_attributions,
    compute_linear_logits,
    make_series_problem,
)


def test_surrogates_equal_sensor_contributions_for_linear_model():
    problem = make_series_problem()
    contributions = SENSOR_WEIGHTS * (problem.inputs - problem.baselines)
    expected = contributions.sum(1, keepdim=True).expand_as(contributions)
    torch.testing.assert_close(compute_attributions("shap", problem), expected)
    torch.testing.assert_close(compute_attributions("lime", problem), expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("method", ["lime", "shap"])
def test_surrogate_diagnostics_report_calls_and_convergence(method):
    batch_sizes = []

    def model(inputs):
        batch_sizes.append(len(inputs))
        return inputs[:, 0, :3].amax(1, keepdim=True).expand(-1, 2)

    problem = make_series_problem(model, sample_count=2, sensor_count=40)
    problem = replace(problem, inputs=torch.ones_like(problem.inputs), batch_size=64)
    limited = attribute(method, problem, AttributionBudget(perturbations=8)).diagnostics
    assert limited["model_calls"].sum() == sum(batch_sizes) <= 2 * 8 * 40
    assert max(batch_sizes) == 64
    assert limited["unconverged_fraction"].tolist() == [1, 1]
    converged = attribute(method, problem, AttributionBudget()).diagnostics
    assert converged["unconverged_fraction"].tolist() == [0, 0]
    assert converged["convergence_error"].max() < limited["convergence_error"].min()


def test_shap_equals_output_change_for_single_sensor():
    problem = make_series_problem(sensor_count=1)
    torch.testing.assert_close(compute_attributions("shap", problem)[:, 0, 0], compute_output_change(problem))


def test_lime_returns_nonzero_weights_for_small_outputs():
    problem = make_series_problem(lambda inputs: 1e-4 * compute_linear_logits(inputs))
    attributions = compute_attributions("lime", problem)
    assert attributions[:, 0].abs().mean(0).argmax() == 0
    assert attributions[:, 0, 0].all()


def test_context_cite_matches_sklearn_lasso_on_logits_of_its_ablations():
    coalitions = []
    weights = torch.randn(100, generator=torch.Generator().manual_seed(0)).double() * (torch.arange(100) % 20 == 0)

    def compute_logit(keep):
        return keep.double() @ weights + 0.3 * (keep[:, 1] & keep[:, 2])

    def evaluate_ablations(keep):
        coalitions.append(keep)
        return torch.nn.functional.logsigmoid(compute_logit(keep))

    problem = make_series_problem(sample_count=1, sensor_count=100)
    problem = replace(problem, evaluate_ablations=evaluate_ablations, generated_token_count=3)
    explanation = attribute("context_cite", problem, AttributionBudget())
    keep = torch.cat(coalitions)
    scaler = StandardScaler().fit(keep.double())
    lasso = Lasso(0.01, tol=1e-10, max_iter=100_000).fit(scaler.transform(keep.double()), compute_logit(keep) / 3)
    expected = torch.from_numpy(3 * lasso.coef_ / scaler.scale_).float()
    torch.testing.assert_close(explanation.attributions[0, 0], expected, atol=1e-4, rtol=0)
    assert explanation.diagnostics["model_calls"].tolist() == [len(keep)] == [64]
