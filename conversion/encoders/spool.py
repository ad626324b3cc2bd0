"""Temporary storage of a series on disk while it is split. Only the labels, one byte for each row, stay in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from conversion.parsed import Chunk, Parsed
from conversion.splits import SplitName
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.series import TIME_GAP_FACTOR


class ChunkPart(NamedTuple):
    """Consecutive rows of a chunk that belong to one recording."""

    recording: str
    group: str | None
    source_split: str | None
    split: SplitName | None
    row_count: int


@dataclass(frozen=True, kw_only=True)
class PackedChunk(Chunk):
    """A chunk with rows of several recordings of one domain, so that a short recording needs no file of its own.

    Attributes:
        parts: The consecutive parts, which replace the chunk's own `recording`, `group` and splits.
        gap_rows: The ascending indices of the rows that follow a time gap. The reader has validated the time order.
    """

    parts: Sequence[ChunkPart]
    gap_rows: list[int]


@dataclass(kw_only=True, eq=False)
class SpooledChunk:
    """A chunk whose inputs and annotations are on disk."""

    domain: str
    labels: NDArray[np.bool_]
    read_x: Callable[[], NDArray[np.floating]]
    annotations_path: Path
    is_packed: bool
    gap_rows: list[int] = field(default_factory=list)  # the ascending indices of the rows that follow a time gap

    def read_annotations(self) -> pa.Table:
        """Read the columns `y`, `explanation`, `annotated`, `timestamp` and `event`."""
        return pa.ipc.open_file(pa.memory_map(str(self.annotations_path))).read_all()

    def read_timestamps(self) -> NDArray[np.int64]:
        """Read the timestamps in microseconds. The array is empty if the chunk has none."""
        return np.asarray(self.read_annotations()["timestamp"].drop_null().cast(pa.int64()).to_numpy())


class RecordingPart(NamedTuple):
    """The rows of a recording that are in one chunk."""

    chunk: SpooledChunk
    start: int  # within the chunk
    stop: int
    group: str | None
    split: SplitName | None


@dataclass(kw_only=True, slots=True)
class Recording:
    """The spooled parts of one file or run, in time order."""

    name: str
    domain: str
    source_split: str | None
    first_timestamp: int  # 0 if it has no timestamps
    parts: list[RecordingPart] = field(default_factory=list)


def spool_recordings(parsed: Parsed[Chunk], temporary_directory: Path) -> list[Recording]:
    """Validate the chunks and write them to disk. The recordings are sorted by domain, then by first timestamp."""
    recordings: dict[str, Recording] = {}
    unpacked_chunks = defaultdict(list)  # by recording name
    feature_count = len(parsed.feature_names)
    cleared_mask_count = 0
    for index, chunk in enumerate(parsed.samples):
        if not len(chunk.y):
            continue
        name = _format_recording_name(chunk.domain, chunk.recording or chunk.source_split)
        _validate_chunk(chunk, name, feature_count)
        spooled_chunk = _spool_chunk(chunk, feature_count, temporary_directory / f"chunk-{index}.arrow")
        if chunk.explanation is not None:
            cleared_mask_count += int(np.count_nonzero(chunk.explanation.any(axis=1) & ~spooled_chunk.labels))
        if isinstance(chunk, PackedChunk):
            spooled_chunk.gap_rows = chunk.gap_rows
        else:
            unpacked_chunks[name].append(spooled_chunk)
        _append_parts(chunk, spooled_chunk, recordings)

    for name, chunks in unpacked_chunks.items():
        _mark_time_gaps(chunks, name)
    if cleared_mask_count:
        parsed.notes.append(
            f"{cleared_mask_count:,} rows lie inside an annotation but are labelled normal, so have an empty mask."
        )
    return sorted(recordings.values(), key=attrgetter("domain", "first_timestamp"))


def _format_recording_name(domain: str, recording: str | None) -> str:
    return "/".join(filter(None, (domain, recording)))


def _spool_chunk(chunk: Chunk, feature_count: int, path: Path) -> SpooledChunk:
    labels = np.asarray(chunk.y, bool)
    annotations = _build_annotations(chunk, labels, feature_count)
    with pa.ipc.new_file(str(path), annotations.schema) as writer:
        writer.write_table(annotations)
    read_x = chunk.x if callable(chunk.x) else _spool_array(chunk.x, path.with_suffix(".bin"))
    return SpooledChunk(
        domain=chunk.domain,
        labels=labels,
        read_x=read_x,
        annotations_path=path,
        is_packed=isinstance(chunk, PackedChunk),
    )


def _list_parts(chunk: Chunk) -> Sequence[ChunkPart]:
    if isinstance(chunk, PackedChunk):
        return chunk.parts
    part = ChunkPart(
        recording=chunk.recording,
        group=chunk.group,
        source_split=chunk.source_split,
        split=chunk.split,
        row_count=len(chunk.y),
    )
    return [part]


def _append_parts(chunk: Chunk, spooled_chunk: SpooledChunk, recordings: dict[str, Recording]) -> None:
    """Append each part of `chunk` to its recording, which is created if it is new."""
    timestamps = spooled_chunk.read_timestamps()
    start = 0
    for part in _list_parts(chunk):
        name = _format_recording_name(chunk.domain, part.recording or part.source_split)
        if name not in recordings:
            first_timestamp = timestamps.item(start) if len(timestamps) else 0
            recordings[name] = Recording(
                name=name, domain=chunk.domain, source_split=part.source_split, first_timestamp=first_timestamp
            )
        recording = recordings[name]
        if recording.source_split != part.source_split:
            raise InvalidInputError(
                f"{name} is in two of the publisher's splits, {recording.source_split!r} and "
                f"{part.source_split!r}: use a different `recording` for each"
            )
        stop = start + part.row_count
        recording.parts.append(RecordingPart(spooled_chunk, start, stop, group=part.group, split=part.split))
        start = stop


def _mark_time_gaps(chunks: Sequence[SpooledChunk], recording_name: str) -> None:
    """Set the `gap_rows` of a recording's chunks, and validate that time never decreases."""
    max_step = TIME_GAP_FACTOR * _estimate_median_step(chunks)
    previous_timestamp = None
    for chunk in chunks:
        timestamps = chunk.read_timestamps()
        if not len(timestamps):
            continue
        steps = np.diff(timestamps, prepend=timestamps[0] if previous_timestamp is None else previous_timestamp)
        if (steps < 0).any():
            timestamp = timestamps[np.argmax(steps < 0)].astype("datetime64[us]")
            raise InvalidInputError(f"{recording_name}: time goes back at {timestamp}")
        chunk.gap_rows = np.flatnonzero(steps > max_step).tolist()
        previous_timestamp = timestamps[-1]


