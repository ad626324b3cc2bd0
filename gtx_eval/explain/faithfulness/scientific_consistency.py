"""Scientific consistency (SC): the agreement of a model's gradients with known importances of its channels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from torch import Tensor

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor
lazy from hub_datasets.errors import InvalidInputError


def compute_cosine_similarity(
    importances: NDArray[np.floating], reference: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Compute the cosine similarity of `reference` with each vector in `importances`. A zero vector gives NaN."""
    norms = np.linalg.norm(importances, axis=-1) * np.linalg.norm(reference)
    with np.errstate(invalid="ignore"):
        return np.asarray(importances @ reference / norms)


def sc(
    gradients: Tensor | ArrayLike,
    reference: Tensor | ArrayLike,
    valid: Tensor | ArrayLike | None = None,
    *,
    channel_axis: int = 1,
) -> float:
    """Compute scientific consistency (SC): the cosine similarity of the channels' mean gradients with `reference`.

    Args:
        gradients: Gradients of the model's output with respect to its standardised inputs, such as (N, channels, H, W).
        reference: The known, signed importance of each channel.
        valid: The cells to include, with the shape of `gradients` without its channel axis. By default, all cells.
        channel_axis: The channel axis of `gradients`. Use -1 for windows of shape (N, time, sensors).

    Returns:
        A value in [-1, 1], or NaN if every channel's mean gradient is 0.

    Raises:
        InvalidInputError: If an array is not finite, the shapes disagree, or `reference` is all zeros.

    Example:
        >>> sc([[3.0, 4.0]], reference=[1, 0])
        0.6
    """
    require_torch("sc")
    cell_gradients = to_finite_tensor(gradients, "`gradients`").cpu().double().movedim(channel_axis, -1).numpy()
    reference_vector = to_finite_tensor(reference, "`reference`").cpu().double().numpy()
    cell_shape = cell_gradients.shape[:-1]
    channel_count = cell_gradients.shape[-1]
    if reference_vector.shape != (channel_count,) or not reference_vector.any():
        raise InvalidInputError(
            f"`reference` must have a value for each of the {channel_count} channels, not all 0, "
            f"got {reference_vector.tolist()}."
        )
    is_valid = np.ones(cell_shape, bool) if valid is None else to_finite_tensor(valid, "`valid`").cpu().numpy() != 0
    if is_valid.shape != cell_shape:
        raise InvalidInputError(f"`valid` must have shape {cell_shape}, got {is_valid.shape}.")
    return float(compute_cosine_similarity(cell_gradients[is_valid].sum(0), reference_vector))
