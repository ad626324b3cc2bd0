"""Scoring of an attribution file against the stored masks of a dataset split."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hub_datasets
from gtx_eval.attribution_files.attribution_file import AttributionFile, LazySequence
from gtx_eval.attribution_files.matching import find_sample_indices, is_matched_by_id
from gtx_eval.attribution_files.readers import read_maps
from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.errors import ScoringError, prefix_errors
from gtx_eval.scoring.inputs.arrays import to_array
from gtx_eval.scoring.options import call_with_keywords
from gtx_eval.scoring.result import Scores
from gtx_eval.scoring.types import MasksLike, SampleSequence
from hub_datasets.modalities import build_schema
from hub_datasets.storage.loading import SplitScheme, load_splits, read_arrow_columns, read_split_table
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import Store


@dataclass(frozen=True)
class WindowLayout:
    """The layout of a file's windows of a series."""

    stride: int
    is_sensor_major: bool  # whether an attribution is sensors x time steps


@dataclass(frozen=True)
class SplitSamples:
    """The samples of a split, in the unit that a file explains.

    Attributes:
        unit: A plural noun for messages, such as "texts".
        ids: The id of every sample.
        read_masks: Returns the scorer's `masks` argument for the samples at some indices.
        character_counts: The length of every context, if the file has one score per character.
    """

    unit: str
    ids: Sequence[str]
    read_masks: Callable[[np.ndarray], MasksLike]
    character_counts: np.ndarray | None = None


def read_ground_truth(
    store: Store, manifest: Manifest, splits: Sequence[str], scheme: SplitScheme
) -> dict[str, pa.Table]:
    """Read the columns that scoring needs, by split. Of the inputs, it needs only those of a text."""
    names = [name for name in build_schema(manifest).names if name != "x" or manifest.config.modality == "text"]
    datasets = None if scheme == "stored" else load_splits(store, manifest, scheme)
    available_splits = manifest.counts if datasets is None else datasets
    for split in splits:
        if split not in available_splits:
            raise ScoringError(
                f"{manifest.config.name} has no split {split!r}: choose from {', '.join(available_splits)}"
            )
    if datasets is None:
        return {split: read_split_table(store, manifest, split, names) for split in splits}
    return {split: read_arrow_columns(datasets[split], names) for split in splits}


def _read_rows(table: pa.Table, file: AttributionFile, layout: WindowLayout) -> SplitSamples:
    return SplitSamples("samples", table["id"].to_pylist(), table.take)


def _get_window_size(shape: tuple[int, ...], sensor_count: int, layout: WindowLayout) -> int:
    """Return the number of time steps in an attribution of `shape`, after checking its sensor axis."""
    if len(shape) > 2:
        raise ScoringError(
            f"its attributions have the shape {shape}, but a window is time steps x {sensor_count} sensors. If an axis "
            "indexes the model's outputs, select one before saving, as in attributions[..., class_index]"
        )
    window_size, actual_sensor_count = shape[::-1] if layout.is_sensor_major else shape
    if actual_sensor_count == sensor_count:
        return window_size
    axes = f"{sensor_count} sensors x time steps" if layout.is_sensor_major else f"time steps x {sensor_count} sensors"
    message = f"its attributions are {shape[0]} x {shape[1]}, but a window is {axes}"
    if window_size == sensor_count:
        message += f". Transpose them, or pass --sensor-axis {shape.index(sensor_count) + 1}"
    raise ScoringError(message)


def _read_rows_or_windows(table: pa.Table, file: AttributionFile, layout: WindowLayout) -> SplitSamples:
    shape = to_array(file.attributions[0]).shape
    if len(shape) < 2:
        return _read_rows(table, file, layout)
    window_size = _get_window_size(shape, table["explanation"].type.list_size, layout)
    windows = hub_datasets.windows(table, window_size, layout.stride, unannotated=True)
    if not len(windows):
        raise ScoringError(
            f"its attributions are windows of {window_size:,} rows, and no segment of the split is that long"
        )
    if len(file.attributions) != len(windows) and not is_matched_by_id(file, windows.ids):
        windows = windows.select(windows.annotated)  # the default of `hub_datasets.windows`

    def read_masks(indices: np.ndarray) -> dict[str, np.ndarray]:
        selected = windows.select(indices)
        masks = windows.gather(windows.explanation, indices)
        return {
            "explanation": masks.swapaxes(1, 2) if layout.is_sensor_major else masks,
            "annotated": selected.annotated,
            "id": selected.ids,
            "group": selected.groups,
            "domain": selected.domains,
            "event": selected.events,
        }

    return SplitSamples(f"windows of {window_size} rows", windows.ids.tolist(), read_masks)


