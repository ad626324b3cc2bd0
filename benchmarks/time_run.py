"""Time `gtx run` with the quick preset, from an empty directory and from its cache. Requires GTX_RAW_DIR."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import conversion
from benchmarks.measure import BenchmarkResult, measure_process
from benchmarks.replicas import write_replica

_DEMO_LIMIT_SECONDS = 60
_RUN_LIMIT_SECONDS = 300
_CACHED_RUN_LIMIT_SECONDS = 4
_RAW_DIRECTORY_NAMES = {"smd": "smd", "mvtec_bottle": "mvtec_ad", "squad": "squad"}  # by config name


def _time_make_demo(working_directory: Path) -> BenchmarkResult:
    """Time the Makefile's `demo` target, excluding the installation."""
    working_directory.mkdir()
    for name in ("Makefile", "examples", ".venv"):
        (working_directory / name).symlink_to(Path(__file__).parents[1] / name)
    seconds, peak_mb = measure_process(["make", "demo", "--old-file", ".venv/installed"], cwd=working_directory)
    return BenchmarkResult(
        "make demo",
        seconds,
        peer="the limit",
        peer_seconds=_DEMO_LIMIT_SECONDS,
        target=1,
        peak_mb=peak_mb,
        note="simulated",
    )


def _time_run_command(config_name: str, source: Path | None, working_directory: Path) -> Iterator[BenchmarkResult]:
    conversion.convert(config_name, source, working_directory / "gtx")
    command = [sys.executable, "-m", "gtx_eval.cli", "run", config_name]
    seconds, peak_mb = measure_process(command, cwd=working_directory)
    yield BenchmarkResult(
        f"gtx run {config_name}",
        seconds,
        peer="the limit",
        peer_seconds=_RUN_LIMIT_SECONDS,
        target=1,
        peak_mb=peak_mb,
        note="real" if config_name in _RAW_DIRECTORY_NAMES else "simulated",
    )
    cached_seconds, _ = measure_process(command, cwd=working_directory)
    yield BenchmarkResult(
        f"gtx run {config_name}, from its cache",
        cached_seconds,
        peer="the limit",
        peer_seconds=_CACHED_RUN_LIMIT_SECONDS,
        target=1,
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time `make demo`, and `gtx run` on simulated and real data."""
    raw_directory = Path(os.environ["GTX_RAW_DIR"])
    yield _time_make_demo(temporary_directory / "demo")
    yield from _time_run_command("demo", None, temporary_directory)
    for config_name, directory_name in _RAW_DIRECTORY_NAMES.items():
        yield from _time_run_command(config_name, raw_directory / directory_name, temporary_directory)
    yield from _time_run_command("hai", write_replica("hai", temporary_directory / "replica"), temporary_directory)
