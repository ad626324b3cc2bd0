"""Attributing samples, and computing the metrics of models and attributions."""
