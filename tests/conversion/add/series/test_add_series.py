import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hub_datasets
from conversion.add import add_series
from conversion.add.config import make_user_config
from conversion.formats.events import parse_targets
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import format_with_details
from tests.conversion.series_rows import get_masked_feature_names

ROW_COUNT = 60
TIMES = pd.date_range("2024-01-12 20:00", periods=ROW_COUNT, freq="10min")


def test_add_series_stores_labels_masks_and_event_ids(add_raw, readings, events):
    manifest, rows = add_raw(readings, events)
    assert manifest.feature_names == ("flow", "tank level", "valve")
    np.testing.assert_array_equal(rows.x.tolist(), readings.iloc[:, :3].to_numpy(np.float32))
    assert rows.timestamp.tolist() == TIMES.tolist()
    positives = rows[rows.y == 1]
    assert positives.index.tolist() == [5, 6, 7, 8, 9, 40, 41]
    assert positives.event.tolist() == ["1", "1", "1;2", "1;2", "2", "3", "3"]
    masks = [get_masked_feature_names(manifest, mask) for mask in positives.explanation]
    assert masks == [{"flow"}] * 2 + [{"flow", "valve"}] * 3 + [None] * 2


def map_time_columns(table, transform):
    return table.assign(**{name: transform(table[name]) for name in table.select_dtypes("datetime")})


def make_zone_transform(zone):
    return lambda table: map_time_columns(table, lambda times: times.dt.tz_localize("UTC").dt.tz_convert(zone))