def _read_texts(table: pa.Table, file: AttributionFile, layout: WindowLayout) -> SplitSamples:
    character_counts = None
    if file.offsets is None:
        character_counts = pc.utf8_length(pc.struct_field(table["x"], "context")).to_numpy()
        if to_array(file.attributions[0]).size not in character_counts:
            raise ScoringError("text needs `offsets` beside `attributions`, or one score per character of the context")
    return SplitSamples("texts", table["id"].to_pylist(), table.take, character_counts)


_SAMPLE_READER_BY_MODALITY = {"series": _read_rows_or_windows, "text": _read_texts}  # otherwise, a sample is a row


def make_character_offsets(character_count: int) -> np.ndarray:
    """Return the offsets of a text in which each character is a token."""
    return np.arange(character_count)[:, None] + np.arange(2)


def _select_items(sequence: SampleSequence, indices: Sequence[int]) -> SampleSequence:
    return sequence if len(indices) == len(sequence) else LazySequence(sequence.__getitem__, indices)


@dataclass(frozen=True, kw_only=True)
class MatchedFile:
    """An attribution file, with the index in `samples` of every attribution's sample."""

    path: Path
    file: AttributionFile
    samples: SplitSamples
    sample_indices: np.ndarray

    @property
    def ids(self) -> set[str]:
        """The ids of the samples that the file explains."""
        return {self.samples.ids[index] for index in self.sample_indices.tolist()}

    def score_samples(self, ids: Collection[str], options: Mapping[str, object]) -> Scores:
        """Score the attributions of the samples in `ids`. Notes are stored in the result, and not emitted."""
        file = self.file
        samples = self.samples
        indices = [index for index, sample in enumerate(self.sample_indices.tolist()) if samples.ids[sample] in ids]
        sample_indices = self.sample_indices[indices]
        offsets = None if file.offsets is None else _select_items(file.offsets, indices)
        if samples.character_counts is not None:
            offsets = LazySequence(make_character_offsets, samples.character_counts[sample_indices].tolist())
        references = {
            "masks": samples.read_masks(sample_indices),
            "offsets": offsets,
            "prompts": None if file.prompts is None else _select_items(file.prompts, indices),
        }
        with prefix_errors(self.path):
            scores = call_with_keywords(
                score,
                {"attributions": _select_items(file.attributions, indices), **references, **options, "warn": False},
            )
        if len(ids) < len(samples.ids):
            scores.notes.insert(0, f"A subset: {len(ids):,} of the split's {len(samples.ids):,} {samples.unit}.")
        if not is_matched_by_id(file, samples.ids):
            scores.notes.insert(0, f"{self.path} has no ids, so its attributions were matched by order.")
        return scores


def match_file(
    path: Path,
    table: pa.Table,
    modality: str,
    *,
    stride: int = 1,
    sensor_axis: int | None = None,
    mismatch_hint: str = "",
) -> MatchedFile:
    """Read the file at `path`, and match its attributions to the rows, windows or texts of `table`."""
    file = read_maps(path)
    layout = WindowLayout(stride, is_sensor_major=sensor_axis in (1, -2))
    read_samples = _SAMPLE_READER_BY_MODALITY.get(modality, _read_rows)
    with prefix_errors(path):
        samples = read_samples(table, file, layout)
        sample_indices = find_sample_indices(file, samples.ids, mismatch_hint)
    return MatchedFile(path=path, file=file, samples=samples, sample_indices=sample_indices)


def find_common_ids(files: Sequence[MatchedFile]) -> set[str]:
    """Return the ids of the samples that all `files` explain."""
    first = files[0]
    for file in files:
        if file.samples.unit != first.samples.unit:
            raise ScoringError(
                f"{first.path} explains {first.samples.unit}, but {file.path} explains {file.samples.unit}"
            )
    common_ids = set.intersection(*(file.ids for file in files))
    if not common_ids:
        raise ScoringError("the files have no sample in common")
    return common_ids
