"""Evaluation of a model during an explanation: its mode, and its outputs in batches."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gtx_eval.explain.padding import compute_batch_sizes, crop_forward_args
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import select_rows

_RECURRENT_OPERATORS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_STANDARD_RECURRENT_TYPES = (nn.RNN, nn.LSTM, nn.GRU)


class _NativeRecurrentMode(TorchFunctionMode):
    """Disables cuDNN during recurrent operators only, so that convolutions keep it."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: tuple[type, ...],
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        with torch.backends.cudnn.flags(enabled=False) if func in _RECURRENT_OPERATORS else nullcontext():
            return func(*args, **(kwargs or {}))


@contextmanager
def use_eval_mode(model: Callable[..., object]) -> Iterator[None]:
    """Put `model` in evaluation mode with differentiable recurrent layers, and restore each submodule's mode on exit.

    cuDNN differentiates recurrent layers only in training mode. For torch's own layers that mode only adds dropout, so
    they stay in it with a dropout rate of 0. For subclasses, and for a model that is a plain function, the recurrent
    operators run without cuDNN.
    """
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    recurrent_layers = [module for module in modules if isinstance(module, nn.RNNBase)]
    with ExitStack() as stack:
        for module in modules:
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        if modules and all(type(layer) in _STANDARD_RECURRENT_TYPES for layer in recurrent_layers):
            for layer in recurrent_layers:
                stack.callback(setattr, layer, "dropout", layer.dropout)
                layer.training = True
                layer.dropout = 0.0
        elif torch.cuda.is_available():
            stack.enter_context(_NativeRecurrentMode())
        yield


def run_model(problem: Problem, points: Tensor, sample_indices: Tensor) -> Tensor:
    """Return the target outputs of one forward pass. Each point is a variant of the sample at the matching index."""
    forward_args = problem.forward_args
    if problem.valid_mask is not None and problem.padded_axes is not None:
        length = int(problem.valid_mask[sample_indices].sum(1).max())
        points = points[:, :length]
        forward_args = crop_forward_args(problem, length)
    outputs: Tensor = problem.model(points, *(select_rows(argument, sample_indices) for argument in forward_args))
    return outputs.gather(1, problem.target[sample_indices, None])[:, 0]


def split_sample_indices(problem: Problem) -> tuple[Tensor, ...]:
    """Return the indices of the samples, in batches of at most `problem.batch_size`."""
    indices = torch.arange(len(problem.inputs), device=problem.inputs.device)
    return torch.split(indices, compute_batch_sizes(problem, indices))


def split_batches(problem: Problem, rows: Tensor, sample_indices: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Split `rows`, and the index of each row's sample, into the batches of separate forward passes."""
    batch_sizes = compute_batch_sizes(problem, sample_indices)
    return zip(torch.split(rows, batch_sizes), torch.split(sample_indices, batch_sizes), strict=True)


@torch.no_grad()
def compute_target_outputs(problem: Problem, points: Tensor, sample_indices: list[int] | Tensor) -> Tensor:
    """Evaluate each of `points` with the target and forward arguments of the sample at the matching index."""
    indices = torch.as_tensor(sample_indices, device=points.device)
    return torch.cat([run_model(problem, *batch) for batch in split_batches(problem, points, indices)])


@torch.enable_grad()
def compute_gradients(problem: Problem, points: Tensor, sample_indices: Tensor) -> Tensor:
    """Return the gradient of `run_model` with respect to each point."""
    gradients: list[Tensor] = []
    for batch, indices in split_batches(problem, points, sample_indices):
        inputs = batch.detach().requires_grad_()
        gradients += torch.autograd.grad(run_model(problem, inputs, indices).sum(), inputs)
    return gradients[0] if len(gradients) == 1 else torch.cat(gradients)
