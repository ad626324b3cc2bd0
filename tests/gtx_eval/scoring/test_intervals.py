import numpy as np
import pytest
from scipy import stats

from benchmarks.time_scoring_coverage import measure_coverage, simulate_groups
from gtx_eval import Alignment, ScoreWarning, compare, score
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.statistics.bootstrap import bootstrap_mean
from gtx_eval.scoring.statistics.comparison import adjust_p_values
from tests.gtx_eval.scoring.oracles import NON_SPAN_METRICS, approx, make_random_attributions, rescore_resamples

GROUPS = np.arange(48) // 2


def test_resamples_equal_rescored_samples():
    attributions, masks = make_random_attributions((48, 40), quantization=8)
    masks[:4] = False
    options = {
        "metrics": NON_SPAN_METRICS,
        "sign": "raw",
        "validation": 4.5,
    }
    result = score(attributions, masks, groups=GROUPS, intervals=True, resamples=20, **options)
    assert result.resamples.keys() == set(result.metrics) - {"threshold", "held_out_threshold"}
    for resample_index, expected in enumerate(rescore_resamples(result, attributions, masks, 20, **options)):
        actual = {key: values[resample_index] for key, values in result.resamples.items()}
        assert actual == approx({key: expected[key] for key in actual})


@pytest.mark.filterwarnings("ignore:A few groups hold most")
def test_resamples_approximate_rescored_samples_when_one_group_dominates():
    attributions, masks = make_random_attributions((48, 10_000), prevalence=0.003)
    masks[:2, :9000] = True
    attributions += 2 * masks
    attributions[:2] += 5
    options = {"metrics": ["f1", "average_precision", "auroc"], "sign": "raw"}
    result = score(attributions, masks, groups=GROUPS, intervals=True, resamples=20, **options)
    for resample_index, expected in enumerate(rescore_resamples(result, attributions, masks, 20, **options)):
        actual = {key: values[resample_index] for key, values in result.resamples.items()}
        assert actual == approx({key: expected[key] for key in actual}, 0.002)


def test_intervals_have_nominal_coverage_with_correlated_groups():
    assert list(measure_coverage(400, resamples=300).values()) == approx([0.95] * 5, 0.03)
    assert max(measure_coverage(40, use_groups=False, resamples=100).values()) < 0.9


def test_intervals_depend_on_seed_but_not_on_order_or_batching():
    attributions, masks = make_random_attributions((48, 40))
    group_names = np.array([f"group {group}" for group in GROUPS])
    expected = score(attributions, masks, groups=group_names, intervals=True)
    accumulator = Alignment()
    for indices in np.split(np.random.default_rng(1).permutation(48), 4):
        accumulator.update(attributions[indices], masks[indices], groups=group_names[indices].tolist())
    assert accumulator.compute(intervals=True) == approx(expected, 1e-12)
    assert accumulator.compute(intervals=True, seed=1)["f1_ci_low"] != expected["f1_ci_low"]


def test_stderr_matches_standard_error_of_mean_with_many_groups():
    result = score(*make_random_attributions((5000, 10), prevalence=0.5), intervals=True, metrics=["mass_accuracy"])
    assert result["mass_accuracy_stderr"] == pytest.approx(result.samples["mass_accuracy"].sem(), rel=0.1)


def test_score_warns_when_groups_are_too_few():
    attributions, masks = make_random_attributions((48, 40))
    with pytest.warns(ScoreWarning, match=r"Too few groups have a marked mask \(3,"):
        assert score(attributions, masks, groups=GROUPS % 3, intervals=True)["f1_stderr"] > 0
    with pytest.warns(ScoreWarning, match="no intervals"):
        assert np.isnan(score(attributions, masks, groups=GROUPS * 0, intervals=True)["f1_ci_low"])
    with pytest.warns(ScoreWarning, match="A few groups hold most marked features"):
        score(attributions, masks, groups=np.minimum(range(48), 24), intervals=True)
    with pytest.raises(ScoringError, match="has no group"):
        Alignment(intervals=True).update(attributions, masks, groups=GROUPS).update(attributions, masks).compute()


