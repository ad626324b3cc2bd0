"""Distributional explanation consistency (DEC): whether the map of a mixture equals the mixture of the maps."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor
lazy from gtx_eval.explain.tensors import mix_samples
lazy from hub_datasets.errors import InvalidInputError

# DEC and DRE sample their mixing coefficients from Beta(MIXING_ALPHA, MIXING_ALPHA).
MIXING_ALPHA = 0.2

# The widths of the ranges of normalised maps, [0, 1] and [-1, 1].
_MAX_UNSIGNED_LOSS = 1.0
_MAX_SIGNED_LOSS = 2.0


def compute_inconsistency(mixed_maps: Tensor, first_maps: Tensor, second_maps: Tensor, coefficients: Tensor) -> Tensor:
    """Compute each pair's mean absolute difference between the map of its mixture and the mixture of its maps."""
    return (mixed_maps - mix_samples(first_maps, second_maps, coefficients)).abs().flatten(1).mean(1)


def _compute_maps(explain: Callable[[Tensor, Tensor], Tensor | ArrayLike], inputs: Tensor, target: Tensor) -> Tensor:
    """Call `explain`, and divide each map by its largest magnitude, so that no result depends on its scale."""
    maps = to_finite_tensor(explain(inputs, target), "The result of `explain`").cpu().double()
    if maps.dim() < 2 or len(maps) != len(inputs):
        raise InvalidInputError(
            f"`explain` must return one map per input, got shape {tuple(maps.shape)} for {len(inputs)} inputs."
        )
    maps = maps.flatten(1)
    return maps / maps.abs().amax(1, keepdim=True).clamp_min(torch.finfo(maps.dtype).tiny)


def _compute_pair_losses(maps: Sequence[Tensor], coefficients: Tensor, *, signed: bool) -> Tensor:
    """Compute DEC from the flattened maps of the mixtures, the inputs and the partners."""
    stacked_maps = torch.stack(list(maps))
    minima, maxima = stacked_maps.aminmax(dim=2, keepdim=True)
    has_flat_map = (minima == maxima).any(0)[:, 0]
    if not signed:
        stacked_maps = (stacked_maps - minima) / (maxima - minima)
    mixed_maps, first_maps, second_maps = stacked_maps
    losses = compute_inconsistency(mixed_maps, first_maps, second_maps, coefficients)
    return losses.masked_fill(has_flat_map, _MAX_SIGNED_LOSS if signed else _MAX_UNSIGNED_LOSS)


def dec(
    explain: Callable[[Tensor, Tensor], Tensor | ArrayLike],
    inputs: Tensor,
    partners: Tensor,
    target: Tensor,
    *,
    partner_target: Tensor | None = None,
    signed: bool = False,
    shares: Tensor | ArrayLike | None = None,
    batch_size: int = 16,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute the distributional explanation consistency (DEC) loss of pairs of samples.

    Args:
        explain: Maps a batch of inputs and their targets to a batch of attribution maps, at any resolution.
        inputs: Samples of one domain.
        partners: For each input, a sample of another domain with the same label.
        target: The label of each pair.
        partner_target: The partners' targets in regression, where a target is a set of weights on the outputs. A
            mixture's target is then the mixture of the two targets.
        signed: Whether to keep the maps' signs, as for input gradients. Otherwise each map is scaled to [0, 1].
        shares: The mixing coefficient of `inputs` in each pair. By default, sampled from Beta(0.2, 0.2).
        batch_size: The number of inputs in one call of `explain`.
        seed: The seed of the mixing coefficients.

    Returns:
        One loss per pair; lower is better. A pair of which any map is flat (constant) gets the highest possible loss:
        1, or 2 if `signed`. A map that is not flat but ignores its input scores 0.

    Raises:
        InvalidInputError: If an array is not finite, shapes disagree, or `explain` does not return one map per input.

    Example:
        >>> inputs, partners = torch.randn(2, 100, 5)
        >>> dec(lambda batch, target: batch**2, inputs, partners, torch.zeros(100)).shape
        (100,)
    """
    require_torch("dec")
    inputs = to_finite_tensor(inputs, "`inputs`")
    partners = to_finite_tensor(partners, "`partners`")
    target = torch.as_tensor(target)
    if shares is None:
        shares = np.random.default_rng(seed).beta(MIXING_ALPHA, MIXING_ALPHA, len(inputs))
    coefficients = to_finite_tensor(shares, "`shares`")
    if partners.shape != inputs.shape:
        raise InvalidInputError(
            f"`partners` must have the shape of `inputs`, {tuple(inputs.shape)}, got {tuple(partners.shape)}."
        )
    if target.shape[:1] != inputs.shape[:1] or coefficients.shape != inputs.shape[:1]:
        raise InvalidInputError(
            f"`target` and `shares` must have one entry for each of the {len(inputs)} inputs, "
            f"got shapes {tuple(target.shape)} and {tuple(coefficients.shape)}."
        )

    losses = []
    for indices in torch.arange(len(inputs)).split(batch_size):
        batch_coefficients = coefficients[indices]
        first_target = target[indices]
        if partner_target is None:
            second_target = first_target
            mixed_target = first_target
        else:
            second_target = partner_target[indices]
            mixed_target = mix_samples(first_target, second_target, batch_coefficients)
        mixed_inputs = mix_samples(inputs[indices], partners[indices], batch_coefficients)
        maps = [
            _compute_maps(explain, mixed_inputs, mixed_target),
            _compute_maps(explain, inputs[indices], first_target),
            _compute_maps(explain, partners[indices], second_target),
        ]
        losses.append(_compute_pair_losses(maps, batch_coefficients, signed=signed))
    return torch.cat(losses).numpy()
