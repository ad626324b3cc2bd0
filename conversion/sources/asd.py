"""Reader for the Application Server Dataset: three pickled arrays and one interval file for each server."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversion.formats.anomaly_intervals import (
    annotate_rows,
    make_feature_names,
    read_anomaly_intervals,
    validate_labels,
)
from conversion.formats.pickled_arrays import read_pickled_array
from conversion.parsed import Chunk, Parsed
from conversion.sources.lookup import find_source_files
from conversion.splits import compute_group_ranges
from hub_datasets.catalog import Config
from hub_datasets.catalog.asd import ASD_SERVERS
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.series import POSITION_DIGITS

_FEATURE_COUNT = 19
_TEST_FILE_SUFFIXES = ("_test.pkl", "_test_label.pkl", ".txt")  # inputs, labels and masks


class _TestBlock(NamedTuple):
    chunk: Chunk
    event_bounds: tuple[int, int] | None  # the first and the last positive row, as indices in the recording


def read_asd(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[Chunk]]:
    """Read the servers in `source`, with one domain for each server."""
    if (source / "data").is_dir():
        source /= "data"
    paths = find_source_files(config, source)
    training_chunks = []
    test_blocks: list[_TestBlock] = []
    for server in ASD_SERVERS:
        if training_path := paths.get(f"{server}_train.pkl"):
            x = _read_inputs(training_path)
            training_chunks.append(Chunk(x, np.zeros(len(x), bool), domain=server, source_split="train"))
        test_names = [server + suffix for suffix in _TEST_FILE_SUFFIXES]
        missing_names = [name for name in test_names if name not in paths]
        if not missing_names:
            test_blocks.extend(_read_test_blocks(server, *(paths[name] for name in test_names)))
        elif len(missing_names) < len(test_names):
            raise InvalidInputError(f"{source}: {missing_names[0]} is missing: test rows need their labels and masks")
    chunks = [*training_chunks, *_group_simultaneous_events(test_blocks)]
    return [Parsed(config, chunks, feature_names=make_feature_names(_FEATURE_COUNT), files=list(paths.values()))]


def _read_inputs(path: Path) -> NDArray[np.float64]:
    x = read_pickled_array(path)
    if x.ndim != 2 or x.shape[1] != _FEATURE_COUNT:
        raise InvalidInputError(f"{path}: expected the shape (rows, {_FEATURE_COUNT}), got {x.shape}")
    return x.astype(np.float64)


def _read_test_blocks(server: str, inputs_path: Path, labels_path: Path, intervals_path: Path) -> Iterator[_TestBlock]:
    """Split a server's test recording into the usual groups: events with their margins, and the other rows."""
    x = _read_inputs(inputs_path)
    y = read_pickled_array(labels_path).ravel()
    validate_labels(y, len(x), labels_path, inputs_path)
    intervals = read_anomaly_intervals(intervals_path, len(x), _FEATURE_COUNT, includes_end=True)
    masks, event_ids = annotate_rows(intervals, y, _FEATURE_COUNT, server)
    for start, stop in compute_group_ranges(y == 1):
        rows = slice(start, stop)
        chunk = Chunk(
            x[rows],
            y[rows],
            domain=server,
            source_split="test",
            explanation=masks[rows],
            event=event_ids[rows],
            group=f"{server}/test/{start:0{POSITION_DIGITS}d}",
        )
        positive_rows = start + np.flatnonzero(y[rows])
        yield _TestBlock(chunk, (int(positive_rows[0]), int(positive_rows[-1])) if positive_rows.size else None)


def _group_simultaneous_events(blocks: Sequence[_TestBlock]) -> Iterator[Chunk]:
    """Put the events that overlap in time in one group, since the servers share a clock and their incidents."""
    groups_by_bounds = {}
    group_start = 0
    group_end = -1
    for first_row, last_row in sorted(block.event_bounds for block in blocks if block.event_bounds):
        if first_row > group_end:
            group_start = first_row
        group_end = max(group_end, last_row)
        groups_by_bounds[first_row, last_row] = f"incident/{group_start:0{POSITION_DIGITS}d}"
    for chunk, event_bounds in blocks:
        yield replace(chunk, group=groups_by_bounds[event_bounds]) if event_bounds else chunk
