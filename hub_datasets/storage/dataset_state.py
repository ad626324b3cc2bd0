"""The only access to private attributes of `datasets.Dataset`, which have no public equivalent."""

from typing import NamedTuple

import pyarrow as pa
lazy from datasets import Dataset


class DatasetState(NamedTuple):
    """The state that a dataset's transforms, such as `select` and `filter`, leave behind."""

    fingerprint: str  # a hash of the source rows and all transforms
    row_indices: pa.ChunkedArray | None  # into `dataset.data`; None if the dataset is that entire table


def get_dataset_state(dataset: Dataset) -> DatasetState:
    row_indices = None if dataset._indices is None else dataset._indices.column(0)
    return DatasetState(fingerprint=dataset._fingerprint, row_indices=row_indices)
