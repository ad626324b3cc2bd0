"""Packing of the sorted rows into chunks for the series encoder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from conversion.add.series.rows import SeriesData, SeriesKey
from conversion.encoders.spool import ChunkPart, PackedChunk
from conversion.formats.events import ChunkAnnotations
from conversion.ranges import concatenate_ranges
from conversion.tables.times import Timestamps
from hub_datasets.storage.split_names import parse_split_name

DEFAULT_DOMAIN = "data"
_CHUNK_CELLS = 1 << 21


@dataclass(frozen=True, kw_only=True)
class ChunkSource:
    """The inputs of `iter_chunks`.

    Attributes:
        data: The rows.
        times: Each row's time, or None if no time is stored.
        sorted_rows: The row indices, sorted by series and time.
        follows_gap: For each of `sorted_rows`, whether a segment starts at it.
        annotate_rows: A function that returns the labels, masks and event ids of row indices.
        keeps_splits: Whether the keys' splits are final. Otherwise they only fill `source_split`.
    """

    data: SeriesData
    times: Timestamps | None
    sorted_rows: NDArray[np.intp]
    follows_gap: NDArray[np.bool_]
    annotate_rows: Callable[[NDArray[np.intp]], ChunkAnnotations]
    keeps_splits: bool


def iter_chunks(source: ChunkSource) -> Iterator[PackedChunk]:
    """Yield each domain's series by their first time, which is the order in which the encoder reads them."""
    data = source.data
    lengths = np.bincount(data.series_indices)
    starts = lengths.cumsum() - lengths
    first_times = np.zeros(len(starts)) if source.times is None else source.times[source.sorted_rows[starts]]
    chunk_rows = _CHUNK_CELLS // len(data.sensors)

    for domain, indices in groupby(range(len(data.keys)), key=lambda index: data.keys[index].domain):
        series_indices = np.fromiter(indices, np.intp)
        series_indices = series_indices[np.argsort(first_times[series_indices], kind="stable")]
        positions = concatenate_ranges(starts[series_indices], lengths[series_indices])
        for start in range(0, len(positions), chunk_rows):
            yield _make_chunk(source, domain or DEFAULT_DOMAIN, positions[start : start + chunk_rows])


def _make_chunk(source: ChunkSource, domain: str, positions: NDArray[np.int64]) -> PackedChunk:
    data = source.data
    rows = source.sorted_rows[positions]
    series_indices = data.series_indices[rows]
    part_starts = np.flatnonzero(np.diff(series_indices, prepend=-1))
    part_lengths = np.diff(part_starts, append=len(rows))
    parts = [
        _make_part(data.keys[series_index], domain, row_count, source.keeps_splits)
        for series_index, row_count in zip(series_indices[part_starts].tolist(), part_lengths.tolist(), strict=True)
    ]
    return PackedChunk(
        x=partial(data.read_x, rows),
        domain=domain,
        timestamp=None if source.times is None else source.times[rows],
        parts=parts,
        gap_rows=np.flatnonzero(source.follows_gap[positions]).tolist(),
        **source.annotate_rows(rows),
    )


def _make_part(key: SeriesKey, domain: str, row_count: int, keeps_split: bool) -> ChunkPart:
    recording = f"{key.split}/{key.group}" if key.split and key.group else key.group
    return ChunkPart(
        recording=recording,
        group=f"{domain}/{key.group}" if key.group else None,
        source_split=key.split or None,
        split=parse_split_name(key.split) if keeps_split else None,
        row_count=row_count,
    )
