"""Batches for training and evaluation. Only `get_data_bundle` needs torch: the other functions return NumPy arrays."""

lazy from hub_datasets.loaders.bundle import get_data_bundle

__all__ = ["get_data_bundle"]
