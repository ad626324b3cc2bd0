from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion.tables.times import parse_times

DATETIMES = st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)).map(lambda time: time.replace(microsecond=0))
ORDERS_BY_FORMAT = {
    "%Y-%m-%d %H:%M:%S": "day-first",
    "%Y/%m/%d %H:%M:%S": "month-first",
    "%d %b %Y %H:%M:%S": "month-first",
    "%B %d, %Y %I:%M:%S %p": "day-first",
    " %d/%m/%Y %I:%M:%S %p": "day-first",
    "%d.%m.%Y %H:%M:%S": "day-first",
    "%m/%d/%y %H:%M:%S.000": "month-first",
    "%m-%d-%Y %I:%M:%S%p": "month-first",
}


def parse_cells(*cells):
    return parse_times([pa.array(cells)], lambda index: f"row {index}")


@given(st.lists(DATETIMES, min_size=1, max_size=5), st.sampled_from(list(ORDERS_BY_FORMAT)))
def test_parse_times_round_trips_strftime(expected_times, time_format):
    times = parse_cells(*(time.strftime(time_format) for time in expected_times))
    assert times.candidates[ORDERS_BY_FORMAT[time_format]].tolist() == expected_times
    assert times.zone == "none"


@given(DATETIMES, st.integers(-12 * 60, 14 * 60), st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %H:%M:%S %z"]))
def test_parse_times_converts_zones_to_utc(time, minutes, time_format):
    local = (time + timedelta(minutes=minutes)).replace(tzinfo=timezone(timedelta(minutes=minutes)))
    for times in (parse_cells(local.strftime(time_format)), parse_cells(local)):
        assert times.candidates["day-first"].tolist() == [time]
        assert times.zone == ("offset" if minutes else "utc")


@given(DATETIMES, st.sampled_from([1, 10**3, 10**6, 10**9]), st.sampled_from([int, float, str]))
def test_parse_times_infers_unit_of_unix_times(time, unit, cell_type):
    seconds = (time - datetime(1970, 1, 1)) // timedelta(seconds=1)
    assert parse_cells(cell_type(seconds * unit)).candidates["day-first"].tolist() == [time]


def test_parse_times_excludes_order_that_one_date_contradicts():
    assert parse_cells("01/02/2024", "02/02/2024").is_ambiguous
    assert not parse_cells("02/02/2024").is_ambiguous
    times = parse_cells("01/02/2024", "13/02/2024")
    assert list(times.candidates) == ["day-first"]
    assert times.candidates["day-first"][0] == np.datetime64("2024-02-01")


def test_parse_times_joins_date_and_clock_columns():
    columns = [pa.array([datetime(2017, 10, 9)]), pa.array(["12:00:01.500 AM"])]
    assert parse_times(columns, str).candidates["day-first"][0] == np.datetime64("2017-10-09T00:00:01.5")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("2024-01-01", ""), "row 1: the time is empty"),
        ((1.0, float("nan")), "row 1: the time is empty"),
        (("2024-01-01", "Total"), "row 1: 'Total' is not a date"),
        (("2024-02-30 10:00",), "not a date"),
        (("2024-01-01 13:00 PM",), "not a date"),
        (("2024-01-01 130",), "not a date"),
        (("20240230080000",), "not a time in the format"),
        (("10:00:00",), "not a date"),
        (("13/01/2024", "01/13/2024"), "row 1: '01/13/2024' cannot be day-first, but row 0"),
        (("2024-12-01", "13/01/2024"), "row 1: '13/01/2024' is not spelled like the first date"),
        (("2024-01-01 00:00Z", "2024-01-01 00:01"), "row 1: .* lacks the zone"),
        (("1700000000", "2024-01-01"), "row 1: .* is not a number"),
        ((1.0, 2.0, float("inf")), "row 2: inf is too large"),
    ],
)
def test_parse_times_reports_invalid_cell(cells, message):
    with pytest.raises(ValueError, match=message):
        parse_cells(*cells)


@given(DATETIMES, st.sampled_from([int, float, str]))
def test_parse_times_reads_compact_times(time, cell_type):
    assert parse_cells(cell_type(time.strftime("%Y%m%d%H%M%S"))).candidates["day-first"].tolist() == [time]


def test_parse_times_reads_two_digit_year_in_every_order():
    dates = {order: str(times[0])[:10] for order, times in parse_cells("01-02-03").candidates.items()}
    assert dates == {"day-first": "2003-02-01", "month-first": "2003-01-02", "year-first": "2001-02-03"}
