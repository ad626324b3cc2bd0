"""The encoder of series: spool the chunks, group and split their rows, fit the scaling on `train`, and apply it."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.encoders.scaling import FeatureStatistics, compute_statistics, merge_statistics, scale_features
from conversion.encoders.spool import Recording, SpooledChunk, spool_recordings
from conversion.parsed import Chunk, Parsed
from conversion.ranges import concatenate_ranges
from conversion.splits import MAX_BLOCK_ROWS, GroupMember, SplitName, assign_splits, compute_group_ranges
from conversion.writer import THREAD_COUNT, ShardPlan
from hub_datasets.modalities import build_schema
from hub_datasets.modalities.series import POSITION_DIGITS, encode_metadata
from hub_datasets.storage.constant_events import ConstantEventFinder
from hub_datasets.storage.manifest import Manifest

_ROW_GROUP_CELLS = 1 << 21
_SHARD_CELLS = 1 << 24
_MIN_SHARD_COUNT = 12  # of a config with that many row groups, so that the writer threads have similar loads
_MIN_BATCH_CELLS = 1 << 17  # of a packed chunk, whose blocks can be short; each call to Arrow has a fixed cost


@dataclass(kw_only=True, slots=True)
class _Block:
    """Up to `MAX_BLOCK_ROWS` consecutive rows of one chunk and one group."""

    recording: Recording
    chunk: SpooledChunk
    rows: slice  # within the chunk
    first_position: int  # the index of the first row in the recording
    first_segment_id: int
    group: str
    split: SplitName | None  # the user's own assignment

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def to_group_member(self, test_splits: Sequence[str]) -> GroupMember:
        return GroupMember(
            group=self.group,
            domain=self.recording.domain,
            label=int(np.count_nonzero(self.chunk.labels[self.rows]) > 0),
            is_held_out=self.recording.source_split in test_splits,
            split=self.split,
        )


def plan_series_shards(parsed: Parsed[Chunk], draft: Manifest, temporary_directory: Path) -> ShardPlan:
    """Assign the rows to splits and shards. Unless `draft.raw`, each domain is scaled by its training rows."""
    recordings = spool_recordings(parsed, temporary_directory)
    blocks = list(_iter_blocks(recordings))
    members = (block.to_group_member(parsed.test_splits) for block in blocks)
    splits = assign_splits(members, allocate_test=not parsed.test_splits)
    blocks_by_split = defaultdict(list)
    for block in blocks:
        blocks_by_split[splits[block.group]].append(block)

    domains = sorted({recording.domain for recording in recordings})
    statistics_by_domain = {}
    if not draft.raw:
        statistics_by_domain = _compute_domain_statistics(blocks_by_split["train"])
        parsed.notes.extend(_make_scaling_notes(statistics_by_domain, domains, parsed.feature_names))

    schema = build_schema(draft)
    feature_count = len(parsed.feature_names)
    identity_statistics = FeatureStatistics.make_identity(feature_count)  # for a domain with no training rows
    constant_event_finder = ConstantEventFinder()

    def iter_row_groups(shard_blocks: Sequence[_Block]) -> Iterator[pa.Table]:
        for row_group_blocks in _pack_blocks(shard_blocks, _ROW_GROUP_CELLS // feature_count):
            tables = []
            for chunk, chunk_blocks in groupby(row_group_blocks, key=attrgetter("chunk")):
                annotations = chunk.read_annotations()
                for batch, x in _read_batches(chunk, chunk_blocks):
                    if not draft.raw:
                        x = scale_features(x, statistics_by_domain.get(chunk.domain, identity_statistics))
                    tables.append(_encode_batch(batch, x, annotations, schema))
            row_group = pa.concat_tables(tables)
            constant_event_finder.add_rows(row_group)
            yield row_group

    row_count = sum(map(len, blocks))
    shard_cells = min(max(row_count * feature_count // _MIN_SHARD_COUNT, _ROW_GROUP_CELLS), _SHARD_CELLS)
    return ShardPlan(
        shards={
            split: [iter_row_groups(shard) for shard in _divide_blocks(split_blocks, shard_cells // feature_count)]
            for split, split_blocks in blocks_by_split.items()
        },
        row_count=row_count,
        domains=domains,
        scaling={domain: statistics.to_dict() for domain, statistics in statistics_by_domain.items()},
        list_constant_events=lambda: constant_event_finder.list_events(draft.feature_names),
    )


def _iter_blocks(recordings: Sequence[Recording]) -> Iterator[_Block]:
    """Split the recordings at the boundaries of chunks and groups. A segment ends at each group and time gap."""
    segment_id = -1
    for recording in recordings:
        groups_by_start = _assign_groups(recording)
        group_starts = [*groups_by_start, sys.maxsize]
        position = 0
        for part in recording.parts:
            gap_rows = part.chunk.gap_rows
            start = part.start
            while start < part.stop:
                group_index = bisect_right(group_starts, position) - 1
                stop = min(part.stop, start + group_starts[group_index + 1] - position, start + MAX_BLOCK_ROWS)
                previous_gap_count = bisect_right(gap_rows, start)
                follows_gap = previous_gap_count > 0 and gap_rows[previous_gap_count - 1] == start
                if follows_gap or position in groups_by_start:
                    segment_id += 1
                yield _Block(
                    recording=recording,
                    chunk=part.chunk,
                    rows=slice(start, stop),
                    first_position=position,
                    first_segment_id=segment_id,
                    group=groups_by_start[group_starts[group_index]],
                    split=part.split,
                )
                segment_id += bisect_left(gap_rows, stop) - previous_gap_count
                position += stop - start
                start = stop


def _assign_groups(recording: Recording) -> dict[int, str]:
    """Map the first row of each group to its name: the user's name, or else the id of that row."""
    groups_by_start = {}
    position = 0
    previous_group = None
    for part in recording.parts:
        if part.group is None:
            return _group_around_events(recording)
        if part.group != previous_group:
            groups_by_start[position] = part.group
        previous_group = part.group
        position += part.stop - part.start
    return groups_by_start


