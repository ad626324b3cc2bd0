"""Times that are written as numbers: Unix times, a spreadsheet's serial days, and compact forms such as 20240131."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
NUMERIC_FORMATS = (*_UNITS_PER_SECOND, "serial")

_MAX_TYPICAL_SECONDS = 1e11  # the year 5138; larger numbers have a smaller unit
_SERIAL_EPOCH_DAYS = 25_569  # the serial number of 1970-01-01
_SERIAL_DAY_RANGE = (32_874, 73_051)  # the years 1990 to 2099
_SERIAL_ROUNDING = ((60e6, 5e5), (1e6, 5e4), (1e3, 5e2))  # a unit and its tolerance, in microseconds
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_SHORT_YEAR_FORMATS = {10: "%y%m%d%H%M", 12: "%y%m%d%H%M%S"}
_MIN_SHORT_YEAR_ROWS = 5  # fewer Unix times can be valid compact times by chance


def decode_numbers(
    numbers: NDArray[np.int64 | np.float64], time_format: str | None, format_location: Callable[[int], str]
) -> tuple[NDArray[np.datetime64], str]:
    """Convert numbers to times in microseconds, and return them with their format.

    Args:
        numbers: The cells of a time column.
        time_format: One of `NUMERIC_FORMATS`. By default, it is inferred.
        format_location: A function that formats the location of a row index.

    Raises:
        InvalidInputError: A number is out of range, or several formats are plausible.
    """
    magnitudes = np.abs(numbers.astype(np.float64))
    if time_format is None:
        median = float(np.median(magnitudes))
        digit_count = len(f"{median:.0f}")
        compact_times = _infer_compact_times(numbers, digit_count, format_location)
        if compact_times is not None:
            return compact_times, _COMPACT_FORMATS[digit_count]
        units = (unit for unit, factor in _UNITS_PER_SECOND.items() if median < _MAX_TYPICAL_SECONDS * factor)
        time_format = next(units, "nanoseconds")
        _reject_ambiguous_numbers(numbers, digit_count, time_format, format_location(0))

    units_per_second = 1 / 86_400 if time_format == "serial" else _UNITS_PER_SECOND[time_format]
    if magnitudes.max() > 2 * _MAX_TYPICAL_SECONDS * units_per_second:
        location = format_location(int(magnitudes.argmax()))
        raise InvalidInputError(f"{location}: {magnitudes.max():.0f} is too large for a time")
    if time_format == "serial":
        microseconds = _round_serial_times((numbers.astype(np.float64) - _SERIAL_EPOCH_DAYS) * 86_400e6)
    else:
        microseconds = np.round(numbers * (1e6 / units_per_second))
    return microseconds.astype(np.int64).view("datetime64[us]"), time_format


def _infer_compact_times(
    numbers: NDArray[np.int64 | np.float64], digit_count: int, format_location: Callable[[int], str]
) -> NDArray[np.datetime64] | None:
    """Decode numbers such as 20240131134500, or return None if they are not compact times."""
    if digit_count not in _COMPACT_FORMATS or not np.isfinite(numbers).all():
        return None
    times = _decode_compact_times(numbers, digit_count)
    is_invalid = np.isnat(times)
    if not is_invalid.any():
        return times
    # As a Unix time, a number of 14 or 17 digits is after the year 2286.
    if digit_count >= 14 or is_invalid.mean() < 0.1:
        index = int(is_invalid.argmax())
        raise InvalidInputError(
            f"{format_location(index)}: {numbers[index]} is not a time in the format {_COMPACT_FORMATS[digit_count]}. "
            "Correct it, or pass --time-format with a strptime format or a unit, such as milliseconds."
        )
    return None


def _decode_compact_times(numbers: NDArray[np.int64 | np.float64], digit_count: int) -> NDArray[np.datetime64]:
    """Decode the first `digit_count` digits of YYYYMMDDhhmmssfff. The result is NaT where a field is out of range."""
    remainder = numbers.clip(0, 10**digit_count).astype(np.int64) * 10 ** (17 - digit_count)
    remainder, milliseconds = np.divmod(remainder, 1000)
    remainder, seconds = np.divmod(remainder, 100)
    remainder, minutes = np.divmod(remainder, 100)
    remainder, hours = np.divmod(remainder, 100)
    remainder, days = np.divmod(remainder, 100)
    years, months = np.divmod(remainder, 100)
    month_starts = np.asarray((years - 1970) * 12 + months - 1, "datetime64[M]")
    dates = month_starts + np.asarray(days - 1, "timedelta64[D]")

    is_valid = (years >= 1900) & (years < 2100) & (months >= 1) & (months <= 12)
    is_valid &= dates.astype("datetime64[M]") == month_starts
    is_valid &= (hours < 24) & (minutes < 60) & (seconds < 60)
    is_valid &= numbers % 1 == 0
    clock_times = np.asarray(((hours * 60 + minutes) * 60 + seconds) * 1000 + milliseconds, "timedelta64[ms]")
    times = np.asarray(dates + clock_times, "datetime64[us]")
    times[~is_valid] = np.datetime64("NaT", "us")
    return times


def _reject_ambiguous_numbers(
    numbers: NDArray[np.int64 | np.float64], digit_count: int, unit: str, location: str
) -> None:
    """Raise `InvalidInputError` if numbers in `unit` can also be serial days, or times with a two-digit year."""
    if numbers.min() >= _SERIAL_DAY_RANGE[0] and numbers.max() < _SERIAL_DAY_RANGE[1]:
        raise InvalidInputError(
            f"{location}: {numbers[0]} may be a spreadsheet's serial days, or seconds or steps: "
            "pass --time-format serial or --time-format seconds"
        )
    if digit_count in _SHORT_YEAR_FORMATS and len(numbers) >= _MIN_SHORT_YEAR_ROWS and np.isfinite(numbers).all():
        with_century = numbers + 20 * 10**digit_count
        if not np.isnat(_decode_compact_times(with_century, digit_count + 2)).any():
            raise InvalidInputError(
                f"{location}: {numbers[0]} may be a date and time, or {unit} since 1970: "
                f"pass --time-format {_SHORT_YEAR_FORMATS[digit_count]} or --time-format {unit}"
            )


def _round_serial_times(microseconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round to the coarsest unit that every time is close to, because a serial number has few decimals."""
    for unit, tolerance in _SERIAL_ROUNDING:
        rounded = np.round(microseconds / unit) * unit
        if np.abs(rounded - microseconds).max() <= tolerance:
            break
    return rounded
