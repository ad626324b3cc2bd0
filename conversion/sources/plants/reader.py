"""Reader for HAI, SWaT and WADI, driven by their declarations."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.archives import unpacked
from conversion.files import is_lfs_pointer
from conversion.formats.events import EventLabeler, read_labels
from conversion.messages import format_count, format_truncated_list
from conversion.parsed import Chunk, Parsed
from conversion.sources.plants.declarations import PLANTS, Plant, PlantFile, read_attacks, read_sensor_names
from conversion.tables import (
    TABLE_SUFFIXES,
    RowBatch,
    Table,
    contains_any_column,
    list_table_files,
    normalize_column_name,
    open_table,
)
from conversion.tables.times import parse_times
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

_HOUR = np.timedelta64(1, "h")
_TIME_TOLERANCE = _HOUR  # a time further outside a file's published range belongs to another release
_TIME_WITHOUT_HOUR = re.compile(r"\d\d?:\d\d([.,]\d+)?")


def read_plant(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[Chunk]]:
    """Read a plant's files from a table, a directory or an archive. A missing file makes the config partial."""
    plant = PLANTS[config.name]
    if not source.name.lower().endswith(TABLE_SUFFIXES):
        source = unpacked(source, temporary_directory, config)
    paths = _find_files(config, plant, source)
    parsed: Parsed[Chunk] = Parsed(config, (), feature_names=read_sensor_names(plant), files=list(paths.values()))
    for file in plant.files:
        if file.fallback in paths:
            row_count = config.expected["rows"] - file.row_count + file.fallback.row_count
            parsed.config = replace(config, expected={**config.expected, "rows": row_count})
            parsed.notes.append(
                f"{file.fallback.stem} stands in for {file.stem}, so a whole copy has {row_count:,} rows."
            )
        elif file not in paths:
            parsed.partial = True
            parsed.notes.append(f"{file.stem} is missing.")
    parsed.samples = _iter_chunks(plant, paths, parsed)
    return [parsed]


def _find_files(config: Config, plant: Plant, source: Path) -> dict[PlantFile, Path]:
    """Find the publisher's files at any depth below `source`, in any table format."""
    candidates = [source] if source.is_file() else list_table_files(source)
    candidates = [path for path in candidates if plant.release_directory in path.parts] or candidates
    paths = {}
    for file in plant.files:
        for version in filter(None, (file, file.fallback)):
            copies = [path for path in candidates if _normalize_stem(path) == normalize_column_name(version.stem)]
            if len({path.parent for path in copies}) > 1:
                copy_names = format_truncated_list(map(str, copies))
                raise InvalidInputError(
                    f"{version.stem} is in several directories: {copy_names}. Pass one as --source."
                )
            if copies:
                paths[version] = min(copies, key=_get_format_rank)
                break
    if not paths:
        _reject_other_release(config, plant, source, [_normalize_stem(path) for path in candidates])
        raise FileNotFoundError(f"{source} holds no file of {config.title}. {config.access}")
    return paths


def _normalize_stem(path: Path) -> str:
    return normalize_column_name(path.name.partition(".")[0])


def _get_format_rank(path: Path) -> int:
    """Return the index of the file's suffix in `TABLE_SUFFIXES`, where the fastest format is first."""
    indices = (index for index, suffix in enumerate(TABLE_SUFFIXES) if path.name.lower().endswith(suffix))
    return next(indices, len(TABLE_SUFFIXES))


def _reject_other_release(config: Config, plant: Plant, path: Path, names: list[str]) -> None:
    """Raise `InvalidInputError` if one of the file or column `names` identifies another release."""
    for identifying_name, release in plant.other_releases.items():
        if contains_any_column(names, [identifying_name]):
            raise InvalidInputError(f"{path} is from another release, {release}; {config.name} is {config.title}")


