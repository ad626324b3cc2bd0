"""Estimators of LIME weights and Shapley values for a game over feature groups.

A coalition is a boolean vector of the groups that keep their input values. Each one is evaluated together with its
complement. The pairs alternate between two halves, whose separate fits measure the sampling error.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gtx_eval.explain.tensors import add_rows, compute_relative_difference

# Maps boolean coalitions of shape (n, groups) to float64 values of shape (n,), both on the sampler's device.
type Game = Callable[[Tensor], Tensor]

CONVERGENCE_TOLERANCE = 0.3
_MIN_CALLS = 128
_MIN_CALLS_PER_GROUP = 8
_GROWTH_FACTOR = 1.5
_MAX_CACHED_STRATA = 128
_LIME_KERNEL_WIDTH = 0.25
# Ridge, as in the original LIME: a lasso with a fixed penalty zeroes a model with small outputs.
# Its penalty is 1 at its default of 5,000 samples. A constant ratio keeps the shrinkage independent of the budget.
_LIME_PENALTY_PER_CALL = 1 / 5000


@dataclass(frozen=True)
class Estimate:
    """One weight per group, the relative difference between the two halves' weights, and the number of calls."""

    weights: Tensor
    convergence_error: float
    call_count: int


@dataclass(frozen=True)
class Sampler:
    """The CPU generator that draws coalitions, None for the global one, and the device on which they are fitted."""

    generator: torch.Generator | None = None
    device: torch.device | str = "cpu"

    def draw_uniform(self, *shape: int) -> Tensor:
        """Return values in [0, 1), on the CPU."""
        return torch.rand(shape, generator=self.generator)


_GLOBAL_SAMPLER = Sampler()


class _Estimator(Protocol):
    def estimate(self, call_budget: int) -> Estimate:
        """Extend the sample to at most `call_budget` calls in total, and fit it."""


def _compute_lime_kernel(coalitions: Tensor) -> Tensor:
    """Apply the kernel of Ribeiro et al. (2016) to the cosine distance between each coalition and the full one."""
    distance = 1 - coalitions.double().mean(-1).sqrt()
    return torch.exp(-0.5 * (distance / _LIME_KERNEL_WIDTH) ** 2)


