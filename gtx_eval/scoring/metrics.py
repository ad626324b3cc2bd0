"""The formula of every metric, and the registry `METRICS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from functools import partial

import numpy as np

from gtx_eval.scoring.kernels.ranking import Ranking
from gtx_eval.scoring.kernels.segments import Chunk, reduce_segments
from gtx_eval.scoring.kernels.shared_fpr import MAX_SHARED_FPR, MIN_SHARED_FPR, SharedFpr

type Numeric = float | np.ndarray

HELD_OUT_PREFIX = "held_out_"  # of the keys computed at the threshold fitted on validation samples
COUNT_KEYS = ("n_samples", "n_empty_masks", "n_unannotated")  # present in every result
_AUPRO_MAX_FPR = 0.3


class Kind(Enum):
    """The arguments that a metric's formula receives."""

    THRESHOLD = auto()  # a Confusion
    POOLED = auto()  # a Ranking of one range of all scores; the values of all ranges are summed
    SAMPLE_RANKING = auto()  # a Ranking of several samples
    SAMPLE = auto()  # a Chunk, and the number of marked features per sample
    SPANS = auto()  # a Chunk and a threshold; the formula returns per-sample values and weights
    SHARED_FPR = auto()  # a SharedFpr; the values are averaged over each sample's marked features, then over samples
    TOTALS = auto()  # the total numbers of marked features and of all features


class Requirement(Flag):
    """What a formula needs in addition to the arguments of its `Kind`."""

    NONE = 0
    REGIONS = auto()  # the connected regions of the masks, for `Ranking.region_recall_gains`
    SEQUENCES = auto()  # one-dimensional samples
    THRESHOLD_VALUE = auto()  # `Confusion.threshold`, which resamples lack, so the metric gets no interval


@dataclass(frozen=True)
class Metric:
    """The definition of a metric. An entry in `METRICS` makes it available by name.

    Attributes:
        title: The label in tables and plots.
        kind: The arguments of `formula`.
        formula: Computes the metric. It returns NaN where the metric is undefined.
        higher_is_better: False for an error rate, and None for a value that does not measure quality.
        default: Whether the metric is computed when `metrics` is not passed.
        chance: For `Kind.SAMPLE`, the value of constant scores, as a function of `n_marked` and `n_features`.
        requires: Further needs of `formula`.

    Example:
        >>> recall = Metric("Recall", Kind.THRESHOLD, lambda counts: ratio(counts.tp, counts.n_marked))
    """

    title: str
    kind: Kind
    formula: Callable[..., np.ndarray]
    higher_is_better: bool | None = True
    default: bool = True
    chance: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    requires: Requirement = Requirement.NONE


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """The confusion counts at one threshold: scalars, or arrays with one entry per resample."""

    tp: Numeric
    predicted: Numeric
    n_marked: Numeric
    n_features: Numeric
    threshold: Numeric = math.nan

    @property
    def fp(self) -> Numeric:
        return self.predicted - self.tp

    @property
    def fn(self) -> Numeric:
        return self.n_marked - self.tp

    @property
    def tn(self) -> Numeric:
        return self.n_features - self.n_marked - self.fp


