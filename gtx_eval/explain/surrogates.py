"""LIME, KernelSHAP and ContextCite: linear surrogates of a model whose feature groups are replaced by the baseline."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from gtx_eval.explain.ablation import evaluate_coalitions, expand_group_values, find_active_groups
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.coalitions import (
    CONVERGENCE_TOLERANCE,
    Estimate,
    Game,
    Sampler,
    estimate_lime_weights,
    estimate_shapley_values,
)
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.lasso import estimate_lasso_weights
from gtx_eval.explain.problem import Problem

type _EstimateFunction = Callable[[Game, int, Sampler], Estimate]

# The logit of a probability of 1 is infinite, and single precision cannot resolve a log-probability above this.
_MAX_LOG_PROBABILITY = -1e-7


def _explain_sample(
    sample: Problem, generator: torch.Generator, estimate_weights: _EstimateFunction
) -> tuple[Tensor, Estimate]:
    """Assign each feature its group's weight. A group that equals the baseline is not sampled, and has weight 0."""
    is_active = find_active_groups(sample)[0]
    active_groups = is_active.nonzero()[:, 0]
    if not len(active_groups):
        return torch.zeros_like(sample.inputs), Estimate(torch.zeros(0), convergence_error=0.0, call_count=0)
    device = sample.inputs.device
    # Apple's GPUs have no float64, which the fits need.
    sampler = Sampler(generator, torch.device("cpu") if device.type == "mps" else device)

    def evaluate_active_groups(coalitions: Tensor) -> Tensor:
        complete = is_active.new_ones(len(coalitions), len(is_active))
        complete[:, active_groups] = coalitions.to(device)
        return evaluate_coalitions(sample, complete).to(sampler.device).double()

    estimate = estimate_weights(evaluate_active_groups, len(active_groups), sampler)
    weights = sample.inputs.new_zeros(1, len(is_active))
    weights[0, active_groups] = estimate.weights.to(weights)
    return expand_group_values(sample, weights), estimate


def _explain_samples(problem: Problem, estimate_weights: _EstimateFunction) -> Explanation:
    samples = zip(problem.iterate_batches(1), problem.make_generators(), strict=True)
    results = [_explain_sample(sample, generator, estimate_weights) for sample, generator in samples]
    diagnostics = {
        "convergence_error": torch.tensor([estimate.convergence_error for _, estimate in results], dtype=torch.float64),
        "model_calls": torch.tensor([estimate.call_count for _, estimate in results], dtype=torch.float64),
    }
    return Explanation(torch.cat([attribution for attribution, _ in results]), diagnostics)


def _explain_until_converged(
    problem: Problem, estimate_weights: Callable[[Game, int, int, Sampler], Estimate], calls_per_group: int
) -> Explanation:
    explanation = _explain_samples(
        problem, lambda game, group_count, sampler: estimate_weights(game, group_count, calls_per_group, sampler)
    )
    is_unconverged = explanation.diagnostics["convergence_error"] > CONVERGENCE_TOLERANCE
    explanation.diagnostics["unconverged_fraction"] = is_unconverged.double()
    return explanation


def explain_with_lime(problem: Problem, budget: AttributionBudget) -> Explanation:
    """Fit a weighted ridge regression to the outputs of sampled coalitions of groups (Ribeiro et al., 2016)."""
    return _explain_until_converged(problem, estimate_lime_weights, budget.perturbations)


def explain_with_kernel_shap(problem: Problem, budget: AttributionBudget) -> Explanation:
    """Estimate the Shapley value of each feature group (Lundberg and Lee, 2017)."""
    return _explain_until_converged(problem, estimate_shapley_values, budget.perturbations)


def explain_with_context_cite(
    problem: Problem, budget: AttributionBudget, ablations: int = 64, penalty: float = 0.01
) -> Explanation:
    """Fit a lasso to the outputs of contexts that keep each word with probability 0.5 (Cohen-Wang et al., 2024).

    The log-probability of a generated answer is converted to a logit, and `penalty` applies to each of its tokens.
    """

    def estimate_weights(game: Game, group_count: int, sampler: Sampler) -> Estimate:
        if problem.generated_token_count is not None:
            game = functools.partial(_compute_logits, game)
        total_penalty = penalty * (problem.generated_token_count or 1)
        return estimate_lasso_weights(game, group_count, ablations, total_penalty, sampler)

    return _explain_samples(problem, estimate_weights)


def _compute_logits(game: Game, coalitions: Tensor) -> Tensor:
    log_probabilities = game(coalitions).clamp_max(_MAX_LOG_PROBABILITY)
    return log_probabilities - (-log_probabilities.expm1()).log()