def _estimate_median_step(chunks: Sequence[SpooledChunk]) -> float:
    """Return the weighted median of the chunks' median positive steps, or infinity if there is none."""
    medians = []
    weights = []
    for chunk in chunks:
        steps = np.diff(chunk.read_timestamps())
        if np.any(steps > 0):
            medians.append(np.median(steps[steps > 0]))
            weights.append(len(steps))
    if not medians:
        return np.inf
    return float(np.quantile(medians, 0.5, weights=weights, method="inverted_cdf"))


def _spool_array(x: NDArray[np.floating], path: Path) -> Callable[[], NDArray[np.floating]]:
    """Write `x` to `path`, and return a function that memory-maps it and has no reference to `x`."""
    order: Literal["C", "F"] = "F" if x.flags.f_contiguous else "C"
    dtype = x.dtype
    shape = x.shape
    path.write_bytes(x.ravel(order).data)  # `np.save` would hide the errno of a failed write
    return lambda: np.memmap(path, dtype, "r", shape=shape, order=order)


def _validate_chunk(chunk: Chunk, recording_name: str, feature_count: int) -> None:
    expected_shape = (len(chunk.y), feature_count)
    for name, array in (("x", chunk.x), ("explanation", chunk.explanation)):
        if isinstance(array, np.ndarray) and array.shape != expected_shape:
            raise InvalidInputError(
                f"{recording_name}: `{name}` must have the shape {expected_shape}, got {array.shape}"
            )
    invalid_labels = chunk.y[(chunk.y != 0) & (chunk.y != 1)]
    if len(invalid_labels):
        raise InvalidInputError(f"{recording_name}: `y` must be 0 or 1, got {invalid_labels[0]}")
    if chunk.timestamp is not None and np.isnat(chunk.timestamp).any():
        raise InvalidInputError(f"{recording_name}: `timestamp` must have a time for every row, got NaT")


def _build_annotations(chunk: Chunk, labels: NDArray[np.bool_], feature_count: int) -> pa.Table:
    """Build the columns of `SpooledChunk.read_annotations`. A negative's mask is empty, and an unknown mask is null."""
    row_count = len(labels)
    if chunk.explanation is None:
        is_annotated = ~labels
        mask_bits = np.zeros((row_count * feature_count + 7) // 8, np.uint8)
    else:
        masks = np.logical_and(chunk.explanation, labels[:, None], order="C")
        is_annotated = ~labels | masks.any(axis=1)
        mask_bits = np.packbits(masks, bitorder="little")
    mask_values = pa.Array.from_buffers(pa.bool_(), row_count * feature_count, [None, pa.py_buffer(mask_bits)])
    timestamps = pa.nulls(row_count) if chunk.timestamp is None else pa.array(chunk.timestamp.astype("datetime64[us]"))
    events = pa.nulls(row_count) if chunk.event is None else pa.array(chunk.event)
    return pa.table(
        {
            "y": labels.astype(np.int64),
            "explanation": pa.FixedSizeListArray.from_arrays(mask_values, feature_count, mask=pa.array(~is_annotated)),
            "annotated": is_annotated,
            "timestamp": timestamps.cast(pa.timestamp("us")),
            "event": events.cast(pa.string()),
        }
    )
