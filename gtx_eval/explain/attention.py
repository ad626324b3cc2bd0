"""Attention rollout and its gradient-weighted form, for models of the transformers library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.inference import run_model, split_sample_indices
from gtx_eval.explain.patch_grid import record_grid_shapes, to_patch_grid
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.submodules import find_transformers, use_eager_transformers
lazy from hub_datasets.errors import InvalidInputError


@dataclass
class Attentions:
    """The attention weights of one forward pass, with a (batch, heads, queries, keys) tensor per layer.

    Attributes:
        inputs: The self-attention of the stack that reads the input.
        decoder: The self-attention of an encoder-decoder's decoder.
        cross: The attention of that decoder to the input.
    """

    inputs: Sequence[Tensor] = ()
    decoder: Sequence[Tensor] = ()
    cross: Sequence[Tensor] = ()


@contextmanager
def _record_attentions(model: nn.Module) -> Iterator[Attentions]:
    attentions = Attentions()

    def request_attentions(
        module: nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        return arguments, keywords | {"output_attentions": True}

    def store_attentions(module: nn.Module, arguments: object, output: object) -> None:
        if not isinstance(output, Mapping):
            return
        if output.get("cross_attentions"):
            attentions.inputs = output.get("encoder_attentions") or attentions.inputs
            attentions.decoder = output.get("decoder_attentions") or output["attentions"]
            attentions.cross = output["cross_attentions"]
        elif output.get("attentions"):
            attentions.inputs = output["attentions"]

    def require_gradient(module: nn.Module, arguments: object, output: Tensor) -> Tensor:
        return output if output.requires_grad else output.detach().requires_grad_().clone()

    with ExitStack() as stack:
        # A decoder's first self-attention depends on its own embeddings alone, and needs a gradient too.
        for module in model.modules():
            if isinstance(module, nn.Embedding):
                stack.enter_context(module.register_forward_hook(require_gradient))
        for network in find_transformers(model):
            stack.enter_context(network.register_forward_pre_hook(request_attentions, with_kwargs=True))
            stack.enter_context(network.register_forward_hook(store_attentions))
        yield attentions


def run_with_attentions(problem: Problem, points: Tensor, sample_indices: Tensor) -> tuple[Tensor, Attentions]:
    """Return the result of `run_model` and its attention weights. The model must use eager attention.

    Raises:
        InvalidInputError: The model has no attention, or attends within windows or at several resolutions.
    """
    with _record_attentions(problem.model) as attentions:
        outputs = run_model(problem, points, sample_indices)
    shapes = {None if layer is None else (len(layer), *layer.shape[2:]) for layer in attentions.inputs}
    token_count = attentions.inputs[0].shape[-1] if shapes and None not in shapes else 0
    if shapes != {(len(points), token_count, token_count)}:
        reason = "its attention is local or changes resolution" if shapes else "it returns no attention weights"
        raise InvalidInputError(f"The method needs a transformers model in which all tokens attend, but {reason}.")
    return outputs, attentions


def explain_with_attention_rollout(problem: Problem, budget: AttributionBudget) -> Tensor:
    """Multiply the layers' attention, averaged over heads and with the identity (Abnar and Zuidema, 2020)."""
    return _explain_batches(problem, _compute_rollout)


def explain_with_attention_gradient(problem: Problem, budget: AttributionBudget) -> Tensor:
    """Roll out the positive part of attention times its gradient (Chefer, Gur and Wolf, ICCV 2021)."""
    return _explain_batches(problem, _compute_gradient_rollout)


