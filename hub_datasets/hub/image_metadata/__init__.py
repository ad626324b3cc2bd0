"""Removal of image metadata, with an allow-list for each file format."""

from hub_datasets.hub.image_metadata.dispatch import strip_metadata

__all__ = ["strip_metadata"]
