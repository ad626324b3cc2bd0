"""One pass over all scores in descending order, which computes every pooled metric and curve."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gtx_eval.scoring.kernels.external_sort import KeyBlock
from gtx_eval.scoring.kernels.parallel import map_in_threads
from gtx_eval.scoring.kernels.ranking import Ranking, decode_scores
from gtx_eval.scoring.metrics import METRICS, Confusion, Kind, Numeric, f1
from gtx_eval.scoring.options import Options

_DEFAULT_CURVE_POINT_COUNT = 4096


@dataclass(frozen=True)
class SweepResult:
    values: dict[str, Numeric]  # by the name of the pooled metric
    confusions: dict[str, Confusion]  # by the prefix of their keys in the result
    curve: np.ndarray  # shape (points, 5): threshold, marked, tied, tp, predicted


@dataclass(frozen=True, kw_only=True)
class _BlockCounts:
    """The counts of one block. Those in `ranking` exclude the preceding blocks."""

    marked_scores: np.ndarray
    ranking: Ranking
    feature_count: int
    threshold_counts: np.ndarray  # shape (fixed thresholds, 2): tp, predicted
    preceding_marked_count: int = 0
    preceding_feature_count: int = 0


def find_best_f1(thresholds: np.ndarray, ranking: Ranking) -> Confusion:
    """Return the counts at the threshold with the highest F1 along the last axis. A tie selects the higher one."""
    n_marked = np.asarray(ranking.n_marked)
    candidates = Confusion(
        tp=ranking.tp, predicted=ranking.predicted, n_marked=n_marked[..., None], n_features=math.nan
    )
    best_index = f1(candidates).argmax(-1, keepdims=True)
    tp = np.take_along_axis(ranking.tp, best_index, -1)[..., 0]
    return Confusion(
        threshold=thresholds[best_index[..., 0]],
        tp=np.where(n_marked > 0, tp, np.nan),
        predicted=np.take_along_axis(ranking.predicted, best_index, -1)[..., 0],
        n_marked=n_marked,
        n_features=ranking.n_features,
    )


def _count_block(block: KeyBlock, options: Options, n_marked: int, n_features: int) -> _BlockCounts:
    keys, features_per_key, ties = block.read_keys()
    marked_scores = decode_scores(ties.keys, block.is_negative)
    marked = ties.marked_stops - ties.starts
    threshold_counts = np.zeros((len(options.fixed_thresholds), 2), np.int64)
    with np.errstate(over="ignore"):
        for index, threshold in enumerate(options.fixed_thresholds.values()):
            tp = marked[marked_scores >= threshold].sum()
            predicted = features_per_key * np.count_nonzero(decode_scores(keys, block.is_negative) >= threshold)
            threshold_counts[index] = [tp, predicted]
    ranking = Ranking(
        marked=marked,
        tied=ties.tie_stops - ties.starts,
        tp=marked.cumsum(),
        predicted=ties.tie_stops,
        n_marked=np.array(n_marked),
        n_features=np.array(n_features),
    )
    return _BlockCounts(
        marked_scores=marked_scores,
        ranking=ranking,
        feature_count=features_per_key * len(keys),
        threshold_counts=threshold_counts,
    )


def _add_preceding_counts(blocks: Iterable[_BlockCounts]) -> Iterator[_BlockCounts]:
    marked_count = 0
    feature_count = 0
    for block in blocks:
        yield replace(block, preceding_marked_count=marked_count, preceding_feature_count=feature_count)
        if len(block.marked_scores):
            marked_count += block.ranking.tp[-1]
        feature_count += block.feature_count


def _sample_curve(thresholds: np.ndarray, ranking: Ranking, curves: bool | int) -> np.ndarray:
    """Return the first point, and those at which recall passes a multiple of 1 / the requested point count."""
    if not curves:
        return np.empty((0, 5))
    n_marked = ranking.n_marked.item()
    point_count = _DEFAULT_CURVE_POINT_COUNT if curves is True else min(curves, n_marked)
    previous_tp = ranking.tp - ranking.marked
    is_selected = (ranking.tp * point_count // n_marked > previous_tp * point_count // n_marked) | (previous_tp == 0)
    points = np.column_stack([thresholds, ranking.marked, ranking.tied, ranking.tp, ranking.predicted])
    return points.compress(is_selected, axis=0)


def _evaluate_block(
    block: _BlockCounts, options: Options, region_weights: np.ndarray | None
) -> tuple[SweepResult | None, np.ndarray]:
    """Return the block's terms of the metrics, or None if it has no marked feature, and its `threshold_counts`."""
    if not len(block.marked_scores):
        return None, block.threshold_counts
    ranking = replace(
        block.ranking,
        tp=block.ranking.tp + block.preceding_marked_count,
        predicted=block.ranking.predicted + block.preceding_feature_count,
    )
    if region_weights is not None:
        block_weights = region_weights[block.preceding_marked_count : ranking.tp[-1]]
        gains = np.add.reduceat(block_weights, block.ranking.tp - block.ranking.marked)
        ranking = replace(ranking, region_recall_gains=gains)
    result = SweepResult(
        values={name: METRICS[name].formula(ranking) for name in options.select_metrics(Kind.POOLED)},
        confusions={"": find_best_f1(block.marked_scores, ranking)},
        curve=_sample_curve(block.marked_scores, ranking, options.curves),
    )
    return result, block.threshold_counts


def sweep_thresholds(
    blocks: Iterable[KeyBlock], options: Options, *, n_marked: int, n_features: int, region_weights: np.ndarray | None
) -> SweepResult:
    """Compute the pooled metrics, the curve, and the confusion counts at the best and the fixed thresholds.

    Args:
        blocks: All sort keys, from the highest score to the lowest.
        options: The metrics, thresholds and curves to compute.
        n_marked: The number of marked features in all blocks.
        n_features: The number of features in all blocks.
        region_weights: Every marked feature's contribution to mean per-region recall, in descending order of score.
    """
    count_block = partial(_count_block, options=options, n_marked=n_marked, n_features=n_features)
    evaluate_block = partial(_evaluate_block, options=options, region_weights=region_weights)
    block_counts = _add_preceding_counts(map_in_threads(count_block, blocks))
    results = []
    threshold_counts = np.zeros((len(options.fixed_thresholds), 2), np.int64)
    for result, block_threshold_counts in map_in_threads(evaluate_block, block_counts):
        threshold_counts += block_threshold_counts
        if result is not None:
            results.append(result)

    values: dict[str, Numeric] = dict.fromkeys(options.select_metrics(Kind.POOLED), math.nan)
    best = Confusion(tp=math.nan, predicted=math.nan, n_marked=n_marked, n_features=n_features)
    if results:
        values = {name: sum(result.values[name] for result in results) for name in values}
        best = max((result.confusions[""] for result in results), key=lambda confusion: float(f1(confusion)))
    confusions = {"": best}
    for (prefix, threshold), (tp, predicted) in zip(options.fixed_thresholds.items(), threshold_counts, strict=True):
        confusions[prefix] = Confusion(
            threshold=threshold, tp=int(tp), predicted=int(predicted), n_marked=n_marked, n_features=n_features
        )
    curve = np.concatenate([np.empty((0, 5)), *(result.curve for result in results)])
    return SweepResult(values, confusions, curve)
