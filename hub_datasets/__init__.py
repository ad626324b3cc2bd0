"""The catalog of configs, the dataset directory, and the loaders that read it."""

lazy from hub_datasets.catalog import CONFIGS, Config
lazy from hub_datasets.loaders.bundle import get_data_bundle
lazy from hub_datasets.loaders.windows import Windows, windows
lazy from hub_datasets.storage.loading import load
lazy from hub_datasets.storage.manifest import Manifest
lazy from hub_datasets.storage.store import feature_names, read_manifest

__all__ = [
    "CONFIGS",
    "Config",
    "Manifest",
    "Windows",
    "feature_names",
    "get_data_bundle",
    "load",
    "read_manifest",
    "windows",
]
