"""Sliding windows over a series. A window is copied only when it is indexed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
lazy from datasets import Dataset

from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.series import find_run_starts, to_matrix
from hub_datasets.storage.cache import load_cached_array, make_cache_key
from hub_datasets.storage.loading import read_arrow_columns

# A dataclass evaluates the annotations of its fields. This alias defers the import of `datasets`.
type _Dataset = Dataset | pa.Table
type WindowIndex = int | np.integer | slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]

_ROW_ARRAY_NAMES = ("x", "y", "explanation")


class WindowBatch(TypedDict):
    """The result of indexing `Windows`. With an integer index, the values have no batch axis."""

    x: NDArray[np.float32]
    y: NDArray[np.int64]
    explanation: NDArray[np.bool_]
    annotated: NDArray[np.bool_]
    id: NDArray[np.object_]
    group: NDArray[np.object_]
    domain: NDArray[np.object_]
    event: NDArray[np.object_]


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """The windows of a series, as `windows` returns them. An integer, slice or array index gives a dict of arrays.

    `x`, `y` and `explanation` have one entry per row. `ends`, `labels`, `annotated`, `ids`, `groups`, `domains` and
    `events` have one entry per window, and copy no window.

    Attributes:
        dataset: The rows.
        size: The number of rows in a window.
        ends: The index of every window's last row.
        shared: Whether `x` and `explanation` are memory-mapped from the cache.
    """

    dataset: _Dataset
    size: int
    ends: NDArray[np.intp]
    shared: bool = False

    def __len__(self) -> int:
        return len(self.ends)

    def __repr__(self) -> str:
        return f"Windows({len(self):,} of {self.size} rows)"

    def __getitem__(self, index: WindowIndex) -> WindowBatch:
        ends = self.ends[index]
        return {
            "x": self.gather(self.x, index),
            "y": self.labels[index],
            "explanation": self.gather(self.explanation, index),
            "annotated": self.annotated[index],
            "id": self._take_strings("id", ends),
            "group": self._take_strings("group", ends),
            "domain": self._take_strings("domain", ends),
            "event": self._take_strings("event", self._event_row_indices[index]),
        }

    def __reduce__(self) -> tuple[type[Windows], tuple[object, ...]]:
        # Another process maps the same files, so the cached arrays are not pickled.
        return Windows, (self.dataset, self.size, self.ends, self.shared)

    def gather[Scalar: np.generic](self, rows: NDArray[Scalar], index: WindowIndex) -> NDArray[Scalar]:
        """Return copies of the windows at `index` of `rows`, which is any array with one entry per row."""
        starts = np.asarray(self.ends[index] - (self.size - 1))  # an array index copies, even if it is 0-D
        copies: NDArray[Scalar] = make_sliding_view(rows, self.size)[starts]
        return copies

    def select(self, index: WindowIndex) -> Windows:
        """Return the windows at `index`: a slice, an array of indices or a boolean mask."""
        selection = replace(self, ends=self.ends[index])
        for name in _ROW_ARRAY_NAMES:
            if name in vars(self):  # reuse the cached properties that do not depend on `ends`
                vars(selection)[name] = vars(self)[name]
        return selection

    @cached_property
    def x(self) -> NDArray[np.float32]:
        """The inputs, with shape (rows, features)."""
        return self._load_matrix("x", np.float32)

    @cached_property
    def explanation(self) -> NDArray[np.bool_]:
        """The masks, with shape (rows, features). An unknown mask is all false."""
        return self._load_matrix("explanation", np.bool_)

    @cached_property
    def y(self) -> NDArray[np.int64]:
        """The label of every row."""
        return np.asarray(self._read_column("y").to_numpy())

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """1 for every window that contains a positive row, and 0 for the others."""
        return self._contains_any(self.y != 0).astype(np.int64)

    @cached_property
    def annotated(self) -> NDArray[np.bool_]:
        """Whether the masks of all rows in every window are known."""
        return ~self._contains_any(~self._read_column("annotated").to_numpy())

    @cached_property
    def ids(self) -> NDArray[np.object_]:
        """The id of every window's last row."""
        return self._take_strings("id", self.ends)

    @cached_property
    def groups(self) -> NDArray[np.object_]:
        return self._take_strings("group", self.ends)

    @cached_property
    def domains(self) -> NDArray[np.object_]:
        return self._take_strings("domain", self.ends)

    @cached_property
    def events(self) -> NDArray[np.object_]:
        """The event of every window's last positive row, or None."""
        return self._take_strings("event", self._event_row_indices)

    @cached_property
    def _event_row_indices(self) -> NDArray[np.intp]:
        last_positive_indices = _find_last_true_indices(self.y != 0)[self.ends]
        return np.where(self.labels, last_positive_indices, self.ends)

    @cached_property
    def _string_columns(self) -> dict[str, pa.Array]:
        """The columns that `_take_strings` has read."""
        return {}

    def _contains_any(self, row_flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether every window contains a row whose flag is true."""
        return _find_last_true_indices(row_flags)[self.ends] > self.ends - self.size

    def _read_column(self, name: str) -> pa.ChunkedArray:
        return read_arrow_columns(self.dataset, [name])[name]

    def _take_strings(self, name: str, row_indices: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the values of a string column at `row_indices`. A scalar index gives a single value."""
        if name not in self._string_columns:
            column = self._read_column(name).combine_chunks()
            if name == "event":  # no event is stored as "" or, in format 1, as null
                column = pc.if_else(pc.equal(column, ""), None, column)
            self._string_columns[name] = column
        values = self._string_columns[name].take(np.ravel(row_indices))
        strings: NDArray[np.object_] = values.to_numpy(zero_copy_only=False).reshape(np.shape(row_indices))[()]
        return strings

    def _load_matrix[Scalar: np.generic](self, name: str, dtype: type[Scalar]) -> NDArray[Scalar]:
        def iter_blocks() -> Iterator[NDArray[np.generic]]:
            return map(to_matrix, self._read_column(name).chunks)

        schema = self.dataset.schema if isinstance(self.dataset, pa.Table) else self.dataset.data.schema
        feature_count = schema.field(name).type.list_size
        if self.shared:
            shape = (len(self.dataset), feature_count)
            return load_cached_array(make_cache_key(self.dataset, name), shape, dtype, iter_blocks)
        return np.concatenate([np.empty((0, feature_count), dtype), *iter_blocks()], dtype=dtype)


def windows(
    dataset: _Dataset, size: int, stride: int = 1, unannotated: bool = False, *, shared: bool = False
) -> Windows:
    """Return the windows of `size` consecutive rows within each segment of a series.

    A window is positive if any of its rows is, and has the id of its last row. It never spans rows that a filter
    removed.

    Args:
        dataset: One split of a series config, or several splits concatenated. Unless `shared`, it may also be an
            Arrow table of their rows.
        size: The number of rows in a window.
        stride: The number of rows between the starts of consecutive windows.
        unannotated: Include the windows that contain a row whose mask is unknown.
        shared: Memory-map the row arrays from a cache file, which later runs and other processes reuse.

    Returns:
        The windows, in row order.

    Raises:
        InvalidInputError: If `size` or `stride` is less than 1, or `dataset` is not one split of a series.

    Example:
        >>> test_windows = hub_datasets.windows(hub_datasets.load("demo")["test"], size=100, stride=10)
        >>> batch = test_windows[:8]
        >>> batch["x"].shape
        (8, 100, 10)
    """
    if size < 1 or stride < 1:
        raise InvalidInputError(f"`size` and `stride` must be at least 1, got {size} and {stride}")
    if isinstance(dataset, dict):
        raise InvalidInputError(f"`dataset` must be one split, got a dict of {', '.join(dataset)}")

    window_starts = compute_run_offsets(dataset) - (size - 1)  # of the window that ends at every row
    ends = np.flatnonzero((window_starts >= 0) & (window_starts % stride == 0))
    all_windows = Windows(dataset, size, ends, shared)
    return all_windows if unannotated else all_windows.select(all_windows.annotated)


def make_sliding_view[Scalar: np.generic](rows: NDArray[Scalar], size: int) -> NDArray[Scalar]:
    """Return a read-only view whose entry `i` is `rows[i : i + size]`.

    Unlike `sliding_window_view`, it returns an empty view if there are fewer than `size` rows.
    """
    window_count = max(len(rows) - size + 1, 0)
    shape = (window_count, size, *rows.shape[1:])
    return as_strided(rows, shape, (rows.strides[0], *rows.strides), writeable=False)


def compute_run_offsets(dataset: _Dataset) -> NDArray[np.intp]:
    """Return the offset of every row in its run: a range of rows that are consecutive in one segment."""
    starts_run = find_run_starts(read_arrow_columns(dataset, ["segment", "id"]))
    return np.arange(len(starts_run)) - _find_last_true_indices(starts_run)


def _find_last_true_indices(flags: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return, for every index `i`, the largest index up to `i` whose flag is true, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))
