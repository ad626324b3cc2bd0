"""Finding the layers of an image model that methods explain, and presenting a transformer's tokens as a grid."""

import functools
import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

PROBE_COUNT = 2
_MIN_PATCH_COUNT = 4
_MIDDLE_LAYER_STRIDE = 8


@dataclass(frozen=True)
class FeatureLayer:
    """A submodule of a model whose output has a value for each region of the image.

    Attributes:
        name: Its name in `named_modules`.
        patch_indices: For an output of tokens, those that are patches, in row order. None for a feature map.
        batch_axis: The axis of that output that indexes images.
        grid_shape: The rows and columns of those patches.
    """

    name: str
    patch_indices: tuple[int, ...] | None = None
    batch_axis: int = 0
    grid_shape: tuple[int, ...] = ()


class _TokenGridModel(nn.Module):
    """A model whose forward pass routes one layer's patch tokens through `grid`, as (batch, channels, h, w)."""

    def __init__(self, network: nn.Module, layer: FeatureLayer) -> None:
        super().__init__()
        self.network = network
        self.training = network.training
        self.feature_layer = layer
        self.grid = nn.Identity().train(self.training)

    def forward(self, inputs: Tensor, *arguments: object) -> Tensor:
        with self.network.get_submodule(self.feature_layer.name).register_forward_hook(self._route_tokens):
            outputs: Tensor = self.network(inputs, *arguments)
        return outputs

    def _route_tokens(self, module: nn.Module, arguments: object, output: Tensor) -> Tensor:
        batch_axis = self.feature_layer.batch_axis
        indices = torch.tensor(self.feature_layer.patch_indices, device=output.device)
        tokens = _to_tokens(output, batch_axis)
        grid = self.grid(tokens[:, indices].mT.unflatten(2, self.feature_layer.grid_shape))
        return tokens.index_copy(1, indices, grid.flatten(2).mT).movedim(0, batch_axis).reshape(output.shape)


def expose_layer(model: nn.Module, layer: FeatureLayer | None) -> tuple[nn.Module, nn.Module | None]:
    """Return the model to explain, and the module on its forward path that outputs (batch, channels, h, w)."""
    if layer is None:
        return model, None
    if layer.patch_indices is None:
        return model, model.get_submodule(layer.name)
    token_grid_model = _TokenGridModel(model, layer)
    return token_grid_model, token_grid_model.grid


def find_feature_layer(model: nn.Module, images: Tensor) -> FeatureLayer | None:
    """Choose the layer for Grad-CAM from the model's structure, whatever its weights.

    The model's attribute `layer` takes precedence. Otherwise the choice is whichever runs later: the stage that holds
    the last convolution, or the last normalisation layer whose patch tokens reach the output. Under a class-token head
    that is the one before the last block's attention, since the patch tokens after it have no gradient.

    Args:
        model: An image model.
        images: A batch of its inputs, of which only the shape, type and device are read.

    Returns:
        None if the model has no such layer. A convolution that embeds patches for later layers is never chosen.
    """
    modules = dict(model.named_modules())
    declared = getattr(model, "layer", None)
    declared_name = next((name for name, module in modules.items() if module is declared), None)
    if declared_name is not None and any(
        isinstance(submodule, nn.Conv2d) for submodule in modules[declared_name].modules()
    ):
        return FeatureLayer(declared_name)
    if declared_name is None and not any(
        isinstance(submodule, nn.Conv2d) or _is_norm(submodule) for submodule in modules.values()
    ):
        return None
    trace = _trace_model(model, images)
    if declared_name is not None and declared_name in trace.call_counts:
        declared_calls = [call for call in trace.calls if call.name == declared_name]
        token_layer = _make_token_layer(trace, declared_calls[0]) if declared_calls else None
        return token_layer or FeatureLayer(declared_name)
    stage_index = _find_last_stage(trace.calls)
    later_calls = trace.calls if stage_index is None else trace.calls[stage_index + 1 :]
    for call in reversed(later_calls):
        if _is_norm(call.module) and trace.call_counts[call.name] == 1:
            layer = _make_token_layer(trace, call)
            if layer is not None and _reaches_output(layer, call.output, trace.output):
                return layer
    if stage_index is None or any(_transforms_tokens(trace, call) for call in later_calls):
        return None
    return FeatureLayer(trace.calls[stage_index].name)


