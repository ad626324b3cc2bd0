"""A series in the publisher's splits: recordings are joined again, and scaled by the publisher's training rows."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from datasets.table import MemoryMappedTable

from hub_datasets.modalities.series import POSITION_DIGITS, TIME_GAP_FACTOR, to_matrix
from hub_datasets.storage.cache import ensure_cached_file, hash_text
from hub_datasets.storage.manifest import SPLITS, Manifest, Split

type _RowIndices = NDArray[np.intp]

_VIEW_VERSION = 1  # increment it when the content of the cached files changes
_BATCH_CELLS = 1 << 21
_TRAINING_ROWS_PER_VALIDATION_ROW = 8  # the stored splits' ratio, 70:10
_FLOAT32_MAX = np.finfo(np.float32).max


@dataclass(frozen=True, kw_only=True)
class _DomainPlan:
    """The stored rows of each split of one domain, in time order, and the map `(x - offset) * factor` of their `x`."""

    row_indices: dict[Split, _RowIndices]
    offset: NDArray[np.float64] | None = None
    factor: NDArray[np.float64] | None = None


def restore_recordings(
    rows: pa.Table, split_indices: NDArray[np.int64], manifest: Manifest
) -> dict[Split, MemoryMappedTable]:
    """Return the publisher's splits that have rows, memory-mapped from the cache.

    Args:
        rows: The rows of all stored splits.
        split_indices: The publisher's split of each row, as an index in `SPLITS`.
        manifest: The config's manifest.
    """

    @functools.cache
    def make_plans() -> tuple[list[_DomainPlan], NDArray[np.int64]]:
        # Segments are numbered by domain, recording and time, across all stored splits.
        order = np.argsort(rows["segment"].to_numpy(), kind="stable")
        return list(_plan_domains(rows, order, split_indices, manifest)), _join_segments(rows, order)

    def write_split(split: Split, path: Path) -> None:
        plans, segments = make_plans()
        with pa.ipc.new_stream(str(path), rows.schema) as writer:
            for plan in plans:
                for indices in _split_into_batches(plan.row_indices[split], manifest):
                    batch = _replace_column(_take_ranges(rows, indices), "segment", pa.array(segments[indices]))
                    writer.write_table(_rescale_inputs(batch, plan))

    tables = {}
    for split in SPLITS:
        key = hash_text(f"source {_VIEW_VERSION} {split} {manifest.digest}")
        path = ensure_cached_file(f"{key}.arrow", functools.partial(write_split, split))
        tables[split] = MemoryMappedTable.from_file(str(path))
    return {split: table for split, table in tables.items() if len(table)}


def _plan_domains(
    rows: pa.Table, order: _RowIndices, split_indices: NDArray[np.int64], manifest: Manifest
) -> Iterator[_DomainPlan]:
    domains = pc.unique(rows["domain"])
    domain_codes = pc.index_in(rows["domain"], domains).to_numpy()
    has_validation = SPLITS.index("validation") in split_indices
    for indices in np.split(order, np.flatnonzero(np.diff(domain_codes[order])) + 1):
        row_indices = {split: indices[split_indices[indices] == index] for index, split in enumerate(SPLITS)}
        training_indices = row_indices["train"]
        if not has_validation:
            stop = len(training_indices) - len(training_indices) // _TRAINING_ROWS_PER_VALIDATION_ROW
            row_indices["train"] = training_indices[:stop]
            row_indices["validation"] = training_indices[stop:]
        if manifest.raw or "x" not in rows.column_names:
            yield _DomainPlan(row_indices=row_indices)
        else:
            domain = domains[domain_codes[indices[0]]].as_py()
            offset, factor = _fit_scaling(rows.select(["x"]), training_indices, manifest, domain)
            yield _DomainPlan(row_indices=row_indices, offset=offset, factor=factor)


def _fit_scaling(
    rows: pa.Table, training_indices: _RowIndices, manifest: Manifest, domain: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the offset and the factor that replace the stored scaling by that of the rows at `training_indices`.

    As in conversion, a sensor that is constant in those rows is only shifted, so it returns to its original unit, and a
    domain without such rows is unscaled.
    """
    feature_count = len(manifest.feature_names)
    statistics = manifest.scaling.get(domain, {"min": [None] * feature_count, "max": [None] * feature_count})
    stored_minimum = np.nan_to_num(np.array(statistics["min"], float))
    stored_maximum = np.nan_to_num(np.array(statistics["max"], float))
    stored_range = np.where(stored_maximum > stored_minimum, stored_maximum - stored_minimum, 1)
    if not len(training_indices):
        return -stored_minimum / stored_range, stored_range

    minimum = np.full(feature_count, np.inf)
    maximum = np.full(feature_count, -np.inf)
    for indices in _split_into_batches(training_indices, manifest):
        x = to_matrix(_take_ranges(rows, indices)["x"].chunk(0))
        minimum = np.minimum(minimum, x.min(axis=0))
        maximum = np.maximum(maximum, x.max(axis=0))
    return minimum, np.divide(1, maximum - minimum, out=stored_range, where=maximum > minimum)