def ratio(numerator: Numeric, denominator: Numeric) -> np.ndarray:
    """Divide elementwise without warnings. 0 / 0 gives NaN, the value of an undefined metric."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: np.ndarray = np.divide(numerator, denominator)
    return quotient


def f1(counts: Confusion) -> np.ndarray:
    """Compute the harmonic mean of precision and recall."""
    return ratio(2 * counts.tp, counts.predicted + counts.n_marked)


def _weighted_f1(counts: Confusion) -> np.ndarray:
    """Average the F1 of the marked and the unmarked class, weighted by their sizes."""
    error_count = counts.fp + counts.fn
    # An absent class has weight 0, so its F1 must be 0 and not NaN.
    marked_f1 = ratio(2 * counts.tp, np.maximum(2 * counts.tp + error_count, 1))
    unmarked_f1 = ratio(2 * counts.tn, np.maximum(2 * counts.tn + error_count, 1))
    n_unmarked = counts.n_features - counts.n_marked
    return ratio(marked_f1 * counts.n_marked + unmarked_f1 * n_unmarked, counts.n_features)


def average_precision(ranking: Ranking) -> np.ndarray:
    """Compute the mean, over marked features, of the precision at their score."""
    precision = ranking.tp / np.maximum(ranking.predicted, 1)
    return ratio(ranking.total(ranking.marked * precision), ranking.n_marked)


def _auroc(ranking: Ranking) -> np.ndarray:
    """Compute the fraction of (marked, unmarked) pairs that are ordered correctly. A tie counts as half."""
    n_unmarked = np.subtract(ranking.n_features, ranking.n_marked, dtype=float)
    higher_unmarked = ranking.predicted - ranking.tp - 0.5 * (ranking.tied - ranking.marked)
    correct_pairs = ranking.total(ranking.marked) * n_unmarked - ranking.total(ranking.marked * higher_unmarked)
    return ratio(correct_pairs, ranking.n_marked * n_unmarked)


def _aupro(ranking: Ranking) -> np.ndarray:
    """Compute the normalized area under the per-region overlap curve, up to an FPR of 0.3.

    A score's gain in region recall rises linearly over the FPR range of its tie, and is constant after it.
    """
    n_unmarked = np.subtract(ranking.n_features, ranking.n_marked)[..., None]
    end_fpr = ratio(ranking.predicted - ranking.tp, n_unmarked)
    tie_width = ratio(ranking.tied - ranking.marked, n_unmarked)
    ramp_width = np.clip(_AUPRO_MAX_FPR - (end_fpr - tie_width), 0, tie_width)
    ramp_area = ramp_width**2 / (2 * np.where(tie_width > 0, tie_width, 1))
    area = ramp_area + np.maximum(_AUPRO_MAX_FPR - end_fpr, 0)
    return ratio((ranking.region_recall_gains * area).sum(axis=-1), _AUPRO_MAX_FPR)


def _aupimo(fpr: SharedFpr) -> np.ndarray:
    """Compute the fraction of the logarithmic FPR range from 1e-5 to 1e-4 over which a marked score is predicted.

    A score that is tied with normal ones gets the mean over the FPR range of its tie, as in `_aupro`.
    """
    log_range = math.log(MAX_SHARED_FPR / MIN_SHARED_FPR)

    def compute_fraction(rate: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(MAX_SHARED_FPR / rate.clip(MIN_SHARED_FPR, MAX_SHARED_FPR)) / log_range)

    def integrate_fraction(rate: np.ndarray) -> np.ndarray:
        rate = np.minimum(rate, MAX_SHARED_FPR)
        return np.asarray(rate * compute_fraction(rate) + np.maximum(rate - MIN_SHARED_FPR, 0) / log_range)

    tie_means = ratio(integrate_fraction(fpr.above + fpr.tied) - integrate_fraction(fpr.above), fpr.tied)
    return np.where(fpr.tied > 0, tie_means.clip(0, 1), compute_fraction(fpr.above))


def _clip_ties_to_top_k(ranking: Ranking, k: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop rank of every tie, clipped to its sample's `k`."""
    max_ranks = np.repeat(k, np.asarray(ranking.entry_counts))
    return np.minimum(ranking.predicted - ranking.tied, max_ranks), np.minimum(ranking.predicted, max_ranks)


def _count_expected_hits(ranking: Ranking, k: np.ndarray) -> np.ndarray:
    """Count the marked features among the `k` highest scores, averaged over all orders of tied scores."""
    starts, stops = _clip_ties_to_top_k(ranking, k)
    return ranking.total(ranking.marked * (stops - starts) / ranking.tied)


