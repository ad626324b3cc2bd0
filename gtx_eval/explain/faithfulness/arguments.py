"""The checks and conversions that the faithfulness metrics share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor

from gtx_eval.explain.arguments import to_finite_tensor, to_tensor
lazy from hub_datasets.errors import InvalidInputError


def to_numpy(attributions: Tensor) -> NDArray[np.floating]:
    """Convert attributions to an array of at least single precision."""
    is_narrow = attributions.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return attributions.cpu().to(torch.float32 if is_narrow else torch.float64).numpy()


def is_broadcastable(values: Tensor, inputs: Tensor) -> bool:
    """Return whether `values` has the axes of `inputs`, each with the same length or with length 1."""
    return values.dim() == inputs.dim() and all(
        size in (1, input_size) for size, input_size in zip(values.shape, inputs.shape, strict=True)
    )


def expand_baselines(baselines: Tensor | float, inputs: Tensor) -> Tensor:
    """Return a view of `baselines` with the shape, type and device of `inputs`."""
    values = to_finite_tensor(baselines, "`baselines`").to(inputs)
    if not is_broadcastable(values[(None,) * (inputs.dim() - values.dim())], inputs):
        raise InvalidInputError(
            f"`baselines` must broadcast to the inputs' shape {tuple(inputs.shape)}, got {tuple(values.shape)}."
        )
    return values.expand_as(inputs)


def expand_target(target: Tensor | ArrayLike, inputs: Tensor) -> Tensor:
    """Return the index of each sample's explained output, on the device of `inputs`."""
    indices = to_tensor(target)
    if indices.is_floating_point() or indices.shape not in ((), (1,), (len(inputs),)):
        raise InvalidInputError(
            f"`target` must be one integer, or one for each of the {len(inputs)} samples, "
            f"got {indices.dtype} of shape {tuple(indices.shape)}."
        )
    return indices.to(inputs.device, torch.long).expand(len(inputs)).contiguous()


def validate_maps(attributions: Tensor, inputs: Tensor) -> None:
    """Raise `InvalidInputError` unless there is one map per sample, which broadcasts to it and has no NaN."""
    if not is_broadcastable(attributions, inputs) or len(attributions) != len(inputs):
        raise InvalidInputError(
            f"`maps` must have one map per sample and broadcast to the inputs' shape {tuple(inputs.shape)}, "
            f"got {tuple(attributions.shape)}."
        )
    if attributions.isnan().any():
        raise InvalidInputError("`maps` must not contain NaN.")


def validate_positive(**counts: int) -> None:
    """Raise `InvalidInputError` if one of the named arguments is less than 1."""
    for name, count in counts.items():
        if count < 1:
            raise InvalidInputError(f"`{name}` must be at least 1, got {count}.")


def select_outputs(outputs: Tensor, targets: Tensor, *, softmax: bool) -> Tensor:
    """Select the entries at `targets` from the last axis of `outputs`, optionally as probabilities."""
    output_count = outputs.shape[-1]
    if softmax and output_count == 1:
        raise InvalidInputError(
            "The softmax of one output is always 1. Return one logit per class, or pass softmax=False."
        )
    is_valid = (-output_count <= targets) & (targets < output_count)
    if not is_valid.all():
        raise InvalidInputError(
            f"`target` must index one of the model's {output_count} outputs, got {targets[~is_valid][0]}."
        )
    if softmax:
        outputs = outputs.softmax(-1)
    indices = targets.to(outputs.device) % output_count
    return outputs.gather(-1, indices.expand(outputs.shape[:-1])[..., None])[..., 0]
