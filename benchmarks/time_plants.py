"""`gtx convert` on real HAI files and on replicas of the plants. The longest runs are in the suite `plants_long`."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.converting import compile_packages, measure_against_pandas, measure_plant_conversion
from benchmarks.measure import BenchmarkResult


def _measure_real_hai(raw_directory: Path, temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Measure three of the publisher's files, both gzipped and plain."""
    gzipped_directory = raw_directory / "hai/hai-22.04"
    plain_directory = temporary_directory / "hai-22.04"
    plain_directory.mkdir()
    for path in gzipped_directory.glob("*.csv.gz"):
        (plain_directory / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    for description, source in (("plain", plain_directory), ("gzipped", gzipped_directory)):
        (seconds, peak_mb), (peer_seconds, _) = measure_against_pandas("hai", source, temporary_directory, repeats=3)
        workload = f"gtx convert hai, three {description} files"
        yield BenchmarkResult(workload, seconds, "pandas", peer_seconds, target=1.5, peak_mb=peak_mb, note="real data")


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    compile_packages()
    if raw_directory := os.environ.get("GTX_RAW_DIR"):
        yield from _measure_real_hai(Path(raw_directory), temporary_directory)
    yield measure_plant_conversion(
        "gtx convert hai", "hai", temporary_directory, peer="pandas", target_speedup=2, repeats=4
    )
    yield measure_plant_conversion("gtx convert swat, from CSV", "swat", temporary_directory)
    yield measure_plant_conversion("gtx convert wadi", "wadi", temporary_directory)
    yield measure_plant_conversion("gtx convert wadi_a2", "wadi_a2", temporary_directory)
    description = "gtx convert swat, from workbooks, a tenth of the rows"
    yield measure_plant_conversion(
        description,
        "swat",
        temporary_directory,
        peer="pandas with openpyxl",
        target_speedup=4,
        suffix=".xlsx",
        fraction=0.1,
    )
