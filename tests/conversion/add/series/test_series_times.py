import numpy as np
import pandas as pd
import pytest

from hub_datasets.errors import InvalidInputError


def make_labeled(times):
    return pd.DataFrame({"time": times, "flow": np.arange(len(times)), "label": np.arange(len(times)) % 2})


@pytest.mark.parametrize(
    "time_format",
    [
        *("%y/%m/%d %H:%M", "%d-%m-%y %H:%M", "%m/%d/%y %I %p", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S000"),
        *("%Y%m%dT%H%M%S", "%Y%m%d_%H%M", "%Y-%m-%d %H%M", "%d%b%Y %H:%M", "%d.%m.%Y %H"),
    ],
)
def test_add_series_infers_time_format(add_raw, time_format):
    times = pd.date_range("2024-03-12", periods=72, freq="h")
    assert add_raw(make_labeled(times.strftime(time_format)))[1].timestamp.tolist() == times.tolist()


@pytest.mark.parametrize(
    ("time_format", "remedy"),
    [
        ("%y/%m/%d %H:%M", "may be day-first or year-first.*--time-format"),
        ("%y%m%d%H%M", "--time-format %y%m%d%H%M or"),
        ("%y%m%d%H%M%S", "--time-format %y%m%d%H%M%S or"),
        ("%d%m%Y%H%M%S", "--time-format"),
        ("day %j of %Y, %Hh%M", "--time-format"),
    ],
)
def test_add_series_requires_time_format_when_ambiguous(add_raw, time_format, remedy):
    times = pd.date_range("2024-03-14", periods=20, freq="10min")
    readings = make_labeled(times.strftime(time_format))
    with pytest.raises(InvalidInputError, match=remedy):
        add_raw(readings)
    assert add_raw(readings, time_format=time_format)[1].timestamp.tolist() == times.tolist()


def test_add_series_requires_time_format_for_serial_days(add_raw, readings, events):
    serial_days = ((readings.time - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(5)
    source = readings.assign(time=serial_days)
    with pytest.raises(InvalidInputError, match="--time-format serial or --time-format seconds"):
        add_raw(source, events)
    pd.testing.assert_frame_equal(add_raw(source, events, time_format="serial")[1], add_raw(readings, events)[1])
    assert add_raw(make_labeled(serial_days), time_format="seconds")[1].timestamp[0].year == 1970


@pytest.mark.parametrize("first_time", [0, 1_700_000_000])
def test_add_series_reads_other_numbers_as_seconds(add_raw, first_time):
    _, rows = add_raw(make_labeled(first_time + np.arange(100)))
    assert rows.timestamp[0] == pd.Timestamp(first_time, unit="s")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_add_series_requires_timezone_for_local_events_beside_zoned_readings(add_raw, readings, events, zone):
    source = readings.assign(time=readings.time.dt.tz_localize("Europe/Berlin").dt.tz_convert(zone))
    with pytest.raises(InvalidInputError, match=r"the events, row 0: .* has none. Name its zone with --timezone"):
        add_raw(source, events)
    _, rows = add_raw(source, events, timezone="Europe/Berlin")
    assert rows.timestamp[0] == readings.time[0] - pd.Timedelta(hours=1)
    assert rows.y.tolist() == add_raw(readings, events)[1].y.tolist()


@pytest.mark.parametrize("frequency", ["h", "10min"])
@pytest.mark.parametrize("direction", [1, -1])
def test_add_series_resolves_repeated_hour_of_interleaved_series(add_raw, frequency, direction):
    times = pd.date_range("2024-10-26 20:00", "2024-10-27 06:00", freq=frequency, tz="UTC")
    local_times = times.tz_convert("Europe/Berlin").tz_localize(None)
    source = make_labeled(local_times.repeat(2)).assign(site=["a", "b"] * len(times))[::direction]
    _, rows = add_raw(source, domain="site", timezone="Europe/Berlin")
    assert rows.timestamp.tolist() == times.tz_localize(None).tolist() * 2
    assert [x[0] for x in rows.x[: len(times)]] == list(range(0, 2 * len(times), 2))


def test_add_series_rejects_time_that_daylight_saving_skips(add_raw):
    source = make_labeled(pd.date_range("2024-03-31", periods=5, freq="h"))
    with pytest.raises(InvalidInputError, match=r"row 2: .* does not exist in Europe/Berlin.*--timezone \+01:00"):
        add_raw(source, timezone="Europe/Berlin")
    assert add_raw(source, timezone="+01:00")[1].timestamp[1] == pd.Timestamp("2024-03-31")


def test_add_series_ends_segment_at_long_gap_only(add_raw):
    seconds = np.arange(300) + np.random.default_rng(0).uniform(-0.4, 0.4, 300) + 1
    seconds[250:] += 60
    source = make_labeled(seconds)
    manifest, rows = add_raw(source)
    assert rows.segment.tolist() == [0] * 250 + [1] * 50
    assert "1 time gap longer than --max-gap, which leaves 50 rows in no window" in " ".join(manifest.notes)
    assert add_raw(source, max_gap="2min")[1].segment.nunique() == 1
    assert add_raw(source, max_gap=30)[1].segment.nunique() == 2


@pytest.mark.parametrize(
    "options",
    [{"max_gap": "soon"}, {"max_gap": 0}, {"timezone": "Berlin"}, {"time_format": "dd/mm"}, {"time_format": "%Q"}],
)
def test_add_series_rejects_invalid_time_option(add_raw, options):
    (parameter,) = options
    with pytest.raises(InvalidInputError, match=f"`{parameter}`"):
        add_raw(make_labeled(["2024-01-01", "2024-01-02"]), **options)


def test_add_series_reads_event_steps_in_range_of_serial_days(add_raw):
    source = pd.DataFrame({"time": range(0, 100_000, 1000), "flow": range(100)})
    _, rows = add_raw(source, [{"start": 45_000, "end": 46_000, "targets": "flow"}])
    assert rows.index[rows.y == 1].tolist() == [45, 46]
