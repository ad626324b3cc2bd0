"""Run timing suites, and print a Markdown table for each.

A suite is a module `time_<suite>` of this package, whose `run_suite(temporary_directory)` yields its results.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import BenchmarkResult

_SUITE_NAMES = sorted(path.stem.removeprefix("time_") for path in Path(__file__).parent.glob("time_*.py"))
_COLUMN_NAMES = ("Workload", "GTX", "Compared with", "Speedup", "Target", "Peak memory", "Note")


def _format_cells(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_row(row: BenchmarkResult) -> str:
    comparison_cell = ""
    speedup_cell = ""
    target_cell = ""
    if row.peer_seconds is not None:
        speedup = row.peer_seconds / row.seconds
        comparison_cell = f"{row.peer}: {row.peer_seconds:.3g} s"
        speedup_cell = f"{speedup:.3g}x" if speedup < 1000 else f"{speedup:.0f}x"
        if row.target:
            target_cell = f"{row.target:.3g}x"
            if speedup < row.target:
                target_cell += " **missed**"
        if row.model_fraction:
            speedup_cell += f" (bound {speedup / row.model_fraction:.3g}x)"
    memory_cell = "" if row.peak_mb is None else f"{row.peak_mb:,.0f} MB"
    return _format_cells(
        (row.workload, f"{row.seconds:.3g} s", comparison_cell, speedup_cell, target_cell, memory_cell, row.note)
    )


def _print_suite(suite_name: str) -> None:
    print(f"\n### {suite_name}\n")
    print(_format_cells(_COLUMN_NAMES))
    print(_format_cells(("---",) * len(_COLUMN_NAMES)))
    with tempfile.TemporaryDirectory(prefix="gtx-benchmarks-") as temporary_directory:
        # `datasets` reads these at import, so the suite is imported afterwards.
        os.environ["HF_DATASETS_CACHE"] = f"{temporary_directory}/cache"
        os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
        suite = importlib.import_module(f"benchmarks.time_{suite_name}")
        for row in suite.run_suite(Path(temporary_directory)):
            print(_format_row(row), flush=True)


def main() -> None:
    """Run the suites that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description="Time GTX against reference implementations and time limits.")
    parser.add_argument("suites", nargs="*", choices=_SUITE_NAMES, help="the suites to run (default: all)")
    suite_names = parser.parse_args().suites or _SUITE_NAMES
    if len(suite_names) == 1:
        _print_suite(suite_names[0])
        return
    # One process per suite: `datasets` keeps the cache directory of the suite that first imports it.
    for suite_name in suite_names:
        subprocess.run([sys.executable, "-m", "benchmarks", suite_name], check=True)


if __name__ == "__main__":
    main()
