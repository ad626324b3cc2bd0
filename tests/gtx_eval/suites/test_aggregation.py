from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from gtx_eval.suites.aggregation import compute_standings
from tests.small_suites import make_result, make_suite, make_task

PRECISION = "sample_average_precision"


def compute_estimates(suite, *results):
    standings = compute_standings({result.method.name: result for result in results}, list(suite.tasks.values()))
    estimates = standings.estimates.set_index(["method", "task", "metric"]).sort_index()
    return estimates, standings.pairs.set_index(["task", "metric", "a", "b"]).sort_index()


def compute_group_scores(result, task_name):
    samples = result.suite.tasks[task_name].samples
    precisions = result.tasks[task_name][PRECISION].groupby([sample.group for sample in samples]).mean()
    return (precisions - 0.2) / 0.8


def test_score_averages_groups_then_tasks_then_modalities():
    suite = make_suite()
    result = make_result(suite, "a")
    estimates, _ = compute_estimates(suite, result)
    scores = {name: compute_group_scores(result, name).mean() for name in suite.tasks}
    series = (scores["hai"] + scores["smd"]) / 2
    image = (scores["oxford_pets"] + scores["oxford_pets_vit"]) / 2
    assert estimates.loc[("a", "hai", "score"), "value"] == pytest.approx(scores["hai"])
    assert estimates.loc[("a", "series", "score"), "value"] == pytest.approx(series)
    assert estimates.loc[("a", "overall", "score"), "value"] == pytest.approx((series + image + scores["benzene"]) / 3)


def test_intervals_match_scipy_t_intervals_over_groups():
    suite = make_suite([make_task("hai")])
    a = make_result(suite, "a", 0.6)
    b = make_result(suite, "b", 0.5, seed=1)
    estimates, pairs = compute_estimates(suite, a, b)
    a_scores = compute_group_scores(a, "hai")
    expected = stats.ttest_1samp(a_scores, 0).confidence_interval()
    paired = stats.ttest_rel(a_scores, compute_group_scores(b, "hai")).confidence_interval()
    assert list(estimates.loc[("a", "hai", "score"), ["ci_low", "ci_high"]]) == pytest.approx(expected, abs=2e-3)
    assert list(pairs.loc[("hai", "score", "a", "b"), ["ci_low", "ci_high"]]) == pytest.approx(paired, abs=3e-3)


@pytest.mark.parametrize(("a", "b", "ratio"), [("hai", "smd", 0.5**0.5), ("oxford_pets", "oxford_pets_vit", 1)])
def test_tasks_are_resampled_together_only_if_they_share_a_config(a, b, ratio):
    suite = make_suite([make_task(a), make_task(b)])
    result = make_result(suite, "a")
    estimates, _ = compute_estimates(suite, replace(result, tasks=dict.fromkeys(suite.tasks, result.tasks[a])))
    widths = estimates["ci_high"] - estimates["ci_low"]
    assert widths["a", "overall", "score"] / widths["a", a, "score"] == pytest.approx(ratio, abs=0.05)


def test_method_is_ranked_only_where_it_has_every_task():
    suite = make_suite()
    partial = make_result(suite, "partial", 0.9, tasks=["image", "hai"])
    estimates, _ = compute_estimates(suite, make_result(suite, "whole"), partial)
    ranks = estimates["value"].xs("rank", level="metric")
    assert ranks["partial"].to_dict() == {"hai": 1, "image": 1, "oxford_pets": 1, "oxford_pets_vit": 1}
    assert ranks["whole"][["overall", "series", "image"]].tolist() == [1, 1, 2]


def test_rank_interval_spans_only_methods_that_cannot_be_separated():
    suite = make_suite()
    results = [make_result(suite, name, mean, seed=seed) for seed, (name, mean) in enumerate([("a", 0.9), ("b", 0.5)])]
    reversed_tables = {name: table[::-1].reset_index(drop=True) for name, table in results[1].tasks.items()}
    c = replace(make_result(suite, "c"), tasks=reversed_tables)
    estimates, _ = compute_estimates(suite, *results, c)
    intervals = estimates.xs(("overall", "rank"), level=["task", "metric"])[["ci_low", "ci_high"]]
    assert intervals.to_numpy().tolist() == [[1, 1], [2, 3], [2, 3]]


def test_deletion_gap_is_relative_to_output_scale():
    suite = make_suite([make_task("hai", output_scale=10.0), make_task("smd", output_scale=2.0)])
    estimates, _ = compute_estimates(suite, make_result(suite, "a", 0.0, spread=0))
    gaps = estimates["value"].xs(("a", "deletion_gap"), level=["method", "metric"])
    assert gaps[["hai", "smd", "series"]].tolist() == pytest.approx([0.1, 0.5, (0.1 + 0.5) / 2])


def test_interval_covers_true_score_with_few_groups():
    suite = make_suite([make_task("hai", [1] * 6), make_task("smd", [1] * 40)])
    results = [make_result(suite, str(seed), 0.6, seed=seed, kind="maps") for seed in range(150)]
    estimates, _ = compute_estimates(suite, *results)
    scores = estimates.xs(("overall", "score"), level=["task", "metric"])
    assert 0.9 <= np.mean((scores["ci_low"] <= 0.5) & (scores["ci_high"] >= 0.5)) < 1


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_score_does_not_depend_on_other_entries(seed):
    suite = make_suite([make_task("hai"), make_task("benzene")])
    result = make_result(suite, "a", seed=seed)
    alone, _ = compute_estimates(suite, result)
    together, _ = compute_estimates(suite, make_result(suite, "b", 0.7, seed=seed + 1), result)
    np.testing.assert_allclose(together.loc["a", "overall", "score"], alone.loc["a", "overall", "score"])
