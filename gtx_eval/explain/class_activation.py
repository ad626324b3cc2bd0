"""Class activation maps, which weight the activations of one layer of an image model by their gradients."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.inference import run_model, split_sample_indices
from gtx_eval.explain.patch_grid import record_grid_shapes, to_patch_grid
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.submodules import find_layer
lazy from hub_datasets.errors import InvalidInputError


def explain_with_grad_cam(problem: Problem, budget: AttributionBudget, layer: str | None = None) -> Tensor:
    """Weight each channel by its mean gradient (Selvaraju et al., 2017). The result is (batch, 1, height, width)."""
    return _compute_maps(problem, layer, lambda gradients: gradients.mean((2, 3), keepdim=True))


def explain_with_layer_cam(problem: Problem, budget: AttributionBudget, layer: str | None = None) -> Tensor:
    """Weight each activation by its positive gradient (Jiang et al., 2021). The result is (batch, 1, height, width)."""
    return _compute_maps(problem, layer, torch.relu)


def _compute_maps(problem: Problem, layer_name: str | None, compute_weights: Callable[[Tensor], Tensor]) -> Tensor:
    layer = problem.layer if layer_name is None else find_layer(problem.model, layer_name)
    if layer is None:
        raise InvalidInputError("The model has no layer with a spatial output: name one with `layer='dotted.name'`.")
    maps = []
    for indices in split_sample_indices(problem):
        activations, gradients = _compute_layer_gradients(problem, layer, problem.inputs[indices].detach(), indices)
        maps.append((activations * compute_weights(gradients)).sum(1, keepdim=True).relu())
    return torch.cat(maps)


@torch.enable_grad()
def _compute_layer_gradients(
    problem: Problem, layer: nn.Module, inputs: Tensor, sample_indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the activations of `layer` and their gradients, each as (batch, channels, height, width)."""
    recorded: list[Tensor] = []

    def start_graph(module: nn.Module, arguments: object, output: object) -> Tensor:
        if not isinstance(output, Tensor):
            raise InvalidInputError(f"`layer` must output one tensor, got {type(output).__name__}.")
        recorded.append(output.detach().requires_grad_())
        # The next operation may be in place.
        return recorded[-1].clone()

    with ExitStack() as stack:
        stack.enter_context(layer.register_forward_hook(start_graph))
        grid_shapes = stack.enter_context(record_grid_shapes(problem))
        total = run_model(problem, inputs, sample_indices).sum()
    if len(recorded) != 1:
        raise InvalidInputError(f"`layer` must run once in a forward pass, but it ran {len(recorded)} times.")
    activations = recorded[0]
    gradients = torch.autograd.grad(total, activations, allow_unused=True)[0] if total.requires_grad else None
    if gradients is None:
        raise InvalidInputError("`layer` must lie on the path to the model's output, but it has no gradient.")
    activations = activations.detach()
    if activations.dim() == 4:
        return activations, gradients
    return to_patch_grid(activations, grid_shapes), to_patch_grid(gradients, grid_shapes)
