"""`gtx add series` on simulated sensors, from files and from memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.converting import aggregate_measurements, run_gtx, run_pandas
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_min_seconds
from benchmarks.replicas import SECOND, iter_blocks, scale_readings, simulate_sensors, write_csv
from conversion.add import add_series
from hub_datasets import read_manifest

_SENSORS = [f"sensor_{index}" for index in range(100)]
_EVENT_ROWS = 200
_EVENT_INTERVAL_ROWS = 20_000
_MAX_GROUPED_SLOWDOWN = 3


def _write_inputs(directory: Path, row_count: int, shuffle: bool) -> tuple[Path, Path]:
    """Write the readings, and events with two targets each."""
    times = np.datetime64("2024-01-01T00:00:00") + np.arange(row_count) * SECOND
    lines = ["id,start,end,targets"]
    for index, start in enumerate(times[_EVENT_INTERVAL_ROWS // 2 :: _EVENT_INTERVAL_ROWS]):
        targets = ";".join(_SENSORS[(index + offset) % len(_SENSORS)] for offset in (0, 7))
        lines.append(f"{index},{start},{start + (_EVENT_ROWS - 1) * SECOND},{targets}")
    events_path = directory / "events.csv"
    events_path.write_text("\n".join(lines))

    if shuffle:
        times = np.random.default_rng(0).permutation(times)
    blocks = (
        [pa.array(block), *scale_readings(simulate_sensors(block, len(_SENSORS)))] for block in iter_blocks(times)
    )
    source_path = directory / "sensors.csv"
    write_csv(source_path, [["timestamp", *_SENSORS]], blocks, "\n")
    return source_path, events_path


def _time_csv(
    directory: Path, row_count: int, *, target: float | None = None, shuffle: bool = False
) -> BenchmarkResult:
    source_path, events_path = _write_inputs(directory, row_count, shuffle)
    (seconds, peak_mb), (peer_seconds, peer_peak_mb) = measure_interleaved(
        4,
        lambda: run_gtx(["add", "series", "own", "--source", source_path, "--events", events_path], directory),
        lambda: run_pandas("own", events_path, [source_path], directory),
        best=aggregate_measurements,
    )
    total = read_manifest("own", directory / "gtx").total
    marked_count = row_count // _EVENT_INTERVAL_ROWS * _EVENT_ROWS * 2
    if (total.rows, total.marked) != (row_count, marked_count):
        raise AssertionError(f"expected {row_count} rows and {marked_count} marked cells, got {total}")
    return BenchmarkResult(
        f"gtx add series, CSV of {row_count:,} {'shuffled rows' if shuffle else 'rows'} x 100",
        seconds,
        peer="pandas",
        peer_seconds=peer_seconds,
        target=target,
        peak_mb=peak_mb,
        note=f"simulated; the peer peaks at {peer_peak_mb:,.0f} MB",
    )


def _time_array(directory: Path) -> BenchmarkResult:
    x = np.random.default_rng(0).random((1_000_000, 100), np.float32)
    starts = range(0, len(x), _EVENT_INTERVAL_ROWS)
    events = [{"start": start, "end": start + _EVENT_ROWS - 1, "targets": "7"} for start in starts]
    seconds = measure_min_seconds(lambda: add_series("own", x, events, out=directory / "gtx"), repeats=1)
    return BenchmarkResult("add_series, array of 1,000,000 rows x 100", seconds, note="simulated")


def _time_groups(directory: Path) -> BenchmarkResult:
    """Time 100,000 groups with 10,000 events, next to the same rows without groups."""
    row_indices = np.arange(1_000_000)
    columns = [row_indices, row_indices // 10, *np.random.default_rng(0).random((3, len(row_indices))).round(3)]
    write_csv(directory / "runs.csv", [["time", "run", "a", "b", "c"]], [list(map(pa.array, columns))], "\n")
    lines = [f"{start},{start + 3},a" for start in range(2, len(row_indices), 100)]
    (directory / "events.csv").write_text("\n".join(["start,end,targets", *lines]))
    command = ["add", "series", "own", "--source", directory / "runs.csv", "--events", directory / "events.csv"]
    (seconds, peak_mb), (ungrouped_seconds, _) = measure_interleaved(
        2,
        lambda: run_gtx([*command, "--group", "run"], directory),
        lambda: run_gtx([*command, "--ignore", "run"], directory),
        best=aggregate_measurements,
    )
    return BenchmarkResult(
        "gtx add series, 100,000 groups and 10,000 events",
        seconds,
        peer="the same rows ungrouped",
        peer_seconds=ungrouped_seconds,
        target=1 / _MAX_GROUPED_SLOWDOWN,
        peak_mb=peak_mb,
        note="simulated",
    )


def run_suite(directory: Path) -> Iterator[BenchmarkResult]:
    yield _time_csv(directory, 100_000)
    yield _time_csv(directory, 1_000_000, target=2)
    yield _time_csv(directory, 1_000_000, shuffle=True)
    yield _time_array(directory)
    yield _time_groups(directory)
