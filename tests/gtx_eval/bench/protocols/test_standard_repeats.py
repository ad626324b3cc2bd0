"""Runs with several seeds, and the statistics that combine them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import gtx_eval
from gtx_eval.bench.protocols.standard_repeats import combine_repeats
from gtx_eval.results import read_record
from tests.small_runs import get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")

TEMPLATE = read_record(Path(__file__).parents[3] / "fixtures/run_format_1")
GROUP_COUNT = 12


def combine_trials(differences):
    """Combine t-tests over the groups of a (seeds, trials, groups) array, and return each trial's row of pairs.csv."""
    settings = replace(TEMPLATE.settings, repeat_count=len(differences))
    records = []
    for seed_differences in differences:
        test = stats.ttest_1samp(seed_differences, 0, axis=1)
        low, high = test.confidence_interval()
        columns = {"model": "lr", "metric": "f1", "a": "a", "b": np.arange(len(low)), "p_value": test.pvalue}
        columns |= {"difference": seed_differences.mean(1), "stderr": stats.sem(seed_differences, axis=1)}
        pairs = pd.DataFrame(columns | {"ci_low": low, "ci_high": high})
        tables = {"results": TEMPLATE.results[:0], "samples": TEMPLATE.samples[:0], "pairs": pairs}
        records.append(replace(TEMPLATE, settings=settings, **tables))
    return combine_repeats(records, None).pairs


def combine_differences(differences_by_seed):
    return combine_trials(np.array(differences_by_seed)[:, None]).iloc[0]


def test_combine_repeats_equals_t_test_over_groups_when_seeds_agree():
    differences = np.random.default_rng(0).normal(0.05, 0.1, GROUP_COUNT)
    pair = combine_differences([differences] * 3)
    expected = stats.ttest_1samp(differences, 0)
    assert (pair["ci_low"], pair["ci_high"]) == pytest.approx(expected.confidence_interval())
    assert pair["p_value"] == pytest.approx(expected.pvalue)


def test_combine_repeats_equals_t_test_over_seeds_when_groups_agree():
    seed_means = np.array([0.1, 0.3, 0.15, 0.4])
    pair = combine_differences(seed_means[:, None] + np.linspace(-1e-6, 1e-6, GROUP_COUNT))
    expected = stats.ttest_1samp(seed_means, 0)
    assert (pair["ci_low"], pair["ci_high"]) == pytest.approx(expected.confidence_interval())
    assert pair["p_value"] == pytest.approx(expected.pvalue)


def test_combine_repeats_covers_true_difference_and_agrees_with_its_p_value():
    generator = np.random.default_rng(0)
    group_effects = generator.normal(0, 0.1, (1, 300, GROUP_COUNT))
    seed_effects = generator.normal(0, 0.03, (5, 300, 1))
    pairs = combine_trials(group_effects + seed_effects)
    excludes_zero = (pairs["ci_low"] > 0) | (pairs["ci_high"] < 0)
    assert 0.01 < excludes_zero.mean() < 0.07
    assert excludes_zero.equals(pairs["p_value"] < 0.05)


def test_run_averages_seeds_on_the_same_samples_and_merges_later_commands(demo_data, tmp_path):
    single = run_small_benchmark(demo_data, tmp_path, models="lr")
    run = run_small_benchmark(demo_data, tmp_path, models="lr", repeats=2)
    assert run.samples()["ids"] == single.samples()["ids"]
    assert not torch.equal(run.model(seed=0).head.weight, run.model(seed=1).head.weight)
    expected = [gtx_eval.score(run.maps("grad", seed=seed), **run.samples())["auroc"] for seed in (0, 1)]
    assert expected[0] == get_metric_value(single, "grad", "auroc") != expected[1]
    assert run.seeds.query("method == 'grad' and metric == 'auroc'")["value"].tolist() == pytest.approx(expected)
    assert get_metric_value(run, "grad", "auroc") == pytest.approx(np.mean(expected))
    assert get_metric_value(run, "grad", "auroc", "stderr") > stats.sem(expected)
    with pytest.raises(ValueError, match=r"seed must be one of \[0, 1\], got None"):
        run.model()

    run_small_benchmark(demo_data, tmp_path, models="lr", methods=["intg"], repeats=2)
    merged = run_small_benchmark(demo_data, tmp_path, models={"second": "lr"}, methods=["intg"], repeats=2)
    assert get_metric_value(merged, "grad", "auroc", "ci_low") == get_metric_value(run, "grad", "auroc", "ci_low")
    assert set(merged.seeds["model"]) == {"lr", "second"}
    assert not merged.results.duplicated(["model", "method", "metric"]).any()


def test_run_averages_rows_of_events_over_seeds(demo_data, tmp_path):
    options = {"models": "lr", "level": "event", "faithfulness_samples": 0}
    single = run_small_benchmark(demo_data, tmp_path, **options).record.samples
    repeated = run_small_benchmark(demo_data, tmp_path, repeats=2, **options).record.samples
    pd.testing.assert_frame_equal(repeated.query("method == 'deviation'"), single.query("method == 'deviation'"))


def test_run_archives_method_that_lacks_a_seed(demo_data, tmp_path):
    run_small_benchmark(demo_data, tmp_path, models="lr", methods=["intg"], faithfulness_samples=0)
    run = run_small_benchmark(demo_data, tmp_path, models="lr", repeats=2, faithfulness_samples=0)
    assert "intg" not in {*run.results["method"], *run.record.pairs["a"], *run.record.pairs["b"]}
    assert "intg" in set(gtx_eval.load_run(tmp_path / "previous/1").results["method"])
