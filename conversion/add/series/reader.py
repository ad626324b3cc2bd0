"""The steps of reading a user's series, from its sources to a specification and the input of the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conversion.add.series.annotations import annotate_by_events, annotate_by_masks
from conversion.add.series.chunks import DEFAULT_DOMAIN, ChunkSource, iter_chunks
from conversion.add.series.event_table import EventTable, read_event_table
from conversion.add.series.events import JoinedEvents, join_events
from conversion.add.series.gaps import TimeGaps, find_time_gaps
from conversion.add.series.leaks import reject_label_copies
from conversion.add.series.options import FROM_FILE, SeriesOptions
from conversion.add.series.rows import SeriesData, read_sources
from conversion.add.series.specification import SeriesSpecification
from conversion.add.series.times import (
    list_date_orders,
    resolve_row_times,
    select_date_order,
    sort_rows,
    validate_zones,
)
from conversion.formats.events import EventLabeler
from conversion.parsed import Chunk, Parsed
from conversion.tables import match_column_name
from conversion.tables.times import DateOrder, Timestamps
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class SeriesInputs:
    """The data that the user passed.

    Attributes:
        sources: Paths and DataFrames.
        events: The source of the events, or None.
        masks: An array of shape (rows, sensors), or None.
        has_times: False for an array whose time is the row index, which is not stored.
        dtype: The type that holds the sensor values exactly until they are scaled.
    """

    sources: Sequence[object]
    events: object
    masks: NDArray[np.generic] | None
    has_times: bool
    dtype: type[np.floating]


@dataclass(frozen=True)
class _TimeAxis:
    times: Timestamps
    events: JoinedEvents
    date_order: DateOrder | None  # None if every order gives the same times


def read_series(
    config: Config, inputs: SeriesInputs, options: SeriesOptions, temporary_directory: Path
) -> tuple[SeriesSpecification, Parsed[Chunk]]:
    """Read and validate every row, because any of them can determine the date order or reveal a copy of the labels."""
    data = read_sources(inputs.sources, options, temporary_directory / "x.bin", inputs.dtype)
    event_table = None if inputs.events is None else read_event_table(inputs.events, options, data.tables[0].times)
    if event_table is None and inputs.masks is None and data.labels is None:
        raise InvalidInputError(
            "nothing says which rows are anomalous: pass a table of `events` (--events), or a `label` column (--label)"
        )
    notes = data.make_notes(options.columns)
    axis = _resolve_time_axis(data, event_table, options, notes)
    sorted_rows = sort_rows(data, axis.times, options.times.keep_repeats, notes)
    gaps = find_time_gaps(axis.times[sorted_rows], data.series_indices[sorted_rows], options.times.max_gap)
    if inputs.has_times:  # otherwise a step only counts the interleaved rows of other series
        notes.extend(gaps.make_notes())

    if inputs.masks is None:
        annotations = annotate_by_events(data, axis.events, notes)
    else:
        annotations = annotate_by_masks(data, inputs.masks, sorted_rows)
    named_sensors = {data.sensors.index(match_column_name(name, data.sensors)) for name in options.columns.sensors}
    reject_label_copies(data, annotations.is_positive, annotations.target_indices | named_sensors)

    chunk_source = ChunkSource(
        data=data,
        times=axis.times if inputs.has_times else None,
        sorted_rows=sorted_rows,
        follows_gap=gaps.follows_gap & inputs.has_times,
        annotate_rows=annotations.select_rows,
        keeps_splits=_can_keep_splits(data, annotations.is_positive, notes),
    )
    files = [Path(source) for source in (*inputs.sources, inputs.events) if isinstance(source, str | PathLike)]
    parsed = Parsed[Chunk](config, iter_chunks(chunk_source), feature_names=data.sensors, files=files, notes=notes)
    specification = _make_specification(data, event_table, options, axis.date_order, gaps)
    if not inputs.has_times:
        specification = replace(specification, time=())
    return specification, parsed


def _resolve_time_axis(
    data: SeriesData, event_table: EventTable | None, options: SeriesOptions, notes: list[str]
) -> _TimeAxis:
    """Select the date order, convert the times, and join the events to the rows."""
    columns = [table.times for table in data.tables]
    if event_table:
        columns.extend((event_table.starts, event_table.ends))
    validate_zones(columns, options.times.timezone)
    has_order = any(column.exclusions or column.is_ambiguous for column in columns)

    def read_axis(order: DateOrder) -> _TimeAxis:
        times = resolve_row_times(data, order, options.times)
        if event_table:
            events = join_events(event_table, data, times, order, options)
        else:
            events = JoinedEvents(EventLabeler([], len(data.sensors)), {})
        return _TimeAxis(times, events, order if has_order else None)

    orders = list_date_orders(data, columns, options.times.date_order)
    axis = select_date_order(orders, columns, read_axis)
    if len(orders) > 1 and event_table:
        notes.append(f"Dates are read {axis.date_order}, the only way in which every event covers some row.")
    if event_table and event_table.has_dates_only:
        notes.append("The events have dates and no clock times, so each includes its last day.")
    return axis


def _can_keep_splits(data: SeriesData, is_positive: NDArray[np.bool_], notes: list[str]) -> bool:
    """Return whether the user has assigned splits that a model can be trained on."""
    splits = {key.split for key in data.keys} - {""}
    if len(splits) < 2:
        return False
    positive_series = np.unique(data.series_indices[is_positive]).tolist()
    training_split = "train" if "train" in splits else "validation"
    if positive_series and all(data.keys[index].split != training_split for index in positive_series):
        notes.append(
            "Your training split has no positive row, so the splits are assigned by group. Yours is in `source_split`."
        )
        return False
    return True


def _make_specification(
    data: SeriesData, event_table: EventTable | None, options: SeriesOptions, order: DateOrder | None, gaps: TimeGaps
) -> SeriesSpecification:
    first_table = data.tables[0]
    roles = first_table.roles
    stated_zone = None if first_table.times.zone == "none" else "UTC"
    file_split = FROM_FILE if data.keys[0].split else None
    return SeriesSpecification(
        time=tuple(roles.time),
        time_format=", ".join(dict.fromkeys(table.times.description for table in data.tables)),
        date_order=order,
        timezone=options.times.timezone or stated_zone,
        median_step=gaps.median_step,
        max_gap=gaps.max_gap,
        label=data.label_column,
        positive_labels=tuple(value for value, label in data.label_coding.items() if label),
        domain=roles.domain or options.columns.domain,
        domains=tuple(dict.fromkeys(key.domain or DEFAULT_DOMAIN for key in data.keys)),
        group=roles.group or options.columns.group,
        split=roles.split or file_split,
        sensors=tuple(data.sensors),
        excluded_columns=dict.fromkeys(options.columns.ignore, "ignored") | data.excluded_columns,
        decimal=first_table.decimal,
        start=event_table.start_column if event_table else None,
        end=event_table.end_column if event_table else None,
        targets=tuple(event_table.target_columns) if event_table else (),
    )
