"""Timings beside the fastest alternatives. `python -m benchmarks --help` lists the suites."""
