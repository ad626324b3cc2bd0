"""Reference implementations of the metrics, and random inputs for them."""

import itertools

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import gtx_eval
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import draw_bootstrap_weights

# AUPIMO needs 100,000 features in samples with an empty mask, so it has its own tests.
NON_SPAN_METRICS = [name for name in gtx_eval.METRICS if name not in ("span_f1", "aupimo")]


def approx(expected, tolerance=1e-9):
    return pytest.approx(expected, abs=tolerance, nan_ok=True)


def make_random_attributions(shape, prevalence=0.2, seed=0, dtype=np.float32, quantization=None):
    """Return Gaussian attributions that are higher on their masks, and the masks.

    `prevalence` is the probability of a positive feature. `quantization` multiplies the attributions before they are
    rounded to integers, which creates ties.
    """
    generator = np.random.default_rng(seed)
    masks = generator.random(shape) < prevalence
    attributions = (generator.standard_normal(shape) + masks).astype(dtype)
    if quantization is not None:
        attributions = np.round(attributions * quantization)
    return attributions, masks


def compute_pooled_metrics(attributions, masks):
    """Compute the metrics over all features with scikit-learn, at the threshold that maximises F1."""
    scores = np.concatenate(attributions, axis=None)
    ground_truth = np.concatenate(masks, axis=None).astype(bool)
    fpr, tpr, thresholds = sklearn_metrics.roc_curve(ground_truth, scores, drop_intermediate=False)
    tp = np.round(tpr * ground_truth.sum())
    fp = np.round(fpr * (~ground_truth).sum())
    threshold = thresholds[np.argmax(2 * tp / (tp + fp + ground_truth.sum()))]
    predicted = scores >= threshold
    return {
        "threshold": threshold,
        "fpr": predicted[~ground_truth].mean(),
        "fnr": 1 - sklearn_metrics.recall_score(ground_truth, predicted),
        "accuracy": sklearn_metrics.accuracy_score(ground_truth, predicted),
        "precision": sklearn_metrics.precision_score(ground_truth, predicted),
        "f1": sklearn_metrics.f1_score(ground_truth, predicted),
        "f1_weighted": sklearn_metrics.f1_score(ground_truth, predicted, average="weighted"),
        "iou": sklearn_metrics.jaccard_score(ground_truth, predicted),
        "average_precision": sklearn_metrics.average_precision_score(ground_truth, scores),
        "auroc": sklearn_metrics.roc_auc_score(ground_truth, scores),
    }


def compute_sample_metrics(attributions, masks):
    """Average the per-sample metrics over the samples whose mask is not empty."""
    sample_metrics = []
    for scores, ground_truth in zip(attributions, masks, strict=True):
        scores = np.ravel(scores).astype(float)
        ground_truth = np.ravel(ground_truth).astype(bool)
        if ground_truth.any() and not ground_truth.all():
            sample_metrics.append(
                [
                    sklearn_metrics.average_precision_score(ground_truth, scores),
                    sklearn_metrics.roc_auc_score(ground_truth, scores),
                    sklearn_metrics.ndcg_score([ground_truth], [scores], k=ground_truth.sum()),
                    sklearn_metrics.ndcg_score([ground_truth], [scores], k=ground_truth.sum() * 3 // 2),
                    abs(scores[ground_truth]).sum() / abs(scores).sum() if scores.any() else ground_truth.mean(),
                ]
            )
        elif ground_truth.all():
            sample_metrics.append([1, np.nan, 1, 1, 1])
    metric_names = "sample_average_precision", "sample_auroc", "ndcg", "ndcg_150", "mass_accuracy"
    return dict(zip(metric_names, np.nanmean(sample_metrics, axis=0), strict=True))


def count_hits_over_all_orders(scores, mask, k):
    """Average the number of positives among the top `k` features over every order of tied scores."""
    orders = [sorted(order, key=lambda index: -scores[index]) for order in itertools.permutations(range(len(scores)))]
    return np.mean([sum(mask[index] for index in order[:k]) for order in orders])


def assert_matches(result, expected):
    assert {name: result[name] for name in expected} == approx(expected)


def rescore_resamples(result, attributions, masks, resample_count, **options):
    """Yield the exact scores of the first `resample_count` bootstrap resamples of `result`."""
    bootstrap = draw_bootstrap_weights(dict(result.samples), Options(resamples=result.options["resamples"]))
    for weights in bootstrap.weights[:resample_count].astype(int):
        indices = np.arange(len(attributions)).repeat(weights[bootstrap.cluster_indices])
        yield gtx_eval.score(attributions[indices], masks[indices], **options)
