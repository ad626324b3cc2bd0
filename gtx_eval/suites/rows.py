"""Selecting a task's rows from a config, whatever other rows that config has and however it splits them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from datasets import Dataset
lazy from datasets.table import concat_tables

from gtx_eval.suites.definition import Task
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.series import POSITION_DIGITS
from hub_datasets.storage.cache import hash_text

type _Splits = Mapping[str, Dataset]


class TaskRows:
    """The rows that a task reads.

    Args:
        task: The task.
        manifest: The manifest of its config.
        stored_splits: That config's stored splits.
    """

    def __init__(self, task: Task, manifest: Manifest, stored_splits: _Splits) -> None:
        self.task = task
        self._manifest = manifest
        self._info = next(iter(stored_splits.values())).info
        self._rows = concat_tables([split.data for split in stored_splits.values()])

    def select_samples(self) -> Dataset:
        """Return the rows of the explained samples."""
        return self._select_rows(self.task.ids)

    def select_training_rows(self) -> Dataset:
        """Return the rows that methods receive as `train`."""
        return self._select_rows(self.task.training_ids)

    def select_cross_fitting_rows(self) -> Dataset:
        """Return the further rows of a cross-fitted model."""
        return self._select_rows(list(self.task.cross_fitting_folds))

    def _select_rows(self, ids: Sequence[str]) -> Dataset:
        all_rows = Dataset(self._rows, info=self._info, fingerprint=self._manifest.digest)
        return all_rows.select(self._find_rows(ids), new_fingerprint=self._make_fingerprint(ids))

    def _find_rows(self, ids: Sequence[str]) -> np.ndarray:
        # The hash table is built from the task's ids, which are far fewer than the config's.
        positions = pc.index_in(self._rows["id"], pa.array(ids, pa.string())).fill_null(-1).to_numpy()
        row_indices = np.full(len(ids), -1)
        row_indices[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        self._check_found([ids[position] for position in np.flatnonzero(row_indices < 0).tolist()])
        return row_indices

    def _check_found(self, missing_ids: Sequence[str]) -> None:
        if missing_ids:
            raise InvalidInputError(
                f"{self.task.stored_name} lacks {len(missing_ids):,} of the ids of task {self.task.name}, such as "
                f"{missing_ids[0]!r}: the task needs the whole dataset"
            )

    def _make_fingerprint(self, ids: Sequence[str]) -> str:
        return hash_text(repr((self._manifest.digest, list(ids))))


class SeriesRows(TaskRows):
    """The rows of a series, in the order of their ids. A stored split's boundaries do not end a window."""

    def select_samples(self) -> Dataset:
        row_ids = sorted({row_id for sample_id in self.task.ids for row_id in self.list_row_ids(sample_id)})
        return self._make_dataset(self._find_rows(row_ids), self.task.ids)

    def select_training_rows(self) -> Dataset:
        recordings = pc.binary_slice(self._rows["id"].cast(pa.binary()), 0, -POSITION_DIGITS - 1)
        names = self.task.training_ids
        present_names = {name.decode() for name in pc.unique(recordings).to_pylist()}
        self._check_found([name for name in names if name not in present_names])
        row_indices = np.flatnonzero(pc.is_in(recordings, pa.array(names, pa.binary())).to_numpy())
        order = pc.sort_indices(self._rows["id"].take(row_indices)).to_numpy()
        return self._make_dataset(row_indices[order], names)

    def list_row_ids(self, sample_id: str) -> list[str]:
        """List the ids of a window's rows, and of the rows before it that preprocessing reads."""
        prefix = sample_id[:-POSITION_DIGITS]
        stop = int(sample_id[-POSITION_DIGITS:]) + 1
        start = max(0, stop - self.task.window - self.task.context_row_count)
        return [f"{prefix}{position:0{POSITION_DIGITS}}" for position in range(start, stop)]

    def _make_dataset(self, row_indices: np.ndarray, ids: Sequence[str]) -> Dataset:
        table = self._rows.table.take(row_indices)
        recordings = pc.binary_slice(table["id"].cast(pa.binary()), 0, -POSITION_DIGITS)
        segments = pc.index_in(recordings, pc.unique(recordings)).cast(pa.int64())
        column_index = table.schema.get_field_index("segment")
        table = table.set_column(column_index, table.schema.field(column_index), segments)
        return Dataset(table, info=self._info, fingerprint=self._make_fingerprint(ids))


def open_task_rows(task: Task, manifest: Manifest, stored_splits: _Splits) -> TaskRows:
    """Return the selector of a task's rows."""
    rows_class = SeriesRows if task.modality == "series" else TaskRows
    return rows_class(task, manifest, stored_splits)
