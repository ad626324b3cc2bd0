"""The time that a method spends inside the explained model, which bounds its speedup."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from torch import Tensor, nn

from benchmarks.measure import BenchmarkResult, read_clock
from gtx_eval.tasks.base import get_device


@dataclass(frozen=True, order=True)
class Timing:
    """A call's duration, and the fraction of it in forward and backward passes. That is None on an accelerator."""

    seconds: float
    model_fraction: float | None = None

    def compare(self, workload: str, peer: str, peer_seconds: float, target: float, note: str = "") -> BenchmarkResult:
        """Return the result of this timing against that of a reference implementation."""
        return BenchmarkResult(
            workload, self.seconds, peer, peer_seconds, target, model_fraction=self.model_fraction, note=note
        )


class _PassTimer:
    """Adds up the durations of passes. A backward pass lasts from the output's gradient to the input's."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._start_time = 0.0

    def start_pass(self, *hook_arguments: object) -> None:
        self._start_time = read_clock()

    def finish_pass(self, *hook_arguments: object) -> None:
        self.seconds += read_clock() - self._start_time

    def finish_forward_pass(self, model: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        self.finish_pass()
        if output.requires_grad:
            output.register_hook(self.start_pass)
            arguments[0].register_hook(self.finish_pass)


def measure_model_time(function: Callable[[], object], models: Iterable[nn.Module]) -> Timing:
    """Time `function`, which calls `models` and must wait for an accelerator before it returns."""
    timer = _PassTimer()
    with ExitStack() as stack:
        for model in set(models):
            # An accelerator runs a pass after the hooks have returned.
            if get_device(model).type == "cpu":
                stack.enter_context(model.register_forward_pre_hook(timer.start_pass))
                stack.enter_context(model.register_forward_hook(timer.finish_forward_pass))
        start_time = read_clock()
        function()
        seconds = read_clock() - start_time
    return Timing(seconds, timer.seconds / seconds or None)
