"""A task's masks, and the check that a dataset directory holds exactly the task's data."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy from datasets import Dataset

import hub_datasets
from gtx_eval.suites.definition import Task
from gtx_eval.suites.rows import SeriesRows, TaskRows, open_task_rows
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image
from hub_datasets.modalities.series import to_matrix
from hub_datasets.storage.loading import iter_arrow_batches, read_arrow_columns
from hub_datasets.storage.store import open_store

_DIGEST_LENGTH = 16
_READ_BATCH_SIZE = 32

type _Row = Mapping[str, Any]
# A dataclass evaluates the annotations of its fields. This alias defers the import of `datasets`.
type _RowEncoder = Callable[[Dataset], Iterator[bytes]]


@dataclass(frozen=True)
class SampleContent:
    """What a sample is scored against.

    Attributes:
        mask: Its mask, in the form that the scorer takes.
        digest: A prefix of the SHA-256 of its inputs, label and mask.
        context: For text, the string to which the mask's spans refer.
    """

    mask: Any
    digest: str
    context: str | None = None


class TaskData:
    """A task's data in a dataset directory.

    Raises:
        InvalidInputError: `root` does not have the task's config.
    """

    def __init__(self, task: Task, root: str | Path) -> None:
        self.task = task
        self.root = root
        require_configs([task], root)
        manifest = hub_datasets.read_manifest(task.stored_name, root)
        self.rows = open_task_rows(task, manifest, hub_datasets.load(task.stored_name, root))
        self._reader = _READERS[task.modality]

    @functools.cached_property
    def contents(self) -> list[SampleContent]:
        """The content of each of the task's samples."""
        return list(self._reader.read_samples(self.rows))

    def compute_training_digest(self) -> str:
        """Hash the inputs and labels of the training rows and the cross-fitting rows."""
        datasets = [self.rows.select_training_rows()]
        if self.task.cross_fitting_folds:
            datasets.append(self.rows.select_cross_fitting_rows())
        digest = hashlib.sha256()
        for dataset in datasets:
            for content in self._reader.encode_training_rows(dataset):
                digest.update(content)
        return digest.hexdigest()

    def check_samples(self) -> None:
        """Raise `InvalidInputError` unless each sample has the content that the suite froze."""
        pairs = zip(self.task.samples, self.contents, strict=True)
        if changed_ids := [sample.id for sample, content in pairs if sample.digest != content.digest]:
            raise InvalidInputError(
                f"{self.root}: {len(changed_ids):,} samples of {self.task.stored_name} differ from those of task "
                f"{self.task.name}, such as {changed_ids[0]!r}: convert the publisher's unchanged files"
            )

    def check_content(self) -> None:
        """Raise `InvalidInputError` unless the samples and the training rows have the content that the suite froze."""
        self.check_samples()
        if self.compute_training_digest() != self.task.training_digest:
            raise InvalidInputError(
                f"{self.root}: the training rows of {self.task.stored_name} differ from those of task "
                f"{self.task.name}: convert the publisher's unchanged files"
            )


def has_config(task: Task, root: str | Path) -> bool:
    """Return whether a dataset directory, or a repository on the Hub, has the task's config."""
    return task.stored_name in open_store(root).index


def require_configs(tasks: Sequence[Task], root: str | Path) -> None:
    """Raise `InvalidInputError` unless `root` has the config of each task."""
    if missing_tasks := [task for task in tasks if not has_config(task, root)]:
        config_names = ", ".join(dict.fromkeys(task.stored_name for task in missing_tasks))
        raise InvalidInputError(
            f"the dataset directory {root} has no config {config_names}: run `gtx suite prepare SUITE`, name another "
            "directory with --data, or select other tasks with --task"
        )


def _hash_parts(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:_DIGEST_LENGTH]


def _encode_json(*values: object) -> bytes:
    return json.dumps(values, sort_keys=True).encode()


def _iterate_rows(dataset: Dataset, column_names: Sequence[str]) -> Iterator[_Row]:
    for batch in iter_arrow_batches(dataset, column_names, _READ_BATCH_SIZE):
        yield from batch.to_pylist()


def _read_windows(rows: TaskRows) -> Iterator[SampleContent]:
    assert isinstance(rows, SeriesRows)
    windows = hub_datasets.windows(rows.select_samples(), rows.task.window, unannotated=True)
    index_by_id = {window_id: index for index, window_id in enumerate(windows.ids)}
    for sample_id in rows.task.ids:
        index = index_by_id[sample_id]
        stop = windows.ends[index] + 1
        readings = windows.x[stop - len(rows.list_row_ids(sample_id)) : stop]
        mask = windows.gather(windows.explanation, index)
        yield SampleContent(mask, _hash_parts(readings.astype("<f4").tobytes(), mask.tobytes()))


def _encode_series_rows(dataset: Dataset) -> Iterator[bytes]:
    table = read_arrow_columns(dataset, ["x", "y"])
    for chunk in table["x"].chunks:
        yield to_matrix(chunk).astype("<f4", copy=False).tobytes()
    yield table["y"].to_numpy().astype("<i8").tobytes()


def _read_images(rows: TaskRows) -> Iterator[SampleContent]:
    for row in _iterate_rows(rows.select_samples(), ["x", "y", "explanation"]):
        # An image keeps its publisher's bytes, but the bytes of a stored mask depend on the PNG encoder.
        mask = np.asarray(decode_image(row["explanation"]["bytes"])) > 0
        header = _encode_json(row["y"], mask.shape)
        yield SampleContent(mask, _hash_parts(row["x"]["bytes"], header, np.packbits(mask).tobytes()))


def _encode_image_rows(dataset: Dataset) -> Iterator[bytes]:
    for row in _iterate_rows(dataset, ["x", "y"]):
        yield row["x"]["bytes"]
        yield _encode_json(row["y"])


def _read_records(rows: TaskRows) -> Iterator[SampleContent]:
    for row in _iterate_rows(rows.select_samples(), ["x", "y", "explanation"]):
        yield SampleContent(row["explanation"], _hash_parts(_encode_json(row)), row["x"].get("context"))


def _encode_record_rows(dataset: Dataset) -> Iterator[bytes]:
    return map(_encode_json, _iterate_rows(dataset, ["x", "y"]))


@dataclass(frozen=True)
class _ContentReader:
    read_samples: Callable[[TaskRows], Iterator[SampleContent]]
    encode_training_rows: _RowEncoder


_READERS = {
    "series": _ContentReader(_read_windows, _encode_series_rows),
    "image": _ContentReader(_read_images, _encode_image_rows),
    "text": _ContentReader(_read_records, _encode_record_rows),
    "graph": _ContentReader(_read_records, _encode_record_rows),
}
