import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as sklearn_metrics
lazy from pyaupro._reference import compute_pro

from gtx_eval import METRICS, Alignment, ScoreWarning, score
from gtx_eval.scoring.errors import ScoringError
from tests.gtx_eval.scoring.oracles import (
    NON_SPAN_METRICS,
    approx,
    assert_matches,
    compute_pooled_metrics,
    compute_sample_metrics,
    count_hits_over_all_orders,
    make_random_attributions,
)

SIGN_FUNCTIONS = {"abs": np.abs, "positive": lambda scores: np.maximum(scores, 0), "raw": np.asarray}
EXTREME_FLOATS = [0.0, -0.0, 1.0, -1.0, 1 + 2**-52, 5e-324, -5e-324, 1e300, -1e300, 0.5, 2.0]
FEATURES = st.tuples(st.sampled_from(EXTREME_FLOATS) | st.floats(-3, 3), st.booleans())
RAGGED_SAMPLES = st.lists(st.lists(FEATURES, min_size=1, max_size=6), min_size=1, max_size=4)


def unzip_samples(samples):
    """Split samples of (attribution, is_positive) pairs into attributions and masks."""
    attributions = [[value for value, _ in sample] for sample in samples]
    masks = [[is_positive for _, is_positive in sample] for sample in samples]
    return attributions, masks


@pytest.mark.parametrize("sign", SIGN_FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "quantization"), [(np.float32, None), (np.float64, None), (np.float32, 2), (np.float16, None)]
)
def test_score_matches_scikit_learn(sign, dtype, quantization):
    attributions, masks = make_random_attributions((5, 20, 30), dtype=dtype, quantization=quantization)
    masks[3] = False
    transformed = SIGN_FUNCTIONS[sign](attributions).astype(float)
    assert_matches(
        score(attributions, masks, sign=sign, metrics=NON_SPAN_METRICS),
        compute_pooled_metrics(transformed, masks) | compute_sample_metrics(transformed, masks),
    )


