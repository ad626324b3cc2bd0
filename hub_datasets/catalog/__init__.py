"""The records of the built-in configs: one module per family, and their registry."""

from hub_datasets.catalog.config import Config, Download, ModalityName, Task
from hub_datasets.catalog.registry import CONFIGS, get_config

__all__ = ["CONFIGS", "Config", "Download", "ModalityName", "Task", "get_config"]
