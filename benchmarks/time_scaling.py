"""Time features at their usual size and at ten times that, through Python and through the command line.

Ten times the size must take at most ten times as long. GTX_BENCHMARK_FEATURE selects the features whose name has it.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BenchmarkResult, measure_min_seconds, measure_process
from benchmarks.scaling_workloads import FEATURES, Feature, Workload

_SIZE_FACTOR = 10


def _prepare_workload(feature: Feature, directory: Path, size: int) -> Workload:
    directory.mkdir(parents=True)
    return feature.prepare(directory, size)


def _make_result(workload: str, small_seconds: float, large_seconds: float, **details: object) -> BenchmarkResult:
    peer = f"{_SIZE_FACTOR} times a tenth of the size"
    return BenchmarkResult(workload, large_seconds, peer, _SIZE_FACTOR * small_seconds, target=1, **details)


def _time_feature(name: str, feature: Feature, directory: Path) -> Iterator[BenchmarkResult]:
    # A first call in another directory pays for the imports, and leaves no cache that the timed calls could use.
    _prepare_workload(feature, directory / "warm-up", feature.size + 1).call()
    call_seconds = []
    command_measurements = []
    for size in (feature.size, _SIZE_FACTOR * feature.size):
        workload = _prepare_workload(feature, directory / str(size), size)
        call_seconds.append(measure_min_seconds(workload.call, repeats=1))
        if workload.arguments:
            command = [sys.executable, "-m", "gtx_eval.cli", *workload.arguments]
            command_measurements.append(measure_process(command, cwd=directory / str(size)))
    description = f"{name}, {_SIZE_FACTOR * feature.size:,} {feature.unit}"
    yield _make_result(f"{description}, in Python", *call_seconds)
    if command_measurements:
        (small_seconds, small_mb), (large_seconds, large_mb) = command_measurements
        note = f"{small_mb:,.0f} MB at a tenth"
        yield _make_result(f"{description}, as a command", small_seconds, large_seconds, peak_mb=large_mb, note=note)


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Yield the timings of each feature."""
    for index, (name, feature) in enumerate(FEATURES.items()):
        if os.environ.get("GTX_BENCHMARK_FEATURE", "") in name:
            yield from _time_feature(name, feature, temporary_directory / str(index))
