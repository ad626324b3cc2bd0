"""Intervals and p-values from few groups, against SciPy's exact tests."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from gtx_eval import compare, score
from gtx_eval.scoring.statistics.small_sample import widen_interval

pytestmark = pytest.mark.filterwarnings("ignore::gtx_eval.ScoreWarning")


def make_attributions(mass_accuracies):
    return np.column_stack([mass_accuracies, 1 - np.asarray(mass_accuracies)]).astype(float)


def make_masks(sample_count):
    return np.tile([True, False], (sample_count, 1))


def compare_values(first, second, metric="mass_accuracy"):
    methods = {"a": make_attributions(first), "b": make_attributions(second)}
    return compare(methods, make_masks(len(first)), metrics=[metric], resamples=200).iloc[0]


@pytest.mark.parametrize("sample_count", [2, 4, 50])
@pytest.mark.parametrize("value", [0, 1])
def test_score_interval_is_exact_binomial_when_samples_agree(sample_count, value):
    result = score(make_attributions([value] * sample_count), make_masks(sample_count), intervals=True)
    expected = stats.binomtest(value * sample_count, sample_count).proportion_ci()
    assert result["pointing_game"] == value
    assert [result["pointing_game_ci_low"], result["pointing_game_ci_high"]] == pytest.approx(list(expected))


def test_score_interval_is_wide_when_samples_nearly_agree():
    result = score(make_attributions([0.999, 1, 1, 1]), make_masks(4), intervals=True)
    assert result["mass_accuracy_ci_low"] < 0.4
    assert result["f1_ci_low"] < 0.4


def test_widen_interval_changes_nothing_with_many_groups():
    assert widen_interval((0.89, 0.91), 0.9, 30, 0.95) == (0.89, 0.91)


@pytest.mark.parametrize("metric", ["mass_accuracy", "auroc"])
@pytest.mark.parametrize(("differing_count", "tie_count"), [(2, 0), (5, 0), (6, 0), (5, 4)])
def test_compare_p_value_equals_sign_flip_test_when_groups_agree(metric, differing_count, tie_count):
    first = np.ones(differing_count + tie_count)
    second = np.r_[np.zeros(differing_count), np.ones(tie_count)]
    row = compare_values(first, second, metric)
    expected = stats.permutation_test((first - second,), np.mean, permutation_type="samples").pvalue
    assert row["p_value"] == pytest.approx(expected)
    assert (row["ci_low"] > 0) == (expected < 0.05)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([0.5, 0.999, 1]), st.sampled_from([0, 0.5, 1])), min_size=2, max_size=12))
def test_compare_interval_agrees_with_p_value(pairs):
    first, second = np.transpose(pairs)
    row = compare_values(first, second)
    assert row["p_holm"] >= row["p_value"] >= min(1, 2 / 2 ** np.count_nonzero(first != second))
    assert (row["ci_low"] > 0 or row["ci_high"] < 0) == (row["p_value"] < 0.05)
    assert -1 <= row["ci_low"] <= row["difference"] <= row["ci_high"] <= 1
    assert row["ci_high"] - row["ci_low"] > 0.1
