"""Integrated gradients (Sundararajan et al., 2017), with adaptive subdivision of the path."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gtx_eval.explain.ablation import mix_with_baselines
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.completeness import compute_completeness_error, compute_endpoint_outputs
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.inference import compute_gradients, compute_target_outputs
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import reshape_per_sample, select_rows

_COMPLETENESS_TOLERANCE = 0.05
_SUBSEGMENT_COUNT = 4
_STEPS_PER_SUBSEGMENT = 4
_STEPS_PER_SUBDIVISION = _SUBSEGMENT_COUNT * _STEPS_PER_SUBSEGMENT
# A forward and a backward pass for each step, and a forward pass at each inner boundary.
_CALLS_PER_SUBDIVISION = 2 * _STEPS_PER_SUBDIVISION + _SUBSEGMENT_COUNT - 1


@dataclass(frozen=True)
class _PathSegment:
    """A part of one sample's path, on which 0 is the baseline and 1 the input.

    Attributes:
        bounds: The positions of its ends.
        outputs: The target outputs at its ends.
        attribution: The integral over it.
        total: The sum of `attribution`.
    """

    bounds: list[float]
    outputs: list[float]
    attribution: Tensor
    total: float

    @property
    def error(self) -> float:
        return abs(self.total - (self.outputs[1] - self.outputs[0]))


@functools.cache
def _compute_quadrature(step_count: int) -> tuple[Tensor, Tensor]:
    """Return the Gauss-Legendre nodes in [-1, 1] and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(step_count)
    return torch.from_numpy(nodes), torch.from_numpy(weights)


def _integrate_gradients(problem: Problem, sample_indices: Tensor, bounds: Tensor, step_count: int) -> Tensor:
    """Integrate each sample in `sample_indices` between its two `bounds`, by Gauss-Legendre quadrature."""
    inputs = problem.inputs
    nodes, weights = _compute_quadrature(step_count)
    half_widths = bounds.diff(dim=1) / 2
    positions = (bounds[:, :1] + half_widths * (nodes + 1)).to(inputs)
    step_weights = (half_widths * weights).to(inputs)
    # A batch holds complete paths or a part of one, so the endpoints broadcast, and one product sums the gradients.
    paths_per_batch = max(1, problem.batch_size // step_count)
    step_batches = [slice(start, start + problem.batch_size) for start in range(0, step_count, problem.batch_size)]
    integrals = inputs.new_zeros(len(bounds), *inputs.shape[1:])
    for start in range(0, len(bounds), paths_per_batch):
        paths = slice(start, start + paths_per_batch)
        indices = sample_indices[paths]
        baselines = select_rows(problem.baselines, indices)[:, None]
        endpoints = select_rows(inputs, indices)[:, None]
        for steps in step_batches:
            batch_positions = positions[paths, steps]
            points = torch.lerp(baselines, endpoints, batch_positions[(..., *[None] * (inputs.dim() - 1))])
            point_indices = indices.repeat_interleave(batch_positions.shape[1])
            gradients = compute_gradients(problem, points.flatten(0, 1), point_indices)
            sums = step_weights[paths, None, steps] @ gradients.reshape(*batch_positions.shape, -1)
            integrals[paths] += sums.view_as(integrals[paths])
    return integrals * select_rows(inputs - problem.baselines, sample_indices)


def _subdivide_segments(problem: Problem, segments: dict[int, _PathSegment]) -> dict[int, list[_PathSegment]]:
    """Split one segment of each of several samples into equal parts, and integrate over each part."""
    inputs = problem.inputs
    sample_indices = torch.tensor(list(segments), device=inputs.device)
    starts, ends = torch.tensor([segment.bounds for segment in segments.values()], dtype=torch.float64).split(1, dim=1)
    positions = starts + (ends - starts) * torch.linspace(0, 1, _SUBSEGMENT_COUNT + 1, dtype=torch.float64)
    attributions = _integrate_gradients(
        problem,
        sample_indices.repeat_interleave(_SUBSEGMENT_COUNT),
        positions.unfold(1, 2, 1).flatten(0, 1),
        _STEPS_PER_SUBSEGMENT,
    ).unflatten(0, (len(segments), _SUBSEGMENT_COUNT))
    totals = attributions.flatten(2).sum(2).tolist()
    inner_indices = sample_indices.repeat_interleave(_SUBSEGMENT_COUNT - 1)
    inner_points = mix_with_baselines(problem, reshape_per_sample(positions[:, 1:-1].to(inputs), inputs), inner_indices)
    inner_outputs = compute_target_outputs(problem, inner_points, inner_indices).view(len(segments), -1).tolist()
    subsegments = {}
    for row, (index, segment) in enumerate(segments.items()):
        bounds = positions[row].tolist()
        outputs = [segment.outputs[0], *inner_outputs[row], segment.outputs[1]]
        subsegments[index] = [
            _PathSegment(bounds[part : part + 2], outputs[part : part + 2], attribution, totals[row][part])
            for part, attribution in enumerate(attributions[row])
        ]
    return subsegments


def _refine_attributions(problem: Problem, attributions: Tensor, max_subdivision_count: int) -> Explanation:
    """Subdivide each sample's segment with the largest error until its total error is within tolerance.

    An output often changes abruptly within a short segment, which thousands of fixed steps can miss.
    """
    endpoint_outputs = compute_endpoint_outputs(problem)
    output_changes = endpoint_outputs.diff(dim=1)[:, 0]
    tolerances = (_COMPLETENESS_TOLERANCE * output_changes.abs()).tolist()
    rows = zip(endpoint_outputs.tolist(), attributions, attributions.flatten(1).sum(1).tolist(), strict=True)
    paths = [[_PathSegment([0.0, 1.0], *row)] for row in rows]
    call_counts = [2] * len(paths)
    for _ in range(max_subdivision_count):
        worst_segments = {}
        for index, segments in enumerate(paths):
            if sum(segment.error for segment in segments) > tolerances[index]:
                segments.sort(key=lambda segment: segment.error)
                worst_segments[index] = segments.pop()
        if not worst_segments:
            break
        for index, subsegments in _subdivide_segments(problem, worst_segments).items():
            paths[index] += subsegments
            call_counts[index] += _CALLS_PER_SUBDIVISION
    for index, segments in enumerate(paths):
        if len(segments) > 1:
            attributions[index] = torch.stack([segment.attribution for segment in segments]).sum(0)
    diagnostics = {
        "model_calls": torch.tensor(call_counts, dtype=torch.float64),
        "completeness_error": compute_completeness_error(attributions, output_changes),
    }
    return Explanation(attributions, diagnostics)


def explain_with_integrated_gradients(problem: Problem, budget: AttributionBudget) -> Explanation:
    """Integrate with `budget.steps` steps, then refine each sample with up to `budget.max_steps` in total."""
    sample_indices = torch.arange(len(problem.inputs), device=problem.inputs.device)
    bounds = torch.tensor([0.0, 1.0], dtype=torch.float64).expand(len(sample_indices), 2)
    attributions = _integrate_gradients(problem, sample_indices, bounds, budget.steps)
    max_subdivision_count = (budget.max_steps - budget.steps) // _STEPS_PER_SUBDIVISION
    if max_subdivision_count <= 0:
        return Explanation(attributions)
    explanation = _refine_attributions(problem, attributions, max_subdivision_count)
    explanation.diagnostics["model_calls"] += 2 * budget.steps
    return explanation
