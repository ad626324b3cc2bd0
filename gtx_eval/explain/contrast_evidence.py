"""The computation of `contrast`: references from normal samples, and the gradients on the path from them."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from gtx_eval.explain.activations import compute_feature_maps, run_with_feature_maps
from gtx_eval.explain.contrast_config import ContrastConfig
from gtx_eval.explain.feature_layer import PROBE_COUNT, expose_layer, find_middle_layer
from gtx_eval.explain.patch_search import find_nearest_patches, find_nearest_samples
from gtx_eval.explain.problem import TrainingData
from gtx_eval.explain.tensors import add_rows, reshape_per_sample
lazy from hub_datasets.errors import InvalidInputError

_MIN_DIVISOR = 1e-30


def _smooth_values(values: Tensor, sigma: float, config: ContrastConfig) -> Tensor:
    """Apply a Gaussian filter over the time steps, pixels or tokens of a batch."""
    if not sigma or not config.smoothing_axes:
        return values
    if sigma == math.inf:
        return values.mean(config.smoothing_axes, keepdim=True)
    if config.sigma_side_length:
        sigma *= min(values.shape[axis] for axis in config.smoothing_axes) / config.sigma_side_length
    smoothed = gaussian_filter(values.cpu().numpy(), sigma, axes=config.smoothing_axes)
    return torch.from_numpy(smoothed).to(values.device)


def smooth_evidence(evidence: Tensor, config: ContrastConfig) -> Tensor:
    """Smooth a batch of non-negative evidence, and weight its time steps if `config.time_weight_sigma` is nonzero.

    An anomaly tends to affect its sensors at the same time, so their mean locates it in time with less noise than one
    sensor does. The weights of each sample have a mean of 1, which keeps the scales of samples comparable.
    """
    smoothed = _smooth_values(evidence, config.attribution_sigma, config)
    sensor_axes = [axis for axis in range(1, evidence.dim()) if axis not in config.smoothing_axes]
    if not config.time_weight_sigma or not sensor_axes:
        return smoothed
    weights = _smooth_values(evidence.mean(sensor_axes, keepdim=True), config.time_weight_sigma, config)
    mean_weights = reshape_per_sample(weights.flatten(1).mean(1), weights)
    return smoothed * (weights / mean_weights.clamp_min(_MIN_DIVISOR))


@dataclass(frozen=True, kw_only=True)
class TargetModel:
    """A model with the explained output and the forward arguments of each sample."""

    network: Callable[..., Tensor]
    targets: Tensor
    forward_args: tuple[object, ...]
    batch_size: int

    def select_arguments(self, indices: Tensor) -> tuple[object, ...]:
        """Return the forward arguments of the samples at `indices`."""
        return tuple(value[indices] if isinstance(value, Tensor) else value for value in self.forward_args)

    def compute_outputs(self, points: Tensor, indices: Tensor) -> Tensor:
        """Return the explained output of each point, which is a variant of the sample at the matching index."""
        outputs = self.network(points, *self.select_arguments(indices)).reshape(len(points), -1)
        return outputs.gather(1, self.targets[indices, None])


def _select_normal_samples(train: TrainingData, label: int, inputs: Tensor) -> Tensor:
    """Return the training inputs whose label is not `label`."""
    training_inputs, training_labels = map(torch.as_tensor, train)
    normal_samples = training_inputs[training_labels != label].to(inputs.dtype)
    if not len(normal_samples) or normal_samples.shape[1:] != inputs.shape[1:]:
        raise InvalidInputError(
            f"`train` must contain inputs of shape {tuple(inputs.shape[1:])} with a label other than {label}, "
            f"got {len(normal_samples)} of shape {tuple(normal_samples.shape[1:])}."
        )
    return normal_samples


def _iterate_neighbors(
    config: ContrastConfig, train: TrainingData, inputs: Tensor, labels: Tensor
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield each sample's index, its nearest normal samples and its features' scales, on the device of `inputs`."""
    for label in labels.unique().tolist():
        indices = (labels == label).nonzero()[:, 0]
        normal_samples = _select_normal_samples(train, label, inputs)
        candidates = normal_samples
        queries = inputs[indices].to(normal_samples.device)
        scales = normal_samples.new_ones(())
        if config.standardize:
            readings = normal_samples.flatten(0, -2)
            mean = readings.mean(0)
            scales = readings.std(0, correction=0).clamp_min(config.min_std)
            # asinh compresses large deviations, so that the anomaly does not dominate the distance.
            candidates = ((candidates - mean) / scales).asinh()
            queries = ((queries - mean) / scales).asinh()
        neighbor_indices = find_nearest_samples(queries, candidates, config.neighbor_count)
        for index, neighbors in zip(indices.tolist(), neighbor_indices, strict=True):
            yield index, normal_samples[neighbors].to(inputs.device), scales.to(inputs.device)


