"""The pixel range of the config that a loaded split belongs to."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy from datasets import Dataset
lazy from PIL import Image

from hub_datasets.modalities.pixels import PixelRange, decode_high_depth_pixels, measure_pixel_range, merge_pixel_ranges
from hub_datasets.storage.cache import hash_text, load_cached_array
lazy from hub_datasets.storage.split_info import SplitInfo


def get_pixel_range(dataset: Dataset) -> PixelRange:
    """Return the range in the config's manifest, or else that of the images of all its splits.

    For a dataset that `hub_datasets.load` did not return, it is the range of that split before any selection of rows.
    """
    info = dataset.info
    if isinstance(info, SplitInfo) and info.pixel_range is not None:
        return info.pixel_range
    if not isinstance(info, SplitInfo):
        return _measure_images(dataset.data.table["x"]) or (0, 1)

    def iter_bounds() -> Iterator[NDArray[np.float64]]:
        tables = (pa.ipc.open_stream(pa.memory_map(path)).read_all() for path in info.config_cache_files)
        yield np.array(merge_pixel_ranges(_measure_images(table["x"]) for table in tables) or (0, 1), np.float64)

    key = hash_text(f"pixel range {describe_pixel_range(dataset)}")
    minimum, maximum = load_cached_array(key, (2,), np.float64, iter_bounds).tolist()
    return minimum, maximum


def describe_pixel_range(dataset: Dataset) -> str:
    """Return text for a cache key, which differs if `get_pixel_range` could. No image is read."""
    info = dataset.info
    if isinstance(info, SplitInfo):
        return repr(info.pixel_range or [Path(path).name for path in info.config_cache_files])  # named by content
    return ""


def _measure_images(column: pa.ChunkedArray) -> PixelRange | None:
    images = (decode_high_depth_pixels(Image.open(io.BytesIO(cell["bytes"].as_py()))) for cell in column)
    return merge_pixel_ranges(measure_pixel_range(pixels) for pixels in images if pixels is not None)