def _iter_chunks(plant: Plant, paths: Mapping[PlantFile, Path], parsed: Parsed[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks of every file, then append the notes on the attacks to `parsed`."""
    attacks, disputed_ids = read_attacks(plant)
    labeler = EventLabeler(attacks, len(parsed.feature_names))
    for file, path in paths.items():
        yield from _iter_file_chunks(plant, file, path, labeler, parsed)
    parsed.notes.extend(labeler.make_disagreement_notes("attack"))
    disputed_row_counts = {
        attack.id: int(row_count)
        for attack, row_count in zip(attacks, labeler.positive_counts, strict=True)
        if attack.id in disputed_ids and row_count
    }
    if disputed_row_counts:
        parsed.notes.append(
            f"The targets of {format_count(len(disputed_row_counts), 'attack')} are disputed "
            f"({', '.join(disputed_row_counts)}; {sum(disputed_row_counts.values()):,} rows). "
            "Filter on `event` to leave them out."
        )


def _iter_file_chunks(
    plant: Plant, file: PlantFile, path: Path, labeler: EventLabeler, parsed: Parsed[Chunk]
) -> Iterator[Chunk]:
    """Yield the chunks of one file, then validate that each attack within its time range has a positive row."""
    table = _open_plant_table(plant, file, path, parsed)
    sensor_columns = [table.require_column(name) for name in parsed.feature_names]
    label_column = plant.label_column and table.find_column(plant.label_column)
    row_count = 0
    first_time = None
    last_time = None
    for batch in table.iter_batches(sensor_columns):
        timestamps = _read_timestamps(plant, file, batch)
        _validate_time_steps(batch, timestamps, last_time)
        if first_time is None:
            first_time = timestamps[0]
        last_time = timestamps[-1]
        row_count += len(batch)
        labels = read_labels(batch, label_column, plant.label_values) if label_column else None
        annotations = labeler.annotate_rows(timestamps, labels)
        yield Chunk(
            x=batch.to_matrix(sensor_columns),
            domain=plant.name,
            source_split=file.source_split,
            recording=file.stem,
            timestamp=timestamps,
            **annotations,
        )
    if first_time is None or last_time is None:
        raise InvalidInputError(f"{path} is truncated: it has no rows")

    if row_count < file.row_count:
        parsed.partial = True
        parsed.notes.append(
            f"{path.name} is truncated or a slice: it has {row_count:,} of {file.row_count:,} rows, "
            f"from {first_time.item()} to {last_time.item()}."
        )
    else:
        first_time, last_time = file.time_range
    for index in np.flatnonzero((labeler.ends >= first_time) & (labeler.starts <= last_time)).tolist():
        if labeler.events[index].id not in plant.unlabeled_attack_ids:
            labeler.require_positive_rows(index, str(path))


def _open_plant_table(plant: Plant, file: PlantFile, path: Path, parsed: Parsed[Chunk]) -> Table:
    """Open a file, and validate that it has the columns of this release."""
    config = parsed.config
    if is_lfs_pointer(path):
        raise InvalidInputError(f"{path} is a Git LFS pointer, not the data. {config.access}")
    table = open_table(path, plant.time_columns)
    # WADI A1 prefixes each column name with a Windows path.
    table = replace(table, columns=[name.rpartition("\\")[2].strip() for name in table.columns])
    _reject_other_release(config, plant, path, table.names)

    required_columns = [*plant.time_columns, *parsed.feature_names]
    if plant.label_column and file.has_labels:
        required_columns.append(plant.label_column)
    present_columns = set(map(normalize_column_name, table.names))
    missing_columns = [name for name in required_columns if normalize_column_name(name) not in present_columns]
    if missing_columns:
        raise InvalidInputError(
            f"{path} is another release than {config.title}, or edited: "
            f"it lacks {format_truncated_list(missing_columns)}"
        )
    return table


def _validate_time_steps(
    batch: RowBatch, timestamps: NDArray[np.datetime64], previous_time: np.datetime64 | None
) -> None:
    """Validate that time never decreases, and that it increases in half of the rows or more."""
    if previous_time is None:
        previous_time = timestamps[0] - _HOUR  # the first row of a file counts as an increase
    steps = np.diff(timestamps, prepend=previous_time).astype(np.int64)
    if (steps < 0).any():
        location = batch.format_location(int(np.argmax(steps < 0)))
        raise InvalidInputError(f"{location}: the time goes back, unlike in the publisher's file")
    if 2 * np.count_nonzero(steps) < len(steps):
        location = batch.format_location(int(steps.argmin()))
        raise InvalidInputError(f"{location}: the times have lost their seconds, as in a spreadsheet's export")


def _read_timestamps(plant: Plant, file: PlantFile, batch: RowBatch) -> NDArray[np.datetime64]:
    """Parse the times of `batch`, with the order of day and month that puts them in the file's published range."""
    first_time, last_time = file.time_range
    time_cells = [batch.cells[batch.table.require_column(name)] for name in plant.time_columns]
    if plant.counter_column and _TIME_WITHOUT_HOUR.fullmatch(str(time_cells[-1][0]).strip()):
        counter_column = batch.table.require_column(plant.counter_column)
        candidates = [_restore_timestamps(batch, counter_column, time_cells[-1], first_time)]
    else:
        candidates = list(parse_times(time_cells, batch.format_location).candidates.values())

    def find_outliers(timestamps: NDArray[np.datetime64]) -> NDArray[np.intp]:
        is_outside = (timestamps < first_time - _TIME_TOLERANCE) | (timestamps > last_time + _TIME_TOLERANCE)
        return np.flatnonzero(is_outside)

    timestamps = min(candidates, key=lambda candidate: len(find_outliers(candidate)))
    outliers = find_outliers(timestamps)
    if len(outliers):
        index = int(outliers[0])
        raise InvalidInputError(
            f"{batch.format_location(index)}: {timestamps[index].item()} is outside {file.stem}'s span, "
            f"{file.first_time} to {file.last_time}. The file is another release or misnamed."
        )
    return timestamps


def _restore_timestamps(
    batch: RowBatch, counter_column: str, time_cells: pa.Array, first_time: np.datetime64
) -> NDArray[np.datetime64]:
    """Compute times from the row counter, because those of WADI A2 lack the hour. Validate the minutes and seconds."""
    elapsed_seconds = np.nan_to_num(batch.to_matrix([counter_column])[:, 0]).astype(np.int64) - 1
    timestamps: NDArray[np.datetime64] = first_time + elapsed_seconds.astype("timedelta64[s]")
    completed_cells = pc.binary_join_element_wise("1970-01-01 00:", pc.utf8_trim_whitespace(time_cells), "")
    times_within_hour = next(iter(parse_times([completed_cells], batch.format_location).candidates.values()))
    mismatches = np.flatnonzero((timestamps - times_within_hour) % _HOUR)
    if mismatches.size:
        location = batch.format_location(int(mismatches[0]))
        raise InvalidInputError(f"{location}: the time has no hour, and {counter_column} does not fit its minutes")
    return timestamps