def _compute_evidence(
    compute_outputs: Callable[[Tensor, Tensor], Tensor],
    values: Tensor,
    references: Tensor,
    scales: Tensor,
    *,
    config: ContrastConfig,
    step_count: int,
    batch_size: int,
) -> Tensor:
    """Weight each feature's difference from its reference by the gradients on the path between them."""
    difference = values - references
    gradient_sum = torch.zeros_like(values)
    sensitivity_sum = torch.zeros_like(values)
    midpoints = (torch.arange(step_count, device=values.device) + 0.5) / step_count
    index_batches = torch.arange(len(values), device=values.device).repeat_interleave(step_count).split(batch_size)
    for indices, fractions in zip(index_batches, midpoints.repeat(len(values)).split(batch_size), strict=True):
        points = (references[indices] + reshape_per_sample(fractions, values) * difference[indices]).requires_grad_()
        with torch.enable_grad():
            gradient = torch.autograd.grad(compute_outputs(points, indices).sum(), points)[0] * scales[indices]
        # Divide each step's gradient by its mean magnitude, so that one large gradient does not dominate the average.
        mean_magnitude = reshape_per_sample(gradient.abs().flatten(1).mean(1), values).clamp_min(_MIN_DIVISOR)
        slope = gradient * difference[indices].sign() if config.is_directional else gradient.abs()
        add_rows(sensitivity_sum, indices, slope / mean_magnitude)
        add_rows(gradient_sum, indices, gradient)
    difference = difference / scales
    if config.use_signed_gradient:
        channel_axis = 1 if config.axis_names[0] == "channels" else -1
        return (difference * gradient_sum / step_count).mean(channel_axis, keepdim=True).relu()
    sensitivity = _smooth_values(sensitivity_sum.relu() / step_count, config.sensitivity_sigma, config)
    return difference.abs() * sensitivity**config.sensitivity_exponent


def _compare_patches(
    model: TargetModel,
    layer: nn.Module,
    images: Tensor,
    index: int,
    neighbors: Tensor,
    *,
    config: ContrastConfig,
    step_count: int,
) -> Tensor:
    """Compute one image's (1, height, width) evidence in the output of `layer`, against its neighbours' patches."""

    def run_model(batch: Tensor) -> Tensor:
        return model.compute_outputs(batch, torch.full((len(batch),), index, device=batch.device))

    def compute_outputs(points: Tensor, indices: Tensor) -> Tensor:
        return run_with_feature_maps(functools.partial(run_model, images[index][None][indices]), layer, points)

    batches = torch.cat([images[index][None], neighbors]).split(model.batch_size)
    feature_maps = torch.cat([compute_feature_maps(functools.partial(run_model, batch), layer) for batch in batches])
    evidence = _compute_evidence(
        compute_outputs,
        feature_maps[:1],
        find_nearest_patches(feature_maps[0], feature_maps[1:])[None],
        torch.ones_like(feature_maps[:1]),
        config=config,
        step_count=step_count,
        batch_size=model.batch_size,
    )
    return nn.functional.interpolate(evidence.mean(1, keepdim=True), images.shape[2:], mode="bilinear")[0]


def _expose_middle_layer(model: TargetModel, images: Tensor) -> tuple[TargetModel, nn.Module | None]:
    """Return the model to call and its middle layer, which is None for a function or a model without convolutions."""
    if not isinstance(model.network, nn.Module) or images.dim() != 4:
        return model, None
    probe_arguments = model.select_arguments(model.targets.new_zeros(PROBE_COUNT))
    network, layer = expose_layer(model.network, find_middle_layer(model.network, images, probe_arguments))
    return replace(model, network=network), layer


def compute_contrast(
    model: TargetModel,
    inputs: Tensor,
    *,
    config: ContrastConfig,
    train: TrainingData | None,
    labels: Tensor,
    baselines: Tensor | float,
    step_count: int,
    layer: nn.Module | None = None,
) -> Tensor:
    """Compute the attributions of a model that is in evaluation mode. Samples of other `labels` count as normal."""
    if layer is None and config.use_middle_layer and config.neighbor_count:
        model, layer = _expose_middle_layer(model, inputs)
    references = torch.as_tensor(baselines).to(inputs).expand_as(inputs).clone()
    scales = torch.ones_like(inputs)
    neighborhoods = iter(()) if train is None else _iterate_neighbors(config, train, inputs, labels)
    if layer is not None and config.neighbor_count:
        evidence = torch.empty_like(inputs[:, :1])
        for index, neighbors, _ in neighborhoods:
            evidence[index] = _compare_patches(
                model, layer, inputs, index, neighbors, config=config, step_count=step_count
            )
    else:
        for index, neighbors, sample_scales in neighborhoods:
            scales[index] = sample_scales
            if len(neighbors):
                references[index] = neighbors.median(0).values
        evidence = _compute_evidence(
            model.compute_outputs,
            inputs,
            references,
            scales,
            config=config,
            step_count=step_count,
            batch_size=model.batch_size,
        )
    attributions = smooth_evidence(evidence, config).expand_as(inputs).contiguous()
    if config.normalize:
        maxima = attributions.sum(-1).flatten(1).amax(1)
        attributions = attributions / reshape_per_sample(maxima, attributions).clamp_min(_MIN_DIVISOR)
    return attributions
