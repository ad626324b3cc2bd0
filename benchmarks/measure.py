"""The result record of the timing suites, and functions that measure time and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# A child process inherits its parent's peak memory, so a minimal launcher process starts the measured command.
_LAUNCHER_SCRIPT = """
import os, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
seconds = usage.ru_utime + usage.ru_stime if os.environ.get("GTX_BENCHMARK_CPU_TIME") else time.perf_counter() - start
print(seconds, usage.ru_maxrss / 1024)
"""
# Processor time excludes the time that other processes take on a busy machine. It is comparable on one thread only.
read_clock = time.process_time if os.environ.get("GTX_BENCHMARK_CPU_TIME") else time.perf_counter


@dataclass(frozen=True)
class BenchmarkResult:
    """The measurements of one workload.

    Attributes:
        workload: A description of what was measured.
        seconds: GTX's duration.
        peer: The reference implementation or time limit that GTX is compared with.
        peer_seconds: Its duration.
        target: The minimum acceptable speedup, `peer_seconds / seconds`.
        peak_mb: GTX's peak memory in megabytes.
        model_fraction: The fraction of GTX's duration that is spent inside the explained model.
        note: The data's origin, or the result of a correctness check.
    """

    workload: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: float | None = None
    peak_mb: float | None = None
    model_fraction: float | None = None
    note: str = ""


def measure_min_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Call `function` `repeats` times, and return the minimum duration in seconds."""
    durations = []
    for _ in range(repeats):
        start = read_clock()
        function()
        durations.append(read_clock() - start)
    return min(durations)


def measure_interleaved[T](round_count: int, *timers: Callable[[], T], best: Callable[..., T] = min) -> list[T]:
    """Call every timer once per round, and reduce each timer's measurements with `best`.

    Interleaving exposes all timers equally to the speed drift of a shared processor.
    """
    measurements_by_round = [[timer() for timer in timers] for _ in range(round_count)]
    return [best(measurements) for measurements in zip(*measurements_by_round, strict=True)]


def measure_process(
    command: Sequence[object], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> tuple[float, float]:
    """Run `command`, which must succeed, and return its duration in seconds and peak resident memory in megabytes."""
    launcher_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(launcher_command, stdout=subprocess.PIPE, check=True, cwd=cwd, env=env)
    seconds, peak_mb = process.stdout.split()
    return float(seconds), float(peak_mb)
