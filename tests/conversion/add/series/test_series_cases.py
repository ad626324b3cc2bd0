"""The files in ../cases, through the command line. Each remedy that an error names is applied."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import hub_datasets
from gtx_eval.cli.add import app
from hub_datasets.errors import InvalidInputError
from tests.conversion.series_rows import read_series_rows

CASES = Path(__file__).parents[1] / "cases"
WITH_EVENTS = "--source readings.csv --events events.csv"


@pytest.fixture
def run_case(tmp_path, monkeypatch):
    monkeypatch.setattr("gtx_eval.cli.add.series.retain_freed_memory", lambda: None)  # it would outlast the test

    def run(case, arguments):
        monkeypatch.chdir(CASES / case)
        command = ["add", "series", "own", "--out", str(tmp_path / "gtx"), *shlex.split(arguments)]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run


@pytest.fixture
def add_case(run_case, tmp_path):
    def add(case, arguments):
        run_case(case, arguments)
        manifest = hub_datasets.read_manifest("own", tmp_path / "gtx")
        return manifest, read_series_rows(tmp_path / "gtx", manifest)

    return add


def test_cli_rejects_recoded_label_columns(add_case):
    arguments = f"{WITH_EVENTS} --ignore copy"
    with pytest.raises(InvalidInputError, match=r"'normal', 'y', 'fault' nearly equal.*--ignore.*--sensor"):
        add_case("recoded-label-columns", arguments)
    manifest, _ = add_case("recoded-label-columns", f"{arguments} --ignore normal --ignore y --sensor fault")
    assert manifest.feature_names == ("flow", "level", "fault")


def test_cli_rejects_partial_label_column(add_case):
    arguments = "--source rows.csv --events events.csv"
    with pytest.raises(InvalidInputError, match=r"'ATT_FLAG' nearly equal.*--ignore"):
        add_case("partial-label-column", arguments)
    assert add_case("partial-label-column", f"{arguments} --ignore ATT_FLAG")[0].feature_names == ("tank", "pump")


def test_cli_separates_domains_of_files_with_equal_names(add_case):
    assert add_case("duplicate-file-names", "--source data --domain file")[0].domains == ("fan/1", "pump/1")


def test_cli_reads_compact_timestamps(add_case):
    _, rows = add_case("compact-timestamps", WITH_EVENTS)
    assert rows.timestamp.tolist() == pd.date_range("2024-03-04 08:00", periods=1000, freq="s").tolist()
    assert rows.y.sum() == 40


@pytest.mark.parametrize("option", ["--day-first", "--time-format '%d/%m/%y %H'", ""])
def test_cli_reads_hour_only_times(add_case, option):
    _, rows = add_case("hour-only-times", f"--source hourly.csv --events events.csv {option}")
    assert rows.timestamp.tolist() == pd.date_range("2024-05-23", periods=8, freq="h").tolist()
    assert rows.index[rows.y == 1].tolist() == [3, 4]


@pytest.mark.parametrize(("occurrence", "positive_count"), [("first", 11), ("second", 10)])
def test_cli_resolves_repeated_hour_by_row_order(add_case, occurrence, positive_count):
    with pytest.raises(InvalidInputError, match=r"repeats the time.*--timezone"):
        add_case("daylight-saving", WITH_EVENTS)
    arguments = f"{WITH_EVENTS} --timezone Europe/Berlin"
    with pytest.raises(InvalidInputError, match=rf"events.csv, row 2: .* twice.*--repeated-hour {occurrence}"):
        add_case("daylight-saving", arguments)
    _, rows = add_case("daylight-saving", f"{arguments} --repeated-hour {occurrence}")
    assert rows.timestamp.tolist() == pd.date_range("2024-10-25", periods=100, freq="h").tolist()
    assert rows.y.sum() == positive_count


def test_cli_retains_windows_across_missing_rows(add_case):
    def count_windows(arguments):
        manifest, rows = add_case("missing-rows", f"--events events.csv {arguments}")
        return (rows.segment.value_counts() - 99).clip(lower=0).sum(), " ".join(manifest.notes)

    clean_count, _ = count_windows("--source clean.csv")
    window_count, notes = count_windows("--source readings.csv")
    assert window_count >= 0.9 * clean_count > 0
    assert "short time gaps" in notes
    window_count, notes = count_windows("--source readings.csv --max-gap 1.5s")
    assert window_count < 0.5 * clean_count
    assert "rows in no window of 100" in notes


def test_cli_rejects_thousands_separator_with_tabs(add_case):
    with pytest.raises(InvalidInputError, match=r"'1.002' is not a number.*--decimal \."):
        add_case("tab-thousands", WITH_EVENTS)
    manifest, _ = add_case("tab-thousands", f"{WITH_EVENTS} --decimal .")
    assert manifest.scaling["data"]["min"][1] == 1.002


def test_cli_reads_minus_one_labels(add_case):
    with pytest.raises(InvalidInputError, match=r"row 4, column 'label': the label '-1'.*--positive-label"):
        add_case("minus-one-labels", "--source rows.csv")
    assert add_case("minus-one-labels", "--source rows.csv --positive-label -1")[1].y.tolist() == [0, 0, 1, 1, 0]


def test_cli_reads_file_without_label_column_as_normal(run_case, tmp_path):
    with pytest.raises(InvalidInputError, match=r"calm.csv has no column 'anomaly'.*--label anomaly"):
        run_case("normal-file-without-label", "--source data")
    output = run_case("normal-file-without-label", "--source data --label anomaly")
    assert "24 rows, 3 positive" in output
    assert "calm.csv" in output
    notes = hub_datasets.read_manifest("own", tmp_path / "gtx").notes
    assert "calm" not in " ".join(notes)


def test_cli_dry_run_prints_specification_and_writes_nothing(run_case, tmp_path):
    output = " ".join(run_case("compact-timestamps", f"{WITH_EVENTS} --dry-run").split())
    assert "--time-format %Y%m%d%H%M%S" in output
    assert "--sensor flow, level" in output
    assert "--max-gap 10s" in output
    assert not list(tmp_path.iterdir())
