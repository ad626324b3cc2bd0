"""Preparing a trained model for explanation. It computes the same function, in float32."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import torch
from torch import Tensor, nn

from gtx_eval.models.resnet import Backbone

_MIN_FAST_WEIGHT_COUNT = 256 * 256


def freeze_model(model: nn.Module) -> nn.Module:
    """Switch `model` to evaluation mode, freeze its parameters and fold its ResNets' batch norms, in place."""
    for module in list(model.modules()):
        if isinstance(module, Backbone):
            module.freeze()
    return model.eval().requires_grad_(False)


def use_eager_attention(model: nn.Module) -> None:
    """Switch transformers models to the attention that can return its weights and has a second derivative.

    It is slower than the fused default, which the built-in methods therefore keep.
    """
    for module in model.modules():
        if set_implementation := getattr(module, "set_attn_implementation", None):
            set_implementation("eager")


@contextmanager
def use_fast_linear_layers(model: nn.Module) -> Iterator[None]:
    """Run the large frozen `nn.Linear` layers of `model` on oneDNN, within this context.

    oneDNN uses AVX-512 on AMD's processors too, where it has twice the speed of torch's default. Without AVX-512 it is
    slower, and this context does nothing. The layers keep their class, since some methods choose their rule by it.
    """
    has_avx512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    with ExitStack() as stack:
        for module in model.modules():
            # A subclass, or a layer whose `forward` is already replaced, may compute another function.
            if type(module) is not nn.Linear or "forward" in vars(module):
                continue
            if has_avx512 and module.weight.numel() >= _MIN_FAST_WEIGHT_COUNT:
                module.forward = functools.partial(_run_linear, module)  # type: ignore[method-assign]
                stack.callback(delattr, module, "forward")
        yield


class _LinearContext(Protocol):
    weight: Tensor


class _OneDnnLinear(torch.autograd.Function):
    """A linear map on oneDNN that is differentiable in its inputs only."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # torch has no public operator for this.
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return outputs

    @staticmethod
    def setup_context(ctx: _LinearContext, inputs: tuple[Tensor, Tensor, Tensor | None], output: Tensor) -> None:
        ctx.weight = inputs[1]

    @staticmethod
    def backward(ctx: _LinearContext, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _apply_onednn_linear(gradient, ctx.weight.t(), None), None, None

    @staticmethod
    def jvp(ctx: _LinearContext, tangent: Tensor, weight_tangent: Tensor, bias_tangent: Tensor | None) -> Tensor:
        return _apply_onednn_linear(tangent, ctx.weight, None)

    @staticmethod
    def vmap(
        info: object, in_dims: tuple[int, None, None], inputs: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, int]:
        return _apply_onednn_linear(inputs.movedim(in_dims[0], 0), weight, bias), 0


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = _OneDnnLinear.apply(inputs, weight, bias)
    return outputs


def _run_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    # `torch.func.functional_call` replaces parameters with plain tensors, whose gradients may be needed.
    parameters = [tensor for tensor in (layer.weight, layer.bias) if tensor is not None]
    is_frozen = all(isinstance(tensor, nn.Parameter) and not tensor.requires_grad for tensor in parameters)
    if is_frozen and inputs.is_cpu and inputs.dtype == torch.float32 and inputs.dim() > 1:
        return _apply_onednn_linear(inputs, layer.weight, layer.bias)
    return nn.functional.linear(inputs, layer.weight, layer.bias)
