"""One time axis for the readings and the events: the date order, the zone, and the order of the rows."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from conversion.add.series.options import TimeOptions
from conversion.add.series.rows import SeriesData
from conversion.add.series.timezones import convert_to_utc
from conversion.tables.times import DATE_ORDERS, DateOrder, ParsedTimes, Timestamps
from hub_datasets.errors import InvalidInputError

_IMPLAUSIBLE_SPAN_RATIO = 60  # above the 31 by which exchanging day and month can multiply a span


def validate_zones(columns: Sequence[ParsedTimes], timezone: str | None) -> None:
    """Raise `InvalidInputError` if only some columns state a zone, and `timezone` is None."""
    local_examples = [column.example for column in columns if column.zone == "none"]
    zoned_examples = [column.example for column in columns if column.zone != "none"]
    if local_examples and zoned_examples and not timezone:
        raise InvalidInputError(
            f"{zoned_examples[0]} has a zone or counts from 1970 in UTC, and {local_examples[0]} has none. "
            "Name its zone with --timezone, such as Europe/Berlin, +01:00 or UTC."
        )


def list_date_orders(
    data: SeriesData, columns: Sequence[ParsedTimes], requested_order: DateOrder | None
) -> list[DateOrder]:
    """Return the plausible orders that fit every date of `columns`. Of orders with equal results, only the first."""
    exclusions = {order: cause for column in reversed(columns) for order, cause in column.exclusions.items()}
    requested_orders = [requested_order] if requested_order else DATE_ORDERS
    orders: list[DateOrder] = []
    for order in requested_orders:
        if order not in exclusions and not any(_are_equivalent(columns, order, other) for other in orders):
            orders.append(order)
    if not orders:
        raise InvalidInputError(", but ".join(dict.fromkeys(exclusions[order] for order in requested_orders[:2])))
    return _drop_implausible_orders(data, orders) if "year-first" in orders and len(orders) > 1 else orders


def _are_equivalent(columns: Sequence[ParsedTimes], order: DateOrder, other_order: DateOrder) -> bool:
    return all(np.array_equal(column.candidates[order], column.candidates[other_order]) for column in columns)


def _drop_implausible_orders(data: SeriesData, orders: Sequence[DateOrder]) -> list[DateOrder]:
    """Drop an order that mistakes days for two-digit years, which unsorts the rows or puts a year between days."""
    columns = [table.times for table in data.tables]
    sorted_orders = [order for order in orders if all(_is_sorted(column.candidates[order]) for column in columns)]
    orders = sorted_orders or orders
    times = {order: np.concatenate([column.candidates[order] for column in columns]) for order in orders}
    clock_times = times[orders[0]] - times[orders[0]].astype("datetime64[D]")
    if clock_times.min() == clock_times.max():  # with one row for each date, annual data is plausible
        return list(orders)
    spans = {order: int(np.ptp(times[order].astype(np.int64))) for order in orders}
    return [order for order in orders if spans[order] <= _IMPLAUSIBLE_SPAN_RATIO * min(spans.values())]


def _is_sorted(times: Timestamps) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def select_date_order[Result](
    orders: Sequence[DateOrder], columns: Sequence[ParsedTimes], read: Callable[[DateOrder], Result]
) -> Result:
    """Return the result of `read` for the only one of `orders` for which it raises no `InvalidInputError`."""
    results = {}
    errors = []
    for order in orders:
        try:
            results[order] = read(order)
        except InvalidInputError as error:
            errors.append(error)
    if len(results) == 1:
        return next(iter(results.values()))
    if len(orders) == 1:
        raise errors[0]

    plausible_orders = list(results) or orders
    example = next(column.example for column in columns if column.is_ambiguous)
    remedies = ["--time-format" if order == "year-first" else f"--{order}" for order in plausible_orders]
    message = f"{example} may be {' or '.join(plausible_orders)}: pass {' or '.join(remedies)}"
    if "year-first" in plausible_orders:
        message += ", with a format that starts like %y/%m/%d"
    raise InvalidInputError(message if results else f"{message}. If {orders[0]}, {errors[0]}")


def resolve_row_times(data: SeriesData, order: DateOrder, options: TimeOptions) -> Timestamps:
    """Return each row's time: in UTC if it has a zone or `options` names one, and otherwise as written."""
    times = np.concatenate([table.times.candidates[order] for table in data.tables])
    if options.timezone:
        is_local_table = [table.times.zone == "none" for table in data.tables]
        local_rows = np.flatnonzero(np.repeat(is_local_table, [len(table.row_numbers) for table in data.tables]))
        times[local_rows] = convert_to_utc(
            times[local_rows],
            options.timezone,
            repeated_hour=options.repeated_hour,
            series_indices=data.series_indices[local_rows],
            format_location=lambda index: data.format_location(int(local_rows[index])),
        )
    return times


def sort_rows(data: SeriesData, times: Timestamps, keep_repeats: bool, notes: list[str]) -> NDArray[np.intp]:
    """Return the row indices, sorted by series and then by time.

    Raises:
        InvalidInputError: Two rows of a series have the same time, and `keep_repeats` is False.
    """
    sorted_rows = np.lexsort((times, data.series_indices))
    is_same_series = np.diff(data.series_indices[sorted_rows]) == 0
    repeats = np.flatnonzero(is_same_series & (np.diff(times[sorted_rows]).astype(np.int64) == 0))
    if repeats.size and not keep_repeats:
        first_row, second_row = sorted_rows[repeats[0] : repeats[0] + 2].tolist()
        raise InvalidInputError(
            f"{data.format_location(second_row)} repeats the time of {data.format_location(first_row)}, "
            f"{times[first_row].item()} ({len(repeats):,} repeated in all). If the rows are of several machines, name "
            "them with --domain; if daylight saving time ends, pass --timezone; to keep them in their order, pass "
            "--keep-repeats."
        )
    if repeats.size:
        notes.append(f"{len(repeats):,} rows repeat the time of the row before, and are kept in their order.")
    if (is_same_series & (np.diff(sorted_rows) < 0)).any():
        notes.append("The rows were not in time order, and were sorted.")
    return sorted_rows