def _group_around_events(recording: Recording) -> dict[int, str]:
    """Form groups around the events of a recording. No group crosses a boundary between the user's splits."""
    group_starts: list[int] = []
    position = 0
    for _, parts in groupby(recording.parts, key=attrgetter("split")):
        labels = np.concatenate([part.chunk.labels[part.start : part.stop] for part in parts])
        group_starts.extend(position + start for start, _ in compute_group_ranges(labels))
        position += len(labels)
    return {start: f"{recording.name}/{start:0{POSITION_DIGITS}d}" for start in group_starts}


def _pack_blocks(blocks: Iterable[_Block], min_row_count: int) -> Iterator[list[_Block]]:
    """Yield consecutive blocks as soon as they total `min_row_count` rows, and finally the remainder."""
    pending_blocks = []
    row_count = 0
    for block in blocks:
        pending_blocks.append(block)
        row_count += len(block)
        if row_count >= min_row_count:
            yield pending_blocks
            pending_blocks = []
            row_count = 0
    if pending_blocks:
        yield pending_blocks


def _divide_blocks(blocks: Sequence[_Block], target_row_count: int) -> Iterator[list[_Block]]:
    """Divide `blocks` into parts of similar sizes, which exceed `target_row_count` by less than one block."""
    row_count = sum(map(len, blocks))
    part_count = max(math.ceil(row_count / target_row_count), 1)
    return _pack_blocks(blocks, math.ceil(row_count / part_count))


def _read_batches(chunk: SpooledChunk, blocks: Iterable[_Block]) -> Iterator[tuple[list[_Block], NDArray[np.floating]]]:
    """Yield the `blocks` of `chunk` in batches, each with its inputs."""
    x = np.asarray(chunk.read_x())
    min_row_count = _MIN_BATCH_CELLS // x.shape[1] if chunk.is_packed else 1
    for batch in _pack_blocks(blocks, min_row_count):
        yield batch, x[batch[0].rows if len(batch) == 1 else _list_chunk_rows(batch)]


