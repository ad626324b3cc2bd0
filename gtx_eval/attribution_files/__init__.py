"""Attributions saved in files: readers, matching to samples, and scoring against a dataset."""
