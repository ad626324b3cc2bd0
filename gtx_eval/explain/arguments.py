"""Conversion of the array arguments of the public metrics. Importing this module does not import torch."""

import numpy as np
from numpy.typing import ArrayLike
lazy import torch
lazy from torch import Tensor

lazy from hub_datasets.errors import InvalidInputError


def to_tensor(values: Tensor | ArrayLike) -> Tensor:
    """Convert an array to a tensor that has no gradient."""
    return values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values))


def to_finite_tensor(values: Tensor | ArrayLike, description: str) -> Tensor:
    """Convert an array that must be finite and not empty. `description` names it in the error message."""
    tensor = to_tensor(values)
    if not tensor.numel():
        raise InvalidInputError(f"{description} must not be empty, got shape {tuple(tensor.shape)}.")
    if not tensor.isfinite().all():
        raise InvalidInputError(f"{description} must be finite, got NaN or infinity.")
    return tensor
