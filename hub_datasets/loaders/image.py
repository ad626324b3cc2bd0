"""The loader of images. A batch is x (batch, 3, H, W) in [0, 1], y (batch,), and masks (batch, 1, H, W)."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
lazy from datasets import Dataset
lazy from PIL import Image

from hub_datasets.catalog import Task
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.base import ArrayBatch, Examples, Indices, Loader, LoaderOptions, read_labels
from hub_datasets.modalities.image import decode_image
from hub_datasets.modalities.pixel_range import describe_pixel_range, get_pixel_range
from hub_datasets.modalities.pixels import decode_8bit_image
from hub_datasets.storage.cache import load_cached_array, make_cache_key
from hub_datasets.storage.loading import iter_arrow_batches

type ImageSize = int | tuple[int, int]  # the side of a square, or (height, width)

_DEFAULT_INPUT_SIZE = 256
_DECODE_BATCH_SIZE = 64


def image_array(dataset: Dataset, size: ImageSize) -> NDArray[np.uint8]:
    """Return all images, resized bilinearly without cropping. They are decoded once and then memory-mapped.

    Images of more than 8 bits are scaled by the config's pixel range, and transparent ones get a background.

    Args:
        dataset: One split of an image config, complete or filtered.
        size: The (height, width) after resizing, or one number for both.

    Returns:
        RGB values with shape (images, 3, height, width).

    Raises:
        InvalidInputError: If `size` is less than 1.

    Example:
        >>> images = image_array(hub_datasets.load("mvtec")["test"], 256)
    """
    height, width = _to_height_and_width(size)
    get_config_range = functools.cache(functools.partial(get_pixel_range, dataset))

    def decode_and_resize(content: bytes) -> NDArray[np.uint8]:
        # A grayscale image is faster to resize before its conversion to RGB.
        image = decode_8bit_image(content, get_config_range).resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image.convert("RGB")).transpose(2, 0, 1)

    return _load_decoded_column(
        dataset, "x", (3, height, width), np.uint8, decode_and_resize, ("8-bit", describe_pixel_range(dataset))
    )


def mask_array(dataset: Dataset, size: ImageSize) -> NDArray[np.bool_]:
    """Return the masks of the images in `image_array`, resized by `resize_mask`.

    Args:
        dataset: One split of an image config, complete or filtered.
        size: The (height, width) after resizing, or one number for both.

    Returns:
        Masks with shape (images, 1, height, width). An unknown mask is all false.

    Raises:
        InvalidInputError: If `size` is less than 1.

    Example:
        >>> masks = mask_array(hub_datasets.load("mvtec")["test"], 256)
    """
    return _load_decoded_column(
        dataset,
        "explanation",
        (1, *_to_height_and_width(size)),
        np.bool_,
        lambda content: resize_mask(np.asarray(decode_image(content)), size),
    )


def resize_mask(mask: NDArray[np.generic], size: ImageSize) -> NDArray[np.bool_]:
    """Resize `mask` to `size`, marking every pixel of which at least half the area was marked.

    Areas are computed in integers, so the result is exact at any ratio of sizes.
    """
    height, width = _to_height_and_width(size)
    if not mask.any():
        return np.zeros((height, width), bool)
    row_sums = _sum_over_bins(mask != 0, height)
    marked_areas = _sum_over_bins(row_sums.T, width).T
    return 2 * marked_areas >= mask.size


def _to_height_and_width(size: ImageSize) -> tuple[int, int]:
    height, width = np.broadcast_to(size, 2).tolist()
    if min(height, width) < 1:
        raise InvalidInputError(f"the image size must be at least 1, got {size}")
    return height, width


def _sum_over_bins(values: NDArray[np.bool_ | np.int64], bin_count: int) -> NDArray[np.int64]:
    """Sum the rows of `values` over `bin_count` bins of equal width, in units of 1 / `bin_count` of a row."""
    edge_rows, edge_remainders = np.divmod(np.arange(bin_count + 1) * len(values), bin_count)
    padded = np.pad(values, ((0, 1), (0, 0)))
    sums_through_edge_rows = np.cumsum(padded, axis=0, dtype=np.int64)[edge_rows] * bin_count
    sums_beyond_edges = padded[edge_rows] * (bin_count - edge_remainders[:, None])
    bin_sums: NDArray[np.int64] = np.diff(sums_through_edge_rows - sums_beyond_edges, axis=0)
    return bin_sums


def _load_decoded_column[Scalar: np.generic](
    dataset: Dataset,
    column_name: str,
    shape: tuple[int, int, int],
    dtype: type[Scalar],
    transform: Callable[[bytes], NDArray[Scalar]],
    cache_parameters: tuple[str, ...] = (),
) -> NDArray[Scalar]:
    """Return the cached result of `transform` for every image in a column, with zeros for a null."""

    def decode_content(content: bytes | None) -> NDArray[Scalar]:
        return np.zeros(shape, dtype) if content is None else transform(content)

    def iter_arrays() -> Iterator[NDArray[Scalar]]:
        with ThreadPoolExecutor() as executor:
            for table in iter_arrow_batches(dataset, [column_name], _DECODE_BATCH_SIZE):
                contents = [None if image is None else image["bytes"] for image in table[column_name].to_pylist()]
                distinct_contents = list(dict.fromkeys(contents))  # the masks of negatives are identical
                arrays = dict(zip(distinct_contents, executor.map(decode_content, distinct_contents), strict=True))
                for content in contents:
                    yield arrays[content]

    key = make_cache_key(dataset, column_name, shape, *cache_parameters)
    return load_cached_array(key, (len(dataset), *shape), dtype, iter_arrays)


def _load_examples(dataset: Dataset, task: Task, options: LoaderOptions) -> Examples:
    input_size = _DEFAULT_INPUT_SIZE if options.input_size is None else options.input_size
    images = image_array(dataset, input_size)
    masks = mask_array(dataset, input_size)
    labels, annotated = read_labels(dataset)

    def get_batch(indices: Indices) -> ArrayBatch:
        return np.divide(images[indices], 255, dtype=np.float32), labels[indices], masks[indices]

    return Examples(row_indices=np.arange(len(dataset)), labels=labels, annotated=annotated, get_batch=get_batch)


LOADER = Loader(load_examples=_load_examples, option_names=("input_size",))
