"""The deletion gap: the area between the output curves of removing the least and the most relevant features first."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor, to_tensor
from gtx_eval.explain.faithfulness.arguments import (
    expand_baselines,
    expand_target,
    is_broadcastable,
    select_outputs,
    to_numpy,
    validate_maps,
    validate_positive,
)
from gtx_eval.explain.faithfulness.ranking import Relevance, average_by_group, count_removable_groups, select_top_groups
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from hub_datasets.errors import InvalidInputError

DELETION_STEP_COUNT = 10


def _make_coalitions(relevance: Relevance, steps: int, seed: int) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Return the coalitions along both curves, and the weights of their outputs in the trapezoidal rule.

    A point that the curves share adds no area and is omitted. Both curves break ties in the same order, so a constant
    map has no coalition, and a gap of exactly 0.
    """
    group_count = count_removable_groups(relevance)
    counts = np.unique(np.arange(steps + 1) * group_count // steps)
    weights = (counts[2:] - counts[:-2]) / (2 * max(group_count, 1))
    reversed_relevance = np.where(relevance == -np.inf, relevance, -relevance)
    least_relevant = select_top_groups(reversed_relevance, counts[1:-1], seed)
    most_relevant = select_top_groups(relevance, counts[1:-1], seed)
    differs = (least_relevant != most_relevant).any(1)
    coalitions = ~np.concatenate([least_relevant[differs], most_relevant[differs]])
    return coalitions, np.concatenate([weights[differs], -weights[differs]])


def compute_deletion_gaps(
    evaluate: Callable[[Tensor, Tensor], Tensor], relevances: Sequence[Relevance], seeds: Sequence[int], steps: int
) -> NDArray[np.float64]:
    """Compute each sample's deletion gap.

    Args:
        evaluate: Maps boolean (count, groups) coalitions, which are false for removed groups, and the index of each
            coalition's sample, to (count,) outputs.
        relevances: Each sample's relevance of each group.
        seeds: Each sample's seed of the order of tied groups.
        steps: The number of equal fractions in which the groups are removed.
    """
    plans = [_make_coalitions(relevance, steps, seed) for relevance, seed in zip(relevances, seeds, strict=True)]
    coalitions, weights = zip(*plans, strict=True)
    sample_indices = np.repeat(np.arange(len(plans)), [len(sample_weights) for sample_weights in weights])
    if not len(sample_indices):
        return np.zeros(len(plans))
    outputs = evaluate(torch.from_numpy(np.concatenate(coalitions)), torch.from_numpy(sample_indices))
    return np.bincount(sample_indices, np.concatenate(weights) * outputs.cpu().double().numpy(), len(plans))


def _read_groups(feature_mask: Tensor | ArrayLike | None, attributions: Tensor, inputs: Tensor) -> Tensor:
    """Return each feature's group, numbered from 0, with one row per sample."""
    if feature_mask is None:
        return torch.arange(attributions[0].numel()).reshape(attributions.shape[1:]).expand_as(attributions)
    mask = to_tensor(feature_mask).cpu()
    if not is_broadcastable(mask, inputs) or mask.is_floating_point():
        raise InvalidInputError(
            f"`feature_mask` must hold integers and broadcast to the inputs' shape {tuple(inputs.shape)}, "
            f"got {mask.dtype} of shape {tuple(mask.shape)}."
        )
    groups: Tensor = mask.unique(return_inverse=True)[1]
    return groups.expand(len(inputs), *groups.shape[1:])


def deletion_gap(
    model: Callable[[Tensor], Tensor],
    inputs: Tensor,
    maps: Tensor | ArrayLike,
    target: Tensor | int | None = None,
    baselines: Tensor | float = 0.0,
    *,
    feature_mask: Tensor | ArrayLike | None = None,
    softmax: bool = False,
    steps: int = DELETION_STEP_COUNT,
    batch_size: int = 16,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute the area between the output curves as features are removed least relevant first and most relevant first.

    Args:
        model: Maps a batch like `inputs` to (batch, outputs), or to one value per sample.
        inputs: A batch of any modality.
        maps: Attributions with as many axes as `inputs`, which are ranked with their signs. Along an axis of size 1,
            features are removed together. A feature with the attribution -inf, such as padding, is never removed.
        target: The index of the output to record. By default, the highest output of each unmodified sample.
        baselines: The values that replace removed features. They broadcast to `inputs`.
        feature_mask: The integer group of each feature, which broadcasts to `inputs`. A group is removed as one, and
            ranked by its mean attribution.
        softmax: Whether to record the probability instead of the raw output.
        steps: The number of equal fractions in which the features are removed.
        batch_size: The number of inputs in one forward pass.
        seed: The seed of the order of tied features.

    Returns:
        One value per sample, in the output's unit. Higher is better, and a map without information expects 0.

    Raises:
        InvalidInputError: If `inputs` is not finite, `maps` contains NaN, a shape does not broadcast to `inputs`,
            `target` is out of range, or `softmax` is applied to a single output.

    Example:
        >>> inputs = torch.tensor([[1.0, 11.0]])
        >>> deletion_gap(lambda x: x.sum(1), inputs, [[0.2, 0.8]])
        array([5.])
    """
    require_torch("deletion_gap")
    inputs = to_finite_tensor(inputs, "`inputs`")
    attributions = to_tensor(maps)
    validate_maps(attributions, inputs)
    validate_positive(steps=steps, batch_size=batch_size)
    baselines = expand_baselines(baselines, inputs)
    groups = _read_groups(feature_mask, attributions, inputs)
    group_count = int(groups.max()) + 1
    seeds = np.random.default_rng(seed).integers(2**63, size=len(inputs))

    def run_model(points: Tensor) -> Tensor:
        return model(points).reshape(len(points), -1)

    def evaluate(offset: int, coalitions: Tensor, sample_indices: Tensor) -> Tensor:
        outputs = []
        index_batches = (offset + sample_indices).split(batch_size)
        for batch, indices in zip(coalitions.split(batch_size), index_batches, strict=True):
            is_kept = batch.gather(1, groups[indices].flatten(1)).reshape(-1, *groups.shape[1:])
            points = torch.where(is_kept.to(inputs.device), inputs[indices], baselines[indices])
            outputs.append(select_outputs(run_model(points), targets[indices], softmax=softmax))
        return torch.cat(outputs)

    gaps = []
    with use_eval_mode(model), torch.no_grad():
        if target is None:
            target = torch.cat([run_model(batch.clone()).argmax(1) for batch in inputs.split(batch_size)])
        targets = expand_target(target, inputs)
        for offset in range(0, len(inputs), batch_size):
            rows = slice(offset, offset + batch_size)
            samples = zip(to_numpy(attributions[rows]), groups[rows].numpy(), strict=True)
            relevances = [average_by_group(*sample, group_count) for sample in samples]
            batch_seeds = seeds[rows].tolist()
            gaps.append(compute_deletion_gaps(functools.partial(evaluate, offset), relevances, batch_seeds, steps))
    return np.concatenate(gaps)
