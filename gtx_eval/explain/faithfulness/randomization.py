"""Random weights for a trained model: the control of Adebayo et al. (2018) for maps that ignore what was learned."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
lazy import torch
lazy from torch import Tensor, nn

from gtx_eval.dependencies import require_torch
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from gtx_eval.explain.submodules import find_transformers
lazy from hub_datasets.errors import InvalidInputError


def _find_batch_norms(model: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    layers = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    return [layer for layer in layers if layer.running_var is not None]


def _find_word_embeddings(model: nn.Module) -> list[Tensor]:
    """Return the tables of a transformers model's word embeddings, whose rows are the inputs that are explained."""
    tables = []
    for transformer in find_transformers(model):
        if transformer.main_input_name == "input_ids":
            with suppress(NotImplementedError):  # a part of a model need not have embeddings
                tables += transformer.get_input_embeddings().parameters()
    return tables


def _is_structural(buffer: Tensor) -> bool:
    """Return whether a buffer is a constant, a mask or a permutation matrix, as opposed to a fitted value."""
    return bool(((buffer == 0) | (buffer == 1)).all() or not buffer.isfinite().all())


def _list_learned_tensors(model: nn.Module) -> list[tuple[str, Tensor]]:
    """List the floating-point parameters and fitted buffers of the state dict. A tied tensor is listed once."""
    seen_ids = {id(table) for table in _find_word_embeddings(model)}
    statistics_ids = {id(buffer) for layer in _find_batch_norms(model) for buffer in layer.buffers()}
    parameter_ids = {id(parameter) for parameter in model.parameters()}
    tensors = []
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or id(tensor) in seen_ids:
            continue
        seen_ids.add(id(tensor))
        if tensor.layout != torch.strided or not tensor.numel():
            continue
        if id(tensor) in parameter_ids or id(tensor) in statistics_ids or not _is_structural(tensor):
            tensors.append((name, tensor))
    return tensors


def _draw_like(name: str, tensor: Tensor, generator: np.random.Generator) -> Tensor:
    """Draw random values of the scale of `tensor`, with its device and memory layout.

    A matrix or kernel becomes Gaussian, with mean 0 and the same root mean square. Other tensors are permuted, because
    they include scales and variances, which must keep their sign.
    """
    values = tensor.detach().cpu()
    if values.dim() > 1 and ("weight" in name.rpartition(".")[2] or bool((values < 0).any())):
        scale = float(torch.linalg.vector_norm(values, dtype=torch.float64)) / math.sqrt(values.numel())
        drawn = torch.from_numpy(generator.standard_normal(values.shape, np.float32)).mul_(scale)
    else:
        drawn = values.flatten()[torch.from_numpy(generator.permutation(values.numel()))].reshape(values.shape)
    return torch.empty_like(tensor).copy_(drawn)


def _estimate_statistics(layer: nn.modules.batchnorm._BatchNorm, arguments: tuple[Tensor, ...]) -> None:
    """Set a batch norm's statistics from its input. The variance is pooled, so a small batch cannot make it 0."""
    assert layer.running_mean is not None
    assert layer.running_var is not None
    channels = arguments[0].transpose(0, 1).flatten(1)
    means = channels.mean(1) if channels.shape[1] > 1 else torch.zeros_like(channels[:, 0])
    layer.running_mean.copy_(means)
    layer.running_var.fill_((channels - means[:, None]).square().mean())


class RandomWeights:
    """Random values for what a model has learned. They depend only on the model and the seed, not on the device.

    Args:
        model: The trained model. It changes only within `activate`.
        seed: The seed of the values.
    """

    def __init__(self, model: nn.Module, seed: int) -> None:
        generator = np.random.default_rng(seed)
        self._model = model
        self._pairs = [(tensor, _draw_like(name, tensor, generator)) for name, tensor in _list_learned_tensors(model)]

    @property
    def needs_calibration(self) -> bool:
        """Whether the model has batch norms. With the trained statistics, a deep network's activations overflow."""
        return bool(_find_batch_norms(self._model))

    def calibrate(self, run_model: Callable[[], object]) -> None:
        """Estimate the batch norms' statistics under the random weights, from the forward pass of `run_model`."""
        with self.activate(), use_eval_mode(self._model), torch.no_grad(), ExitStack() as stack:
            for layer in _find_batch_norms(self._model):
                stack.enter_context(layer.register_forward_pre_hook(_estimate_statistics))
            run_model()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Give the model the random weights within this context."""
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        """Exchange the model's current weights with the other set, without copying either."""
        for tensor, other in self._pairs:
            tensor.data, other.data = other.data, tensor.data
        for module in self._model.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()


def randomize_weights[Model: nn.Module](model: Model, inputs: Tensor, *, seed: int = 0) -> Model:
    """Return a copy of `model` in evaluation mode, with random values in place of its parameters and fitted buffers.

    Each matrix or kernel becomes Gaussian with its root mean square, and each other tensor is permuted. Masks of 0 and
    1, buffers outside the state dict and a transformers model's word embeddings stay.

    Args:
        model: The trained model, which is not modified.
        inputs: A batch from which the statistics of batch norms are estimated again.
        seed: The seed of the weights, which are the same on every device.

    Raises:
        InvalidInputError: `model` is not a torch module.

    Example:
        >>> model = torch.nn.Linear(4, 2)
        >>> torch.equal(randomize_weights(model, torch.ones(1, 4)).weight, model.weight)
        False
    """
    require_torch("randomize_weights")
    if not isinstance(model, nn.Module):
        raise InvalidInputError(f"`model` must be a torch module, got {type(model).__name__}.")
    random_model = copy.deepcopy(model).eval()
    weights = RandomWeights(random_model, seed)
    if weights.needs_calibration:
        weights.calibrate(lambda: random_model(inputs.clone()))
    weights.swap()
    return random_model


def describe_invalid_randomization(
    trained_outputs: Tensor, random_outputs: Tensor, baseline_outputs: Tensor
) -> str | None:
    """Return why random weights are no valid control for a model, or None if they are one.

    Args:
        trained_outputs: The trained model's outputs for some inputs.
        random_outputs: The outputs for the same inputs with random weights.
        baseline_outputs: The outputs for their baselines with random weights.
    """
    if not random_outputs.isfinite().all():
        return "its output is not finite with random weights"
    if torch.equal(random_outputs, trained_outputs):
        return "random parameters and buffers do not change its output"
    if torch.equal(random_outputs, baseline_outputs):
        return "its output is constant with random weights"
    return None
