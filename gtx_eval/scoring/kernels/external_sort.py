"""An external merge sort of sort keys: sorted runs in memory or on disk, read back in order as blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np

from gtx_eval.scoring.kernels.arena import find_filled_slab
from gtx_eval.scoring.kernels.parallel import THREAD_COUNT, map_in_threads
from gtx_eval.scoring.kernels.ranking import MarkedTies, decode_scores, encode_keys, find_marked_ties
from gtx_eval.scoring.kernels.segments import CHUNK_SIZE
from gtx_eval.scoring.kernels.spill import SpillFile, StoredArray, spill_sorted_keys

_INDEX_STRIDE = 1024
_TIE_SAMPLE_SIZE = 1024
_MERGED_BLOCK_SIZE = 2 * CHUNK_SIZE  # a block from several runs is larger, to amortize one read per run


def _partition_at_median(keys: np.ndarray) -> list[np.ndarray]:
    middle = len(keys) // 2
    keys.partition(middle)
    return np.split(keys, [middle])


def _has_large_tie(keys: np.ndarray) -> bool:
    """Estimate from a sample whether more than 1/32 of the keys are equal."""
    _, counts = np.unique(keys[:: len(keys) // _TIE_SAMPLE_SIZE], return_counts=True)
    return bool(counts.max() > _TIE_SAMPLE_SIZE // 32)


def _concatenate_keys(arrays: list[np.ndarray]) -> np.ndarray:
    boundaries = np.cumsum([0, *map(len, arrays)])
    if boundaries[-1] <= CHUNK_SIZE:
        return np.concatenate(arrays)
    keys = np.empty(boundaries[-1], arrays[0].dtype)

    def copy_arrays(indices: np.ndarray) -> None:
        start = indices[0]
        stop = indices[-1] + 1
        np.concatenate(arrays[start:stop], out=keys[boundaries[start] : boundaries[stop]])

    list(map_in_threads(copy_arrays, np.array_split(np.arange(len(arrays)), min(THREAD_COUNT, len(arrays)))))
    return keys


def _concatenate_and_sort(arrays: list[np.ndarray]) -> np.ndarray:
    keys = find_filled_slab(arrays)
    if keys is None:
        keys = _concatenate_keys(arrays)
    if len(keys) <= CHUNK_SIZE:
        keys.sort()
        return keys
    partitions = [keys]
    # A large tie, such as the zeros of clipped scores, makes partitioning up to 25 times slower than sorting.
    if not _has_large_tie(keys):
        while len(partitions) < THREAD_COUNT:
            partitions = list(chain.from_iterable(map_in_threads(_partition_at_median, partitions)))
    list(map_in_threads(np.ndarray.sort, partitions))
    return keys


@dataclass(frozen=True)
class SortedRun:
    """Sorted keys, with a sparse index in memory that limits how many of them a search reads."""

    keys: StoredArray
    sparse_index: np.ndarray  # keys[::_INDEX_STRIDE]

    def search_key(self, key: np.unsignedinteger, side: Literal["left", "right"] = "left") -> int:
        """Return the insertion index of `key`, as `np.searchsorted` does."""
        start = max(int(self.sparse_index.searchsorted(key, side)) - 1, 0) * _INDEX_STRIDE
        return start + int(self.keys[start : start + _INDEX_STRIDE].searchsorted(key, side))

    def read_range(self, min_key: np.unsignedinteger, max_key: np.unsignedinteger) -> np.ndarray:
        """Return the keys in the closed interval [`min_key`, `max_key`]."""
        start = max(int(self.sparse_index.searchsorted(min_key)) - 1, 0) * _INDEX_STRIDE
        stop = int(self.sparse_index.searchsorted(max_key, "right")) * _INDEX_STRIDE
        candidates = self.keys[start:stop]
        return candidates[candidates.searchsorted(min_key) : candidates.searchsorted(max_key, "right")]


@dataclass(frozen=True)
class KeyBlock:
    """The keys of all `runs` in [`min_key`, `max_key`]. Features with equal scores are always in the same block."""

    runs: list[SortedRun]
    min_key: np.unsignedinteger
    max_key: np.unsignedinteger
    is_negative: bool

    def read_keys(self) -> tuple[np.ndarray, int, MarkedTies]:
        """Return the sorted keys, the number of features that one of them represents, and their marked ties."""
        if self.max_key - self.min_key == 1:
            return self._count_single_tie()
        ranges = [run.read_range(self.min_key, self.max_key) for run in self.runs]
        keys = ranges[0]
        if len(ranges) > 1:
            keys = np.concatenate(ranges)
            keys.sort()
        return keys, 1, find_marked_ties(keys)

    def _count_single_tie(self) -> tuple[np.ndarray, int, MarkedTies]:
        """Count a block of one score without reading it, because it may be larger than memory."""
        start = sum(run.search_key(self.min_key) for run in self.runs)
        marked_count = sum(run.search_key(self.max_key) for run in self.runs) - start
        feature_count = sum(run.search_key(self.max_key, "right") for run in self.runs) - start
        keys = np.array([self.min_key])
        tie_count = min(marked_count, 1)
        ties = MarkedTies(
            keys=keys[:tie_count],
            starts=np.full(tie_count, 0),
            marked_stops=np.full(tie_count, marked_count),
            tie_stops=np.full(tie_count, feature_count),
        )
        return keys, feature_count, ties


@dataclass
class ExternalSorter:
    """The keys of all scores of one sign. Sorting may reorder its buffers in place, unless they are frozen."""

    is_negative: bool
    buffers: list[np.ndarray] = field(default_factory=list)  # unsorted keys in memory
    spilled_runs: list[SortedRun] = field(default_factory=list)

    def freeze_buffers(self) -> None:
        """Make the buffers read-only, so that another accumulator can share them."""
        for buffer in self.buffers:
            buffer.flags.writeable = False

    def _widen_keys(self, keys: np.ndarray) -> np.ndarray:
        """Convert keys to those of the same scores in float64."""
        scores = decode_scores(keys, self.is_negative).astype(np.float64)
        return encode_keys(scores, keys & 1 == 0, self.is_negative)

    def _sort_buffers(self) -> SortedRun:
        if len({buffer.itemsize for buffer in self.buffers}) > 1:
            self.buffers = [self._widen_keys(buffer) for buffer in self.buffers]
        keys = _concatenate_and_sort(self.buffers)
        self.buffers = [keys]
        return SortedRun(keys, keys[::_INDEX_STRIDE].copy())

    def spill_buffers(self, file: SpillFile) -> None:
        """Move the keys in memory to `file`, as one sorted run."""
        if self.buffers:
            run = self._sort_buffers()
            self.spilled_runs.append(SortedRun(spill_sorted_keys(file, run.keys[:]), run.sparse_index))
            self.buffers = []

    def iterate_blocks(self, file: SpillFile) -> Iterator[KeyBlock]:
        """Yield blocks from the highest score to the lowest."""
        runs = list(self.spilled_runs)
        if self.buffers:
            runs.append(self._sort_buffers())
        if not runs:
            return
        if len({run.sparse_index.itemsize for run in runs}) > 1:  # there were batches in both float32 and float64
            runs = [
                SortedRun(file.append_array(self._widen_keys(run.keys[:])), self._widen_keys(run.sparse_index))
                for run in runs
            ]
        block_size = CHUNK_SIZE if len(runs) == 1 else _MERGED_BLOCK_SIZE
        stride = block_size // _INDEX_STRIDE
        index_keys = np.sort(np.concatenate([run.sparse_index for run in runs]))
        pivots = index_keys[stride::stride] >> 1 << 1  # clear the mask bit, so that no pivot splits a tie
        repeated_pivots = pivots[1:][pivots[1:] == pivots[:-1]]  # each of these ties gets a block of its own
        min_keys = np.unique(np.concatenate([np.zeros(1, pivots.dtype), pivots, repeated_pivots + 2]))
        max_keys = np.roll(min_keys, -1) - 1  # the last one wraps around to the largest key
        for min_key, max_key in zip(min_keys, max_keys, strict=True):
            yield KeyBlock(runs=runs, min_key=min_key, max_key=max_key, is_negative=self.is_negative)