def _compute_lime_normal_equations(coalitions: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the penalized Gram matrix and the moments. The last coefficient is the intercept, which has no penalty."""
    call_count, group_count = coalitions.shape[-2:]
    design = torch.nn.functional.pad(coalitions.double(), (0, 1), value=1.0)
    weighted = (design * _compute_lime_kernel(coalitions)[..., None]).mT
    penalty = design.new_tensor([call_count * _LIME_PENALTY_PER_CALL] * group_count + [0.0]).diag()
    return weighted @ design + penalty, (weighted @ values[..., None])[..., 0]


class LimeEstimator:
    """Weighted ridge regression on coalitions that contain each group with probability 0.5."""

    def __init__(self, game: Game, group_count: int, sampler: Sampler = _GLOBAL_SAMPLER) -> None:
        self._game = game
        self._sampler = sampler
        self._group_count = group_count
        self._call_count = 0
        self._grams = torch.zeros(2, group_count + 1, group_count + 1, dtype=torch.float64, device=sampler.device)
        self._moments = self._grams.new_zeros(2, group_count + 1)
        self._offset: Tensor | None = None

    def estimate(self, call_budget: int) -> Estimate:
        pairs_per_half = (call_budget - self._call_count) // 4
        if pairs_per_half > 0:
            self._add_pairs(pairs_per_half)
        weights = torch.linalg.solve(self._grams.sum(0), self._moments.sum(0))
        halves = torch.linalg.solve(self._grams, self._moments[..., None])[..., 0]
        return Estimate(weights[:-1], float(compute_relative_difference(halves[:, :-1])), self._call_count)

    def _add_pairs(self, pairs_per_half: int) -> None:
        sampled = (self._sampler.draw_uniform(2, pairs_per_half, self._group_count) < 0.5).to(self._sampler.device)
        coalitions = torch.cat([sampled, ~sampled], dim=1)
        values = self._game(coalitions.flatten(0, 1))
        if self._offset is None:
            # Subtracting one value gives a constant game weights of exactly 0, without rounding noise.
            self._offset = values[0]
        grams, moments = _compute_lime_normal_equations(coalitions, (values - self._offset).view(2, -1))
        self._grams += grams
        self._moments += moments
        self._call_count += len(values)


def _count_pairs(group_count: int, size: int) -> int:
    """Count the complementary pairs whose smaller coalition has `size` groups."""
    return math.comb(group_count, size) // (2 if 2 * size == group_count else 1)


@functools.lru_cache(_MAX_CACHED_STRATA)
def _enumerate_pairs(group_count: int, size: int) -> Tensor:
    """Return the members of the smaller coalition of each pair."""
    # At half of the groups, the first half of the combinations contains one coalition of each pair.
    combinations = itertools.combinations(range(group_count), size)
    return torch.tensor(list(itertools.islice(combinations, _count_pairs(group_count, size))))


class _Stratum:
    """Draws the pairs whose smaller coalition has `size` groups."""

    def __init__(self, group_count: int, size: int, max_pair_count: int, sampler: Sampler) -> None:
        self.size = size
        self.population_size = _count_pairs(group_count, size)
        self.pair_count = 0
        self._group_count = group_count
        self._sampler = sampler
        self._population: Tensor | None = None
        if self.population_size <= 2 * max_pair_count:
            order = torch.randperm(self.population_size, generator=sampler.generator)
            self._population = _enumerate_pairs(group_count, size)[order]

    @property
    def is_enumerated(self) -> bool:
        return self.pair_count == self.population_size

    @property
    def is_symmetric(self) -> bool:
        """Whether a coalition and its complement have the same size."""
        return 2 * self.size == self._group_count

    def sample_coalitions(self, pair_count: int) -> Tensor:
        """Extend the sample to `pair_count` pairs, without replacement in a small stratum. Return the new ones."""
        if self._population is None:
            keys = self._sampler.draw_uniform(pair_count - self.pair_count, self._group_count)
            members = keys.topk(self.size, sorted=False).indices
        else:
            members = self._population[self.pair_count : pair_count]
        self.pair_count = pair_count
        return torch.zeros(len(members), self._group_count, dtype=torch.bool).scatter_(1, members, True)

    def compute_pair_weights(self, parities: tuple[int, ...]) -> list[float]:
        """Return the weights of the even and the odd pairs in a fit of `parities`, or of all pairs if enumerated."""
        if self.is_enumerated:
            parities = (0, 1)
        row_count = sum(len(range(parity, self.pair_count, 2)) for parity in parities)
        # The total Shapley kernel weight of this size, up to a constant factor.
        kernel_weight = 1 / (self.size * (self._group_count - self.size))
        if self.is_symmetric:
            weight = kernel_weight / row_count
        else:
            weight = 2 * kernel_weight / (row_count if self.is_enumerated else row_count - 1)
        return [weight if parity in parities else 0.0 for parity in (0, 1)]


class ShapleyEstimator:
    """KernelSHAP, stratified by coalition size. The result is exact once the budget reaches `2**group_count`.

    Coalitions of one group are always enumerated, which makes the regression full rank. The other sizes get equal
    numbers of pairs, in proportion to their leverage (Musco and Witter, 2025).
    """

    def __init__(self, game: Game, group_count: int, max_calls: int, sampler: Sampler = _GLOBAL_SAMPLER) -> None:
        self._game = game
        self._group_count = group_count
        self._device = sampler.device
        self._population_sizes = [_count_pairs(group_count, size) for size in range(1, group_count // 2 + 1)]
        self._strata = [
            _Stratum(group_count, size, pair_count, sampler)
            for size, pair_count in enumerate(self._allocate_pairs(max_calls), start=1)
        ]
        endpoints = torch.tensor([[False], [True]], device=self._device).expand(2, group_count)
        self._total_change = float(game(endpoints).diff())
        # For each pair: its smaller coalition, its difference in value, and twice its stratum's index plus its parity.
        self._coalitions = endpoints[:0]
        self._differences = torch.zeros(0, dtype=torch.float64, device=self._device)
        self._cells = torch.zeros(0, dtype=torch.long, device=self._device)

    def estimate(self, call_budget: int) -> Estimate:
        pair_counts = self._allocate_pairs(call_budget)
        self._extend_strata(pair_counts)
        weights = self._fit([(0, 1), (0,), (1,)])
        return Estimate(weights[0], float(compute_relative_difference(weights[1:])), 2 + 2 * sum(pair_counts))

    def _fit(self, parities_by_fit: list[tuple[int, ...]]) -> Tensor:
        """Return the (fits, groups) Shapley values from the pairs with each tuple of parities."""
        # Each row is a pair's coalition, its response and a 1, so that one product gives the Gram matrix and moments.
        response = self._differences[:, None] / 2
        rows = torch.cat([self._coalitions.double() - 0.5, response, torch.ones_like(response)], dim=1)
        cell_sums = rows.new_zeros(2 * len(self._strata), rows.shape[1])
        add_rows(cell_sums, self._cells, rows)
        cell_weights = rows.new_tensor(
            [[stratum.compute_pair_weights(parities) for stratum in self._strata] for parities in parities_by_fit]
        ).view(len(parities_by_fit), len(cell_sums))
        products = torch.stack([(rows.T * weights[self._cells]) @ rows for weights in cell_weights])
        # Centering fits an intercept per size. It leaves the limit unchanged and removes variance. The pairs of the
        # symmetric stratum, which is the last one, are centered already.
        centered_count = sum(not stratum.is_symmetric for stratum in self._strata)
        sums = (cell_weights[..., None] * cell_sums).unflatten(1, (len(self._strata), 2)).sum(2)[:, :centered_count]
        products -= (sums / sums[..., -1:]).mT @ sums
        # The regression fits deviations from the mean Shapley value. A matrix of ones constrains their sum to 0.
        deviations: Tensor = torch.linalg.solve(products[:, :-2, :-2] + 1, products[:, :-2, -2:-1])[..., 0]
        return deviations + self._total_change / self._group_count

    def _allocate_pairs(self, call_budget: int) -> list[int]:
        """Return each stratum's pair count: the largest common even quota that fits, and at least 4."""

        def apply_quota(quota: int) -> list[int]:
            return self._population_sizes[:1] + [min(quota, size) for size in self._population_sizes[1:]]

        quotas = range(4, call_budget + 5, 2)
        feasible_count = bisect.bisect_right(quotas, call_budget, key=lambda quota: 2 + 2 * sum(apply_quota(quota)))
        return apply_quota(quotas[max(0, feasible_count - 1)])

    def _extend_strata(self, pair_counts: list[int]) -> None:
        strata = list(zip(self._strata, pair_counts, strict=True))
        cells = [
            2 * index + row % 2
            for index, (stratum, pair_count) in enumerate(strata)
            for row in range(stratum.pair_count, pair_count)
        ]
        if not cells:
            return
        sampled = torch.cat([stratum.sample_coalitions(pair_count) for stratum, pair_count in strata]).to(self._device)
        values, complement_values = self._game(torch.cat([sampled, ~sampled])).chunk(2)
        self._coalitions = torch.cat([self._coalitions, sampled])
        self._differences = torch.cat([self._differences, values - complement_values])
        self._cells = torch.cat([self._cells, self._cells.new_tensor(cells)])


def get_call_limits(group_count: int, calls_per_group: int) -> tuple[int, int]:
    """Return the call budget of the first fit, and the maximum number of calls."""
    min_calls = max(_MIN_CALLS, _MIN_CALLS_PER_GROUP * group_count)
    return min_calls, max(min_calls, calls_per_group * group_count)


def _sample_until_converged(estimator: _Estimator, call_budget: int, max_calls: int) -> Estimate:
    estimate = estimator.estimate(call_budget)
    while estimate.convergence_error > CONVERGENCE_TOLERANCE and call_budget < max_calls:
        call_budget = min(max_calls, int(_GROWTH_FACTOR * call_budget))
        estimate = estimator.estimate(call_budget)
    return estimate


def estimate_lime_weights(
    game: Game, group_count: int, calls_per_group: int, sampler: Sampler = _GLOBAL_SAMPLER
) -> Estimate:
    """Fit LIME on all coalitions if the call limit allows it. Otherwise sample until the halves agree."""
    min_calls, max_calls = get_call_limits(group_count, calls_per_group)
    if 2**group_count > max_calls:
        return _sample_until_converged(LimeEstimator(game, group_count, sampler), min_calls, max_calls)
    codes = torch.arange(2**group_count, device=sampler.device)
    coalitions = (codes[:, None] >> torch.arange(group_count, device=sampler.device)) % 2 == 1
    values = game(coalitions)
    weights = torch.linalg.solve(*_compute_lime_normal_equations(coalitions, values - values[0]))
    return Estimate(weights[:-1], convergence_error=0.0, call_count=len(values))


def estimate_shapley_values(
    game: Game, group_count: int, calls_per_group: int, sampler: Sampler = _GLOBAL_SAMPLER
) -> Estimate:
    """Compute exact Shapley values if the call limit allows it. Otherwise sample as for LIME."""
    min_calls, max_calls = get_call_limits(group_count, calls_per_group)
    first_budget = max_calls if 2**group_count <= max_calls else min_calls
    return _sample_until_converged(ShapleyEstimator(game, group_count, max_calls, sampler), first_budget, max_calls)
