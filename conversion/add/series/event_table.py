"""Reading of a user's table of events."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import pyarrow as pa

from conversion.add.series.columns import name_unnamed_columns
from conversion.add.series.options import SeriesOptions, TimeOptions
from conversion.add.series.timezones import convert_to_utc
from conversion.formats.events import parse_targets
from conversion.tables import Table, contains_any_column, normalize_column_name, open_table
from conversion.tables.times import DateOrder, ParsedTimes, Timestamps, matches_time_format, parse_times
from hub_datasets.errors import InvalidInputError

_START_NAMES = ("start", "start time", "begin", "from")
_END_NAMES = ("end", "end time", "stop", "to")
_TARGET_NAMES = ("targets", "target", "sensors", "sensor")
_ID_NAMES = ("id", "event", "event id", "name")
_SECONDS = re.compile(r"\d{1,10}([.,]\d*)?")
_LAST_INSTANT_OF_DAY = np.timedelta64(1, "D") - np.timedelta64(1, "us")


@dataclass(frozen=True, kw_only=True)
class EventTable:
    """The events as they are written, in the order of their rows.

    Attributes:
        table: The header.
        cells: The text of each column.
        locations: Each event's file and row.
        ids: Each event's id, or "".
        start_column: The column of the start times.
        end_column: The column of the end times.
        target_columns: The columns of the targets.
        overflow_columns: The unnamed columns on their right, which may hold more targets or a remark.
        starts: The start times.
        ends: The inclusive end times.
    """

    table: Table
    cells: dict[str, list[str]]
    locations: list[str]
    ids: list[str]
    start_column: str
    end_column: str
    target_columns: list[str]
    overflow_columns: list[str]
    starts: ParsedTimes
    ends: ParsedTimes

    @property
    def has_dates_only(self) -> bool:
        return not self.starts.has_clock and not self.ends.has_clock

    def resolve_times(self, order: DateOrder, options: TimeOptions) -> tuple[Timestamps, Timestamps]:
        """Return the start and end times, on the time axis of `resolve_row_times`."""
        starts = self.starts.candidates[order]
        ends = self.ends.candidates[order]
        if self.has_dates_only:
            ends = ends + _LAST_INSTANT_OF_DAY

        def convert_local_times(times: Timestamps, column: ParsedTimes) -> Timestamps:
            if not options.timezone or column.zone != "none":
                return times
            return convert_to_utc(
                times,
                options.timezone,
                repeated_hour=options.repeated_hour,
                series_indices=None,
                format_location=self.locations.__getitem__,
            )

        return convert_local_times(starts, self.starts), convert_local_times(ends, self.ends)

    def parse_targets(self, sensors: Sequence[str]) -> list[tuple[int, ...]]:
        """Return each event's sensor indices.

        A spreadsheet whose delimiter is the semicolon spreads "flow;level" over the overflow columns.
        """
        columns = [self.cells[name] for name in (*self.target_columns, *self.overflow_columns)]
        rows = list(zip(*columns, strict=True))
        targets_by_row = {}
        for row, location in zip(rows, self.locations, strict=True):
            if row not in targets_by_row:
                overflow_cells = row[len(self.target_columns) :]
                cells = [*row[: len(self.target_columns)]]
                cells.extend(cell for cell in overflow_cells if contains_any_column(sensors, [cell]))
                targets = {target for cell in cells for target in parse_targets(cell, sensors, location)}
                targets_by_row[row] = tuple(sorted(targets))
        return [targets_by_row[row] for row in rows]


def read_event_table(source: object, options: SeriesOptions, row_times: ParsedTimes) -> EventTable:
    """Read a file, a DataFrame or a list of dicts. `row_times` are those of the first table of readings."""
    names = options.events
    expected_columns = [names.targets] if names.targets else _TARGET_NAMES[:2]
    table, unnamed_columns = name_unnamed_columns(open_table(source, expected_columns, encoding=options.cells.encoding))
    if not isinstance(source, str | PathLike):
        table = replace(table, name="the events")
    start_column = table.select_column(names.start, *_START_NAMES) or table.require_column(_START_NAMES[0])
    end_column = table.select_column(names.end, *_END_NAMES) or table.require_column(_END_NAMES[0])
    target_columns = _find_target_columns(table, names.targets)
    following_columns = table.names[table.names.index(target_columns[-1]) :]

    cells, row_numbers = table.read_text()
    if not row_numbers:
        raise InvalidInputError(f"{table.name} has no events below its header")
    locations = [table.format_location(number) for number in row_numbers]
    id_column = table.find_column(*_ID_NAMES)
    ids = cells[id_column] if id_column else [""] * len(locations)
    time_format = _select_time_format(cells[start_column][0], options.times.time_format, row_times)
    return EventTable(
        table=table,
        cells=cells,
        locations=locations,
        ids=[event_id.strip().replace(";", ",") for event_id in ids],  # ";" joins the ids of overlapping events
        start_column=start_column,
        end_column=end_column,
        target_columns=target_columns,
        overflow_columns=[name for name in following_columns if name in unnamed_columns],
        starts=parse_times([pa.array(cells[start_column])], locations.__getitem__, time_format),
        ends=parse_times([pa.array(cells[end_column])], locations.__getitem__, time_format),
    )


def _select_time_format(first_cell: str, requested_format: str | None, row_times: ParsedTimes) -> str | None:
    """Return the format of the events' times, or None to infer it: another program may have written them."""
    if requested_format and matches_time_format(first_cell, requested_format):
        return requested_format
    # Next to readings that count steps or seconds, a few such numbers are not serial days or compact times.
    if row_times.description == "seconds" and _SECONDS.fullmatch(first_cell.strip()):
        return "seconds"
    return None


def _find_target_columns(table: Table, name: str | None) -> list[str]:
    """Return the column of the targets, and those that continue it, such as "target 2"."""
    name = name or table.find_column(*_TARGET_NAMES)
    names = [name] if name else _TARGET_NAMES
    stems = set(map(_strip_numbering, names))
    return [column for column in table.names if _strip_numbering(column) in stems] or [table.require_column(names[0])]


def _strip_numbering(name: str) -> str:
    return normalize_column_name(name).rstrip("s0123456789.")
