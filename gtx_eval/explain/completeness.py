"""The completeness axiom: a sample's attributions sum to the change in output from its baseline."""

import torch
from torch import Tensor

from gtx_eval.explain.inference import compute_target_outputs
from gtx_eval.explain.problem import Problem


def compute_endpoint_outputs(problem: Problem) -> Tensor:
    """Return the target output at each sample's baseline and at its input, as (samples, 2)."""
    sample_indices = torch.arange(len(problem.inputs)).repeat_interleave(2)
    endpoints = torch.stack([problem.baselines, problem.inputs], dim=1).flatten(0, 1)
    return compute_target_outputs(problem, endpoints, sample_indices).view(-1, 2)


def compute_output_change(problem: Problem) -> Tensor:
    """Return each sample's target output at its input minus that at its baseline."""
    return compute_endpoint_outputs(problem).diff(dim=1)[:, 0]


def compute_completeness_error(attributions: Tensor, output_change: Tensor) -> Tensor:
    """Return the relative error of each sample's sum of attributions as an estimate of `output_change`."""
    absolute_error = (attributions.flatten(1).sum(1) - output_change).abs()
    return absolute_error / output_change.abs().clamp_min(torch.finfo(output_change.dtype).tiny)
