"""The sparse surrogate of ContextCite: a lasso on standardized coalitions."""

import math

import torch
from torch import Tensor

from gtx_eval.explain.coalitions import Estimate, Game, Sampler
from gtx_eval.explain.tensors import compute_relative_difference

_MAX_ITERATIONS = 20_000
_ITERATIONS_PER_CHECK = 100
# Iteration stops when one step changes no weight by more than this fraction of the largest weight.
_TOLERANCE = 1e-7


def estimate_lasso_weights(game: Game, group_count: int, call_count: int, penalty: float, sampler: Sampler) -> Estimate:
    """Fit `call_count` coalitions that contain each group with probability 0.5, and each half of them."""
    coalitions = sampler.draw_uniform(call_count, group_count).to(sampler.device) < 0.5
    parities = torch.arange(call_count, device=sampler.device) % 2
    subsets = torch.stack([parities >= 0, parities == 0, parities == 1])
    weights = fit_lasso(coalitions.double(), game(coalitions), subsets, penalty)
    return Estimate(weights[0], float(compute_relative_difference(weights[1:])), call_count)


def fit_lasso(features: Tensor, targets: Tensor, subsets: Tensor, penalty: float) -> Tensor:
    """Solve scikit-learn's `Lasso(penalty)` after `StandardScaler`, by accelerated proximal gradient descent.

    Args:
        features: A (rows, columns) tensor.
        targets: One value per row.
        subsets: A boolean (fits, rows) tensor of the rows that each fit uses.
        penalty: The weight of the L1 norm of the standardized coefficients.

    Returns:
        The (fits, columns) coefficients of the original features.
    """
    row_weights = (subsets.to(features.dtype) / subsets.sum(1, keepdim=True))[..., None]

    def center_rows(values: Tensor) -> Tensor:
        # Subtracting one row first makes a constant column exactly 0.
        shifted = values - values[subsets.int().argmax(1)][:, None]
        return (shifted - (row_weights * shifted).sum(1, keepdim=True)) * row_weights.sqrt()

    design = center_rows(features)
    stds = design.norm(dim=1, keepdim=True)
    stds = stds.where(stds > 0, 1)
    design = design / stds
    step_size = 1 / max(1.0, float(torch.linalg.matrix_norm(design, ord=2).max()) ** 2)
    response = center_rows(targets[:, None])
    weights = design.new_zeros(len(subsets), features.shape[1], 1)
    extrapolated = weights
    momentum = 1.0
    for iteration in range(1, _MAX_ITERATIONS + 1):
        residuals = torch.baddbmm(response, design, extrapolated, alpha=-1)
        descended = torch.baddbmm(extrapolated, design.mT, residuals, alpha=step_size)
        updated = torch.nn.functional.softshrink(descended, step_size * penalty)
        if iteration % _ITERATIONS_PER_CHECK == 0:
            if (updated - extrapolated).abs().max() <= _TOLERANCE * updated.abs().max():
                break
            # Restarting the momentum when it opposes the descent direction gives linear convergence.
            if ((extrapolated - updated) * (updated - weights)).sum() > 0:
                momentum = 1.0
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        extrapolated = torch.lerp(updated, weights, (1 - momentum) / next_momentum)
        weights = updated
        momentum = next_momentum
    coefficients: Tensor = updated[..., 0] / stds[:, 0]
    return coefficients
