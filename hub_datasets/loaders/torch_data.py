"""The torch dataset, sampler and data loader of `get_data_bundle`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data
lazy from datasets import Dataset

from hub_datasets.catalog import Config
from hub_datasets.loaders.base import ArrayBatch, ArrayDict, LoaderOptions
from hub_datasets.loaders.registry import get_loader

type TensorBatch = tuple[torch.Tensor | dict[str, torch.Tensor], ...]


class TensorDataset(data.Dataset[TensorBatch]):
    """A map-style dataset whose examples are tuples of tensors.

    It has no `__getitems__`, so a user's own `DataLoader` can collate it with the default function.

    Attributes:
        source: The stored rows.
        rows: The index in `source` of every example.
        labels: The label of every example.
    """

    def __init__(
        self, source: Dataset, config: Config, options: LoaderOptions, *, normal_only: bool, include_unannotated: bool
    ) -> None:
        self._rebuild = partial(
            TensorDataset, source, config, options, normal_only=normal_only, include_unannotated=include_unannotated
        )
        self._examples = get_loader(config.modality).load_examples(source, config.task, options)
        is_selected = self._examples.annotated | include_unannotated
        if normal_only:
            is_selected &= self._examples.labels == 0
        self._example_indices = np.flatnonzero(is_selected)

        self.source = source
        self.rows = self._examples.row_indices[self._example_indices]
        self.labels = self._examples.labels[self._example_indices]

    def __len__(self) -> int:
        return len(self._example_indices)

    def __getitem__(self, index: int) -> TensorBatch:
        batch = self.batch([int(index)])
        if not self._examples.has_batch_axis:
            return batch
        return tuple(element[0] if isinstance(element, torch.Tensor) else element for element in batch)

    def __reduce__(self) -> tuple[Callable[[], TensorDataset], tuple[()]]:
        # A spawned worker maps the cache files again, so no arrays are pickled.
        return self._rebuild, ()

    def batch(self, indices: Sequence[int]) -> TensorBatch:
        """Return the examples at `indices` as one batch."""
        arrays: ArrayBatch = self._examples.get_batch(self._example_indices.take(indices))
        return tuple(map(_to_tensors, arrays))


class SeededSampler(data.Sampler[int]):
    """A sampler that yields a new order in every epoch. `seed` determines the orders of all epochs.

    With `balanced`, it samples with replacement, and every class has the same probability.
    """

    def __init__(self, labels: NDArray[np.int64], *, balanced: bool, seed: int) -> None:
        self._example_count = len(labels)
        self._rng = np.random.default_rng(seed)
        self._probabilities: NDArray[np.floating] | None = None
        if balanced and len(labels) > 0:
            _, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
            self._probabilities = 1 / (len(class_sizes) * class_sizes[class_indices])

    def __len__(self) -> int:
        return self._example_count

    def __iter__(self) -> Iterator[int]:
        # This must be a generator: a DataLoader with workers creates an unused iterator, which must not advance `_rng`.
        if self._probabilities is None:
            indices = self._rng.permutation(self._example_count)
        else:
            indices = self._rng.choice(self._example_count, self._example_count, p=self._probabilities)
        yield from indices.tolist()


class _BatchedDataset(data.Dataset[TensorBatch]):
    """A view of a `TensorDataset` from which a `DataLoader` fetches an entire batch in one call."""

    def __init__(self, dataset: TensorDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> TensorBatch:
        return self._dataset[index]

    def __getitems__(self, indices: Sequence[int]) -> TensorBatch:
        return self._dataset.batch(indices)


def make_data_loader(
    dataset: TensorDataset, batch_size: int, worker_count: int, sampler: SeededSampler | None = None
) -> data.DataLoader[TensorBatch]:
    """Return a data loader that builds batches directly, without collating single examples."""
    return data.DataLoader(
        _BatchedDataset(dataset), batch_size, sampler=sampler, num_workers=worker_count, collate_fn=tuple
    )


def _to_tensors(element: NDArray[np.generic] | ArrayDict) -> torch.Tensor | dict[str, torch.Tensor]:
    if isinstance(element, dict):
        return {name: torch.from_numpy(array) for name, array in element.items()}
    return torch.from_numpy(element)