CSV_VARIANTS = {
    "semicolons and decimal commas": (pd.DataFrame.copy, {"sep": ";", "decimal": ","}),
    "byte-order mark and tabs": (pd.DataFrame.copy, {"sep": "\t", "encoding": "utf-8-sig"}),
    "pandas' index": (pd.DataFrame.copy, {"index": True}),
    "day first": (pd.DataFrame.copy, {"date_format": "%d.%m.%Y %H:%M"}),
    "month first": (pd.DataFrame.copy, {"date_format": "%m/%d/%Y %I:%M %p"}),
    "Z": (pd.DataFrame.copy, {"date_format": "%Y-%m-%dT%H:%M:%SZ"}),
    "an offset": (make_zone_transform("Asia/Kolkata"), {}),
    "epoch seconds": (lambda table: map_time_columns(table, lambda times: times.dt.as_unit("s").astype(int)), {}),
    "unsorted": (lambda table: table.sample(frac=1, random_state=0), {}),
    "case and spaces": (lambda table: table.rename(columns=lambda name: f" {name.upper()} "), {}),
    "remarks": (lambda table: table.assign(remarks="checked"), {}),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_add_series_reads_csv_variants(add_raw, write_csv, readings, events, variant):
    transform, options = CSV_VARIANTS[variant]
    files = [
        write_csv(transform(readings), "données.csv", **options),
        write_csv(transform(events), "events.csv", **options),
    ]
    pd.testing.assert_frame_equal(add_raw(*files)[1], add_raw(readings, events)[1])


def test_add_series_reads_equal_rows_from_every_source_type(add_raw, write_csv, readings, events, tmp_path):
    _, expected = add_raw(readings, events)
    indexed = readings.set_index("time").rename_axis(None)
    with pd.ExcelWriter(tmp_path / "both.xlsx") as workbook:
        events.to_excel(workbook, sheet_name="events", index=False)
        readings.to_excel(workbook, sheet_name="readings", index=False, startrow=2)
    indexed.to_parquet(tmp_path / "a.parquet")
    write_csv(readings[30:], "parts/a.csv")
    write_csv(readings.iloc[:30, ::-1], "parts/b.csv.gz")
    event_records = events.assign(targets=[["flow"], ["valve", "flow"], []]).to_dict("records")
    for source, table in (
        (tmp_path / "both.xlsx", tmp_path / "both.xlsx"),
        (tmp_path / "a.parquet", event_records),
        (tmp_path / "parts", write_csv(events, "parts/events.csv")),
        (str(tmp_path / "parts/*"), tmp_path / "parts/events.csv"),
        (indexed, events),
        (write_csv(indexed, "indexed.csv", index=True), events),
        (readings.assign(date=TIMES.date, time=TIMES.time), events),
    ):
        pd.testing.assert_frame_equal(add_raw(source, table)[1], expected)
    from_array = add_raw(indexed.to_numpy(), events, time=TIMES, feature_names=list(indexed))
    pd.testing.assert_frame_equal(from_array[1], expected)


def test_add_series_annotates_array_by_masks_or_row_indices(add_raw):
    x = np.arange(20.0).reshape(10, 2)
    masks = np.zeros((10, 2), int)
    masks[3:5, 1] = 1
    by_masks = add_raw(x, masks=masks)[1]
    by_events = add_raw(x, [{"start": 3, "end": 4, "targets": [1]}])[1]
    for rows in (by_masks, by_events):
        assert (rows.explanation.tolist(), rows.y.tolist()) == (masks.tolist(), masks[:, 1].tolist())
        assert rows.timestamp.isna().all()
    assert add_raw(x, masks=masks, time=np.arange(10)[::-1])[1].explanation.tolist() == masks[::-1].tolist()
    with pytest.raises(InvalidInputError, match=r"shape of the sensors' values, \(10, 2\)"):
        add_raw(x, masks=masks.T)


def test_add_series_requires_date_order_when_ambiguous(add_raw, write_csv, readings, events):
    readings = readings[:20]
    events = events[:2]
    csv_options = {"date_format": "%d/%m/%Y %H:%M"}
    source = write_csv(readings, "a.csv", **csv_options)
    table = write_csv(events, "events.csv", **csv_options)
    with pytest.raises(
        InvalidInputError, match=r"a.csv, row 2: '12/01/2024 20:00' may be .*--day-first or --month-first"
    ):
        add_raw(source, table)
    assert add_raw(source, table, day_first=True)[1].timestamp[0].month == 1
    assert add_raw(source, table, day_first=False)[1].timestamp[0].month == 12
    manifest, rows = add_raw(source, events)
    assert rows.timestamp[0].month == 1
    assert "Dates are read day-first" in " ".join(manifest.notes)


def test_add_series_rejects_date_order_that_dates_contradict(add_raw, write_csv, readings, events):
    with pytest.raises(InvalidInputError, match="'13/01/2024 00:00' cannot be month-first"):
        add_raw(write_csv(readings, "a.csv", date_format="%d/%m/%Y %H:%M"), events, day_first=False)


def test_add_series_includes_last_day_of_events_without_clock_times(add_raw, readings):
    rows = add_raw(readings, [{"start": "2024-01-12", "end": "2024-01-12", "targets": "flow"}])[1]
    assert rows.y.tolist() == (TIMES.day == 12).tolist()


def test_add_series_rejects_repeated_time_unless_keep_repeats(add_raw, write_csv, readings, events):
    source = write_csv(pd.concat([readings, readings[3:4].assign(flow=7)]), "a.csv")
    with pytest.raises(InvalidInputError, match=r"a.csv, row 62 repeats the time of .*a.csv, row 5.*--keep-repeats"):
        add_raw(source, events)
    manifest, rows = add_raw(source, events, keep_repeats=True)
    assert (len(rows), rows.x[4][0]) == (ROW_COUNT + 1, 7)
    assert "1 rows repeat" in " ".join(manifest.notes)


def test_add_series_excludes_text_columns_and_rejects_mixed_columns(add_raw, write_csv, readings, events):
    manifest = add_raw(readings.assign(shift=pd.Categorical(["day"] * ROW_COUNT), open=readings.valve > 0), events)[0]
    assert manifest.feature_names == ("flow", "tank level", "valve", "open")
    assert "left out ('shift' (text)" in " ".join(map(format_with_details, manifest.notes))
    source = write_csv(readings.assign(power=["Bad", *range(ROW_COUNT - 1)]), "a.csv")
    with pytest.raises(InvalidInputError, match=r"row 2, column 'power': 'Bad' is not a number.*--ignore"):
        add_raw(source, events)
    assert len(add_raw(source, events, ignore=["Power"])[0].feature_names) == 3
    with pytest.raises(InvalidInputError, match="'power': it begins with text, but holds numbers too"):
        add_raw([readings[:30].assign(power="Bad"), readings[30:].assign(power=1)], events)


def test_add_series_detects_label_column_by_name(add_raw, readings, events):
    labeled = readings.assign(Anomaly=readings.index.isin([6, 7, 8, 9, 10, 40, 41]))
    manifest, rows = add_raw(labeled, events)
    assert "Anomaly" not in manifest.feature_names
    assert rows.y.tolist() == labeled.Anomaly.tolist()
    assert rows.index[~rows.annotated].tolist() == [10, 40, 41]
    assert "1 rows of listed events (1) are labelled normal" in " ".join(manifest.notes)
    assert add_raw(labeled)[0].total.unannotated == 7


def test_add_series_assigns_domains_and_groups(add_raw, write_csv, readings, events):
    both = pd.concat([readings.assign(site="north"), readings.assign(site="south")]).sort_values("time")
    with pytest.raises(InvalidInputError, match="fits several series at once: say which in a column 'site'"):
        add_raw(both, events, domain="site")
    events = events.assign(site=["North", "north", "south"])
    rows = add_raw(both.assign(day=both.time.dt.day), events, domain="site", group="day")[1]
    assert rows.groupby("group").y.sum().to_dict() == {"north/12": 5, "north/13": 0, "south/12": 0, "south/13": 2}
    files = [write_csv(readings, "north.csv"), write_csv(readings, "south.csv")]
    rows = add_raw(files, events.rename(columns={"site": "domain"}), domain="file")[1]
    assert rows.groupby("domain").y.sum().to_dict() == {"north": 5, "south": 2}


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda table: table.assign(targets="tank levle"), "row 0: .*did you mean 'tank level'"),
        (lambda table: table.assign(targets="time"), "a target must be a sensor"),
        (lambda table: table.assign(end=TIMES[0]), "row 0: the event ends before it starts"),
        (lambda table: table.drop(columns="end"), "the events: no column 'end'"),
        (lambda table: table[:0], "has no events"),
        (lambda table: map_time_columns(table, lambda times: times - pd.Timedelta(days=1)), "row 0: .* covers no row"),
        (lambda table: None, "pass a table of `events`"),
    ],
)
def test_add_series_rejects_invalid_events_without_writing(add_raw, readings, events, tmp_path, transform, message):
    with pytest.raises(InvalidInputError, match=message):
        add_raw(readings, transform(events))
    assert not (tmp_path / "gtx").exists()