@pytest.mark.parametrize(("sign", "quantization"), [("abs", None), ("positive", 0.4), ("raw", 30)])
def test_score_matches_scikit_learn_across_chunks_and_threads(sign, quantization):
    attributions, masks = make_random_attributions((9, 100_000), quantization=quantization)
    result = score(attributions, masks, sign=sign)
    scores = SIGN_FUNCTIONS[sign](attributions).astype(float)
    assert result["average_precision"] == approx(sklearn_metrics.average_precision_score(masks.ravel(), scores.ravel()))
    assert result["auroc"] == approx(sklearn_metrics.roc_auc_score(masks.ravel(), scores.ravel()))
    assert result["precision"] == approx(masks[scores >= result["threshold"]].mean())
    assert result.samples["sample_auroc"][8] == approx(sklearn_metrics.roc_auc_score(masks[8], scores[8]))


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@given(RAGGED_SAMPLES, st.sampled_from(list(SIGN_FUNCTIONS)))
def test_score_matches_scikit_learn_for_extreme_floats(samples, sign):
    attributions, masks = unzip_samples([*samples, [(0.25, True), (0.75, False)]])
    transformed = [SIGN_FUNCTIONS[sign](scores) for scores in attributions]
    assert_matches(
        score(attributions, masks, sign=sign, metrics=NON_SPAN_METRICS),
        compute_pooled_metrics(transformed, masks) | compute_sample_metrics(transformed, masks),
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=5))
def test_top_k_metrics_average_over_all_tie_orders(sample):
    (scores,), (mask,) = unzip_samples([[*sample, (1, True)]])
    result = score(scores, mask, metrics=NON_SPAN_METRICS)
    k = sum(mask)
    assert result["pointing_game"] == approx(count_hits_over_all_orders(scores, mask, 1))
    assert result["rank_accuracy"] == result["hit_rate"] == approx(count_hits_over_all_orders(scores, mask, k) / k)
    assert result["hit_rate_150"] == approx(count_hits_over_all_orders(scores, mask, k * 3 // 2) / k)


@pytest.mark.parametrize("value", [0.0, 0.3, -7.0])
def test_score_equals_chance_for_constant_attribution(value):
    masks = np.zeros((3, 10, 10), bool)
    masks[0, :2, :5] = True
    masks[1, 5, :2] = True
    result = score(np.full(masks.shape, value), masks, metrics=NON_SPAN_METRICS, sign="raw")
    assert_matches(result, result.chance)
    per_sample_chance = dict.fromkeys(
        ["sample_average_precision", "rank_accuracy", "mass_accuracy", "pointing_game"], 0.06
    )
    assert_matches(
        result, {"average_precision": 0.04, "auroc": 0.5, "aupro": 0.15, "f1": 0.08 / 1.04, **per_sample_chance}
    )
    assert_matches(result, {"prevalence": 0.04, "sample_prevalence": 0.06, "f1_chance": 0.08 / 1.04})


def test_score_is_optimal_for_perfect_attribution():
    _, masks = make_random_attributions((4, 50))
    masks = [*masks, np.zeros(100_000, bool)]
    result = score(masks, masks, metrics=list(METRICS))
    directions = {name: metric.higher_is_better for name, metric in METRICS.items()}
    assert_matches(result, {name: float(higher) for name, higher in directions.items() if higher is not None})


@given(RAGGED_SAMPLES, st.randoms(), st.sampled_from(list(SIGN_FUNCTIONS)))
def test_score_is_invariant_to_order_and_batching(samples, random, sign):
    samples = [*samples, [(0.25, True)]]
    metric_names = [name for name in NON_SPAN_METRICS if name != "aupro"]
    batched = Alignment(sign=sign, metrics=metric_names)
    for sample in random.sample(samples, len(samples)):
        batched.update(*unzip_samples([random.sample(sample, len(sample))]))
    assert batched.compute() == approx(score(*unzip_samples(samples), sign=sign, metrics=metric_names), 1e-12)


def test_score_is_invariant_to_thread_count(monkeypatch):
    attributions, masks = make_random_attributions((12, 60_000))
    results = []
    for thread_count in (1, 4):
        monkeypatch.setattr("gtx_eval.scoring.kernels.parallel.THREAD_COUNT", thread_count)
        monkeypatch.setattr("gtx_eval.scoring.kernels.external_sort.THREAD_COUNT", thread_count)
        monkeypatch.setattr("gtx_eval.scoring.inputs.chunking.THREAD_COUNT", thread_count)
        results.append(score(attributions, masks, metrics=NON_SPAN_METRICS))
    assert results[0] == results[1]


@pytest.mark.parametrize(("sign", "expected_mass_accuracy"), [("abs", 0.5), ("positive", 0.75), ("raw", 0.5)])
def test_score_applies_and_records_sign(sign, expected_mass_accuracy):
    result = score([3, -2, 1, 0], [1, 0, 0, 0], sign=sign)
    assert (result["mass_accuracy"], result.options["sign"]) == (expected_mass_accuracy, sign)


def test_score_predicts_values_equal_to_fixed_threshold():
    assert_matches(score([0.9, 0.8, 0.1, 0], [1, 0, 1, 0], threshold=0.5), {"iou": 1 / 3, "f1": 0.5})
    assert score(np.float32([0.7, 0.1]), [1, 0], threshold=0.7)["f1"] == 1
    assert score([-1.0, -2.0, 3.0], [1, 0, 1], threshold=-1, sign="raw")["f1"] == 1
    assert_matches(score([0.2, 0.1], [1, 0], threshold=5), {"f1": 0, "precision": math.nan})


def test_score_selects_highest_threshold_when_f1_ties():
    assert_matches(score([4, 3, 2, 1], [1, 0, 0, 1]), {"threshold": 4, "f1": 2 / 3})


def test_update_preserves_scale_across_batches():
    assert Alignment().update([0.9, 0.8], [0, 0]).update([1.2, 1.1], [1, 1]).compute()["auroc"] == 1


def test_average_precision_equals_prevalence_when_all_scores_tie():
    assert score([1] * 100, [1] + [0] * 99)["average_precision"] == 0.01


def test_score_fits_no_threshold_when_masks_are_empty():
    with pytest.warns(ScoreWarning, match="no threshold can be fitted|aupimo is undefined"):
        result = score([0.9, 0.8, 0.2, 0.1], [0, 0, 0, 0], metrics=list(METRICS))
    assert "no threshold can be fitted" in result.notes[0]
    assert [name for name in METRICS if not math.isnan(result[name])] == ["prevalence", "f1_chance"]
    assert result.to_dict()["f1"] is None
    assert score([0.9, 0.8, 0.2, 0.1], [0, 0, 0, 0], threshold=0.5)["fpr"] == 0.5


def test_score_adds_held_out_metrics_with_validation():
    validation_pair = [0.9, 0.1], [1, 0]
    for validation in (validation_pair, score(*validation_pair), 0.9):
        result = score([0.6, 0.2], [1, 0], validation=validation)
        assert_matches(result, {"f1": 1, "threshold": 0.6, "held_out_f1": 0, "held_out_threshold": 0.9})
    with pytest.raises(ScoringError, match="validation was scored with sign='raw'"):
        score([0.6, 0.2], [1, 0], validation=score(*validation_pair, sign="raw"))
    with pytest.warns(ScoreWarning), pytest.raises(ScoringError, match="none can be fitted"):
        score([0.6, 0.2], [1, 0], validation=([0.9, 0.1], [0, 0]))


def test_pooled_auroc_equals_sample_auroc_only_when_normalized():
    attributions = [[0.2, 0.1], [20, 10]]
    masks = [[1, 0], [1, 0]]
    assert_matches(score(attributions, masks), {"auroc": 0.75, "sample_auroc": 1})
    assert score([*attributions, [0, 0]], [*masks, [0, 0]], normalize="max")["auroc"] == 1


@pytest.mark.parametrize("quantization", [None, 2])
def test_aupro_matches_pyaupro(quantization):
    attributions, masks = make_random_attributions((4, 24, 24), prevalence=0.15, quantization=quantization)
    masks[2] = False
    fpr, pro = compute_pro(list(attributions), list(masks))
    is_below_limit = fpr <= 0.3
    area = np.trapezoid(np.append(pro[is_below_limit], np.interp(0.3, fpr, pro)), np.append(fpr[is_below_limit], 0.3))
    assert score(attributions, masks, sign="raw", metrics=["aupro"])["aupro"] == approx(area / 0.3, 1e-6)


def find_spans(mask):
    """Return the indices of each run of true values."""
    edges = np.flatnonzero(np.diff([0, *map(int, mask), 0]))
    return [set(range(start, end)) for start, end in edges.reshape(-1, 2)]


@given(st.lists(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12), max_size=3))
def test_span_f1_matches_optimal_assignment(samples):
    attributions, masks = unzip_samples([*samples, [(True, True)]])
    match_count = 0
    span_count = 0
    for predicted_spans, true_spans in zip(map(find_spans, attributions), map(find_spans, masks), strict=True):
        ious = [len(predicted & true) / len(predicted | true) for predicted in predicted_spans for true in true_spans]
        is_match = np.reshape(ious, (len(predicted_spans), len(true_spans))) >= 0.5
        match_count += is_match[linear_sum_assignment(is_match, maximize=True)].sum()
        span_count += len(predicted_spans) + len(true_spans)
    assert score(attributions, masks, metrics=["span_f1"], threshold=0.5)["span_f1"] == approx(
        2 * match_count / span_count
    )


def test_curves_match_scikit_learn_points_and_areas():
    attributions, masks = make_random_attributions((4, 200), quantization=10)
    result = score(attributions, masks, sign="raw", curves=True)
    precision, recall, thresholds = sklearn_metrics.precision_recall_curve(
        masks.ravel(), attributions.ravel().astype(float)
    )
    pr_curve = result.pr_curve
    roc_curve = result.roc_curve
    indices = thresholds.searchsorted(pr_curve["threshold"])
    assert pr_curve["precision"].tolist() == approx(precision[indices])
    assert pr_curve["recall"].tolist() == approx(recall[indices])
    assert np.diff(pr_curve["recall"], prepend=0) @ pr_curve["precision"] == approx(result["average_precision"])
    assert np.trapezoid(roc_curve["tpr"], roc_curve["fpr"]) == approx(result["auroc"])
    downsampled = score(attributions, masks, sign="raw", curves=5).pr_curve
    assert len(downsampled) == len(downsampled.merge(pr_curve)) == 6
    with pytest.raises(ScoringError, match="curves=True"):
        _ = score(attributions, masks).pr_curve


def test_score_returns_only_requested_metrics():
    result = score([1, 2], [0, 1], metrics=["auroc", "f1"])
    assert list(result) == ["auroc", "f1", "n_samples", "n_empty_masks", "n_unannotated"]
    assert {type(value) for value in result.values()} == {float, int}
