"""Pooled metrics of bootstrap resamples, computed from one histogram of scores per cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.kernels.parallel import map_in_threads
from gtx_eval.scoring.kernels.ranking import Ranking
from gtx_eval.scoring.kernels.segments import Chunk, compute_segment_starts, sort_segments
from gtx_eval.scoring.kernels.shared_fpr import MAX_SHARED_FPR, SharedFpr, find_normal_samples
from gtx_eval.scoring.kernels.sweep import find_best_f1
from gtx_eval.scoring.metrics import METRICS, Confusion, Kind, Requirement, ratio
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import BootstrapWeights

_GRID_SIZE = 4096
_GRID_SAMPLE_SIZE = 2**20  # marked scores from which the grid is selected
_RESAMPLES_PER_PRODUCT = 256  # large, for BLAS
_RESAMPLES_PER_EVALUATION = 16  # small, for the CPU cache


class _HistogramUpdate(NamedTuple):
    """Increments of a flattened (clusters, bins) array, whose first bin has the highest scores."""

    indices: np.ndarray
    increments: np.ndarray | float


def _select_grid(chunks: Iterable[Chunk], bootstrap: BootstrapWeights, n_marked: np.ndarray) -> np.ndarray:
    """Return `_GRID_SIZE` weighted quantiles of the marked scores, or all distinct marked scores if there are fewer.

    Half of the weight is divided equally among the clusters, because a small cluster can dominate a resample.
    """
    marked_counts = np.bincount(bootstrap.cluster_indices, n_marked)
    strides = np.maximum(marked_counts / (_GRID_SAMPLE_SIZE / len(marked_counts)), 1).astype(int)
    balanced_weights = 1 / (np.maximum(marked_counts, 1) * max(1, bootstrap.n_marked_groups))
    weight_by_cluster = strides * (1 / max(1, marked_counts.sum()) + balanced_weights)
    sample_starts = compute_segment_starts(n_marked)
    scores = []
    weights = []
    for chunk in chunks:
        lengths = n_marked[chunk.sample_indices]
        clusters = bootstrap.cluster_indices[chunk.sample_indices].repeat(lengths)
        # Subsample by global index, so that the chunk boundaries have no effect.
        global_indices = sample_starts[chunk.sample_indices[:1]] + np.arange(len(clusters))
        is_selected = global_indices % strides[clusters] == 0
        scores.append(sort_segments(chunk.scores[chunk.masks], lengths)[is_selected])
        weights.append(weight_by_cluster[clusters[is_selected]])
    distinct_scores, inverse_indices = np.unique(np.concatenate(scores), return_inverse=True)
    if len(distinct_scores) <= _GRID_SIZE:
        return distinct_scores
    cumulative_weights = np.bincount(inverse_indices, np.concatenate(weights)).cumsum()
    quantile_indices = cumulative_weights.searchsorted(np.linspace(0, cumulative_weights[-1], _GRID_SIZE))
    return distinct_scores.take(quantile_indices, mode="clip")


def _find_bin_indices(edges: np.ndarray, scores: np.ndarray, lengths: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    last_bin_indices = (clusters + 1) * (len(edges) + 1) - 1
    return np.asarray(last_bin_indices.repeat(lengths) - edges.searchsorted(scores, "right"))


def _bin_scores(
    edges: np.ndarray, scores: np.ndarray, lengths: np.ndarray, clusters: np.ndarray, *, as_fractions: bool = False
) -> _HistogramUpdate:
    """Count the scores of every sample by bin, or with `as_fractions` compute the fraction of them in every bin.

    The shorter of the scores and the edges is searched in the longer.
    """
    sorted_scores = sort_segments(scores, lengths)
    n_bins = len(edges) + 1
    if len(scores) <= n_bins * len(lengths):
        increments = 1 / lengths.repeat(lengths) if as_fractions else 1.0
        return _HistogramUpdate(_find_bin_indices(edges, sorted_scores, lengths, clusters), increments)
    samples = np.split(sorted_scores, lengths.cumsum()[:-1])
    counts = [np.diff(sample.searchsorted(edges), prepend=0, append=len(sample))[::-1] for sample in samples]
    if as_fractions:
        counts = [sample_counts / max(1, len(sample)) for sample_counts, sample in zip(counts, samples, strict=True)]
    indices = clusters[:, None] * n_bins + np.arange(n_bins)
    return _HistogramUpdate(indices.ravel(), np.concatenate(counts, dtype=float))


def _bin_chunk(
    chunk: Chunk, edges: np.ndarray, bootstrap: BootstrapWeights, n_marked: np.ndarray
) -> list[_HistogramUpdate]:
    """Return the updates for the marked features, for all features and, if present, for the region weights."""
    clusters = bootstrap.cluster_indices[chunk.sample_indices]
    marked_scores = chunk.scores[chunk.masks]
    marked_counts = n_marked[chunk.sample_indices]
    updates = [
        _bin_scores(edges, marked_scores, marked_counts, clusters),
        _bin_scores(edges, chunk.scores, chunk.lengths, clusters),
    ]
    if chunk.region_weights is not None:
        indices = _find_bin_indices(edges, marked_scores, marked_counts, clusters)
        updates.append(_HistogramUpdate(indices, chunk.region_weights))
    return updates


def _bin_fractions(
    chunk: Chunk, edges: np.ndarray, bootstrap: BootstrapWeights, n_marked: np.ndarray
) -> list[_HistogramUpdate]:
    """Return the updates for the marked features and for those of normal samples. Every sample has the weight 1."""
    clusters = bootstrap.cluster_indices[chunk.sample_indices]
    marked_counts = n_marked[chunk.sample_indices]
    is_normal = find_normal_samples(marked_counts, chunk.lengths)
    normal_scores = chunk.scores[is_normal.repeat(chunk.lengths)]
    return [
        _bin_scores(edges, chunk.scores[chunk.masks], marked_counts, clusters, as_fractions=True),
        _bin_scores(edges, normal_scores, chunk.lengths[is_normal], clusters[is_normal], as_fractions=True),
    ]


def _fill_histograms(
    histograms: np.ndarray, bin_chunk: Callable[[Chunk], list[_HistogramUpdate]], chunks: Iterable[Chunk]
) -> None:
    for updates in map_in_threads(bin_chunk, chunks):
        for histogram, update in zip(histograms, updates, strict=False):
            np.add.at(histogram.ravel(), update.indices, update.increments)


def _iterate_resampled_counts(weights: np.ndarray, cluster_counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield counts of shape (histograms, resamples, bins), for a few resamples at a time."""
    for start in range(0, len(weights), _RESAMPLES_PER_PRODUCT):
        counts = weights[start : start + _RESAMPLES_PER_PRODUCT] @ cluster_counts
        split_indices = range(_RESAMPLES_PER_EVALUATION, counts.shape[1], _RESAMPLES_PER_EVALUATION)
        yield from np.split(counts, split_indices, axis=1)


