"""Measurement of `gtx convert`, `gtx add` and their pandas counterpart, each in a separate process."""

import compileall
import os
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_process
from benchmarks.replicas import PLANT_TABLE_DIRECTORY, write_replica
from hub_datasets import read_manifest
from hub_datasets.catalog import get_config

type Measurement = tuple[float, float]  # seconds, and peak megabytes

_PANDAS_SCRIPT = Path(__file__).with_name("pandas_series.py")


def compile_packages() -> None:
    """Write GTX's bytecode, as pip does for the peers' libraries. With PYTHONDONTWRITEBYTECODE, no import would."""
    for package in ("conversion", "gtx_eval", "hub_datasets"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def run_python(arguments: Sequence[object], output_directory: Path) -> Measurement:
    """Delete `output_directory`, and measure a Python process that writes it."""
    shutil.rmtree(output_directory, ignore_errors=True)
    os.sync()  # otherwise this run would wait for the writes of earlier runs
    return measure_process([sys.executable, *arguments])


def aggregate_measurements(measurements: Sequence[Measurement]) -> Measurement:
    """Return the minimum time and the maximum peak memory."""
    return min(seconds for seconds, _ in measurements), max(peak_mb for _, peak_mb in measurements)


def run_gtx(arguments: Sequence[object], temporary_directory: Path) -> Measurement:
    output_directory = temporary_directory / "gtx"
    return run_python(["-m", "gtx_eval.cli", *arguments, "--out", output_directory], output_directory)


def run_pandas(dataset: str, events_path: Path, paths: Sequence[Path], temporary_directory: Path) -> Measurement:
    output_directory = temporary_directory / "peer"
    return run_python([_PANDAS_SCRIPT, dataset, events_path, output_directory, *paths], output_directory)


def measure_against_pandas(plant: str, source: Path, temporary_directory: Path, repeats: int) -> list[Measurement]:
    """Return the measurements of `gtx convert` and of the pandas script, on the files in `source`."""
    events_path = PLANT_TABLE_DIRECTORY / f"{plant}_attacks.csv"
    measure_gtx = partial(run_gtx, ["convert", plant, "--source", source], temporary_directory)
    measure_peer = partial(run_pandas, plant, events_path, sorted(source.iterdir()), temporary_directory)
    return measure_interleaved(repeats, measure_gtx, measure_peer, best=aggregate_measurements)


def measure_plant_conversion(
    description: str,
    plant: str,
    temporary_directory: Path,
    *,
    peer: str = "",
    target_speedup: float | None = None,
    repeats: int = 1,
    suffix: str = ".csv",
    fraction: float = 1,
    rows_per_second: int = 1,
) -> BenchmarkResult:
    """Measure the conversion of a replica. At the publisher's size, it must match the published counts.

    If `peer` is set, the pandas script is measured too, under that label. The last three arguments are those of
    `write_replica`.
    """
    source = write_replica(
        plant, temporary_directory / "replica", suffix, fraction=fraction, rows_per_second=rows_per_second
    )
    if peer:
        measurement, (peer_seconds, peer_peak_mb) = measure_against_pandas(plant, source, temporary_directory, repeats)
    else:
        measurement = run_gtx(["convert", plant, "--source", source], temporary_directory)
        peer_seconds = None
    seconds, peak_mb = measurement

    counts = read_manifest(plant, temporary_directory / "gtx").total
    note = f"simulated; {counts.rows:,} rows"
    if fraction == 1 and rows_per_second == 1:
        expected = get_config(plant).expected
        actual = {key: getattr(counts, key) for key in expected}
        if actual != expected:
            raise AssertionError(f"{plant}: expected the counts {expected}, got {actual}")
        note += ", and the published counts"
    if peer:
        note += f"; the peer peaks at {peer_peak_mb:,.0f} MB"
    shutil.rmtree(source)
    return BenchmarkResult(
        description, seconds, peer=peer, peer_seconds=peer_seconds, target=target_speedup, peak_mb=peak_mb, note=note
    )
