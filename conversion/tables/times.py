"""Parsing of time columns. A date such as 01/02/24 is parsed in every order, and the caller selects one."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pandas as pd

from conversion.tables.cells import cast_to_text, is_numeric_type
from conversion.tables.numeric_times import NUMERIC_FORMATS, decode_numbers
from hub_datasets.errors import InvalidInputError

type DateOrder = Literal["day-first", "month-first", "year-first"]
type ZoneType = Literal["none", "utc", "offset"]
type Timestamps = NDArray[np.datetime64]

DATE_ORDERS: tuple[DateOrder, ...] = ("day-first", "month-first", "year-first")
_NUMBER_PATTERN = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_DATE_TIME_PATTERN = (
    r"(?i)^(?P<date>\d{8}|\d\d?[a-z]{3}\d{2,4}|\w+[-/.,\s]+\w+[-/.,\s]+\d{1,4})\.?"
    r"(?:[ T,_]+(?P<hour>\d\d?)(?:(?P<colon>:?)(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"\s*(?P<meridiem>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_AMBIGUOUS_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_AMBIGUOUS_DATE_FORMATS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))  # by `DATE_ORDERS`
_UNAMBIGUOUS_DATE_FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"),
    *("%d %b %y", "%d%b%Y", "%d%b%y"),
)
_MERIDIEM_HOURS = {"": -1, "am": 0, "pm": 12}
_ISO_DATE_LENGTH = len("2024-01-31")
_UNPARSED_CAUSE = "is not a date and time, such as 2024-01-31 13:45:00. Correct it, or pass its --time-format"


@dataclass(frozen=True, kw_only=True)
class ParsedTimes:
    """A column of times. Times with a zone, and numbers that count from 1970, are in UTC.

    Attributes:
        candidates: The times in microseconds, for each order that fits every date.
        exclusions: For each other order, the location of a date that does not fit it.
        zone: The type of zone that the cells state.
        has_clock: Whether the cells have a time of day.
        description: The format, for the specification.
        example: The first cell and its location, for error messages.
    """

    candidates: dict[DateOrder, Timestamps]
    exclusions: dict[DateOrder, str] = field(default_factory=dict)
    zone: ZoneType
    has_clock: bool = True
    description: str
    example: str

    @property
    def is_ambiguous(self) -> bool:
        first, *others = self.candidates.values()
        return any(other is not first and not np.array_equal(other, first) for other in others)


@dataclass(frozen=True)
class _TimeCells:
    """The cells of a time column, with a function that formats the location of a row index."""

    cells: pa.Array
    format_location: Callable[[int], str]

    def format_cell(self, index: int) -> str:
        return f"{self.format_location(index)}: {str(self.cells[index])[:40]!r}"

    def reject(self, is_invalid: pa.Array | NDArray[np.bool_], cause: str) -> None:
        """Raise `InvalidInputError` for the first invalid cell, if there is one."""
        indices = np.flatnonzero(np.asarray(is_invalid))
        if indices.size:
            raise InvalidInputError(f"{self.format_cell(int(indices[0]))} {cause}")

    def make_result(self, times: Timestamps, zone: ZoneType, description: str, has_clock: bool = True) -> ParsedTimes:
        """Create the result for times that do not depend on the date order."""
        return ParsedTimes(
            candidates=dict.fromkeys(DATE_ORDERS, times),
            zone=zone,
            has_clock=has_clock,
            description=description,
            example=self.format_cell(0),
        )


def parse_times(
    columns: Sequence[pa.Array], format_location: Callable[[int], str], time_format: str | None = None
) -> ParsedTimes:
    """Parse one column of times, or a column of dates and a column of clock times.

    Args:
        columns: The cells, of any type.
        format_location: A function that formats the location of a row index.
        time_format: A `strptime` format or one of `NUMERIC_FORMATS`. By default, it is inferred.

    Raises:
        InvalidInputError: A cell is empty or is not a time, or the numbers have several interpretations.
    """
    column = _TimeCells(_join_columns(columns), format_location)
    cells = column.cells
    is_text = pa.types.is_string(cells.type)
    is_empty = pc.equal(cells, "") if is_text else cells.is_null(nan_is_null=True)
    if pc.any(is_empty).as_py():
        raise InvalidInputError(f"{format_location(pc.index(is_empty, True).as_py())}: the time is empty")

    if pa.types.is_timestamp(cells.type):
        return _convert_timestamps(column)
    if time_format and time_format not in NUMERIC_FORMATS:
        return _parse_with_format(column, time_format)
    if time_format or not is_text or re.match(_NUMBER_PATTERN, cells[0].as_py()):
        return _parse_numbers(column, time_format)
    return _parse_iso(column) or _parse_with_pattern(column)


def matches_time_format(cell: str, time_format: str) -> bool:
    """Return whether `parse_times` can parse `cell` with `time_format`."""
    if time_format in NUMERIC_FORMATS:
        return bool(re.match(_NUMBER_PATTERN, cell.strip()))
    return not _apply_format([cell.strip()], time_format).hasnans


def is_date(cell: str) -> bool:
    """Return whether `cell` is a valid date, with or without a time. A plain number does not count."""
    parts = re.match(_DATE_TIME_PATTERN, cell.strip())
    return parts is not None and not cell.strip().isdecimal() and any(_parse_date(parts["date"]))


def _join_columns(columns: Sequence[pa.Array]) -> pa.Array:
    """Return one column of timestamps, numbers or trimmed text."""
    if len(columns) == 1 and (pa.types.is_timestamp(columns[0].type) or is_numeric_type(columns[0].type)):
        return columns[0]
    texts = [pc.utf8_trim_whitespace(cast_to_text(column)) for column in columns]
    if len(texts) == 1:
        return texts[0]
    dates = pc.replace_substring_regex(texts[0], r"[ T]00:00:00(\.0+)?$", "")
    return pc.utf8_trim_whitespace(pc.binary_join_element_wise(dates, texts[1], " "))


def _convert_timestamps(column: _TimeCells) -> ParsedTimes:
    cells = column.cells
    zone: ZoneType = "none"
    if cells.type.tz:
        zone = "utc" if pc.local_timestamp(cells).equals(cells.cast(pa.timestamp(cells.type.unit))) else "offset"
    return column.make_result(cells.to_numpy().astype("datetime64[us]"), zone, "timestamps")


def _apply_format(cells: Sequence[str], time_format: str) -> pd.DatetimeIndex:
    try:
        return pd.to_datetime(cells, format=time_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InvalidInputError(f"`time_format` (--time-format) is invalid: {error}") from None


def _parse_with_format(column: _TimeCells, time_format: str) -> ParsedTimes:
    times = _apply_format(cast_to_text(column.cells).to_numpy(zero_copy_only=False), time_format)
    column.reject(times.isna(), f"does not match `time_format` (--time-format), {time_format!r}")
    return column.make_result(
        times.tz_localize(None).to_numpy("datetime64[us]"),
        zone="offset" if "%z" in time_format.lower() else "none",
        description=time_format,
        has_clock=bool(re.search("%[HIMSXc]", time_format)),
    )


def _parse_numbers(column: _TimeCells, time_format: str | None) -> ParsedTimes:
    numbers = column.cells
    if pa.types.is_string(numbers.type):
        column.reject(pc.invert(pc.match_substring_regex(numbers, _NUMBER_PATTERN)), "is not a number like the others")
        try:
            numbers[:1].cast(pa.int64())
            numbers = numbers.cast(pa.int64())  # float64 would round 17 digits
        except pa.ArrowInvalid:
            numbers = pc.replace_substring(numbers, ",", ".")
    if not pa.types.is_signed_integer(numbers.type):
        numbers = numbers.cast(pa.float64(), safe=False)
    times, time_format = decode_numbers(numbers.to_numpy(), time_format, column.format_location)
    is_local = time_format == "serial" or time_format.startswith("%")
    return column.make_result(times, "none" if is_local else "utc", time_format, has_clock=time_format != "%Y%m%d")


def _parse_iso(column: _TimeCells) -> ParsedTimes | None:
    """Parse ISO 8601 times with Arrow, which is fast, or return None if a cell has another format."""
    cells = column.cells
    # Arrow reads to the end of a column that it cannot parse, so one cell is tried first.
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.timestamp("us"))
        has_clock = pc.max(pc.binary_length(cells)).as_py() > _ISO_DATE_LENGTH
        return column.make_result(cells.cast(pa.timestamp("us")).to_numpy(), "none", "ISO 8601", has_clock)
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.timestamp("us", "UTC"))
        times = cells.cast(pa.timestamp("us", "UTC")).to_numpy()
        is_utc = pc.all(pc.match_substring_regex(cells, r"(Z|[-+]00(:?00)?)$")).as_py()
        return column.make_result(times, "utc" if is_utc else "offset", "ISO 8601")
    return None


def _parse_with_pattern(column: _TimeCells) -> ParsedTimes:
    """Parse the cells by `_DATE_TIME_PATTERN`, in each date order."""
    parts = pc.extract_regex(column.cells, _DATE_TIME_PATTERN)
    column.reject(parts.is_null(), _UNPARSED_CAUSE)
    dates = _map_distinct(parts.field("date"), _parse_date, "datetime64[us]")
    column.reject(np.isnat(dates).all(axis=1), _UNPARSED_CAUSE)
    clock_times = _parse_clock_times(column, parts)

    # A spreadsheet converts the dates that fit its own order to date cells, and leaves the others as text.
    is_ambiguous = _map_distinct(parts.field("date"), lambda text: bool(_AMBIGUOUS_DATE.fullmatch(text)), "bool")
    column.reject(is_ambiguous != is_ambiguous[0], f"is not spelled like the first date, {column.cells[0].as_py()!r}")
    has_zone = _map_distinct(parts.field("zone"), bool, "bool")
    column.reject(has_zone != has_zone[0], f"{'lacks the' if has_zone[0] else 'has a'} zone, unlike the first time")
    offsets = _map_distinct(parts.field("zone"), _parse_offset_minutes, "timedelta64[m]")

    candidates: dict[DateOrder, Timestamps] = {}
    exclusions: dict[DateOrder, str] = {}
    for order, days in zip(DATE_ORDERS, dates.T, strict=True):
        invalid_indices = np.flatnonzero(np.isnat(days))
        if invalid_indices.size:
            exclusions[order] = f"{column.format_cell(int(invalid_indices[0]))} cannot be {order}"
        else:
            candidates[order] = days + clock_times - offsets
    if not candidates:
        raise InvalidInputError(f"{exclusions['day-first']}, but {exclusions['month-first']}")
    zone: ZoneType = "none"
    if has_zone[0]:
        zone = "offset" if offsets.any() else "utc"
    return ParsedTimes(
        candidates=candidates,
        exclusions=exclusions,
        zone=zone,
        has_clock=bool(pc.max(pc.binary_length(parts.field("hour"))).as_py()),
        description="dates",
        example=column.format_cell(0),
    )


def _parse_clock_times(column: _TimeCells, parts: pa.StructArray) -> NDArray[np.timedelta64]:
    """Return each cell's time since midnight."""
    hours = _map_distinct(parts.field("hour"), lambda text: int(text or 0), "int64")
    minutes = _map_distinct(parts.field("minute"), lambda text: int(text or 0), "int64")
    microseconds = _map_distinct(parts.field("second"), _parse_microseconds, "int64")
    meridiem_hours = _map_distinct(parts.field("meridiem"), lambda text: _MERIDIEM_HOURS[text.lower()], "int64")
    max_hours = np.where(meridiem_hours < 0, 23, 12)
    column.reject((hours > max_hours) | (minutes > 59) | (microseconds > 60_000_000), _UNPARSED_CAUSE)

    # Without colons or leading zeros, 130 may be 01:30 or 00:01:30.
    lengths = {name: pc.binary_length(parts.field(name)).to_numpy() for name in ("hour", "colon", "minute")}
    is_compact = (lengths["minute"] > 0) & (lengths["colon"] == 0)
    if is_compact.any():
        column.reject((lengths["hour"] == 1) | (lengths["minute"] == 0), _UNPARSED_CAUSE)

    hours = np.where(meridiem_hours < 0, hours, hours % 12 + meridiem_hours)
    return np.asarray((hours * 60 + minutes) * 60_000_000 + microseconds, "timedelta64[us]")


