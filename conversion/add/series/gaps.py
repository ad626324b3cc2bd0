"""Time gaps: steps that are so long that no window may cross them."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from conversion.messages import format_count
from conversion.tables.times import Timestamps
from hub_datasets.errors import InvalidInputError

_MAX_GAP_FACTOR = 10  # the default `max_gap`, as a multiple of a series' median step
_SHORT_GAP_FACTOR = 1.5  # a longer step is reported, because a row is missing
_WINDOW_ROWS = 100  # the default window size


@dataclass(frozen=True, kw_only=True)
class TimeGaps:
    """The gaps of rows that are sorted by series and time.

    Attributes:
        follows_gap: For each row, whether its step from the previous row of its series exceeds the limit.
        median_step: The median of the series' median steps, or None if no series has two times.
        max_gap: The limit for a series with that median step.
        short_gap_count: The number of steps that are longer than usual and within the limit.
        unusable_row_count: The number of rows that a gap leaves in a segment shorter than a window.
    """

    follows_gap: NDArray[np.bool_]
    median_step: timedelta | None
    max_gap: timedelta | None
    short_gap_count: int
    unusable_row_count: int

    def make_notes(self) -> list[str]:
        notes = []
        if self.short_gap_count:
            notes.append(f"Segments continue across {format_count(self.short_gap_count, 'short time gap')}.")
        if self.follows_gap.any():
            notes.append(
                f"Segments end at {format_count(int(self.follows_gap.sum()), 'time gap')} longer than --max-gap, "
                f"which leaves {format_count(self.unusable_row_count, 'row')} in no window of {_WINDOW_ROWS}."
            )
        return notes


def parse_max_gap(max_gap: str | float | timedelta | None) -> np.timedelta64 | None:
    """Convert a duration such as "5min", or a number of seconds or steps, to microseconds."""
    if max_gap is None:
        return None
    text = str(max_gap).strip()
    try:
        duration = pd.Timedelta(float(text), "s") if text.replace(".", "", 1).isdecimal() else pd.Timedelta(text)
    except ValueError, OverflowError:
        duration = pd.NaT
    if not duration > pd.Timedelta(0):
        raise InvalidInputError(
            f"`max_gap` (--max-gap) must be a positive duration, such as 30s, 5min or a number of seconds, got {text!r}"
        )
    return np.timedelta64(duration.to_pytimedelta(), "us")


def find_time_gaps(times: Timestamps, series_indices: NDArray[np.int32], max_gap: np.timedelta64 | None) -> TimeGaps:
    """Find the gaps of rows that are sorted by series and time."""
    starts_series = np.diff(series_indices, prepend=-1) != 0
    steps = np.diff(times, prepend=times[0]).astype(np.int64)
    steps[starts_series] = 0
    median_steps = _compute_median_steps(steps, series_indices)
    usual_steps = median_steps[series_indices]
    follows_gap = steps > (_MAX_GAP_FACTOR * usual_steps if max_gap is None else max_gap.astype(np.int64))

    segment_starts = np.flatnonzero(starts_series | follows_gap)
    segment_lengths = np.diff(segment_starts, append=len(times))
    borders_gap = follows_gap[segment_starts]
    borders_gap[:-1] |= follows_gap[segment_starts[1:]]

    median_step = None
    default_max_gap = None
    if median_steps.any():
        median_step = timedelta(microseconds=float(np.median(median_steps[median_steps > 0])))
        default_max_gap = _MAX_GAP_FACTOR * median_step
    return TimeGaps(
        follows_gap=follows_gap,
        median_step=median_step,
        max_gap=default_max_gap if max_gap is None else timedelta(microseconds=int(max_gap.astype(np.int64))),
        short_gap_count=int(np.count_nonzero((steps > _SHORT_GAP_FACTOR * usual_steps) & ~follows_gap)),
        unusable_row_count=int(segment_lengths[borders_gap & (segment_lengths < _WINDOW_ROWS)].sum()),
    )


def _compute_median_steps(steps: NDArray[np.int64], series_indices: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return each series' lower median of its positive steps, or 0 if it has none."""
    is_positive = steps > 0
    positive_steps = steps[is_positive]
    step_series = series_indices[is_positive]
    if len(positive_steps) and np.ptp(positive_steps):
        positive_steps = positive_steps[np.lexsort((positive_steps, step_series))]
    counts = np.bincount(step_series, minlength=int(series_indices[-1]) + 1)
    median_indices = counts.cumsum() - counts + (counts - 1) // 2
    medians = np.zeros(len(counts), np.int64)
    medians[counts > 0] = positive_steps[median_indices[counts > 0]]
    return medians
