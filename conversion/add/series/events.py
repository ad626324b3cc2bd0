"""The join of events to the rows that they cover, in time that grows with the rows and events, not their product."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from conversion.add.series.event_table import EventTable
from conversion.add.series.options import SeriesOptions
from conversion.add.series.rows import SeriesData, SeriesKey
from conversion.formats.events import Event, EventLabeler
from conversion.tables import normalize_column_name
from conversion.tables.times import DateOrder, Timestamps
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name


@dataclass(frozen=True)
class JoinedEvents:
    labeler: EventLabeler  # with the events in time order
    event_rows: dict[int, NDArray[np.intp]]  # by event index


def join_events(
    table: EventTable, data: SeriesData, times: Timestamps, order: DateOrder, options: SeriesOptions
) -> JoinedEvents:
    """Find the rows of each event.

    Raises:
        InvalidInputError: An event ends before it starts, covers no row, or covers several series at the same time.
    """
    starts, ends = table.resolve_times(order, options.times)
    reversed_events = np.flatnonzero(ends < starts)
    if reversed_events.size:
        raise InvalidInputError(f"{table.locations[reversed_events[0]]}: the event ends before it starts")

    table_indices = np.lexsort((ends, starts)).tolist()
    names = [table.ids[index] or str(number) for number, index in enumerate(table_indices, 1)]
    ids = _number_repeated_names(
        names, list(zip(starts[table_indices].tolist(), ends[table_indices].tolist(), strict=True))
    )
    targets = table.parse_targets(data.sensors)
    events = [
        Event(event_id, starts[index], ends[index], targets[index], location=f"{table.locations[index]}: the event")
        for event_id, index in zip(ids, table_indices, strict=True)
    ]
    labeler = EventLabeler(events, len(data.sensors))

    scopes = _read_scopes(table, data.keys, options)
    row_index = _RowIndex(data, times)
    event_rows = {}
    for event_index, event in enumerate(events):
        rows = row_index.find_rows(scopes[table_indices[event_index]], event.start, event.end)
        if not len(rows):
            labeler.require_positive_rows(event_index, _describe_source(data, times, event))
        if len(data.keys) > 1 and _has_concurrent_series(data.series_indices[rows], times[rows]):
            columns = " or ".join(map(repr, _get_scope_columns(data.keys, options).values()))
            raise InvalidInputError(f"{event.location} fits several series at once: say which in a column {columns}")
        event_rows[event_index] = rows
    return JoinedEvents(labeler, event_rows)


def _number_repeated_names(names: Sequence[str], spans: Sequence[tuple[object, object]]) -> list[str]:
    """Append a number to a name, such as "leak", that has several time spans. Otherwise they would be one event."""
    numbers: dict[str, dict[tuple[object, object], int]] = defaultdict(dict)
    for name, span in zip(names, spans, strict=True):
        numbers[name].setdefault(span, len(numbers[name]) + 1)
    return [
        name if len(numbers[name]) == 1 else f"{name} ({numbers[name][span]})"
        for name, span in zip(names, spans, strict=True)
    ]


def _get_scope_columns(keys: Sequence[SeriesKey], options: SeriesOptions) -> dict[str, str]:
    """Return the name that the events' column has, for each field of the keys that is in use."""
    names = {"domain": options.columns.domain, "group": options.columns.group, "split": options.columns.split}
    return {field: name or field for field, name in names.items() if any(getattr(key, field) for key in keys)}


def _read_scopes(table: EventTable, keys: Sequence[SeriesKey], options: SeriesOptions) -> list[SeriesKey]:
    """Return the domain, group and split that each event names, with "" for any."""
    values_by_field = {field: [""] * len(table.locations) for field in SeriesKey._fields}
    for field, name in _get_scope_columns(keys, options).items():
        column = table.table.find_column(name, field)
        if column is None:
            continue
        known_values = {getattr(key, field) for key in keys}
        cells = [cell.strip() for cell in table.cells[column]]
        if field == "split":
            cells = [parse_split_name(cell) or cell for cell in cells]
        if not known_values.issuperset(filter(None, cells)):
            spellings = {normalize_column_name(value): value for value in sorted(known_values)}
            cells = [
                cell if cell in known_values else spellings.get(normalize_column_name(cell), cell) for cell in cells
            ]
        values_by_field[field] = cells
    return list(map(SeriesKey, *values_by_field.values(), strict=True))


@dataclass(frozen=True)
class _SortedRows:
    """The rows sorted by some fields of their keys, and then by time."""

    rows: NDArray[np.intp]
    times: Timestamps
    scope_indices: dict[tuple[str, ...], int]  # by the values of those fields
    scope_starts: list[int]  # the first position of each scope, and the number of rows


class _RowIndex:
    """Finds the rows of a scope within a time range. The rows are sorted once for each set of named fields."""

    def __init__(self, data: SeriesData, times: Timestamps) -> None:
        self._data = data
        self._times = times
        self._sorted_rows: dict[tuple[bool, ...], _SortedRows] = {}

    def find_rows(self, scope: SeriesKey, start: np.datetime64, end: np.datetime64) -> NDArray[np.intp]:
        """Return the rows from `start` to `end` inclusive, in time order."""
        is_named = tuple(map(bool, scope))
        if is_named not in self._sorted_rows:
            self._sorted_rows[is_named] = self._sort_rows(is_named)
        sorted_rows = self._sorted_rows[is_named]
        scope_index = sorted_rows.scope_indices.get(tuple(compress(scope, is_named)))
        if scope_index is None:
            return sorted_rows.rows[:0]
        positions = slice(*sorted_rows.scope_starts[scope_index : scope_index + 2])
        times = sorted_rows.times[positions]
        return sorted_rows.rows[positions][times.searchsorted(start) : times.searchsorted(end, side="right")]

    def _sort_rows(self, is_named: tuple[bool, ...]) -> _SortedRows:
        scope_indices: dict[tuple[str, ...], int] = {}
        series_scopes = [
            scope_indices.setdefault(tuple(compress(key, is_named)), len(scope_indices)) for key in self._data.keys
        ]
        row_scopes = np.array(series_scopes, np.int32)[self._data.series_indices]
        rows = np.lexsort((self._times, row_scopes))
        return _SortedRows(rows, self._times[rows], scope_indices, [0, *np.bincount(row_scopes).cumsum().tolist()])


def _has_concurrent_series(series_indices: NDArray[np.int32], times: Timestamps) -> bool:
    """Return whether two series overlap in time, among rows in time order. One may follow another."""
    changes = np.flatnonzero(series_indices[1:] != series_indices[:-1])
    if not changes.size:
        return False
    is_interleaved = len(changes) >= len(np.unique(series_indices))
    return is_interleaved or bool((times[changes] == times[changes + 1]).any())


def _describe_source(data: SeriesData, times: Timestamps, event: Event) -> str:
    """Describe the source, for the error about an event that covers no row."""
    first_time = times.min().item()
    scope = " in its domain or group" if len(data.keys) > 1 else ""
    description = f"the source{scope}; the source runs from {first_time} to {times.max().item()}"
    if "1970" in (str(first_time)[:4], str(event.start)[:4]):
        description += ". Numbers count as seconds from 1970, unless you pass --time-format"
    return description
