"""Insertion and deletion curves: a model's output as features are replaced in the order of their attribution."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor, to_tensor
from gtx_eval.explain.faithfulness.arguments import (
    expand_baselines,
    expand_target,
    select_outputs,
    to_numpy,
    validate_maps,
    validate_positive,
)
from gtx_eval.explain.faithfulness.ranking import rank_features
lazy from gtx_eval.explain.inference import use_eval_mode


def _find_thresholds(
    attributions: NDArray[np.floating], steps: int, tie_order: NDArray[np.integer]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return (samples, features) priorities and (steps + 1, samples) thresholds, above which a step replaces them.

    Sorting values is several times as fast as ranking them, so only a sample with a tie at a threshold is ranked.
    """
    sample_count, feature_count = attributions.shape
    counts = np.arange(steps + 1)[:, None] * np.count_nonzero(attributions != -np.inf, axis=1) // steps
    ascending = np.pad(np.sort(attributions), ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.nan)))
    thresholds = ascending[np.arange(sample_count), feature_count - counts]
    is_tied = (thresholds == ascending[np.arange(sample_count), feature_count - counts + 1]).any(0)
    if not is_tied.any():
        return attributions, thresholds
    is_exact = feature_count <= 2 ** np.finfo(attributions.dtype).nmant
    priorities = attributions.astype(attributions.dtype if is_exact else np.float64)
    priorities[is_tied] = -rank_features(attributions[is_tied], tie_order)
    return priorities, np.where(is_tied, -counts, thresholds).astype(priorities.dtype)


def _replace_features(start: Tensor, end: Tensor, priorities: Tensor, thresholds: Tensor) -> Tensor:
    """Return one batch per row of `thresholds`, which is `end` where a priority exceeds it and otherwise `start`."""
    thresholds = thresholds.reshape(*thresholds.shape, *[1] * (start.dim() - 1))
    if not start.is_floating_point():
        return torch.where(priorities > thresholds, end, start)
    # Interpolation is exact at the weights 0 and 1, and on a CPU ten times as fast as `torch.where`.
    weights = torch.gt(priorities, thresholds, out=start.new_empty(len(thresholds), *priorities.shape))
    return torch.lerp(start, end, weights)


def insertion_curves(
    model: Callable[[Tensor], Tensor],
    inputs: Tensor,
    maps: Tensor | ArrayLike,
    target: Tensor | int | None = None,
    baselines: Tensor | float = 0.0,
    *,
    deletion: bool = False,
    softmax: bool = True,
    steps: int = 28,
    batch_size: int = 16,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute the model's output as a sample's features replace the baseline's, in decreasing order of attribution.

    Args:
        model: Maps a batch like `inputs` to (batch, outputs).
        inputs: A batch of any modality.
        maps: Signed attributions with as many axes as `inputs`. Along an axis of size 1, features are replaced
            together: (N, 1, H, W) ranks pixels, and (N, tokens, 1) ranks tokens. A feature with the attribution -inf
            always keeps its input value.
        target: The index of the output to record. By default, the highest output of each unmodified sample.
        baselines: The values that represent absent features. They broadcast to `inputs`.
        deletion: Whether to start from the input, and replace its features by the baseline's in the same order.
        softmax: Whether to record the probability instead of the raw output.
        steps: The number of equal fractions in which the features are replaced.
        batch_size: The number of inputs in one forward pass.
        seed: The seed of the order of tied features.

    Returns:
        An array of shape (samples, steps + 1). Column 0 is the output before any feature is replaced.

    Raises:
        InvalidInputError: If `inputs` or `baselines` is not finite, `maps` contains NaN or does not broadcast to
            `inputs`, `steps` is less than 1, `target` is out of range, or `softmax` is applied to a single output.

    Example:
        >>> inputs = torch.tensor([[1.0, 10.0]])
        >>> insertion_curves(lambda x: x.sum(1, keepdim=True), inputs, [[0.2, 0.8]], softmax=False, steps=2)
        array([[ 0., 10., 11.]])
    """
    require_torch("insertion_curves")
    inputs = to_finite_tensor(inputs, "`inputs`")
    attributions = to_tensor(maps)
    validate_maps(attributions, inputs)
    validate_positive(steps=steps, batch_size=batch_size)
    baselines = expand_baselines(baselines, inputs)
    targets = None if target is None else expand_target(target, inputs)
    tie_order = np.random.default_rng(seed).permutation(attributions[0].numel())

    curves = []
    with use_eval_mode(model), torch.no_grad():
        # All curves share their point at the baseline if the samples share that, and every feature is replaced.
        shared_output = None
        if baselines.stride(0) == 0 and not attributions.isneginf().any():
            shared_output = model(baselines[:1].clone()).reshape(1, 1, -1)
        for offset in range(0, len(inputs), batch_size):
            rows = slice(offset, offset + batch_size)
            batch_maps = attributions[rows]
            arrays = _find_thresholds(to_numpy(batch_maps).reshape(len(batch_maps), -1), steps, tie_order)
            priorities, thresholds = (torch.from_numpy(array).to(inputs.device) for array in arrays)
            priorities = priorities.reshape(batch_maps.shape)
            start = inputs[rows]
            end = baselines[rows]
            if not deletion:
                start, end = torch.where(batch_maps.isneginf().to(inputs.device), start, end), start
            if shared_output is not None:
                thresholds = thresholds[:-1] if deletion else thresholds[1:]
            step_outputs = [
                model(_replace_features(start, end, priorities, step_thresholds).flatten(0, 1))
                for step_thresholds in thresholds.split(batch_size // len(start))
            ]
            outputs = torch.cat(step_outputs).reshape(len(thresholds), len(start), -1)
            if shared_output is not None:
                baseline_outputs = shared_output.expand(-1, len(start), -1)
                outputs = torch.cat([outputs, baseline_outputs] if deletion else [baseline_outputs, outputs])
            batch_targets = outputs[0 if deletion else -1].argmax(1) if targets is None else targets[rows]
            curves.append(select_outputs(outputs, batch_targets, softmax=softmax).T)
    return torch.cat(curves).cpu().double().numpy()


def compute_curve_area(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """Integrate each curve over [0, 1] with the trapezoidal rule."""
    return np.asarray(np.trapezoid(curves, dx=1 / (curves.shape[-1] - 1)))
