"""Counting the forward and backward passes that a method makes through a model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem
from gtx_eval.explain.submodules import find_transformers


@dataclass
class CallCounter:
    """The number of inputs that passed forward or backward through a model.

    Attributes:
        count: The total so far.
        depth: The number of counted calls in progress. Only the outermost adds to `count`.
    """

    count: int = 0
    depth: int = 0

    def add_forward_pass(self, output: object) -> None:
        """Count the rows of `output`, and count them again in each backward pass that reaches it."""
        values = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple) else [output]
        tensors = [value for value in values if isinstance(value, Tensor) and value.dim() and value.numel()]
        if not tensors:
            return
        self._add_rows(tensors[0])
        if differentiable := [tensor for tensor in tensors if tensor.requires_grad]:
            if len(differentiable) == 1:
                differentiable[0].register_hook(self._add_rows)
            else:
                torch.autograd.graph.register_multi_grad_hook(differentiable, self._add_rows, mode="any")

    def _add_rows(self, batch: Tensor | None) -> None:
        if batch is not None:
            # Under `torch.vmap`, the mapped axes are visible only in the unwrapped tensor.
            self.count += len(batch) * torch.func.debug_unwrap(batch).numel() // batch.numel()


class _HookableModel(nn.Module):
    """Gives forward hooks to a plain function or a TorchScript module."""

    def __init__(self, network: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network = network
        self.training = False

    def forward(self, *arguments: object, **keywords: object) -> Tensor:
        return self.network(*arguments, **keywords)


@contextmanager
def count_model_calls(problem: Problem) -> Iterator[tuple[Problem, CallCounter]]:
    """Yield a problem whose passes are counted: through its model, a transformer within it, or `evaluate_ablations`."""
    counter = CallCounter()
    model = problem.model
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        model = _HookableModel(model)

    def start_call(module: nn.Module, arguments: object) -> None:
        counter.depth += 1

    def finish_call(module: nn.Module, arguments: tuple[object, ...], output: object) -> None:
        counter.depth -= 1
        if not counter.depth:
            # A pass that a hook ended early with an exception has no output.
            counter.add_forward_pass(arguments[:1] if output is None else output)

    def evaluate_ablations(coalitions: Tensor) -> Tensor:
        assert problem.evaluate_ablations is not None
        counter.depth += 1
        outputs = problem.evaluate_ablations(coalitions)
        counter.depth -= 1
        counter.count += len(coalitions)
        return outputs

    with ExitStack() as stack:
        for module in {model, *find_transformers(model)}:
            stack.enter_context(module.register_forward_pre_hook(start_call))
            stack.enter_context(module.register_forward_hook(finish_call, always_call=True))
        counted_ablations = None if problem.evaluate_ablations is None else evaluate_ablations
        yield replace(problem, model=model, evaluate_ablations=counted_ablations), counter