def _map_distinct(cells: pa.Array, parse: Callable[[str], object], dtype: str) -> np.ndarray:
    """Apply `parse` to every cell, with one call for each distinct value."""
    encoded = cells.dictionary_encode()
    values = np.array([parse(text) for text in encoded.dictionary.to_pylist()], dtype)
    return np.asarray(values[np.asarray(encoded.indices)])


@lru_cache(maxsize=4096)
def _parse_date(text: str) -> tuple[datetime | None, ...]:
    """Return the date in each of `DATE_ORDERS`, or None where it is invalid."""
    words = re.sub(r"[-/.,\s]+", " ", text).strip()
    if _AMBIGUOUS_DATE.fullmatch(text):
        return tuple(_try_date_formats(words, formats) for formats in _AMBIGUOUS_DATE_FORMATS)
    return (_try_date_formats(words, _UNAMBIGUOUS_DATE_FORMATS),) * len(DATE_ORDERS)


def _try_date_formats(text: str, formats: Sequence[str]) -> datetime | None:
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(text, date_format)
    return None


def _parse_microseconds(seconds: str) -> int:
    return round(float(seconds.replace(",", ".") or 0) * 1e6)


def _parse_offset_minutes(zone: str) -> int:
    if not zone.startswith(("+", "-")):
        return 0
    minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
    return -minutes if zone.startswith("-") else minutes