def _explain_batches(problem: Problem, compute_relevance: Callable[[Tensor, Attentions], Tensor]) -> Tensor:
    """Return (batch, tokens) for text, and (batch, 1, height, width) for images."""
    results = []
    with use_eager_transformers(problem.model), torch.enable_grad():
        for indices in split_sample_indices(problem):
            inputs = problem.inputs[indices]
            with record_grid_shapes(problem) as grid_shapes:
                outputs, attentions = run_with_attentions(problem, inputs.detach().requires_grad_(), indices)
            with torch.no_grad():
                relevance = compute_relevance(outputs, attentions)
            if inputs.dim() == 4:
                results.append(to_patch_grid(relevance[..., None], grid_shapes))
            else:
                # A negative amount removes the tokens of a generated answer; a positive one restores cropped padding.
                results.append(nn.functional.pad(relevance, (0, inputs.shape[1] - relevance.shape[1])))
    return torch.cat(results)


def _compute_attention_gradients(outputs: Tensor, layers: Sequence[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(outputs, layers, torch.ones_like(outputs))


def _find_readout(last_gradient: Tensor) -> Tensor:
    """Return equal (batch, 1, queries) weights for the positions that the output reads, such as the class token.

    Only their rows of the last layer's attention have a gradient.
    """
    is_read = last_gradient.ne(0).any((1, 3))[:, None].to(last_gradient.dtype)
    return is_read / is_read.sum(2, keepdim=True).clamp_min(1)


def _compute_rollout(outputs: Tensor, attentions: Attentions) -> Tensor:
    (last_gradient,) = _compute_attention_gradients(outputs, (attentions.cross or attentions.inputs)[-1:])
    flow = _find_readout(last_gradient)
    if attentions.cross:
        # In each decoder layer, half of the flow leaves through the cross-attention.
        decoder_flow = flow
        flow = torch.zeros_like(attentions.cross[0][:, 0, :1])
        for own, cross in zip(reversed(attentions.decoder), reversed(attentions.cross), strict=True):
            decoder_flow = decoder_flow / 2
            flow += decoder_flow @ cross.mean(1)
            decoder_flow = (decoder_flow + decoder_flow @ own.mean(1)) / 2
    for layer in reversed(attentions.inputs):
        flow = (flow + flow @ layer.mean(1)) / 2
    return flow[:, 0]


def _compute_gradient_rollout(outputs: Tensor, attentions: Attentions) -> Tensor:
    layers = [*attentions.inputs, *attentions.decoder, *attentions.cross]
    gradients = _compute_attention_gradients(outputs, layers)
    readout = _find_readout(gradients[-1])
    weighted = [(layer * gradient).relu().mean(1) for layer, gradient in zip(layers, gradients, strict=True)]
    input_count = len(attentions.inputs)
    if not attentions.cross:
        return _propagate_without_identity(readout, weighted)[:, 0]

    encoder_relevance = _propagate_without_identity(_make_identity(weighted[0]), weighted[:input_count])
    decoder_layers = weighted[input_count : -len(attentions.cross)]
    cross_layers = weighted[-len(attentions.cross) :]
    decoder_relevance = torch.zeros_like(decoder_layers[0])
    cross_relevance = torch.zeros_like(cross_layers[0])
    for own, cross in zip(decoder_layers, cross_layers, strict=True):
        decoder_relevance += own + own @ decoder_relevance
        cross_relevance += own @ cross_relevance
        cross_relevance += _normalize_relevance(decoder_relevance).mT @ cross @ _normalize_relevance(encoder_relevance)
    return (readout @ cross_relevance)[:, 0]


def _propagate_without_identity(rows: Tensor, layers: Sequence[Tensor]) -> Tensor:
    """Return `rows @ (R - I)`, where R is the product of `I + layer` from the last layer to the first."""
    relevance = torch.zeros_like(rows)
    for layer in reversed(layers):
        relevance += (rows + relevance) @ layer
    return relevance


def _make_identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device).expand_as(matrices)


def _normalize_relevance(relevance: Tensor) -> Tensor:
    """Scale each row of `R - I` to a sum of 1, and add the identity: equations 8 and 9 of Chefer et al."""
    row_sums = relevance.sum(2, keepdim=True).clamp_min(torch.finfo(relevance.dtype).tiny)
    return relevance / row_sums + _make_identity(relevance)
