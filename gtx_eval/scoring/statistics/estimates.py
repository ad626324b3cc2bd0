"""Estimates whose intervals cover the choice of groups and, over several seeds or folds, the variation of training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import compute_half_width, compute_standard_error, draw_bootstrap_weights
from gtx_eval.scoring.statistics.small_sample import widen_difference_interval, widen_interval

type _Floats = NDArray[np.float64]

_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class IntervalEstimate:
    """A metric's value with its standard error, its 95% interval and its chance level."""

    value: float
    stderr: float
    ci_low: float
    ci_high: float
    chance: float


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A metric of one model, with its value in each resample of a cluster bootstrap.

    Attributes:
        value: The metric on all samples.
        resampled_values: The metric on each resample.
        group_count: The effective number of groups.
        sample_count: The number of samples.
        chance: The value without information, or NaN.
    """

    value: float
    resampled_values: _Floats
    group_count: float
    sample_count: int
    chance: float = math.nan

    def to_array(self) -> _Floats:
        """Pack the measurement into one array, for a cache file."""
        return np.concatenate([[self.group_count, self.sample_count, self.chance, self.value], self.resampled_values])

    @classmethod
    def from_array(cls, array: ArrayLike) -> Self:
        """Invert `to_array`."""
        values = np.asarray(array, np.float64)
        group_count, sample_count, chance, value = values[:4].tolist()
        return cls(
            value=value,
            resampled_values=values[4:],
            group_count=group_count,
            sample_count=int(sample_count),
            chance=chance,
        )


@dataclass(frozen=True, kw_only=True)
class SeededEstimate:
    """A metric's value for each training seed, and the standard error that their mean has from the choice of groups."""

    values_by_seed: _Floats
    sampling_error: float
    degrees_of_freedom: float
    group_count: float
    chance: float = math.nan

    def scale(self, factor: float) -> Self:
        """Return the estimate of the metric times `factor`."""
        return replace(
            self,
            values_by_seed=self.values_by_seed * factor,
            sampling_error=self.sampling_error * abs(factor),
            chance=self.chance * factor,
        )

    def summarize(
        self, value_range: tuple[float, float] = (-math.inf, math.inf), *, is_difference: bool = False
    ) -> IntervalEstimate:
        """Return the mean over seeds with Student's interval.

        Args:
            value_range: The metric's lowest and highest possible value.
            is_difference: Whether this estimates a difference between two values of that metric.
        """
        value = float(self.values_by_seed.mean())
        seed_count = len(self.values_by_seed)
        errors = [(self.sampling_error, self.degrees_of_freedom)]
        if seed_count > 1:
            errors.append((float(self.values_by_seed.std(ddof=1)) / math.sqrt(seed_count), seed_count - 1))
        stderr, degrees_of_freedom = _combine_errors(errors)
        half_width = compute_half_width(stderr, degrees_of_freedom + 1, _CONFIDENCE)
        interval = (value - half_width, value + half_width)
        if is_difference:
            ci_low, ci_high = widen_difference_interval(
                interval,
                value,
                n_groups=self.group_count,
                n_differing_groups=self.group_count,
                confidence=_CONFIDENCE,
                max_difference=value_range[1] - value_range[0],
            )
        else:
            ci_low, ci_high = widen_interval(interval, value, self.group_count, _CONFIDENCE, value_range)
        return IntervalEstimate(value=value, stderr=stderr, ci_low=ci_low, ci_high=ci_high, chance=self.chance)


def measure_totals(
    terms: ArrayLike, groups: ArrayLike, formula: Callable[[_Floats], ArrayLike], seed: int, chance: float = math.nan
) -> Measurement:
    """Bootstrap a function of sums over samples.

    Args:
        terms: Each sample's contribution to each sum. Shape (samples, sums).
        groups: Each sample's group.
        formula: Maps sums of shape (..., sums) to the metric.
        seed: The seed of the resamples.
        chance: The metric's value without information.
    """
    terms = np.asarray(terms)
    weights = draw_bootstrap_weights({"n_marked": np.ones(len(terms)), "group": np.asarray(groups)}, Options(seed=seed))
    resampled_totals = np.stack([weights.total(column) for column in terms.T], axis=1)
    return Measurement(
        value=np.asarray(formula(terms.sum(0))).item(),
        resampled_values=np.asarray(formula(resampled_totals), np.float64),
        group_count=weights.n_effective,
        sample_count=len(terms),
        chance=chance,
    )


