"""The shared false-positive rate at every marked score.

A normal sample is one whose mask is empty. The shared FPR at a threshold is the mean, over normal samples, of the
fraction of their features that reach it. Only the marked scores are sorted, and the normal ones are streamed.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.kernels.segments import Chunk

MAX_SHARED_FPR = 1e-4  # No metric distinguishes higher rates, so the scores that cause them are not counted.
MIN_SHARED_FPR = 1e-5


class SharedFpr(NamedTuple):
    """For some scores, the shared FPR of the strictly higher scores, and its increase by the equal ones."""

    above: np.ndarray
    tied: np.ndarray


def find_normal_samples(n_marked: np.ndarray, n_features: np.ndarray) -> np.ndarray:
    """Return whether every sample has features, of which none is marked."""
    return np.asarray((n_marked == 0) & (n_features > 0))


def compute_shared_fpr(
    iterate_chunks: Callable[[], Iterator[Chunk]], n_marked: np.ndarray, n_features: np.ndarray
) -> SharedFpr:
    """Return the rates at every marked feature, in sample order. Where `above` exceeds the limit, it is a lower bound.

    Args:
        iterate_chunks: Returns an iterator over all samples, of which at least one is normal. It is called twice.
        n_marked: The number of marked features per sample.
        n_features: The number of features per sample.
    """
    marked_scores = np.concatenate([chunk.scores[chunk.masks] for chunk in iterate_chunks()], dtype=np.float64)
    thresholds, threshold_indices = np.unique(marked_scores, return_inverse=True)
    is_normal = find_normal_samples(n_marked, n_features)
    normal_count = np.count_nonzero(is_normal)
    # Any this many normal features exceed MAX_SHARED_FPR, so no lower score than theirs has an effect.
    tail_count = int(MAX_SHARED_FPR * normal_count * n_features[is_normal].max()) + 2
    cutoff = np.float64(-np.inf)
    # Entry j has the normal scores that exceed exactly j thresholds.
    rate_by_rank = np.zeros(len(thresholds) + 1)
    tied = np.zeros(len(thresholds) + 1)
    padded_thresholds = np.append(thresholds, np.nan)
    for chunk in iterate_chunks():
        is_candidate = is_normal[chunk.sample_indices].repeat(chunk.lengths) & (chunk.scores >= cutoff)
        candidates = chunk.scores[is_candidate]
        if len(candidates) > tail_count:
            cutoff = np.float64(np.sort(candidates)[-tail_count])  # partitioning is slow with large ties
            is_candidate &= chunk.scores >= cutoff
        indices = np.flatnonzero(is_candidate)
        scores = chunk.scores[indices]
        rates = 1 / (normal_count * chunk.lengths[chunk.lengths.cumsum().searchsorted(indices, "right")])
        ranks = thresholds.searchsorted(scores)
        np.add.at(rate_by_rank, ranks, rates)
        np.add.at(tied, ranks, rates * (padded_thresholds[ranks] == scores))
    above = rate_by_rank[::-1].cumsum()[::-1][1:]
    return SharedFpr(above[threshold_indices], tied[threshold_indices])
