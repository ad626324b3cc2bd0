"""Frozen suites: their definitions, data, results and aggregation. Nothing here needs torch."""