def measure_mean(values: ArrayLike, groups: ArrayLike, seed: int, chance: float = math.nan) -> Measurement:
    """Bootstrap the mean of per-sample values."""
    values = np.asarray(values)
    terms = np.column_stack([values, np.ones(len(values))])
    return measure_totals(terms, groups, lambda totals: totals[..., 0] / totals[..., 1], seed, chance)


def estimate_over_seeds(measurements: Sequence[Measurement]) -> SeededEstimate:
    """Combine one measurement per seed, all of the same samples and resamples."""
    group_count = measurements[0].group_count
    mean_resampled_values = np.mean([measurement.resampled_values for measurement in measurements], axis=0)
    return SeededEstimate(
        values_by_seed=np.array([measurement.value for measurement in measurements]),
        sampling_error=compute_standard_error(mean_resampled_values, group_count),
        degrees_of_freedom=group_count - 1,
        group_count=group_count,
        chance=measurements[0].chance,
    )


def estimate_paired_difference(minuends: Sequence[Measurement], subtrahends: Sequence[Measurement]) -> SeededEstimate:
    """Estimate the difference between two models' measurements of the same samples, resamples and seeds."""
    differences = [
        replace(
            minuend,
            value=minuend.value - subtrahend.value,
            resampled_values=minuend.resampled_values - subtrahend.resampled_values,
            chance=math.nan,
        )
        for minuend, subtrahend in zip(minuends, subtrahends, strict=True)
    ]
    return estimate_over_seeds(differences)


def subtract_independent(minuend: SeededEstimate, subtrahend: SeededEstimate) -> SeededEstimate:
    """Estimate the difference between one model's values on two independent sets of samples."""
    sampling_error, degrees_of_freedom = _combine_errors(
        [(estimate.sampling_error, estimate.degrees_of_freedom) for estimate in (minuend, subtrahend)]
    )
    return SeededEstimate(
        values_by_seed=minuend.values_by_seed - subtrahend.values_by_seed,
        sampling_error=sampling_error,
        degrees_of_freedom=degrees_of_freedom,
        group_count=min(minuend.group_count, subtrahend.group_count),
    )


def average_seeded_estimates(estimates: Sequence[SeededEstimate], *, are_independent: bool) -> SeededEstimate:
    """Estimate the mean. Estimates that share samples count as fully correlated, which can only overstate the error."""
    group_count = min(estimate.group_count for estimate in estimates)
    if are_independent:
        total_error, degrees_of_freedom = _combine_errors(
            [(estimate.sampling_error, estimate.degrees_of_freedom) for estimate in estimates]
        )
        if group_count > 0:
            # Kish's effective number
            group_count = len(estimates) ** 2 / sum(1 / estimate.group_count for estimate in estimates)
    else:
        total_error = sum(estimate.sampling_error for estimate in estimates)
        degrees_of_freedom = min(estimate.degrees_of_freedom for estimate in estimates)
    return SeededEstimate(
        values_by_seed=np.mean([estimate.values_by_seed for estimate in estimates], axis=0),
        sampling_error=total_error / len(estimates),
        degrees_of_freedom=degrees_of_freedom,
        group_count=group_count,
        chance=float(np.mean([estimate.chance for estimate in estimates])),
    )


def average_interval_estimates(estimates: Sequence[IntervalEstimate]) -> IntervalEstimate:
    """Estimate the mean of independent estimates of a metric in [0, 1].

    The interval is MOVER's (Zou and Donner, 2008): the distances to the interval ends add in quadrature. Unlike the
    standard errors, those keep each estimate's allowance for few groups.
    """
    if len(estimates) == 1:
        return estimates[0]
    count = len(estimates)
    value = float(np.mean([estimate.value for estimate in estimates]))
    lower_distance = math.hypot(*(estimate.value - estimate.ci_low for estimate in estimates)) / count
    upper_distance = math.hypot(*(estimate.ci_high - estimate.value for estimate in estimates)) / count
    return IntervalEstimate(
        value=value,
        stderr=math.hypot(*(estimate.stderr for estimate in estimates)) / count,
        ci_low=float(np.clip(value - lower_distance, 0, 1)),
        ci_high=float(np.clip(value + upper_distance, 0, 1)),
        chance=float(np.mean([estimate.chance for estimate in estimates])),
    )


def _combine_errors(errors: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the standard error of a sum of independent terms, and its Welch-Satterthwaite degrees of freedom.

    Args:
        errors: Each term's standard error and degrees of freedom.
    """
    variance = sum(error**2 for error, _ in errors)
    if not variance > 0:
        return math.sqrt(variance), 1
    return math.sqrt(variance), variance**2 / sum(error**4 / degrees for error, degrees in errors)
