"""Methods that take the gradient at the input, or average it over random points."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.inference import compute_gradients
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import add_rows, compute_relative_difference, rebatch, reshape_per_sample, select_rows

# Noise is drawn in blocks of at most this many values, whatever the batch size.
_MAX_BLOCK_VALUES = 2**20


def explain_with_gradient(problem: Problem, budget: AttributionBudget) -> Tensor:
    """Compute the signed gradient of the target output with respect to the input (Simonyan et al., 2014)."""
    return compute_gradients(problem, problem.inputs, torch.arange(len(problem.inputs), device=problem.inputs.device))


def explain_with_input_x_gradient(problem: Problem, budget: AttributionBudget) -> Tensor:
    """Multiply the input by its gradient (Shrikumar et al., 2016)."""
    return problem.inputs * explain_with_gradient(problem, budget)


def explain_with_smoothgrad(problem: Problem, budget: AttributionBudget, noise: float = 0.15) -> Explanation:
    """Average the gradient over `budget.steps` noisy copies of the input (Smilkov et al., 2017).

    `noise` is the standard deviation of the Gaussian noise, relative to the range of the sample's values.
    """
    ranges = torch.stack([values.max() - values.min() for values in _iterate_unpadded(problem, problem.inputs)])
    return _average_halves(_sum_noisy_gradients(problem, budget.steps, noise * ranges, on_path=False), budget.steps)


def explain_with_gradient_shap(problem: Problem, budget: AttributionBudget, noise: float = 0.1) -> Explanation:
    """Multiply the mean gradient at noisy points of the path by the difference from the baseline (Lundberg, 2017).

    `noise` is the standard deviation of the Gaussian noise, relative to that of the difference. The difference itself
    has no noise, since features that equal the baseline would then get an attribution.
    """
    differences = problem.inputs - problem.baselines
    stds = torch.stack([values.std(correction=0) for values in _iterate_unpadded(problem, differences)])
    gradient_sums = _sum_noisy_gradients(problem, budget.steps, noise * stds, on_path=True)
    return _average_halves(gradient_sums * differences[:, None], budget.steps)


def _iterate_unpadded(problem: Problem, batch: Tensor) -> Iterator[Tensor]:
    for index, sample in enumerate(batch):
        yield sample if problem.valid_mask is None else sample[problem.valid_mask[index]]


def _draw_noise(problem: Problem, step_count: int) -> Iterator[tuple[Tensor, ...]]:
    """Yield blocks of steps: twice the sample's index plus the step's parity, a position in [0, 1), and the noise."""
    padded_shape = problem.inputs.shape[1:]
    dtype = problem.inputs.dtype
    valid_mask = None if problem.valid_mask is None else problem.valid_mask.cpu()
    parities = torch.arange(step_count) % 2
    for index, generator in enumerate(problem.make_generators()):
        length = padded_shape[0] if valid_mask is None else int(valid_mask[index].sum())
        block_size = max(1, _MAX_BLOCK_VALUES // (length * padded_shape[1:].numel()))
        for rows in (2 * index + parities).split(block_size):
            positions = torch.rand(len(rows), generator=generator, dtype=dtype)
            noise = torch.randn(len(rows), length, *padded_shape[1:], generator=generator, dtype=dtype)
            if valid_mask is not None:
                padded_noise = noise.new_zeros(len(rows), *padded_shape)
                padded_noise[:, valid_mask[index]] = noise
                noise = padded_noise
            yield rows, positions, noise


def _sum_noisy_gradients(problem: Problem, step_count: int, noise_stds: Tensor, *, on_path: bool) -> Tensor:
    """Return the sums of the gradients of the even and of the odd steps, as (samples, 2, ...)."""
    inputs = problem.inputs
    sums = inputs.new_zeros(2 * len(inputs), *inputs.shape[1:])
    for batch in rebatch(_draw_noise(problem, step_count), problem.batch_size):
        rows, positions, noise = (tensor.to(inputs.device) for tensor in batch)
        indices = rows // 2
        points = torch.addcmul(select_rows(inputs, indices), noise, reshape_per_sample(noise_stds[indices], inputs))
        if on_path:
            points = torch.lerp(select_rows(problem.baselines, indices), points, reshape_per_sample(positions, inputs))
        add_rows(sums, rows, compute_gradients(problem, points, indices))
    return sums.view(len(inputs), 2, *inputs.shape[1:])


def _average_halves(sums: Tensor, step_count: int) -> Explanation:
    half_counts = sums.new_tensor([step_count - step_count // 2, max(1, step_count // 2)])
    errors = compute_relative_difference(sums.flatten(2) / half_counts[:, None])
    return Explanation(sums.sum(1) / step_count, {"convergence_error": errors})
