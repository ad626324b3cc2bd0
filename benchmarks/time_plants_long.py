"""SWaT's workbooks at full size compared with openpyxl, and HAI at ten times its rows. It needs 16 GB of disk."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.converting import measure_plant_conversion
from benchmarks.measure import BenchmarkResult


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    yield measure_plant_conversion("gtx convert hai, ten rows a second", "hai", temporary_directory, rows_per_second=10)
    description = "gtx convert swat, from workbooks"
    yield measure_plant_conversion(
        description, "swat", temporary_directory, peer="pandas with openpyxl", target_speedup=4, suffix=".xlsx"
    )
