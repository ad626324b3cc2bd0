"""The loader record of a modality."""

from __future__ import annotations  # a dataclass would evaluate its annotations, and so import `transformers`

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike

import numpy as np
from numpy.typing import NDArray
lazy from datasets import Dataset
lazy from transformers import PreTrainedTokenizerBase

from hub_datasets.catalog import Task
from hub_datasets.storage.loading import read_arrow_columns

type Indices = NDArray[np.integer]
type ArrayDict = dict[str, NDArray[np.generic]]
type ArrayBatch = tuple[NDArray[np.generic] | ArrayDict, ...]
type TokenizerOrName = PreTrainedTokenizerBase | str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """The modality-specific arguments of `get_data_bundle`. None selects the modality's default."""

    window_size: int | None = None
    stride: int | None = None
    input_size: int | tuple[int, int] | None = None
    tokenizer_or_name: TokenizerOrName | None = None
    max_length: int | None = None


@dataclass(frozen=True, kw_only=True)
class Examples:
    """The examples of one split: its windows, images, token windows, graphs or patches.

    Attributes:
        row_indices: The dataset row of every example. For a window of a series, its last row.
        labels: The label of every example.
        annotated: Whether the mask of every example is known.
        get_batch: Returns the batch of the examples at the given indices.
        has_batch_axis: Whether the first axis of every array in a batch indexes the examples.
    """

    row_indices: Indices
    labels: NDArray[np.int64]
    annotated: NDArray[np.bool_]
    get_batch: Callable[[Indices], ArrayBatch]
    has_batch_axis: bool = True


@dataclass(frozen=True, kw_only=True)
class Loader:
    """How the stored rows of one modality become examples."""

    load_examples: Callable[[Dataset, Task, LoaderOptions], Examples]
    option_names: tuple[str, ...] = ()  # the fields of `LoaderOptions` that `load_examples` reads


def read_labels(dataset: Dataset) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the columns `y` and `annotated`."""
    table = read_arrow_columns(dataset, ["y", "annotated"])
    return table["y"].to_numpy(), table["annotated"].to_numpy()
