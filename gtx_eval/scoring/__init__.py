"""Scores of attributions against masks, on NumPy arrays alone."""
