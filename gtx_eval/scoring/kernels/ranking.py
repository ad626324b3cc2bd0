"""Exact confusion counts at every threshold, from one sort.

A score and its mask bit are packed into one integer, the sort key. Keys ascend as scores descend, and the lowest bit
is 0 for a marked feature, so no argsort is needed. Recall changes only at a marked score, so only those get counts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.kernels.arena import Arena
from gtx_eval.scoring.kernels.segments import Chunk, compute_segment_starts, reduce_segments, sort_segments


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """Counts at every distinct marked score, in descending order of score along the last axis.

    Attributes:
        marked: The number of marked features with this score.
        tied: The number of all features with this score.
        tp: The number of marked features with this score or a higher one.
        predicted: The number of all features with this score or a higher one.
        n_marked: The total number of marked features.
        n_features: The total number of features.
        entry_counts: If the rankings of several samples are concatenated, the number of entries per sample.
        region_recall_gains: The increase in mean per-region recall at this score. None unless a metric needs it.
    """

    marked: np.ndarray
    tied: np.ndarray
    tp: np.ndarray
    predicted: np.ndarray
    n_marked: np.ndarray
    n_features: np.ndarray
    entry_counts: np.ndarray | None = None
    region_recall_gains: np.ndarray | None = None

    def total(self, terms: np.ndarray) -> np.ndarray:
        """Sum one term per entry, separately for every sample or resample."""
        if self.entry_counts is None:
            return np.asarray(terms.sum(axis=-1))
        return reduce_segments(np.add, terms, self.entry_counts)


class MarkedTies(NamedTuple):
    """The runs of equal marked keys in a sorted array."""

    keys: np.ndarray
    starts: np.ndarray
    marked_stops: np.ndarray
    tie_stops: np.ndarray  # after the unmarked features with the same score, which follow the marked ones


def encode_keys(
    scores: np.ndarray, masks: np.ndarray, is_negative: bool = False, arena: Arena | None = None
) -> np.ndarray:
    """Return the sort keys of scores that all have one sign. Dropping the sign bit frees a bit for the mask."""
    bits = scores.view(f"u{scores.itemsize}")
    keys = np.empty_like(bits) if arena is None else arena.allocate_like(bits)
    np.left_shift(bits, 1, out=keys)
    if is_negative:
        keys |= ~masks
    else:
        keys |= masks
        np.invert(keys, out=keys)
    return keys


def decode_scores(keys: np.ndarray, is_negative: bool = False) -> np.ndarray:
    """Return the scores from which `encode_keys` computed `keys`."""
    float_type = f"f{keys.itemsize}"
    if is_negative:
        return -(keys >> 1).view(float_type)
    return (~keys >> 1).view(float_type)


def _encode_mixed_sign_keys(scores: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return sort keys for scores of both signs. They preserve order and ties, but cannot be decoded."""
    bit_count = 8 * scores.itemsize
    magnitudes = np.abs(scores).view(f"u{scores.itemsize}")
    # Skipping the unused range between zero and the smallest nonzero magnitude usually frees the bit for the mask.
    floor = (magnitudes - 1).min()
    if magnitudes.max() - floor < 2 ** (bit_count - 2):
        shifted = (np.maximum(magnitudes, floor) - floor).view(f"i{scores.itemsize}")
        negation_bits = ~(scores.view(shifted.dtype) >> (bit_count - 1))  # all ones for a positive score
        ranks = (shifted ^ negation_bits) - negation_bits
    else:
        ranks = np.unique(-scores, return_inverse=True)[1]
    keys: np.ndarray = ranks << 1 | ~masks
    return keys


def encode_chunk(chunk: Chunk, sign: str, arena: Arena | None = None) -> tuple[np.ndarray, bool]:
    """Return the sort keys of `chunk`, and whether it has negative scores, whose keys cannot be decoded."""
    if sign == "raw" and chunk.scores.min(initial=0) < 0:
        return _encode_mixed_sign_keys(chunk.scores, chunk.masks), True
    return encode_keys(chunk.scores, chunk.masks, arena=arena), False