def _evaluate_resamples(
    cumulative_counts: np.ndarray, thresholds: np.ndarray, fixed_bins: Mapping[str, int], options: Options
) -> dict[str, np.ndarray]:
    """Compute the metrics of some resamples. `fixed_bins` has the bin of every fixed threshold, by key prefix."""
    tp, predicted = cumulative_counts[:2]
    bin_counts = np.diff(cumulative_counts, prepend=0)
    ranking = Ranking(
        marked=bin_counts[0],
        tied=bin_counts[1],
        tp=tp,
        predicted=predicted,
        n_marked=tp[:, -1],
        n_features=predicted[:, -1],
        region_recall_gains=ratio(bin_counts[2], cumulative_counts[2, :, -1:]) if options.needs_regions else None,
    )
    values = {name: METRICS[name].formula(ranking) for name in options.select_metrics(Kind.POOLED)}
    confusions = {"": find_best_f1(thresholds, ranking)}
    for prefix, index in fixed_bins.items():
        confusions[prefix] = Confusion(
            tp=tp[:, index], predicted=predicted[:, index], n_marked=ranking.n_marked, n_features=ranking.n_features
        )
    for prefix, confusion in confusions.items():
        for name in options.select_metrics(Kind.THRESHOLD):
            if Requirement.THRESHOLD_VALUE not in METRICS[name].requires:
                values[prefix + name] = METRICS[name].formula(confusion)
    return values


