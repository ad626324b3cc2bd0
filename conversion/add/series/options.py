"""The options of `add_series`, each of which sets a field that is otherwise inferred."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from conversion.tables.numeric_times import NUMERIC_FORMATS
from conversion.tables.times import DateOrder
from hub_datasets.errors import InvalidInputError

type RepeatedHour = Literal["first", "second"]

FROM_FILE = "file"  # in place of a column name: each file's name
NO_COLUMN = "none"  # in place of a column name: do not infer one


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """The columns of the readings that the user named, by role."""

    time: tuple[str, ...]
    label: str | None
    domain: str | None
    group: str | None
    split: str | None
    sensors: tuple[str, ...]
    ignore: tuple[str, ...]

    @classmethod
    def from_arguments(cls, roles: Mapping[str, object], *, sensors: tuple[str, ...], ignore: tuple[str, ...]) -> Self:
        """Validate that `roles` has a column name, or None, for "time", "label", "domain", "group" and "split"."""
        time = roles["time"]
        time_values = time if isinstance(time, list | tuple) else [time]
        if len(time_values) > 2:
            raise InvalidInputError(f"`time` (--time) must be one or two column names, got {len(time_values)} values")
        time_names = [_validate_column_name(value, "time") for value in time_values]
        return cls(
            time=tuple(filter(None, time_names)),
            label=_validate_column_name(roles["label"], "label"),
            domain=_validate_column_name(roles["domain"], "domain"),
            group=_validate_column_name(roles["group"], "group"),
            split=_validate_column_name(roles["split"], "split"),
            sensors=sensors,
            ignore=ignore,
        )


def _validate_column_name(name: object, parameter: str) -> str | None:
    if name is None or isinstance(name, str):
        return name
    raise InvalidInputError(f"with a table, `{parameter}` must be a column name, got {type(name).__name__}")


@dataclass(frozen=True, kw_only=True)
class TimeOptions:
    """How to read times."""

    time_format: str | None
    date_order: DateOrder | None
    timezone: str | None
    repeated_hour: RepeatedHour | None
    max_gap: np.timedelta64 | None
    keep_repeats: bool

    def __post_init__(self) -> None:
        if self.time_format and self.time_format not in NUMERIC_FORMATS and "%" not in self.time_format:
            raise InvalidInputError(
                "`time_format` (--time-format) must be a strptime format such as '%d/%m/%y %H:%M', or one of "
                f"{', '.join(NUMERIC_FORMATS)}; got {self.time_format!r}"
            )
        if self.repeated_hour not in (None, "first", "second"):
            raise InvalidInputError(
                f"`repeated_hour` (--repeated-hour) must be 'first' or 'second', got {self.repeated_hour!r}"
            )


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """How to read files and their cells."""

    decimal: str | None
    positive_labels: tuple[str, ...]
    sheet: str | None
    encoding: str

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InvalidInputError(f"`decimal` (--decimal) must be '.' or ',', got {self.decimal!r}")


@dataclass(frozen=True, kw_only=True)
class EventOptions:
    """The columns of the events that the user named."""

    start: str | None
    end: str | None
    targets: str | None


@dataclass(frozen=True, kw_only=True)
class SeriesOptions:
    columns: ColumnOptions
    times: TimeOptions
    cells: CellOptions
    events: EventOptions