def find_middle_layer(model: nn.Module, images: Tensor, forward_args: tuple[object, ...] = ()) -> FeatureLayer | None:
    """Choose a layer whose features are still local, from the model's structure.

    That is a transformer's middle block, or the last feature map before a convolutional network's stride exceeds 8.

    Args:
        model: An image model.
        images: A batch of its inputs, of which only the shape, type and device are read.
        forward_args: Further arguments of `model`, for a batch of `PROBE_COUNT` images.

    Returns:
        None if the model has neither blocks of patch tokens nor a convolution.
    """
    trace = _trace_model(model, images, forward_args)
    calls = [call for call in trace.calls if trace.call_counts[call.name] == 1]
    blocks = [
        layer
        for call in calls
        if call.name.rpartition(".")[2].isdigit()
        and any(map(_is_norm, call.module.children()))
        and call.output.dim() == 3
        and (layer := _make_token_layer(trace, call))
    ]
    if len(blocks) > 1:
        return blocks[(len(blocks) - 1) // 2]
    selected = None
    for call in calls:
        is_convolution = isinstance(call.module, nn.Conv2d) and call.output.shape[2:].numel() > 1
        if is_convolution and selected and call.output.shape[2] < images.shape[2] // _MIDDLE_LAYER_STRIDE:
            break
        if is_convolution or (
            selected and call.output.shape == selected.output.shape and _contains_call(call, selected)
        ):
            selected = call
    return FeatureLayer(selected.name) if selected else None


def _contains_call(call: _Call, inner_call: _Call) -> bool:
    """Return whether the module of `call` contains that of `inner_call`."""
    return f"{inner_call.name}.".startswith(f"{call.name}.")


@dataclass(frozen=True)
class _Call:
    name: str
    module: nn.Module
    output: Tensor


@dataclass
class _Trace:
    """One forward pass. `calls` are in the order of returning; `first_tensors` holds the first tensor of each shape."""

    aspect_ratio: float
    calls: list[_Call] = field(default_factory=list)
    call_counts: Counter[str] = field(default_factory=Counter)
    first_tensors: dict[torch.Size, Tensor] = field(default_factory=dict)
    output: Tensor = field(default_factory=lambda: torch.empty(0))

    def record_inputs(self, module: nn.Module, arguments: tuple[object, ...]) -> None:
        for value in arguments:
            # A tensor that is the same for all images, such as a position embedding, cannot tell the patches apart.
            if isinstance(value, Tensor) and value.dim() == 3 and _find_patches(value, self.aspect_ratio):
                self.first_tensors.setdefault(value.shape, value)

    def record_call(self, name: str, module: nn.Module, arguments: object, output: object) -> None:
        self.call_counts[name] += 1
        if isinstance(output, Tensor):
            self.calls.append(_Call(name, module, output))


def _trace_model(model: nn.Module, images: Tensor, forward_args: tuple[object, ...] = ()) -> _Trace:
    trace = _Trace(aspect_ratio=images.shape[2] / images.shape[3])
    probes = torch.randn(PROBE_COUNT, *images.shape[1:], generator=torch.Generator().manual_seed(0))
    needs_gradient = any(_is_norm(module) for module in model.modules())
    with ExitStack() as stack, torch.set_grad_enabled(needs_gradient):
        for name, module in model.named_modules():
            stack.callback(setattr, module, "training", module.training)
            module.training = False
            if name and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(trace.record_inputs))
                stack.enter_context(module.register_forward_hook(functools.partial(trace.record_call, name)))
        trace.output = model(probes.to(images).requires_grad_(needs_gradient).clone(), *forward_args)
    return trace


def _is_norm(module: nn.Module) -> bool:
    """Match by class name, since libraries define their own `LayerNorm` and `RMSNorm`."""
    return any(base.__name__.endswith(("LayerNorm", "RMSNorm")) for base in type(module).__mro__)


def _has_aspect_ratio(row_count: int, column_count: int, aspect_ratio: float) -> bool:
    """Return whether rounding a grid of `aspect_ratio` can give these counts. For a ratio of 1 they must be equal."""
    return abs(row_count - column_count * aspect_ratio) < max(1, aspect_ratio)


