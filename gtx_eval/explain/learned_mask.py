"""A soft mask that keeps the output while it removes as much of the input as possible.

It follows Dynamask (Crabbé and van der Schaar, 2021) for series and GNNExplainer (Ying et al., 2019) for graphs.
"""

import torch
from torch import Tensor

from gtx_eval.explain.ablation import mix_with_baselines
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.completeness import compute_endpoint_outputs
from gtx_eval.explain.inference import run_model
from gtx_eval.explain.padding import crop_padding, zero_padding
from gtx_eval.explain.problem import Problem
lazy from hub_datasets.errors import InvalidInputError

_LEARNING_RATE = 0.05
_MIN_OUTPUT_SCALE = 1e-6


def explain_with_learned_mask(
    problem: Problem, budget: AttributionBudget, iterations: int = 100, sparsity: float = 1.0, smoothness: float = 0.0
) -> Tensor:
    """Fit a value in (0, 1) to each reading of a series or each node of a graph, with Adam.

    The loss is the squared change in the output, relative to the change at the baseline, plus `sparsity` times the mean
    of the mask, plus `smoothness` times its mean absolute difference between time steps.
    """
    if smoothness and problem.modality != "series":
        raise InvalidInputError(f"`smoothness` needs series, got {problem.modality} data.")
    masks = problem.inputs.new_zeros(len(problem.inputs), *problem.feature_mask.shape[1:])
    for batch, batch_masks in zip(problem.iterate_batches(), masks.split(problem.batch_size), strict=True):
        fitted = _fit_masks(crop_padding(batch), iterations, sparsity, smoothness)
        batch_masks[:, : fitted.shape[1]] = fitted
    return masks.expand_as(problem.inputs)


@torch.enable_grad()
def _fit_masks(problem: Problem, iteration_count: int, sparsity: float, smoothness: float) -> Tensor:
    """Fit one batch. Its samples are independent, since their losses are summed and Adam acts on each value alone."""
    indices = torch.arange(len(problem.inputs), device=problem.inputs.device)
    baseline_outputs, input_outputs = compute_endpoint_outputs(problem).unbind(1)
    output_scales = (input_outputs - baseline_outputs).abs().clamp_min(_MIN_OUTPUT_SCALE)
    logits = problem.inputs.new_zeros(len(indices), *problem.feature_mask.shape[1:]).requires_grad_()
    value_counts = zero_padding(torch.ones_like(logits), problem.valid_mask).flatten(1).sum(1)
    optimizer = torch.optim.Adam([logits], _LEARNING_RATE)
    for _ in range(iteration_count):
        masks = zero_padding(logits.sigmoid(), problem.valid_mask)
        outputs = run_model(problem, mix_with_baselines(problem, masks, indices), indices)
        penalties = sparsity * masks.flatten(1).sum(1)
        if smoothness:
            penalties = penalties + smoothness * masks.diff(dim=1).abs().flatten(1).sum(1)
        losses = ((outputs - input_outputs) / output_scales).square() + penalties / value_counts
        (logits.grad,) = torch.autograd.grad(losses.sum(), logits)
        optimizer.step()
    return logits.detach().sigmoid()
