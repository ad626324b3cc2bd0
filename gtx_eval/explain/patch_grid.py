"""Arranging the tokens of a vision transformer as the grid of its patches."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem
lazy from hub_datasets.errors import InvalidInputError

# Class, distillation and register tokens precede the patches.
_MAX_EXTRA_TOKENS = 9


@contextmanager
def record_grid_shapes(problem: Problem) -> Iterator[list[torch.Size]]:
    """Yield a list that receives the (height, width) of the output of `problem.layer` in each forward pass."""
    shapes: list[torch.Size] = []

    def record_shape(module: nn.Module, arguments: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() == 4:
            shapes.append(output.shape[2:])

    with nullcontext() if problem.layer is None else problem.layer.register_forward_hook(record_shape):
        yield shapes


def to_patch_grid(tokens: Tensor, grid_shapes: list[torch.Size]) -> Tensor:
    """Convert (batch, tokens, channels) to (batch, channels, height, width), without the tokens that are no patches."""
    if not grid_shapes or tokens.dim() != 3 or not 0 <= tokens.shape[1] - grid_shapes[0].numel() <= _MAX_EXTRA_TOKENS:
        raise InvalidInputError(
            "Expected a feature map (batch, channels, height, width), or a transformer's tokens (batch, tokens, width) "
            f"with one token for each patch, got shape {tuple(tokens.shape)}."
        )
    return torch.unflatten(tokens[:, -grid_shapes[0].numel() :].mT, 2, grid_shapes[0])