def test_add_series_rejects_invalid_sources(add_raw, readings, events):
    with pytest.raises(InvalidInputError, match="name the time column with --time"):
        add_raw(readings.rename(columns={"time": "when"}), events)
    with pytest.raises(InvalidInputError, match="only one of them has valve"):
        add_raw([readings[:30], readings[30:].drop(columns="valve")], events)
    assert (
        add_raw([readings[:30].drop(columns="valve"), readings[30:]], events[:1], ignore=["valve"])[0].total.rows == 60
    )
    with pytest.raises(InvalidInputError, match="no column 'valv'; did you mean 'valve'"):
        add_raw(readings, events, ignore=["valv"])
    with pytest.raises(InvalidInputError, match=r"'attack' has the name of a label column.*--sensor"):
        add_raw(readings.assign(label=readings.index < 50, attack=readings.flow), events)
    assert "attack" in add_raw(readings.assign(attack=readings.flow), events, sensors=["attack"])[0].feature_names
    with pytest.raises(FileNotFoundError, match=r"absent\.csv: no such file"):
        add_raw("absent.csv", events)


SENSOR_NAMES = ["flow", "tank level", "T (in), C", "P-101"]


@given(st.sets(st.sampled_from(range(4))), st.sampled_from([";", "; ", "|", "\n"]), st.sampled_from([str, str.upper]))
def test_parse_targets_round_trips_joined_names(indices, separator, case):
    assert parse_targets(case(separator.join(SENSOR_NAMES[index] for index in indices)), SENSOR_NAMES, "") == tuple(
        sorted(indices)
    )


@pytest.mark.parametrize("cell", ["flow, p101", "flow P_101", "['flow', 'P-101']", '["flow", "P-101"]'])
def test_parse_targets_reads_list_variants(cell):
    assert parse_targets(cell, SENSOR_NAMES, "") == (0, 3)


def test_user_config_marks_open_licences_and_rejects_builtin_names():
    configs = [make_user_config("own", "series", "detection", licence) for licence in ("", "CC BY 4.0", "Internal use")]
    assert [(config.licence, config.redistributable) for config in configs] == [
        ("", False),
        ("cc-by-4.0", True),
        ("other", False),
    ]
    for name in ("hai", "HAI", "swat_raw", "mvtec"):
        with pytest.raises(InvalidInputError, match="name of a built-in config"):
            make_user_config(name, "series", "detection")


def test_cli_add_series_writes_config_that_loads_as_windows(gtx, write_csv, tmp_path):
    times = pd.date_range("2024-01-01", periods=30_000, freq="s")
    readings = pd.DataFrame({"Time": times, "a": np.arange(30_000) % 7, "b": 1.5})
    events = pd.DataFrame({"start": times[2000::6000], "end": times[2009::6000], "targets": "a"})
    files = [write_csv(readings[:100], "first part.csv"), write_csv(readings[100:], "rest.csv")]
    result = gtx(
        "add",
        "series",
        "own",
        "--source",
        *files,
        "--events",
        write_csv(events, "e.csv"),
        "--credit",
        "Lab 4",
        cwd=tmp_path,
    )
    assert "own: 30,000 rows, 50 positive, 50 marked cells" in result.stdout, result.stderr
    assert hub_datasets.read_manifest("own", tmp_path / "gtx").config.credit == "Lab 4"
    windows = hub_datasets.windows(hub_datasets.load("own", tmp_path / "gtx")["test"], 10)
    assert windows[0]["x"].shape == (10, 2)
    assert windows.labels.sum() == 19


