"""Scoring a directory of attribution files from any framework, with one file for each task."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.attribution_files.attribution_file import AttributionFile, LazySequence
from gtx_eval.attribution_files.dataset_scoring import make_character_offsets
from gtx_eval.attribution_files.matching import find_attribution_indices, is_matched_by_id
from gtx_eval.attribution_files.readers import read_maps
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import to_array
from gtx_eval.suites.alignment import score_maps
from gtx_eval.suites.definition import Task
from gtx_eval.suites.task_data import SampleContent, TaskData
from hub_datasets.errors import InvalidInputError


def find_map_files(directory: Path, tasks: Sequence[Task], *, needs_every_task: bool) -> dict[str, Path]:
    """Return the file or subdirectory of each task that has one. It is named after the task, in any letter case."""
    if not directory.is_dir():
        raise InvalidInputError(f"maps (--maps) must be a directory with a file for each task, got {directory}")
    paths = {}
    for task in tasks:
        candidates = [path for path in sorted(directory.iterdir()) if path.stem.lower() == task.name]
        if len(candidates) > 1:
            raise InvalidInputError(f"task {task.name} must have one file, got {candidates[0]} and {candidates[1]}")
        if candidates:
            paths[task.name] = candidates[0]
    missing_names = [task.name for task in tasks if task.name not in paths]
    if missing_names and (needs_every_task or not paths):
        raise InvalidInputError(f"{directory} has no file for task {missing_names[0]}, such as {missing_names[0]}.npz")
    return paths


def score_map_file(data: TaskData, path: Path) -> pd.DataFrame:
    """Return the alignment metrics of each of the task's samples. The file may also have other samples."""
    data.check_samples()
    file = read_maps(path)
    task = data.task
    try:
        if not is_matched_by_id(file, task.ids):
            raise InvalidInputError(f"each attribution needs the id of its sample, such as {task.ids[0]!r}")
        indices = find_attribution_indices(file, task.ids).tolist()
        reduce_map = _MAP_REDUCERS.get(task.modality, lambda array, content: array)
        maps = LazySequence(
            lambda position: reduce_map(to_array(file.attributions[indices[position]]), data.contents[position]),
            range(len(indices)),
        )
        return score_maps(data, range(len(indices)), maps, **_get_text_arguments(file, indices, data))
    except (InvalidInputError, ScoringError) as error:
        raise InvalidInputError(f"{path}: {error}") from error


def _get_text_arguments(file: AttributionFile, indices: Sequence[int], data: TaskData) -> dict[str, object]:
    contexts = [content.context for content in data.contents if content.context is not None]
    if not contexts:
        return {}
    if file.offsets is not None:
        prompts = None if file.prompts is None else [file.prompts[index] for index in indices]
        return {"offsets": [file.offsets[index] for index in indices], "prompts": prompts}
    if [len(to_array(file.attributions[index])) for index in indices] != list(map(len, contexts)):
        raise InvalidInputError("text needs `offsets` beside `attributions`, or one score per character of the context")
    return {"offsets": [make_character_offsets(len(context)) for context in contexts]}


def _expand_to_window(array: np.ndarray, content: SampleContent) -> np.ndarray:
    """Accept a value for each sensor."""
    return np.broadcast_to(array, content.mask.shape) if array.shape == content.mask.shape[1:] else array


def _sum_feature_axis(array: np.ndarray, content: SampleContent) -> np.ndarray:
    """Accept a value for each embedding dimension of a token, or for each feature of a node."""
    return np.abs(array).sum(1, dtype=np.float64) if array.ndim == 2 else array


_MAP_REDUCERS: Mapping[str, Callable[[np.ndarray, SampleContent], np.ndarray]] = {
    "series": _expand_to_window,
    "text": _sum_feature_axis,
    "graph": _sum_feature_axis,
}