def resample_pooled_metrics(
    iterate_chunks: Callable[[], Iterator[Chunk]],
    bootstrap: BootstrapWeights,
    n_marked: np.ndarray,
    options: Options,
    best_threshold: float,
) -> dict[str, np.ndarray]:
    """Return the value of every pooled and threshold metric in every resample, by result key.

    The histograms have one bin for every grid score, so ties at these scores stay exact, and one between neighbours.

    Args:
        iterate_chunks: Returns an iterator over all samples. It is called twice.
        bootstrap: The resamples.
        n_marked: The number of marked features per sample.
        options: The metrics and the fixed thresholds.
        best_threshold: The threshold of the point estimate, which is added to the grid.
    """
    grid = _select_grid(iterate_chunks(), bootstrap, n_marked)
    with np.errstate(over="ignore"):
        fixed_thresholds = {prefix: grid.dtype.type(value) for prefix, value in options.fixed_thresholds.items()}
        grid = np.append(grid, np.array([*fixed_thresholds.values(), np.nan_to_num(best_threshold)], grid.dtype))
        edges = np.union1d(grid, np.nextafter(grid, np.inf))
    thresholds = np.append(edges[::-1], np.float64(-np.inf))
    fixed_bins = {prefix: int(np.count_nonzero(edges >= value)) - 1 for prefix, value in fixed_thresholds.items()}

    histogram_count = 3 if options.needs_regions else 2
    cluster_counts = np.zeros((histogram_count, bootstrap.n_clusters, len(thresholds)))
    bin_chunk = partial(_bin_chunk, edges=edges, bootstrap=bootstrap, n_marked=n_marked)
    _fill_histograms(cluster_counts, bin_chunk, iterate_chunks())
    cluster_counts.cumsum(axis=2, out=cluster_counts)

    evaluate = partial(_evaluate_resamples, thresholds=thresholds, fixed_bins=fixed_bins, options=options)
    results = list(map_in_threads(evaluate, _iterate_resampled_counts(bootstrap.weights, cluster_counts)))
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def _evaluate_shared_fpr_resamples(histograms: np.ndarray, options: Options) -> dict[str, np.ndarray]:
    """Compute the metrics of some resamples, from their marked and normal histograms. They are NaN without either."""
    marked_fractions, normal_fractions = ratio(histograms, histograms.sum(axis=2, keepdims=True))
    fpr = SharedFpr(above=normal_fractions.cumsum(axis=1) - normal_fractions, tied=normal_fractions)
    return {
        name: (marked_fractions * METRICS[name].formula(fpr)).sum(axis=1)
        for name in options.select_metrics(Kind.SHARED_FPR)
    }


def resample_shared_fpr_metrics(
    iterate_chunks: Callable[[], Iterator[Chunk]], bootstrap: BootstrapWeights, n_marked: np.ndarray, options: Options
) -> tuple[dict[str, np.ndarray], float]:
    """Resample the marked and the normal samples together, so that every resample has its own shared FPR.

    The arguments are those of `resample_pooled_metrics`.

    Returns:
        Every metric's value in every resample, and Kish's effective number of the clusters with normal samples, where
        a cluster's weight is its part of the false positives at `MAX_SHARED_FPR`.
    """
    grid = _select_grid(iterate_chunks(), bootstrap, n_marked)
    with np.errstate(over="ignore"):
        edges = np.union1d(grid, np.nextafter(grid, np.inf))
    histograms = np.zeros((2, bootstrap.n_clusters, len(edges) + 1))
    bin_chunk = partial(_bin_fractions, edges=edges, bootstrap=bootstrap, n_marked=n_marked)
    _fill_histograms(histograms, bin_chunk, iterate_chunks())
    evaluate = partial(_evaluate_shared_fpr_resamples, options=options)
    results = list(map_in_threads(evaluate, _iterate_resampled_counts(bootstrap.weights, histograms)))

    cumulative_fractions = histograms[1].cumsum(axis=1)
    totals = cumulative_fractions.sum(axis=0)
    false_positives = cumulative_fractions[:, totals.searchsorted(MAX_SHARED_FPR * totals[-1])]
    effective_count = float(false_positives.sum() ** 2 / (false_positives @ false_positives))
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}, effective_count
