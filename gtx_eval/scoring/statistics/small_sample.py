"""Minimum interval widths and p-values, for when the spread of the observed groups understates the uncertainty."""

import math

import numpy as np

FEW_GROUPS = 20  # With fewer groups, the bootstrap alone is unreliable.
TOLERANCE = 1e-12  # A smaller absolute difference is floating-point error.

type Interval = tuple[float, float]


def _compute_unseen_fraction(n_groups: float, confidence: float) -> float:
    """Return the largest fraction of a population that `n_groups` draws can all miss (Clopper-Pearson, 0 events)."""
    if n_groups <= 0:
        return 1.0
    return 1 - math.pow((1 - confidence) / 2, 1 / n_groups)


def compute_min_p_value(n_differing_groups: float) -> float:
    """Return the smallest p-value of a two-sided sign-flip test. Tied groups add no sign patterns."""
    return min(1.0, math.pow(2, 1 - n_differing_groups))


def _include_unseen_groups(interval: Interval, value: float, unseen_fraction: float, extremes: Interval) -> Interval:
    """Extend `interval` to the means that result if `unseen_fraction` of the groups score either of `extremes`."""
    low = value + unseen_fraction * (extremes[0] - value)
    high = value + unseen_fraction * (extremes[1] - value)
    return min(interval[0], low), max(interval[1], high)


def widen_interval(
    interval: Interval, value: float, n_groups: float, confidence: float, value_range: Interval = (0.0, 1.0)
) -> Interval:
    """Clip `interval` to `value_range`, and allow for unseen groups where its width is unreliable.

    The width is unreliable with few groups, if it is zero, or if the interval reaches an end of `value_range`.
    An infinite end of `value_range` is replaced by the reflection of the other end about `value`.
    """
    minimum, maximum = value_range
    low, high = np.clip(interval, minimum, maximum).tolist()
    if math.isnan(low + high):
        return math.nan, math.nan
    is_degenerate = min(high - low, low - minimum, maximum - high) < TOLERANCE
    if math.isinf(minimum) or (n_groups >= FEW_GROUPS and not is_degenerate):
        return low, high
    if math.isinf(maximum):
        maximum = 2 * value - minimum
    unseen_fraction = _compute_unseen_fraction(n_groups, confidence)
    return _include_unseen_groups((low, high), value, unseen_fraction, (minimum, maximum))


def widen_difference_interval(
    interval: Interval,
    difference: float,
    *,
    n_groups: float,
    n_differing_groups: float,
    confidence: float,
    max_difference: float = 1.0,
) -> Interval:
    """Widen the interval of a difference, so that it excludes 0 only if a sign-flip test could reject 0 too."""
    low, high = np.clip(interval, -max_difference, max_difference).tolist()
    if math.isnan(low + high):
        return math.nan, math.nan
    can_reject_zero = compute_min_p_value(n_differing_groups) < 1 - confidence
    if n_differing_groups >= FEW_GROUPS and can_reject_zero and high - low >= TOLERANCE:
        return low, high
    # Unseen groups with the opposite difference cancel it at fraction 1/2: exactly when `can_reject_zero` is False.
    half_width = 2 * _compute_unseen_fraction(n_differing_groups, confidence) * abs(difference)
    low = max(min(low, difference - half_width), -max_difference)
    high = min(max(high, difference + half_width), max_difference)
    if math.isinf(max_difference):
        return low, high
    # The tests have established the sign of a significant difference, so its end nearer to 0 stays.
    extremes = (difference if low > TOLERANCE else -max_difference, difference if high < -TOLERANCE else max_difference)
    return _include_unseen_groups((low, high), difference, _compute_unseen_fraction(n_groups, confidence), extremes)
