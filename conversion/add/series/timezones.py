"""Conversion of local times to UTC, including the hour that repeats when daylight saving time ends."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.add.series.options import RepeatedHour
from conversion.tables.times import Timestamps
from hub_datasets.errors import InvalidInputError

_MICROSECOND = np.timedelta64(1, "us")
_DAY = np.timedelta64(1, "D")


def convert_to_utc(
    local_times: Timestamps,
    timezone: str,
    *,
    repeated_hour: RepeatedHour | None,
    series_indices: NDArray[np.int32] | None,
    format_location: Callable[[int], str],
) -> Timestamps:
    """Convert `local_times` in `timezone` to UTC.

    Args:
        local_times: The times, in the order of their rows.
        timezone: An IANA name or a fixed offset.
        repeated_hour: The occurrence of a repeated hour, for the times that the row order does not determine.
        series_indices: Each row's series, or None if the row order has no meaning.
        format_location: A function that formats the location of a row index.

    Raises:
        InvalidInputError: `timezone` is unknown, or a time does not exist in it or is ambiguous.
    """
    try:
        earliest = pc.assume_timezone(local_times, timezone, ambiguous="earliest", nonexistent="earliest").to_numpy()
        latest = pc.assume_timezone(local_times, timezone, ambiguous="latest", nonexistent="latest").to_numpy()
    except pa.ArrowInvalid:
        raise InvalidInputError(
            f"`timezone` (--timezone) must be a zone such as Europe/Berlin, +01:00 or UTC, got {timezone!r}"
        ) from None

    # For a skipped time, Arrow returns the instants before and after the transition.
    skipped_rows = np.flatnonzero(latest - earliest == _MICROSECOND)
    if skipped_rows.size:
        row = int(skipped_rows[0])
        raise InvalidInputError(
            f"{format_location(row)}: {local_times[row].item()} does not exist in {timezone}, where daylight saving "
            "time starts. If the clock ignores it, pass a fixed offset, such as --timezone +01:00."
        )

    is_unresolved = latest != earliest
    is_second = np.zeros(len(local_times), bool)
    if series_indices is not None:
        for series_index in np.unique(series_indices[is_unresolved]):
            _resolve_by_order(local_times, np.flatnonzero(series_indices == series_index), is_unresolved, is_second)
    if is_unresolved.any() and repeated_hour is None:
        row = int(is_unresolved.argmax())
        raise InvalidInputError(
            f"{format_location(row)}: {local_times[row].item()} occurs twice in {timezone}, where daylight saving "
            "time ends: pass --repeated-hour first or --repeated-hour second"
        )
    is_second[is_unresolved] = repeated_hour == "second"
    return np.asarray(np.where(is_second, latest, earliest))


def _resolve_by_order(
    local_times: Timestamps, rows: NDArray[np.intp], is_unresolved: NDArray[np.bool_], is_second: NDArray[np.bool_]
) -> None:
    """Update the two masks for each repeated hour of a series, if its clock goes back exactly once within it."""
    if local_times[rows[-1]] < local_times[rows[0]]:  # the newest row is first
        rows = rows[::-1]
    positions = np.flatnonzero(is_unresolved[rows])
    positions = positions[np.argsort(local_times[rows[positions]], kind="stable")]
    transition_starts = np.flatnonzero(np.diff(local_times[rows[positions]]) > _DAY) + 1
    for transition_positions in np.split(positions, transition_starts):
        hour_rows = rows[np.sort(transition_positions)]
        steps = np.diff(local_times[hour_rows]).astype(np.int64)
        resets = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)  # hourly rows repeat one time
        is_consecutive = np.ptp(transition_positions) < len(transition_positions)
        if len(resets) == 1 and is_consecutive:
            is_unresolved[hour_rows] = False
            is_second[hour_rows[resets[0] + 1 :]] = True