def test_add_series_numbers_events_with_equal_names(add_raw, readings, events):
    _, rows = add_raw(
        readings, events.assign(start=TIMES[[5, 20, 40]], end=TIMES[[5, 20, 40]], name=["leak", "jam", "leak"])
    )
    assert rows.event[rows.event != ""].tolist() == ["leak (1)", "jam", "leak (2)"]


def test_add_series_numbers_each_run_of_masks_as_event(add_raw):
    masks = np.zeros((8, 2), bool)
    masks[[1, 2, 3, 4, 6], 0] = True
    _, rows = add_raw(np.ones((8, 2)), masks=masks, domain=list("aaaabbbb"))
    assert rows.event[rows.event != ""].tolist() == ["1", "1", "1", "2", "3"]


@pytest.mark.parametrize("header", ["targets;;", "Target 1;Target 2;", "target;target_2;remark"])
def test_add_series_reads_targets_from_adjacent_columns(add_raw, readings, tmp_path, header):
    (tmp_path / "events.csv").write_text(f"start;end;{header}\n{TIMES[5]};{TIMES[5]};flow;Valve;ask Ana\n")
    manifest, rows = add_raw(readings, tmp_path / "events.csv")
    assert get_masked_feature_names(manifest, rows.explanation[5]) == {"flow", "valve"}


def test_add_series_excludes_counter_columns(add_raw, readings, events, write_csv):
    manifest, _ = add_raw(
        write_csv(readings.assign(Row=range(ROW_COUNT), epoch=range(9, 9 + ROW_COUNT), NO=3), "readings.csv"), events
    )
    assert manifest.feature_names == ("flow", "tank level", "valve", "NO")
    assert "'Row' (a counter), 'epoch' (a counter)" in " ".join(map(format_with_details, manifest.notes))


def test_add_series_rejects_label_copy_unless_it_is_a_target(add_raw, readings, events):
    readings["fault"] = readings.index.isin([5, 6, 7, 8, 9, 40, 41]) * 3
    with pytest.raises(InvalidInputError, match="'fault' nearly equal the labels"):
        add_raw(readings, events)
    assert "fault" in add_raw(readings, events.assign(targets="fault"))[0].feature_names


def test_add_series_skips_own_shards_in_source_directory(add_raw, readings, events, write_csv, tmp_path):
    write_csv(readings, "readings.csv")
    assert add_raw(tmp_path, events)[0] == add_raw(tmp_path, events)[0]


@pytest.mark.parametrize(
    "encode",
    [
        lambda labels: 1 - 2 * labels,
        lambda labels: labels.replace(0, np.nan),
        lambda labels: labels.shift(),
        lambda labels: labels * labels.index,
        lambda labels: np.where(labels & (labels.index < 8), 1, -999),
    ],
    ids=["inverted", "blank when normal", "one row late", "fault codes", "partial"],
)
def test_add_series_rejects_label_copy_in_any_coding(add_raw, readings, events, encode):
    labels = pd.Series(readings.index.isin([5, 6, 7, 8, 9, 40, 41]), dtype=int)
    source = readings.assign(state=encode(labels), pump=readings.index // 4 % 2)
    for arguments in ((source, events), (source.assign(label=labels),)):
        with pytest.raises(InvalidInputError, match="the columns 'state' nearly equal"):
            add_raw(*arguments)
    assert add_raw(source, events, sensors=["State"])[0].feature_names[-2:] == ("state", "pump")


def test_add_series_requires_every_positive_label(add_raw, readings):
    source = readings.assign(state=["ok", "leak", "Jam"] * 20)
    with pytest.raises(InvalidInputError, match="neither 'jam' nor 'ok' is a --positive-label"):
        add_raw(source, label="state", positive_label="leak")
    with pytest.raises(InvalidInputError, match=r"must be a value of the label column .*got 'fire'"):
        add_raw(source, label="state", positive_label=["leak", "jam", "fire"])
    assert add_raw(source, label="state", positive_label=["leak", "jam"])[1].y.tolist() == [0, 1, 1] * 20


def test_add_series_scales_large_values_without_losing_precision(add_raw, write_csv):
    source = pd.DataFrame({"time": range(3000), "meter": 123456789 + np.arange(3000) / 100, "label": 0})
    for table in (source, write_csv(source, "meter.csv")):
        assert len({x[0] for x in add_raw(table, raw=False)[1].x}) == 3000


def test_add_series_dry_run_returns_specification(readings, events, tmp_path):
    specification = add_series("own", readings.assign(remark="ok"), events, out=tmp_path / "gtx", dry_run=True)
    assert specification.sensors == ("flow", "tank level", "valve")
    assert specification.excluded_columns == {"remark": "text"}
    assert specification.max_gap == pd.Timedelta(minutes=100)
    assert not list(tmp_path.iterdir())
