"""Occlusion and RISE, which measure how the output changes when parts of the input take their baseline."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gtx_eval.explain.ablation import evaluate_coalitions, expand_group_values, find_active_groups, mix_with_baselines
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.inference import run_model
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import compute_relative_difference

_RISE_KEEP_PROBABILITY = 0.5


def explain_with_occlusion(problem: Problem, budget: AttributionBudget) -> Explanation:
    """Assign each group the drop in the output when it alone takes its baseline (Zeiler and Fergus, 2014)."""
    is_active = find_active_groups(problem)
    # Column 0 stands for the intact input, and column `g + 1` for the removal of group `g`.
    is_evaluated = nn.functional.pad(is_active, (1, 0), value=True)
    sample_indices, columns = is_evaluated.nonzero(as_tuple=True)
    coalitions = columns[:, None] != torch.arange(1, is_evaluated.shape[1], device=columns.device)
    values = evaluate_coalitions(problem, coalitions, sample_indices)
    outputs = values.new_zeros(is_evaluated.shape).masked_scatter(is_evaluated, values)
    drops = (outputs[:, :1] - outputs[:, 1:]).where(is_active, 0)
    return Explanation(expand_group_values(problem, drops), {"model_calls": is_evaluated.sum(1).cpu().double()})


@torch.no_grad()
def explain_with_rise(problem: Problem, budget: AttributionBudget, masks: int = 4000, cells: int = 7) -> Explanation:
    """Average `masks` smooth random masks, weighted by the output for each masked image (Petsiuk et al., 2018).

    The mean output is subtracted from the weights. In the limit that shifts the map by a constant, and it removes most
    of the variance. The result is (batch, 1, height, width).
    """
    halves = torch.stack(
        [
            torch.stack([_estimate_rise_map(problem, index, generator, masks // 2, cells) for _ in range(2)])
            for index, generator in enumerate(problem.make_generators())
        ]
    )
    return Explanation(halves.mean(1), {"convergence_error": compute_relative_difference(halves.flatten(2))})


def _estimate_rise_map(
    problem: Problem, index: int, generator: torch.Generator, mask_count: int, cell_count: int
) -> Tensor:
    """Return the covariance of each pixel's mask with the output, divided by the probability of keeping it."""
    mask_sum = torch.zeros_like(problem.inputs[0, :1])
    weighted_sum = torch.zeros_like(mask_sum)
    output_sum = mask_sum.new_zeros(())
    offset = None
    for masks in _draw_rise_masks(problem, generator, mask_count, cell_count):
        indices = torch.full((len(masks),), index, device=masks.device)
        outputs = run_model(problem, mix_with_baselines(problem, masks, indices), indices)
        # Subtracting one output avoids the cancellation of large sums.
        offset = outputs[0] if offset is None else offset
        outputs = outputs - offset
        mask_sum += masks.sum(0)
        weighted_sum += torch.tensordot(outputs, masks, dims=1)
        output_sum += outputs.sum()
    return (weighted_sum - mask_sum * output_sum / mask_count) / ((mask_count - 1) * _RISE_KEEP_PROBABILITY)


def _draw_rise_masks(
    problem: Problem, generator: torch.Generator, mask_count: int, cell_count: int
) -> Iterator[Tensor]:
    """Yield batches of (1, height, width) masks: binary grids, upsampled to one cell more and cropped at random."""
    height, width = problem.inputs.shape[2:]
    cell_size = torch.tensor([math.ceil(height / cell_count), math.ceil(width / cell_count)])
    upsampled_size = ((cell_count + 1) * cell_size).tolist()
    grids = torch.rand(mask_count, 1, cell_count, cell_count, generator=generator) < _RISE_KEEP_PROBABILITY
    shifts = (torch.rand(mask_count, 2, generator=generator) * cell_size).long()
    for batch, batch_shifts in zip(grids.split(problem.batch_size), shifts.split(problem.batch_size), strict=True):
        upsampled = nn.functional.interpolate(batch.to(problem.inputs), upsampled_size, mode="bilinear")
        crops = zip(upsampled, batch_shifts.tolist(), strict=True)
        yield torch.stack([mask[:, top : top + height, left : left + width] for mask, (top, left) in crops])
