"""Stream as many simulated maps as MVTec AD's test set has through one accumulator. Requires 3 GB of disk space."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BenchmarkResult, measure_min_seconds
from benchmarks.time_scoring import CORE_METRICS, simulate_attributions
from gtx_eval import Alignment, score

_MAP_COUNT = int(os.environ.get("GTX_STREAM_MAPS", 1725))
# The stream repeats these maps. Repetition changes no metric, so their own scores are the exact result.
_DISTINCT_MAP_COUNT = 15
_MAP_SIZE = 1024
_BATCH_SIZE = 5


def _read_peak_memory_mb() -> float:
    status_lines = Path("/proc/self/status").read_text().splitlines()
    _, kilobytes, _ = next(line for line in status_lines if line.startswith("VmHWM")).split()
    return int(kilobytes) / 1024


def _measure_stream(spill_directory: str) -> dict[str, float]:
    """Score the stream. Call this in a dedicated process, so that the peak memory is the scorer's."""
    attributions, masks = simulate_attributions(_DISTINCT_MAP_COUNT, _MAP_SIZE)
    accumulator = Alignment(spill_dir=spill_directory)
    start_time = time.perf_counter()
    for _ in range(_MAP_COUNT // _DISTINCT_MAP_COUNT):
        for start in range(0, _DISTINCT_MAP_COUNT, _BATCH_SIZE):
            accumulator.update(attributions[start : start + _BATCH_SIZE], masks[start : start + _BATCH_SIZE])
    result = accumulator.compute()
    seconds = time.perf_counter() - start_time
    peak_mb = _read_peak_memory_mb()
    expected = score(attributions, masks)
    return {
        "seconds": seconds,
        "peak_mb": peak_mb,
        "max_error": max(abs(result[name] - expected[name]) for name in (*CORE_METRICS, "threshold", "sample_auroc")),
        "feature_count": result["n_samples"] * attributions[0].size,
    }


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time the stream against the extrapolated duration of scoring in memory."""
    attributions, masks = simulate_attributions()
    seconds_per_feature = measure_min_seconds(lambda: score(attributions, masks), repeats=7) / attributions.size
    process = subprocess.run([sys.executable, "-m", __name__, temporary_directory], stdout=subprocess.PIPE, check=True)
    measurements = json.loads(process.stdout)
    yield BenchmarkResult(
        f"default metrics, {measurements['feature_count'] / 1e9:.2f} billion scores streamed",
        measurements["seconds"],
        peer="200 maps in memory, extrapolated",
        peer_seconds=seconds_per_feature * measurements["feature_count"],
        target=0.5,
        peak_mb=measurements["peak_mb"],
        note=f"limit 2,000 MB; differs from the exact result by {measurements['max_error']:.0e}",
    )


if __name__ == "__main__":
    print(json.dumps(_measure_stream(sys.argv[1])))
