"""The alternatives to a problem's own baselines, which a method's `baseline` argument selects."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
lazy from scipy.ndimage import gaussian_filter

from gtx_eval.explain.padding import zero_padding
from gtx_eval.explain.problem import Problem
lazy from hub_datasets.errors import InvalidInputError

BASELINE_NAMES = ("default", "zero", "mean", "blur")
# The standard deviation of the Gaussian, relative to the length of the axis.
_RELATIVE_BLUR_SIGMA = 0.05


@dataclass(frozen=True)
class _Layout:
    """The axes of a batch that index positions, whether those lie on a grid, and a group that is never replaced."""

    position_axes: tuple[int, ...]
    is_grid: bool
    fixed_group: int | None = None


_LAYOUTS = {
    "series": _Layout((1,), is_grid=True),
    "image": _Layout((2, 3), is_grid=True),
    "grid": _Layout((2, 3), is_grid=True),
    "text": _Layout((1,), is_grid=False, fixed_group=0),
    "graph": _Layout((1,), is_grid=False),
}


def replace_baselines(problem: Problem, baseline: str | float) -> Problem:
    """Return `problem` with one of `BASELINE_NAMES` or a constant as its baselines. A text keeps its question."""
    if baseline == "default":
        return problem
    layout = _LAYOUTS[problem.modality]
    if baseline == "mean":
        baselines = _compute_mean(problem, layout)
    elif baseline == "blur":
        baselines = _blur_inputs(problem, layout)
    else:
        baselines = torch.full_like(problem.inputs, 0.0 if baseline == "zero" else float(baseline))
    if layout.fixed_group is not None:
        baselines = torch.where(problem.feature_mask == layout.fixed_group, problem.inputs, baselines)
    if problem.valid_mask is not None:
        baselines[~problem.valid_mask] = problem.baselines[~problem.valid_mask]
    return replace(problem, baselines=baselines, evaluate_ablations=None)


def _compute_mean(problem: Problem, layout: _Layout) -> Tensor:
    totals = zero_padding(problem.inputs, problem.valid_mask).sum(layout.position_axes, keepdim=True)
    counts = zero_padding(torch.ones_like(problem.inputs), problem.valid_mask).sum(layout.position_axes, keepdim=True)
    return (totals / counts).expand_as(problem.inputs).contiguous()


def _blur_inputs(problem: Problem, layout: _Layout) -> Tensor:
    if not layout.is_grid:
        raise InvalidInputError(f"baseline='blur' needs series, images or grids, got {problem.modality} data.")
    sigmas = [_RELATIVE_BLUR_SIGMA * problem.inputs.shape[axis] for axis in layout.position_axes]
    blurred = gaussian_filter(problem.inputs.detach().cpu().numpy(), sigmas, axes=layout.position_axes)
    return torch.from_numpy(blurred).to(problem.inputs)