def _hit_rate(ranking: Ranking, percent: int = 100) -> np.ndarray:
    """Compute recall at k, where k is `percent` percent of the number of marked features."""
    return ratio(_count_expected_hits(ranking, ranking.n_marked * percent // 100), ranking.n_marked)


def _pointing_game(ranking: Ranking) -> np.ndarray:
    """Compute the probability that the feature with the highest score is marked."""
    return _count_expected_hits(ranking, np.ones_like(ranking.n_marked))


def _ndcg(ranking: Ranking, percent: int = 100) -> np.ndarray:
    """Compute NDCG at k, where k is `percent` percent of the number of marked features."""
    k = ranking.n_marked * percent // 100
    starts, stops = _clip_ties_to_top_k(ranking, k)
    discounts = 1 / np.log2(np.arange(k.max(initial=0)) + 2)
    cumulative_discounts = np.append(0, np.cumsum(discounts))
    dcg = ranking.total(ranking.marked / ranking.tied * (cumulative_discounts[stops] - cumulative_discounts[starts]))
    return ratio(dcg, cumulative_discounts[ranking.n_marked])


def _mass_accuracy(chunk: Chunk, n_marked: np.ndarray) -> np.ndarray:
    """Compute the fraction of the total score magnitude that is on marked features. All zeros give chance."""
    magnitudes = np.abs(chunk.scores, dtype=np.float64)
    total_mass = reduce_segments(np.add, magnitudes, chunk.lengths)
    magnitudes *= chunk.masks
    marked_mass = reduce_segments(np.add, magnitudes, chunk.lengths)
    return np.where(total_mass > 0, np.minimum(ratio(marked_mass, total_mass), 1), ratio(n_marked, chunk.lengths))


def _find_spans(flags: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and stops of the runs of True. A run ends with its sample."""
    continues_run = np.zeros(len(flags) + 1, bool)
    continues_run[1:-1] = flags[1:] & flags[:-1]
    continues_run[lengths.cumsum()] = False
    return np.flatnonzero(flags & ~continues_run[:-1]), np.flatnonzero(flags & ~continues_run[1:]) + 1


def _count_by_sample(sorted_indices: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.diff(sorted_indices.searchsorted(lengths.cumsum()), prepend=0)


def _span_f1(chunk: Chunk, threshold: float) -> np.ndarray:
    """Return two rows: every sample's span F1, and its weight, which is its number of predicted and true spans.

    A predicted span matches a true span if their IoU is at least 0.5. Runs are separated by at least one feature, so
    two of them cannot both match a third, and the matching is one-to-one.
    """
    is_predicted = chunk.scores >= threshold
    predicted_starts, predicted_stops = _find_spans(is_predicted, chunk.lengths)
    true_starts, true_stops = _find_spans(chunk.masks, chunk.lengths)
    overlap_starts, overlap_stops = _find_spans(is_predicted & chunk.masks, chunk.lengths)
    predicted_indices = predicted_stops.searchsorted(overlap_stops)
    true_indices = true_stops.searchsorted(overlap_stops)
    union_starts = np.minimum(predicted_starts[predicted_indices], true_starts[true_indices])
    union_stops = np.maximum(predicted_stops[predicted_indices], true_stops[true_indices])
    is_match = 2 * (overlap_stops - overlap_starts) >= union_stops - union_starts
    match_counts = _count_by_sample(overlap_starts[is_match], chunk.lengths)
    span_counts = _count_by_sample(predicted_starts, chunk.lengths) + _count_by_sample(true_starts, chunk.lengths)
    return np.stack([ratio(2 * match_counts, span_counts), span_counts])


METRICS = {
    "threshold": Metric(
        "Threshold",
        Kind.THRESHOLD,
        lambda counts: counts.threshold,
        higher_is_better=None,
        requires=Requirement.THRESHOLD_VALUE,
    ),
    "fpr": Metric(
        "FPR",
        Kind.THRESHOLD,
        lambda counts: ratio(counts.fp, counts.n_features - counts.n_marked),
        higher_is_better=False,
    ),
    "fnr": Metric("FNR", Kind.THRESHOLD, lambda counts: ratio(counts.fn, counts.n_marked), higher_is_better=False),
    "accuracy": Metric("Accuracy", Kind.THRESHOLD, lambda counts: ratio(counts.tp + counts.tn, counts.n_features)),
    "precision": Metric("Precision", Kind.THRESHOLD, lambda counts: ratio(counts.tp, counts.predicted)),
    "f1": Metric("F1", Kind.THRESHOLD, f1),
    "iou": Metric("IoU", Kind.THRESHOLD, lambda counts: ratio(counts.tp, counts.predicted + counts.fn)),
    "f1_weighted": Metric("Class-weighted F1", Kind.THRESHOLD, _weighted_f1, default=False),
    "average_precision": Metric("AP", Kind.POOLED, average_precision),
    "auroc": Metric("AUROC", Kind.POOLED, _auroc),
    "aupro": Metric("AUPRO", Kind.POOLED, _aupro, default=False, requires=Requirement.REGIONS),
    "aupimo": Metric("AUPIMO", Kind.SHARED_FPR, _aupimo, default=False),
    "sample_average_precision": Metric("AP per sample", Kind.SAMPLE_RANKING, average_precision),
    "sample_auroc": Metric("AUROC per sample", Kind.SAMPLE_RANKING, _auroc),
    "rank_accuracy": Metric("Rank accuracy", Kind.SAMPLE_RANKING, _hit_rate),
    "mass_accuracy": Metric("Mass accuracy", Kind.SAMPLE, _mass_accuracy, chance=ratio),
    "pointing_game": Metric("Pointing game", Kind.SAMPLE_RANKING, _pointing_game),
    "hit_rate": Metric("HitRate@100%", Kind.SAMPLE_RANKING, _hit_rate, default=False),
    "hit_rate_150": Metric("HitRate@150%", Kind.SAMPLE_RANKING, partial(_hit_rate, percent=150), default=False),
    "ndcg": Metric("NDCG@100%", Kind.SAMPLE_RANKING, _ndcg, default=False),
    "ndcg_150": Metric("NDCG@150%", Kind.SAMPLE_RANKING, partial(_ndcg, percent=150), default=False),
    "span_f1": Metric("Span F1", Kind.SPANS, _span_f1, default=False, requires=Requirement.SEQUENCES),
    "prevalence": Metric("Prevalence", Kind.TOTALS, ratio, higher_is_better=None),
    "sample_prevalence": Metric(
        "Prevalence per sample",
        Kind.SAMPLE,
        lambda chunk, n_marked: ratio(n_marked, chunk.lengths),
        higher_is_better=None,
    ),
    "f1_chance": Metric(
        "F1 of marking everything",
        Kind.TOTALS,
        lambda n_marked, n_features: ratio(2 * n_marked, n_marked + n_features),
        higher_is_better=None,
    ),
}


def get_metric(key: str) -> Metric:
    """Return the metric of a result key, which may have the prefix `held_out_`."""
    return METRICS[key.removeprefix(HELD_OUT_PREFIX)]
