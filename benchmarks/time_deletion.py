"""Time deletion curves against Quantus' `PixelFlipping`, on simulated inputs and untrained models.

Both implementations remove the same features in the same steps, so their curves must agree. Each is timed at its best
batch size. Quantus' normalisation and warnings are off, and its curves lack the unmodified input, which ours include.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import quantus
import torch
from torch import Tensor, nn

import gtx_eval
from benchmarks.measure import BenchmarkResult, measure_interleaved
from benchmarks.model_time import measure_model_time
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.explain.faithfulness import insertion_curves
from gtx_eval.models.inference import freeze_model
from gtx_eval.models.resnet import ResNetClassifier
from gtx_eval.models.series import LSTMClassifier

_WINDOW_SHAPE = (100, 38)  # SMD's sensors
_MAX_DIFFERENCE = 1e-4
_ROUND_COUNT = 2


@dataclass(frozen=True, kw_only=True)
class _Case:
    """A model and its inputs. The features of one sample must divide into `steps` equal parts."""

    description: str
    build_model: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    steps: int
    batch_sizes: tuple[int, ...]
    target_speedup: float


_CASES = (
    _Case(
        description="256 series windows, a linear model",
        build_model=lambda: nn.Sequential(nn.Flatten(), nn.Linear(math.prod(_WINDOW_SHAPE), 2)),
        input_shape=(256, *_WINDOW_SHAPE),
        steps=20,
        batch_sizes=(16, 64, 256),
        target_speedup=2,
    ),
    _Case(
        description="256 series windows, a 1-D convolutional network",
        build_model=lambda: nn.Sequential(
            nn.Conv1d(_WINDOW_SHAPE[1], 32, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 2)
        ),
        input_shape=(256, *_WINDOW_SHAPE[::-1]),
        steps=20,
        batch_sizes=(16, 64, 256),
        target_speedup=2,
    ),
    _Case(
        description="64 series windows, `lstm`",
        build_model=lambda: LSTMClassifier(torch.randn(1000, _WINDOW_SHAPE[1])),
        input_shape=(64, *_WINDOW_SHAPE),
        steps=20,
        batch_sizes=(16, 64, 128),
        target_speedup=2,
    ),
    _Case(
        description="8 images of 160 pixels, ResNet-18",
        build_model=ResNetClassifier,
        input_shape=(8, 3, 160, 160),
        steps=20,
        batch_sizes=(4, 8),
        target_speedup=1,
    ),
)


def _run_gtx(model: nn.Module, inputs: Tensor, maps: Tensor, steps: int, batch_size: int) -> np.ndarray:
    curves = insertion_curves(
        model, inputs.to(resolve_device("auto")), maps, 1, deletion=True, steps=steps, batch_size=batch_size
    )
    return curves[:, 1:]


def _run_quantus(model: nn.Module, inputs: Tensor, maps: Tensor, steps: int, batch_size: int) -> np.ndarray:
    metric = quantus.PixelFlipping(
        features_in_step=inputs[0].numel() // steps, perturb_baseline=0.0, normalise=False, disable_warnings=True
    )
    # Quantus requires `features_in_step` to divide the size of one channel, so a sample is passed as one channel.
    flat_shape = (len(inputs), 1, -1)
    curves = metric(
        model=nn.Sequential(nn.Flatten(), nn.Unflatten(1, inputs.shape[1:]), model).eval(),
        x_batch=inputs.reshape(flat_shape).numpy(),
        y_batch=np.ones(len(inputs), int),
        a_batch=maps.expand_as(inputs).reshape(flat_shape).numpy(),
        channel_first=True,
        softmax=True,
        device=resolve_device("auto"),
        batch_size=batch_size,
    )
    return np.array(curves)


def _time_case(case: _Case) -> BenchmarkResult:
    torch.manual_seed(0)
    model = freeze_model(case.build_model()).to(resolve_device("auto"))
    inputs = torch.randn(case.input_shape)
    # The values are distinct, since the implementations order ties differently. An image has one value per pixel.
    map_shape = (1, *case.input_shape[2:]) if inputs.dim() == 4 else case.input_shape[1:]
    maps = torch.stack([torch.randperm(math.prod(map_shape)).reshape(map_shape) for _ in inputs]).float()
    runs = [
        functools.partial(run, model, inputs, maps, case.steps, batch_size)
        for run in (_run_gtx, _run_quantus)
        for batch_size in case.batch_sizes
    ]
    difference = np.abs(runs[0]() - runs[-1]()).max()
    if not difference < _MAX_DIFFERENCE:
        raise AssertionError(f"{case.description}: the curves differ by {difference}, expected under {_MAX_DIFFERENCE}")
    gtx_run_count = len(case.batch_sizes)
    timers = [functools.partial(measure_model_time, run, [model]) for run in runs[:gtx_run_count]]
    timers += [functools.partial(measure_model_time, run, []) for run in runs[gtx_run_count:]]
    timings = measure_interleaved(_ROUND_COUNT, *timers)
    return min(timings[:gtx_run_count]).compare(
        workload=f"Deletion curves of {case.steps} steps: {case.description}",
        peer=f"Quantus {quantus.__version__}",
        peer_seconds=min(timings[gtx_run_count:]).seconds,
        target=case.target_speedup,
        note=f"simulated; the probabilities differ by {difference:.0e}",
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Yield one result for each model."""
    gtx_eval.tune_process()
    yield from map(_time_case, _CASES)
