"""Operations on ragged arrays: a flat array of values, divided into consecutive segments of known lengths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

# Scores per chunk: small enough for the CPU cache, and large enough that threads rarely wait for the GIL.
CHUNK_SIZE = 2**19
# `count_nonzero` is 20 times faster than `add.reduceat`, which offsets a Python loop above this mean segment length.
_MIN_LOOPED_LENGTH = 2000
_MAX_PADDING_FACTOR = 4


def compute_segment_starts(lengths: np.ndarray) -> np.ndarray:
    """Return the index of the first value of every segment."""
    return np.asarray(lengths.cumsum() - lengths)


def reduce_segments(
    operation: np.ufunc, values: np.ndarray, lengths: np.ndarray, dtype: type | None = None
) -> np.ndarray:
    """Reduce every segment with `operation`. An empty segment gives 0."""
    is_nonempty = lengths > 0
    reduced = np.zeros(len(lengths), dtype or values.dtype)
    reduced[is_nonempty] = operation.reduceat(values, compute_segment_starts(lengths)[is_nonempty], dtype=dtype)
    return reduced


def count_true_by_segment(flags: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if len(flags) < _MIN_LOOPED_LENGTH * len(lengths):
        return reduce_segments(np.add, flags, lengths, np.int64)
    boundaries = [0, *lengths.cumsum().tolist()]
    return np.array([np.count_nonzero(flags[start:stop]) for start, stop in pairwise(boundaries)], np.int64)


def sort_segments(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a copy of `values` with every segment in ascending order."""
    max_length = lengths.max(initial=0)
    padded_size = max_length * len(lengths)
    if padded_size == len(values):
        return np.sort(values.reshape(len(lengths), max_length)).ravel()
    if padded_size <= _MAX_PADDING_FACTOR * len(values):
        is_value = np.arange(max_length) < lengths[:, None]
        padded = np.full(is_value.shape, values.max())
        padded[is_value] = values
        padded.sort()
        return padded[is_value]
    return np.concatenate([np.sort(segment) for segment in np.split(values, lengths.cumsum()[:-1])])


@dataclass(frozen=True)
class Chunk:
    """Several samples in the form that every metric reads.

    Attributes:
        scores: The attribution score of every feature, sample after sample.
        masks: Whether the feature is marked in the ground truth. Same shape as `scores`.
        lengths: The number of features per sample.
        sample_indices: The index of every sample in its batch.
        region_weights: For every marked feature, 1 / the size of its connected region. None unless a metric needs it.
        n_marked_outside: The number of marked features that no score covers.
    """

    scores: np.ndarray
    masks: np.ndarray
    lengths: np.ndarray
    sample_indices: np.ndarray
    region_weights: np.ndarray | None = None
    n_marked_outside: int = 0

    def select_samples(self, is_selected: np.ndarray) -> Chunk:
        is_selected_feature = is_selected.repeat(self.lengths)
        region_weights = self.region_weights
        if region_weights is not None:
            region_weights = region_weights[is_selected_feature[self.masks]]
        return Chunk(
            scores=self.scores[is_selected_feature],
            masks=self.masks[is_selected_feature],
            lengths=self.lengths[is_selected],
            sample_indices=self.sample_indices[is_selected],
            region_weights=region_weights,
        )

    def normalize_scores(self) -> Chunk:
        """Return a copy in which every sample's scores are divided by their largest magnitude."""
        max_magnitudes = reduce_segments(np.maximum, np.abs(self.scores), self.lengths)
        max_magnitudes[max_magnitudes == 0] = 1
        return replace(self, scores=self.scores / max_magnitudes.repeat(self.lengths))


def concatenate_chunks(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    region_weights = [chunk.region_weights for chunk in chunks if chunk.region_weights is not None]
    return Chunk(
        scores=np.concatenate([chunk.scores for chunk in chunks]),
        masks=np.concatenate([chunk.masks for chunk in chunks]),
        lengths=np.concatenate([chunk.lengths for chunk in chunks]),
        sample_indices=np.concatenate([chunk.sample_indices for chunk in chunks]),
        region_weights=np.concatenate(region_weights) if region_weights else None,
        n_marked_outside=sum(chunk.n_marked_outside for chunk in chunks),
    )