def _get_batch_axis(tensor: Tensor, aspect_ratio: float) -> int | None:
    """Return the batch axis of (batch, tokens, width), (tokens, batch, width) or (batch, rows, columns, width)."""
    if tensor.dim() == 4 and len(tensor) == PROBE_COUNT and tensor.shape[1:3].numel() > 1:
        return 0 if _has_aspect_ratio(tensor.shape[1], tensor.shape[2], aspect_ratio) else None
    if tensor.dim() == 3 and PROBE_COUNT in tensor.shape[:2] and max(tensor.shape[:2]) >= _MIN_PATCH_COUNT:
        return tensor.shape.index(PROBE_COUNT)
    return None


def _to_tokens(tensor: Tensor, batch_axis: int) -> Tensor:
    return tensor.movedim(batch_axis, 0).flatten(1, -2)


def _find_patches(tensor: Tensor, aspect_ratio: float) -> tuple[int, ...]:
    """Return the indices of the tokens that differ between the probe images."""
    batch_axis = _get_batch_axis(tensor, aspect_ratio)
    if batch_axis is None:
        return ()
    first, second = _to_tokens(tensor.detach(), batch_axis)
    return tuple((~torch.isclose(first, second, atol=1e-6)).any(1).nonzero()[:, 0].tolist())


def _make_token_layer(trace: _Trace, call: _Call) -> FeatureLayer | None:
    """Locate the patches: class, distillation and register tokens do not depend on the image until attention."""
    batch_axis = _get_batch_axis(call.output, trace.aspect_ratio)
    if batch_axis is None or (call.output.dim() == 4 and not _is_norm(call.module)):
        return None
    indices = _find_patches(trace.first_tensors.get(call.output.shape, call.output), trace.aspect_ratio)
    grid_shape = _find_grid_shape(trace, len(indices))
    if len(indices) < _MIN_PATCH_COUNT or grid_shape is None:
        return None
    return FeatureLayer(call.name, indices, batch_axis, grid_shape)


def _find_grid_shape(trace: _Trace, patch_count: int) -> tuple[int, int] | None:
    """Factor `patch_count` in the aspect ratio of the first convolution's output, since a model may resize images."""
    shapes = (call.output.shape for call in trace.calls if isinstance(call.module, nn.Conv2d))
    aspect_ratio = next((shape[2] / shape[3] for shape in shapes), trace.aspect_ratio)
    grid_shapes = [
        (row_count, patch_count // row_count)
        for row_count in range(1, patch_count + 1)
        if patch_count % row_count == 0 and _has_aspect_ratio(row_count, patch_count // row_count, aspect_ratio)
    ]
    return min(grid_shapes, key=lambda shape: abs(math.log(shape[0] / shape[1] / aspect_ratio)), default=None)


def _reaches_output(layer: FeatureLayer, tokens: Tensor, output: Tensor) -> bool:
    """Back-propagate NaN, which unlike a number also passes through weights that are zero."""
    if not (tokens.requires_grad and output.requires_grad):
        return False
    (gradient,) = torch.autograd.grad(
        output, tokens, torch.full_like(output, math.nan), retain_graph=True, materialize_grads=True
    )
    return bool(_to_tokens(gradient, layer.batch_axis)[:, layer.patch_indices].isnan().any())


def _find_last_stage(calls: list[_Call]) -> int | None:
    """Return the index of the outermost module that holds the last spatial convolution and keeps its resolution."""
    convolutions = [
        index
        for index, call in enumerate(calls)
        if isinstance(call.module, nn.Conv2d) and call.output.shape[-2:].numel() > 1
    ]
    if not convolutions:
        return None
    convolution = calls[convolutions[-1]]
    return max(
        index
        for index, call in enumerate(calls)
        if _contains_call(call, convolution) and call.output.shape[2:] == convolution.output.shape[2:]
    )


def _transforms_tokens(trace: _Trace, call: _Call) -> bool:
    return isinstance(call.module, nn.Linear) and _get_batch_axis(call.output, trace.aspect_ratio) is not None
