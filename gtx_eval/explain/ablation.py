"""Evaluation of a model with some feature groups replaced by their baseline."""

import torch
from torch import Tensor

from gtx_eval.explain.inference import run_model, split_batches
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import select_rows


def count_groups(problem: Problem) -> int:
    """Return the number of columns of a coalition: the largest index in `problem.feature_mask`, plus 1."""
    return int(_compact_feature_mask(problem).max()) + 1


def find_active_groups(problem: Problem) -> Tensor:
    """Return a boolean (samples, groups) tensor of the groups that differ from their baseline, without padding."""
    feature_mask = _compact_feature_mask(problem)
    differs = problem.inputs != problem.baselines
    if problem.valid_mask is not None:
        differs &= problem.valid_mask.reshape(*problem.valid_mask.shape, *[1] * (differs.dim() - 2))
    feature_mask = feature_mask.expand(len(differs), *feature_mask.shape[1:])
    difference_counts = differs.int().sum_to_size(feature_mask.shape).flatten(1)
    totals = difference_counts.new_zeros(len(differs), count_groups(problem))
    return totals.scatter_add_(1, feature_mask.flatten(1), difference_counts) > 0


def expand_group_values(problem: Problem, values: Tensor) -> Tensor:
    """Assign each feature its group's entry of `values`, which is (samples, groups). The result is a view."""
    sample_indices = torch.arange(len(values), device=values.device)
    return _gather_groups(values, _compact_feature_mask(problem), sample_indices).expand_as(problem.inputs)


@torch.no_grad()
def evaluate_coalitions(problem: Problem, coalitions: Tensor, sample_indices: Tensor | None = None) -> Tensor:
    """Return the target output of each coalition, on the device of the inputs.

    Args:
        problem: The model and its samples, which may be padded.
        coalitions: A boolean (count, groups) tensor. The features of group `g` of `problem.feature_mask` keep their
            values where column `g` is true, and take their baseline elsewhere.
        sample_indices: The sample of each coalition. The default is the first sample.
    """
    device = problem.inputs.device
    coalitions = coalitions.to(device)
    if problem.evaluate_ablations is not None:
        return torch.cat([problem.evaluate_ablations(batch) for batch in coalitions.split(problem.batch_size)])
    if sample_indices is None:
        sample_indices = torch.zeros(len(coalitions), dtype=torch.long)
    feature_mask = _compact_feature_mask(problem)
    outputs = []
    for batch, indices in split_batches(problem, coalitions, sample_indices.to(device)):
        weights = _gather_groups(batch.to(problem.inputs.dtype), feature_mask, indices)
        outputs.append(run_model(problem, mix_with_baselines(problem, weights, indices), indices))
    return torch.cat(outputs)


def mix_with_baselines(problem: Problem, weights: Tensor, sample_indices: Tensor) -> Tensor:
    """Interpolate from the baselines, at weight 0, to the inputs, at weight 1. Both ends are exact."""
    baselines = select_rows(problem.baselines, sample_indices)
    return torch.lerp(baselines, select_rows(problem.inputs, sample_indices), weights)


def _compact_feature_mask(problem: Problem) -> Tensor:
    """Return the feature mask with length 1 along each axis that it only repeats."""
    mask = problem.feature_mask.expand(-1, *problem.inputs.shape[1:])
    return mask[(slice(None), *(slice(None if stride else 1) for stride in mask.stride()[1:]))]


def _gather_groups(values: Tensor, feature_mask: Tensor, sample_indices: Tensor) -> Tensor:
    gathered = values.gather(1, select_rows(feature_mask.flatten(1), sample_indices))
    return gathered.view(len(values), *feature_mask.shape[1:])
