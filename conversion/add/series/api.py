"""`add_series`."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from conversion.add.config import make_user_config
from conversion.add.series.gaps import parse_max_gap
from conversion.add.series.options import CellOptions, ColumnOptions, EventOptions, SeriesOptions, TimeOptions
from conversion.add.series.reader import SeriesInputs, read_series
from conversion.add.series.sources import build_frame, list_sources
from conversion.add.series.specification import SeriesSpecification
from conversion.add.specification import build_by_specification
from conversion.add.values import to_numpy
from conversion.parsed import Parsed
from conversion.tables.times import DateOrder
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot

_DATE_ORDERS: dict[bool | None, DateOrder | None] = {True: "day-first", False: "month-first", None: None}


def add_series(
    name: str,
    source: object,
    events: object = None,
    *,
    time: str | Sequence[str] | ArrayLike | None = None,
    label: str | ArrayLike | None = None,
    domain: str | ArrayLike | None = None,
    group: str | ArrayLike | None = None,
    split: str | ArrayLike | None = None,
    sensors: Sequence[str] = (),
    ignore: Sequence[str] = (),
    feature_names: Sequence[str] | None = None,
    masks: ArrayLike | None = None,
    start: str | None = None,
    end: str | None = None,
    targets: str | None = None,
    positive_label: str | float | Sequence[str | float] = (),
    time_format: str | None = None,
    day_first: bool | None = None,
    timezone: str | None = None,
    repeated_hour: Literal["first", "second"] | None = None,
    max_gap: str | float | timedelta | None = None,
    decimal: Literal[".", ","] | None = None,
    keep_repeats: bool = False,
    sheet: str | None = None,
    encoding: str = "utf-8",
    licence: str = "",
    credit: str = "",
    out: DatasetRoot = "gtx",
    raw: bool = False,
    progress: bool = False,
    dry_run: bool = False,
    on_specification: Callable[[SeriesSpecification], None] | None = None,
) -> Manifest | SeriesSpecification:
    """Add your own series to a dataset directory as the config `name`, or replace it.

    Args:
        name: The config's name.
        source: A file, directory, pattern or DataFrame, a list of those, or an array of shape (rows, sensors).
        events: A file, DataFrame or list of dicts with `start`, `end` (inclusive) and `targets`.
        time: The time column, or the date and clock columns. With an array, each row's time; the default is its index.
        label: The label column, or with an array its values. By default, the events or masks give the labels.
        domain: The column that names the machine or site, "file" for each file's name, or with an array its values.
        group: Likewise, for rows that must stay in one split. By default, each event with its surroundings.
        split: Likewise, for your own train, validation and test splits. "none" ignores those in the source.
        sensors: Columns that are sensors, although they look like labels or counters.
        ignore: Columns that are not sensors.
        feature_names: The names of an array's columns.
        masks: In place of `events`, a boolean array of shape (rows, sensors), in the order of the source.
        start: The events' column of start times.
        end: The events' column of end times.
        targets: The events' column of the sensors that caused each event.
        positive_label: The value or values of the label column that mean an anomaly.
        time_format: A `strptime` format; "serial" for a spreadsheet's days; or the unit of numbers since 1970:
            "seconds", "milliseconds", "microseconds" or "nanoseconds".
        day_first: Whether 01/02/2024 is the first of February.
        timezone: The zone of times that state none, such as "Europe/Berlin". They are then stored in UTC.
        repeated_hour: Which occurrence a time means in the hour that repeats when daylight saving time ends, if the
            row order does not determine it.
        max_gap: The longest time step within a segment, such as "5min" or 300. The default is 10 median steps.
        decimal: The decimal mark.
        keep_repeats: Whether to accept rows with equal times, in their order.
        sheet: The sheet of the source's workbooks, if several contain a table.
        encoding: The encoding of text files.
        licence: An id such as "cc-by-4.0". Without an open licence, the data is not redistributable.
        credit: Who made and labelled the data.
        out: The dataset directory.
        raw: Whether to write `NAME_raw`, which is unscaled and retains missing values.
        progress: Whether to show a progress bar.
        dry_run: Whether to validate the data and return the specification, without writing.
        on_specification: A function that is called with the specification before anything is written.

    Returns:
        The new manifest, or with `dry_run` the specification.

    Raises:
        InvalidInputError: The data is invalid, or has several plausible interpretations. The message names the option
            that selects one.
        OSError: A source cannot be read, or `out` cannot be written.

    Example:
        >>> add_series("pumps", "readings.csv", "events.csv", dry_run=True).sensors
        ('flow', 'level', 'valve')
        >>> manifest = add_series("pumps", "readings.csv", "events.csv", licence="cc-by-4.0")
    """
    config = make_user_config(name, "series", "detection", licence, credit, masks="The sensors that its author marked.")
    if events is not None and masks is not None:
        raise InvalidInputError("pass either `events` or `masks`, not both")
    roles: dict[str, object] = {"time": time, "label": label, "domain": domain, "group": group, "split": split}
    is_array = isinstance(source, np.ndarray) or hasattr(source, "__dlpack__")
    dtype: type[np.floating] = np.float64
    if is_array:
        x = to_numpy(source)
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        source, roles = build_frame(x, feature_names, roles)
    elif feature_names is not None:
        raise InvalidInputError("`feature_names` applies to an array only, because a table names its own columns")

    options = SeriesOptions(
        columns=ColumnOptions.from_arguments(roles, sensors=_to_strings(sensors), ignore=_to_strings(ignore)),
        times=TimeOptions(
            time_format=time_format,
            date_order=_DATE_ORDERS[day_first],
            timezone=timezone,
            repeated_hour=repeated_hour,
            max_gap=parse_max_gap(max_gap),
            keep_repeats=keep_repeats,
        ),
        cells=CellOptions(decimal=decimal, positive_labels=_to_strings(positive_label), sheet=sheet, encoding=encoding),
        events=EventOptions(start=start, end=end, targets=targets),
    )
    inputs = SeriesInputs(
        sources=list_sources(source, events, Path(out)),
        events=events,
        masks=None if masks is None else to_numpy(masks),
        has_times=not is_array or time is not None,
        dtype=dtype,
    )

    def infer_specification(temporary_directory: Path) -> tuple[SeriesSpecification, Callable[[], Parsed]]:
        specification, parsed = read_series(config, inputs, options, temporary_directory)
        return specification, lambda: parsed

    return build_by_specification(
        infer_specification, out=out, raw=raw, progress=progress, dry_run=dry_run, on_specification=on_specification
    )


def _to_strings(values: object) -> tuple[str, ...]:
    """Convert one value, or a collection of them, to strings."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(map(str, values))
    return () if values is None else (str(values),)