def _rescale_inputs(batch: pa.Table, plan: _DomainPlan) -> pa.Table:
    if plan.offset is None or plan.factor is None:
        return batch
    x = (to_matrix(batch["x"].chunk(0)) - plan.offset) * plan.factor
    values = x.clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)
    return _replace_column(batch, "x", pa.FixedSizeListArray.from_arrays(values.ravel(), type=batch["x"].type))


def _join_segments(rows: pa.Table, order: _RowIndices) -> NDArray[np.int64]:
    """Return a `segment` for each row that changes only between recordings and at time gaps, not between groups."""
    starts = np.flatnonzero(np.diff(rows["segment"].to_numpy()[order], prepend=-1))
    stops = np.append(starts[1:], len(order))
    first_rows = rows.select(["id", "group"]).take(order[starts])
    recordings = pc.utf8_slice_codeunits(first_rows["id"], 0, -POSITION_DIGITS).to_numpy()
    groups = first_rows["group"].to_numpy()
    continues_recording = np.append(False, recordings[1:] == recordings[:-1])
    # Within a group, only a time gap starts a segment. Between two groups, the timestamps must tell.
    is_joined = continues_recording & np.append(False, groups[1:] != groups[:-1])

    times = _read_times(rows["timestamp"])[order]
    for first, stop in pairwise([*np.flatnonzero(~continues_recording), len(starts)]):
        if is_joined[first:stop].any():
            recording_times = times[starts[first] : stops[stop - 1]]
            is_joined[first + 1 : stop] &= ~_find_time_gaps(recording_times, starts[first + 1 : stop] - starts[first])

    segments = np.empty(len(order), np.int64)
    segments[order] = np.repeat(np.cumsum(~is_joined) - 1, stops - starts)
    return segments


def _read_times(timestamps: pa.ChunkedArray) -> NDArray[np.int64]:
    """Return the timestamps in microseconds, with 0 for a row that has none."""
    if pa.types.is_string(timestamps.type):
        timestamps = pc.if_else(pc.equal(timestamps, ""), None, timestamps).cast(pa.timestamp("us"))
    return np.asarray(timestamps.cast(pa.int64()).fill_null(0).to_numpy())


def _find_time_gaps(times: NDArray[np.int64], segment_starts: _RowIndices) -> NDArray[np.bool_]:
    """Return whether a gap precedes each of a recording's `segment_starts`.

    A gap is also longer than every step within a segment, since the user may have allowed longer steps.
    """
    steps = np.diff(times)
    positive_steps = steps[steps > 0]
    median_step = np.median(positive_steps) if len(positive_steps) else 0
    max_step = max(float(TIME_GAP_FACTOR * median_step), int(np.delete(steps, segment_starts - 1).max(initial=0)))
    return np.asarray(steps[segment_starts - 1] > max_step)


def _split_into_batches(indices: _RowIndices, manifest: Manifest) -> Iterator[_RowIndices]:
    batch_size = max(1, _BATCH_CELLS // len(manifest.feature_names))
    for start in range(0, len(indices), batch_size):
        yield indices[start : start + batch_size]


def _take_ranges(rows: pa.Table, indices: _RowIndices) -> pa.Table:
    """Copy the rows at mostly consecutive `indices` into one chunk. `Table.take` would first copy all of `rows`."""
    ranges = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return pa.concat_tables([rows.slice(indices[0], len(indices)) for indices in ranges]).combine_chunks()


def _replace_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    index = table.schema.get_field_index(name)
    return table.set_column(index, table.schema.field(index), values)