def _list_chunk_rows(blocks: Sequence[_Block]) -> NDArray[np.int64]:
    return concatenate_ranges([block.rows.start for block in blocks], [len(block) for block in blocks])


def _compute_domain_statistics(blocks: Sequence[_Block]) -> dict[str, FeatureStatistics]:
    def compute_chunk_statistics(chunk: SpooledChunk) -> FeatureStatistics:
        return merge_statistics(compute_statistics(x) for _, x in _read_batches(chunk, blocks_by_chunk[chunk]))

    blocks_by_chunk = defaultdict(list)
    for block in blocks:
        blocks_by_chunk[block.chunk].append(block)
    statistics_by_domain = defaultdict(list)
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        chunk_statistics = executor.map(compute_chunk_statistics, blocks_by_chunk)
        for chunk, statistics in zip(blocks_by_chunk, chunk_statistics, strict=True):
            statistics_by_domain[chunk.domain].append(statistics)
    return {domain: merge_statistics(statistics) for domain, statistics in statistics_by_domain.items()}


def _make_scaling_notes(
    statistics_by_domain: Mapping[str, FeatureStatistics], domains: Sequence[str], feature_names: Sequence[str]
) -> Iterator[str]:
    for domain in domains:
        if domain not in statistics_by_domain:
            yield f"{domain} has no training rows to scale by, so its values are unscaled and missing ones are 0."
            continue
        counts = statistics_by_domain[domain].count
        empty_features = [name for name, count in zip(feature_names, counts, strict=True) if not count]
        if empty_features:
            yield f"Empty in the training rows of {domain}, so 0 throughout: {', '.join(empty_features)}."


@np.errstate(over="ignore")  # a raw value beyond the range of float32 becomes infinite
def _encode_batch(
    blocks: Sequence[_Block], x: NDArray[np.floating], annotations: pa.Table, schema: pa.Schema
) -> pa.Table:
    """Build the stored rows of `blocks`, from their inputs `x` and the `annotations` of their chunk."""
    lengths = [len(block) for block in blocks]
    block_indices = np.repeat(np.arange(len(blocks)), lengths)
    chunk_rows = _list_chunk_rows(blocks)
    annotations = annotations[blocks[0].rows] if len(blocks) == 1 else annotations.take(chunk_rows)

    def repeat_strings(values: Iterable[str | None]) -> pa.Array:
        return pa.array(values, pa.string()).take(block_indices)

    positions = concatenate_ranges([block.first_position for block in blocks], lengths)
    padded_positions = pc.ascii_lpad(pa.array(positions).cast(pa.string()), POSITION_DIGITS, "0")
    recording_names = repeat_strings(block.recording.name for block in blocks)

    chunk_gaps = blocks[0].chunk.gap_rows
    gap_rows = chunk_gaps[bisect_left(chunk_gaps, chunk_rows.min()) : bisect_right(chunk_gaps, chunk_rows.max())]
    segment_offsets = [block.first_segment_id - bisect_right(gap_rows, block.rows.start) for block in blocks]
    columns = {
        "x": pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(x, np.float32).ravel(), x.shape[1]),
        "id": pc.binary_join_element_wise(recording_names, padded_positions, "/"),
        "segment": np.repeat(segment_offsets, lengths) + np.searchsorted(gap_rows, chunk_rows, side="right"),
        "group": repeat_strings(block.group for block in blocks),
        "domain": repeat_strings(block.recording.domain for block in blocks),
        "source_split": repeat_strings(block.recording.source_split for block in blocks),
        **{name: annotations[name] for name in annotations.column_names},
    }
    return pa.table(encode_metadata(pa.table(columns)).select(schema.names).columns, schema=schema)
