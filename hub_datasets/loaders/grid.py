"""The loader of grids. A batch is unscaled x (batch, channels, height, width), y and valid (batch, height, width)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from datasets import Dataset

from hub_datasets.catalog import Task
from hub_datasets.loaders.base import ArrayBatch, Examples, Indices, Loader, LoaderOptions
from hub_datasets.modalities.grid import from_nested_lists
from hub_datasets.storage.cache import load_cached_array, make_cache_key
from hub_datasets.storage.loading import iter_arrow_batches

_READ_BATCH_SIZE = 256


class GridArrays(NamedTuple):
    """The patches of a grid config, as arrays."""

    x: NDArray[np.float32]  # (patches, channels, height, width)
    y: NDArray[np.float32]  # (patches, height, width)
    valid: NDArray[np.bool_]  # (patches, height, width): the cells of `y` that have a target


def grid_arrays(dataset: Dataset) -> GridArrays:
    """Return all patches as arrays, which are written to the cache once and then memory-mapped.

    Args:
        dataset: One split of a grid config, complete or filtered.

    Returns:
        The arrays `x`, `y` and `valid`.

    Raises:
        OSError: If the cache is not writable.

    Example:
        >>> x, y, valid = grid_arrays(hub_datasets.load("demo_grids")["test"])
    """
    return GridArrays(
        x=_load_column(dataset, "x", np.float32),
        y=_load_column(dataset, "y", np.float32),
        valid=_load_column(dataset, "valid", np.bool_),
    )


def _load_column[Scalar: np.generic](dataset: Dataset, name: str, dtype: type[Scalar]) -> NDArray[Scalar]:
    def iter_blocks() -> Iterator[NDArray[np.generic]]:
        for table in iter_arrow_batches(dataset, [name], _READ_BATCH_SIZE):
            yield from_nested_lists(table[name])

    patch_shape = from_nested_lists(dataset.data.table[name][:0]).shape[1:]
    return load_cached_array(make_cache_key(dataset, name), (len(dataset), *patch_shape), dtype, iter_blocks)


def _load_examples(dataset: Dataset, task: Task, options: LoaderOptions) -> Examples:
    grids = grid_arrays(dataset)

    def get_batch(indices: Indices) -> ArrayBatch:
        return grids.x[indices], grids.y[indices], grids.valid[indices]

    return Examples(
        row_indices=np.arange(len(dataset)),
        labels=np.zeros(len(dataset), np.int64),
        annotated=np.zeros(len(dataset), bool),
        get_batch=get_batch,
    )


LOADER = Loader(load_examples=_load_examples)