def _find_run_stops(is_boundary: np.ndarray, long_run_stops: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the end of the run at each of `starts`. Runs of one or two keys, the usual case, need no search."""
    stops: np.ndarray = starts + 1
    unresolved = np.flatnonzero(~is_boundary.take(stops))
    stops[unresolved] += 1
    unresolved = unresolved[~is_boundary.take(stops[unresolved])]
    stops[unresolved] = long_run_stops[long_run_stops.searchsorted(stops[unresolved])]
    return stops


def _select_marked_runs(sorted_keys: np.ndarray, boundaries: np.ndarray) -> MarkedTies:
    """Select the marked runs from all runs, of which `boundaries` has the starts and the last stop."""
    run_keys = sorted_keys.take(boundaries[:-1])
    indices = np.flatnonzero(run_keys & 1 == 0)
    marked_keys = run_keys.take(indices)
    is_tied = run_keys.take(indices + 1, mode="clip") == marked_keys + 1
    return MarkedTies(
        keys=marked_keys,
        starts=boundaries.take(indices),
        marked_stops=boundaries.take(indices + 1),
        tie_stops=boundaries.take(indices + 1 + is_tied),
    )


def find_marked_ties(sorted_keys: np.ndarray, segment_stops: np.ndarray | None = None) -> MarkedTies:
    """Find the runs of equal marked keys. A run also ends at each of `segment_stops`."""
    is_boundary = np.ones(len(sorted_keys) + 1, bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_boundary[1:-1])
    if segment_stops is not None:
        is_boundary[segment_stops] = True
    # Listing all runs is faster if most keys are repeated, as they are among a hundred million float32 scores.
    if np.count_nonzero(is_boundary) < len(sorted_keys) // 2:
        return _select_marked_runs(sorted_keys, np.flatnonzero(is_boundary))
    # For booleans, `a > b` is `a & ~b` without a temporary array. A long run has three or more keys.
    long_run_stops = np.flatnonzero(is_boundary[3:] > (is_boundary[2:-1] | is_boundary[1:-2])) + 3
    starts = np.flatnonzero(is_boundary[:-1] > (sorted_keys.astype(np.uint8) & 1).view(bool))
    marked_keys = sorted_keys.take(starts)
    marked_stops = _find_run_stops(is_boundary, long_run_stops, starts)
    tied_indices = np.flatnonzero(sorted_keys.take(marked_stops, mode="clip") == marked_keys + 1)
    tie_stops = marked_stops.copy()
    tie_stops[tied_indices] = _find_run_stops(is_boundary, long_run_stops, marked_stops[tied_indices])
    return MarkedTies(keys=marked_keys, starts=starts, marked_stops=marked_stops, tie_stops=tie_stops)


def rank_samples(chunk: Chunk, keys: np.ndarray, n_marked: np.ndarray) -> Ranking:
    """Rank the features within every sample of `chunk`. `n_marked` has one count per sample."""
    sample_stops = chunk.lengths.cumsum()
    ties = find_marked_ties(sort_segments(keys, chunk.lengths), sample_stops)
    entry_counts = np.diff(ties.starts.searchsorted(sample_stops), prepend=0)
    tie_stops = np.minimum(ties.tie_stops, sample_stops.repeat(entry_counts))  # a tie ends with its sample
    marked = ties.marked_stops - ties.starts
    return Ranking(
        marked=marked,
        tied=tie_stops - ties.starts,
        tp=marked.cumsum() - compute_segment_starts(n_marked).repeat(entry_counts),
        predicted=tie_stops - (sample_stops - chunk.lengths).repeat(entry_counts),
        n_marked=n_marked,
        n_features=chunk.lengths,
        entry_counts=entry_counts,
    )


def rank_constant_scores(n_marked: np.ndarray, n_features: np.ndarray) -> Ranking:
    """Return the ranking of samples whose scores are all equal, which defines the chance level."""
    ones = np.ones(len(n_marked), np.int64)
    return Ranking(
        marked=n_marked,
        tied=n_features,
        tp=n_marked,
        predicted=n_features,
        n_marked=n_marked,
        n_features=n_features,
        entry_counts=ones,
        region_recall_gains=ones,
    )