def test_compare_matches_paired_t_test():
    attributions, masks = make_random_attributions((30, 60))
    noise, _ = make_random_attributions(attributions.shape, prevalence=0, seed=1)
    methods = {
        "a": attributions,
        "b": attributions + 0.1 * masks + 0.5 * noise,
        "same": attributions,
    }
    options = {"metrics": ["mass_accuracy", "f1"], "resamples": 4000}
    table = compare(methods, masks, **options).set_index(["metric", "a", "b"])
    results = {name: score(method, masks, intervals=True, **options) for name, method in methods.items()}
    assert compare(results).set_index(["metric", "a", "b"]).equals(table)
    t_test = stats.ttest_rel(results["a"].samples["mass_accuracy"], results["b"].samples["mass_accuracy"])
    row = table.loc["mass_accuracy", "a", "b"]
    assert [row["ci_low"], row["ci_high"]] == approx(list(t_test.confidence_interval()), 0.0005)
    assert row["p_value"] == pytest.approx(t_test.pvalue, rel=0.3)
    assert row["p_holm"] == approx(min(1, 3 * row["p_value"]))
    assert table.loc["f1", "a", "same"][["difference", "p_holm"]].tolist() == [0, 1]


def test_compare_has_nominal_false_positive_rate():
    generator = np.random.default_rng(0)
    p_values = []
    for _ in range(150):
        (first, second), masks, groups = simulate_groups(generator, group_count=30, method_count=2)
        table = compare({"a": first, "b": second}, masks, groups=groups, metrics=["f1"], resamples=100)
        p_values.append(table["p_value"][0])
    assert 0.01 < np.mean(np.less(p_values, 0.05)) < 0.09


def test_adjust_p_values_applies_holm_correction():
    adjusted = adjust_p_values(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted.tolist() == approx([0.03, 0.06, np.nan, 0.06, 0.02])


def test_compare_rejects_unpaired_results():
    attributions, masks = make_random_attributions((24, 40))
    first = score(attributions, masks, ids=range(24), groups=range(24), intervals=True)
    with pytest.raises(ScoringError, match="a and b differ in their samples"):
        compare({"a": first, "b": score(attributions, masks, ids=range(1, 25), groups=range(24), intervals=True)})
    with pytest.raises(ScoringError, match="b: it was scored without intervals=True"):
        compare({"a": first, "b": score(attributions, masks)})


def test_compare_fits_held_out_threshold_per_method():
    attributions, masks = make_random_attributions((48, 20))
    methods = {"a": attributions, "b": 64 * attributions}
    options = {"metrics": ["f1"], "resamples": 20}
    validation = {name: (method_attributions, masks) for name, method_attributions in methods.items()}
    table = compare(methods, masks, validation=validation, **options)
    assert table["metric"].tolist() == ["f1", "held_out_f1"]
    assert not table["difference"].any()
    with pytest.raises(ScoringError, match="each method needs its own threshold"):
        compare(methods, masks, validation=(attributions, masks), **options)


def test_resamples_are_invariant_to_batching_when_grid_is_subsampled(monkeypatch):
    monkeypatch.setattr("gtx_eval.scoring.statistics.pooled_resampling._GRID_SAMPLE_SIZE", 2**13)
    attributions, masks = make_random_attributions((60, 5000))
    groups = np.arange(60) % 30
    single_batch = score(attributions, masks, groups=groups, intervals=True)
    batched = Alignment(intervals=True)
    for indices in np.array_split(np.arange(60), 7):
        batched.update(attributions[indices], masks[indices], groups=groups[indices])
    np.testing.assert_equal(dict(batched.compute().resamples), dict(single_batch.resamples))


@pytest.mark.parametrize("group_count", [3, 40, 2000])
def test_bootstrap_mean_equals_interval_of_per_sample_metric(group_count):
    is_correct = np.random.default_rng(0).random(3000) < 0.8
    groups = np.arange(3000) % group_count
    attributions = np.column_stack([is_correct, ~is_correct])
    expected = score(
        attributions, [[1, 0]] * 3000, metrics="pointing_game", groups=groups, intervals=True, seed=4, warn=False
    )
    estimate = bootstrap_mean(is_correct, groups, seed=4)
    assert estimate.value == expected["pointing_game"] == is_correct.mean()
    assert estimate.n_groups == expected.effective_group_counts["pointing_game"] == group_count
    for name in ("stderr", "ci_low", "ci_high"):
        assert getattr(estimate, name) == expected[f"pointing_game_{name}"]
