import numpy as np
import pytest
from scipy import stats

from gtx_eval.scoring.statistics.estimates import (
    IntervalEstimate,
    Measurement,
    average_interval_estimates,
    average_seeded_estimates,
    estimate_over_seeds,
    estimate_paired_difference,
    measure_mean,
    subtract_independent,
)

GENERATOR = np.random.default_rng(0)
NARROW_VALUES = GENERATOR.normal(0, 1, 40)
WIDE_VALUES = GENERATOR.normal(0, 3, 15)


def measure_seeds(*values_by_seed, group_size=1):
    groups = np.arange(len(values_by_seed[0])).repeat(group_size)
    return [measure_mean(np.repeat(values, group_size), groups, 0) for values in values_by_seed]


def assert_interval_matches(estimate, test_result):
    summary = estimate.summarize()
    expected = test_result.confidence_interval()
    assert [summary.ci_low, summary.ci_high] == pytest.approx(list(expected), abs=0.03 * (expected.high - expected.low))


@pytest.mark.parametrize("group_size", [1, 7])
def test_estimate_over_seeds_matches_student_interval_over_groups(group_size):
    estimate = estimate_over_seeds(measure_seeds(WIDE_VALUES, group_size=group_size))
    assert_interval_matches(estimate, stats.ttest_1samp(WIDE_VALUES, 0))


def test_estimate_over_seeds_includes_variance_between_seeds():
    levels = [0.2, 0.3, 0.7]
    estimate = estimate_over_seeds(measure_seeds(*(np.full(30, level) for level in levels)))
    assert_interval_matches(estimate, stats.ttest_1samp(levels, 0))


def test_subtract_independent_matches_welch_interval():
    narrow, wide = (estimate_over_seeds(measure_seeds(values)) for values in (NARROW_VALUES, WIDE_VALUES))
    assert_interval_matches(
        subtract_independent(narrow, wide), stats.ttest_ind(NARROW_VALUES, WIDE_VALUES, equal_var=False)
    )


def test_estimate_paired_difference_matches_paired_interval():
    shifted_values = WIDE_VALUES + NARROW_VALUES[:15] / 10
    estimate = estimate_paired_difference(measure_seeds(shifted_values), measure_seeds(WIDE_VALUES))
    assert_interval_matches(estimate, stats.ttest_rel(shifted_values, WIDE_VALUES))


@pytest.mark.parametrize(("are_independent", "expected_ratio"), [(False, 1), (True, 0.5)])
def test_average_seeded_estimates_reduces_error_only_when_independent(are_independent, expected_ratio):
    estimate = estimate_over_seeds(measure_seeds(NARROW_VALUES))
    average = average_seeded_estimates([estimate] * 4, are_independent=are_independent)
    assert average.sampling_error == pytest.approx(expected_ratio * estimate.sampling_error)


def test_average_interval_estimates_keeps_width_when_folds_are_perfect():
    fold = IntervalEstimate(value=1, stderr=0, ci_low=stats.binomtest(4, 4).proportion_ci().low, ci_high=1, chance=0.5)
    assert 0.5 < average_interval_estimates([fold] * 3).ci_low <= stats.binomtest(12, 12).proportion_ci().low


def test_measurement_round_trips_through_array():
    measurement = measure_mean(WIDE_VALUES, np.arange(15) // 2, 0, chance=0.25)
    np.testing.assert_equal(vars(Measurement.from_array(measurement.to_array())), vars(measurement))
