"""Conversion of the real data in GTX_RAW_DIR compared with plain scripts, and its growth with the image count."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import datasets
from PIL import Image

from benchmarks import plain_conversions
from benchmarks.converting import aggregate_measurements, compile_packages, run_gtx, run_python
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_min_seconds, measure_process
from conversion import convert

# Each config's directory in GTX_RAW_DIR.
_SOURCE_DIRECTORIES = {
    **{name: name for name in ("smd", "asd", "ksdd", "oxford_pets", "squad", "cuad", "hatexplain", "esnli")},
    "mvtec": "mvtec_ad",
    "benzene": "graph_attribution",
}
_TARGET_SPEEDUPS = {"mvtec": 1.0, "squad": 1.0}


def _measure_call(name: str, source: Path, temporary_directory: Path) -> BenchmarkResult:
    """Measure `convert` and the script in this process, which has imported their libraries."""
    output_directory = temporary_directory / "gtx"

    def measure_gtx() -> float:
        shutil.rmtree(output_directory, ignore_errors=True)
        return measure_min_seconds(lambda: convert(name, source, output_directory), 1)

    workload = f"converting `{name}`, after imports"
    if name not in plain_conversions.SCRIPTS:
        return BenchmarkResult(workload, min(measure_gtx(), measure_gtx()), note="real data")
    library, script = plain_conversions.SCRIPTS[name]
    measure_peer = partial(measure_min_seconds, lambda: script(source, temporary_directory / "peer.parquet"), 1)
    seconds, peer_seconds = measure_interleaved(3, measure_gtx, measure_peer)
    return BenchmarkResult(
        workload, seconds, f"a {library} script", peer_seconds, target=_TARGET_SPEEDUPS.get(name), note="real data"
    )


def _measure_command(name: str, source: Path, temporary_directory: Path) -> BenchmarkResult:
    """Measure `gtx convert` and the script as processes, with their imports."""
    peer_directory = temporary_directory / "peer"
    peer_arguments = [plain_conversions.__file__, name, source, peer_directory / "peer.parquet"]
    (seconds, peak_mb), (peer_seconds, _) = measure_interleaved(
        2,
        partial(run_gtx, ["convert", name, "--source", source], temporary_directory),
        partial(run_python, peer_arguments, peer_directory),
        best=aggregate_measurements,
    )
    library, _ = plain_conversions.SCRIPTS[name]
    return BenchmarkResult(
        f"`gtx convert {name}`",
        seconds,
        f"a {library} script",
        peer_seconds,
        target=_TARGET_SPEEDUPS[name],
        peak_mb=peak_mb,
        note="real data",
    )


def _measure_generated_images(image_count: int, temporary_directory: Path) -> BenchmarkResult:
    image_directory = temporary_directory / f"images-{image_count}/bottle/train/good"
    buffer = io.BytesIO()
    image_directory.mkdir(parents=True)
    Image.effect_noise((256, 256), 60).save(buffer, "PNG")
    for number in range(image_count):
        (image_directory / f"{number:05d}.png").write_bytes(buffer.getvalue() + b"%d" % number)
    command = [sys.executable, "-m", "gtx_eval.cli", "convert", "mvtec", "--source", image_directory.parents[1]]
    seconds, peak_mb = measure_process([*command, "--out", temporary_directory / "many"])
    return BenchmarkResult(
        f"`gtx convert` on {image_count:,} images",
        seconds,
        peak_mb=peak_mb,
        note=f"{image_count * buffer.tell() >> 20} MB, generated",
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    compile_packages()
    datasets.disable_progress_bars()
    for image_count in (1_000, 10_000):
        yield _measure_generated_images(image_count, temporary_directory)
    if raw_directory := os.environ.get("GTX_RAW_DIR"):
        for name, directory_name in _SOURCE_DIRECTORIES.items():
            source = Path(raw_directory, directory_name)
            yield _measure_call(name, source, temporary_directory)
            if name in _TARGET_SPEEDUPS:
                yield _measure_command(name, source, temporary_directory)
