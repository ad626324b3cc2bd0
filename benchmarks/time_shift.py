"""Time a DRE training step against a direct implementation, and `gtx shift` on the camera-trap slice.

The second measurement requires GTX_RAW_DIR.
"""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import conversion
import gtx_eval
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_min_seconds, measure_process
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.bench.execution.isolation import use_reproducible_kernels
from gtx_eval.bench.training.algorithms import (
    ALGORITHMS,
    DomainBatch,
    TrainingState,
    sample_mixing_coefficients,
    sample_pairs,
)
from gtx_eval.models.resnet import ResNetClassifier

type _LossFunction = Callable[[ResNetClassifier, DomainBatch], Tensor]

_CLASS_COUNT = 4
_DOMAIN_COUNT = 3
_HYPERPARAMETERS = {"dre_lambda": 1.0, "dre_gamma": 0.1}
_ROUND_COUNT = 8
_GRADIENT_TOLERANCE = 1e-3
_SHIFT_LIMIT_SECONDS = 180


def _forward_with_autograd_grad_cam(model: ResNetClassifier, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, and Grad-CAM maps scaled to [0, 1] whose gradient requires double back-propagation."""
    activations = nn.Sequential(model.backbone.stem, *model.backbone.stages)(images)
    logits = model.classify(activations)
    (gradient,) = torch.autograd.grad(logits.gather(1, targets[:, None]).sum(), activations, create_graph=True)
    maps = (gradient.mean((2, 3), keepdim=True) * activations).sum(1, keepdim=True).relu()
    minima = maps.amin((2, 3), keepdim=True)
    maxima = maps.amax((2, 3), keepdim=True)
    return logits, (maps - minima) / (maxima - minima + 1e-8)


def _compute_reference_loss(model: ResNetClassifier, batch: DomainBatch) -> Tensor:
    """Compute the DRE loss with one forward pass each for the samples, their partners and the mixtures."""
    generator = np.random.default_rng(0)
    first_indices, partner_indices = sample_pairs(batch, generator)
    coefficients = sample_mixing_coefficients(len(first_indices), generator).to(batch.inputs)[:, None, None, None]
    partners = batch.inputs[partner_indices]
    mixtures = partners.lerp(batch.inputs, coefficients)

    logits, sample_maps = _forward_with_autograd_grad_cam(model, batch.inputs, batch.targets)
    _, partner_maps = _forward_with_autograd_grad_cam(model, partners, batch.targets)
    _, mixture_maps = _forward_with_autograd_grad_cam(model, mixtures, batch.targets)

    consistency_loss = (mixture_maps - coefficients * sample_maps - (1 - coefficients) * partner_maps).abs().mean()
    sparsity_loss = (sample_maps.mean() + partner_maps.mean()) / 2
    return (
        nn.functional.cross_entropy(logits, batch.targets)
        + _HYPERPARAMETERS["dre_lambda"] * consistency_loss
        + _HYPERPARAMETERS["dre_gamma"] * sparsity_loss
    )


def _compute_gtx_loss(model: ResNetClassifier, batch: DomainBatch) -> Tensor:
    state = TrainingState(
        model=model,
        hyperparameters=_HYPERPARAMETERS,
        generator=np.random.default_rng(0),
        training_explainer="grad_cam",
        n_classes=_CLASS_COUNT,
    )
    return ALGORITHMS["dre"].compute_loss(state, batch)


def _compute_gradient(model: ResNetClassifier, compute_loss: _LossFunction, batch: DomainBatch) -> Tensor:
    gradients = torch.autograd.grad(compute_loss(model, batch), list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def _make_step_timer(model: ResNetClassifier, compute_loss: _LossFunction, batch: DomainBatch) -> Callable[[], float]:
    # A learning rate of 0 takes equally long, and keeps the weights of the compared models equal.
    optimizer = torch.optim.Adam(model.parameters(), lr=0, fused=True)

    def run_step() -> None:
        optimizer.zero_grad()
        compute_loss(model, batch).backward()
        optimizer.step()
        model.head.bias.cpu()  # synchronizes with the GPU

    return partial(measure_min_seconds, run_step, repeats=1)


def _compare_gradients(gtx_model: ResNetClassifier, reference_model: ResNetClassifier, batch: DomainBatch) -> str:
    """Describe the relative gradient differences between the two losses, and between the two memory layouts.

    Each layout has its own kernels, whose rounding changes the sign of a few ReLU inputs.
    """
    expected = _compute_gradient(gtx_model, _compute_reference_loss, batch)
    loss_difference = (_compute_gradient(gtx_model, _compute_gtx_loss, batch) - expected).norm() / expected.norm()
    other_layout_gradient = _compute_gradient(reference_model, _compute_reference_loss, batch)
    layout_difference = (other_layout_gradient - expected).norm() / expected.norm()
    note = f"on one model, the gradients differ by {loss_difference:.0e} of their norm"
    if loss_difference > _GRADIENT_TOLERANCE:
        note += f" **over {_GRADIENT_TOLERANCE:.0e}**"
    return f"{note}; the reference's differ by {layout_difference:.0e} between memory layouts"


def _time_dre_step(image_size: int, images_per_domain: int) -> BenchmarkResult:
    torch.manual_seed(0)
    device = resolve_device("auto")
    gtx_model = ResNetClassifier(_CLASS_COUNT).to(device)
    reference_model = copy.deepcopy(gtx_model).to(memory_format=torch.contiguous_format)
    labels = np.arange(_DOMAIN_COUNT * images_per_domain) % _CLASS_COUNT
    batch = DomainBatch(
        inputs=torch.randn(len(labels), 3, image_size, image_size).to(device),
        targets=torch.tensor(labels).to(device),
        labels=labels,
        domain_count=_DOMAIN_COUNT,
    )
    with use_reproducible_kernels(torch.get_num_threads()):
        gtx_seconds, reference_seconds = measure_interleaved(
            _ROUND_COUNT,
            _make_step_timer(gtx_model, _compute_gtx_loss, batch),
            _make_step_timer(reference_model, _compute_reference_loss, batch),
        )
        note = _compare_gradients(gtx_model, reference_model, batch)
    return BenchmarkResult(
        f"a DRE step, ResNet-18, {len(labels)} images of {image_size} pixels",
        gtx_seconds,
        peer="three passes with double back-propagation",
        peer_seconds=reference_seconds,
        target=1.5,
        note=note,
    )


def _time_shift_command(algorithm: str, working_directory: Path) -> BenchmarkResult:
    command = [sys.executable, "-m", "gtx_eval.cli", "shift", "terra", "--algorithm", algorithm, "--held-out", "100"]
    seconds, peak_mb = measure_process(command, cwd=working_directory)
    return BenchmarkResult(
        f"gtx shift terra, quick, {algorithm}, one location held out, on the slice",
        seconds,
        peer="the limit",
        peer_seconds=_SHIFT_LIMIT_SECONDS,
        target=1,
        peak_mb=peak_mb,
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time DRE steps at two image sizes, and `gtx shift` if GTX_RAW_DIR is set."""
    gtx_eval.tune_process()
    yield _time_dre_step(image_size=128, images_per_domain=8)
    yield _time_dre_step(image_size=224, images_per_domain=32 if torch.cuda.is_available() else 4)
    raw_directory = os.environ.get("GTX_RAW_DIR")
    if raw_directory:
        conversion.convert("terra", Path(raw_directory) / "cct20_slice", temporary_directory / "gtx")
        for algorithm in ("dre", "cgc"):
            yield _time_shift_command(algorithm, temporary_directory)
