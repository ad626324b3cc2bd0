"""Reading and replacing the output of a layer during a model's forward pass."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hub_datasets.errors import InvalidInputError


class _LayerReachedError(Exception):
    """Ends a forward pass at a layer, and carries that layer's output."""

    def __init__(self, output: object) -> None:
        self.output = output


@torch.no_grad()
def compute_feature_maps(run_model: Callable[[], object], layer: nn.Module) -> Tensor:
    """Run a forward pass as far as `layer`, and return its output.

    Raises:
        InvalidInputError: `layer` is not called, or does not output (batch, channels, height, width).
    """

    def end_forward_pass(module: nn.Module, arguments: object, output: object) -> None:
        raise _LayerReachedError(output)

    try:
        with layer.register_forward_hook(end_forward_pass):
            run_model()
    except _LayerReachedError as reached:
        if isinstance(reached.output, Tensor) and reached.output.dim() == 4:
            return reached.output
    raise InvalidInputError("`layer` must be a module that the model calls, with output (batch, channels, h, w).")


def run_with_feature_maps(run_model: Callable[[], Tensor], layer: nn.Module, feature_maps: Tensor) -> Tensor:
    """Run a forward pass in which `layer` outputs `feature_maps`."""
    # The copy lets the next layer work in place.
    with layer.register_forward_hook(lambda module, arguments, output: feature_maps.clone()):
        return run_model()
