"""Writing a run's maps as the Parquet files that `gtx score` reads."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gtx_eval.results import files
from gtx_eval.results.records import RunRecord
from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class MapExport:
    """The exported maps of one model.

    Attributes:
        model: The model's name in the tables.
        seed: The model's seed.
        paths: The file of each method.
        score_options: The options with which `gtx score` gives the run's numbers. None for a run with `folds`, whose
            samples are not those of one split.
    """

    model: str
    seed: int
    paths: Mapping[str, Path]
    score_options: Sequence[str] | None


def make_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Give each name a stem that is valid and unique on any file system, and that needs no quotes in a shell."""
    stems: dict[str, str] = {}
    for name in names:
        stem = files.make_file_stem(name)
        used_stems = {used_stem.lower() for used_stem in stems.values()}
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        stems[name] = next(candidate for candidate in candidates if candidate.lower() not in used_stems)
    return stems


def write_maps(
    path: Path,
    ids: Sequence[str],
    maps: Sequence[NDArray[np.floating]],
    offsets: Sequence[NDArray[np.integer]] | None,
) -> None:
    """Write one method's maps, with their tokens' `offsets` for text. Only an unedited earlier export is replaced."""
    if files.find_edited_outputs(path.parent, [path.name]):
        raise InvalidInputError(f"{path} was edited after gtx wrote it: move it, or choose another --out")
    columns = {"id": pa.array(ids, pa.string()), "attributions": _to_nested_lists(maps)}
    if offsets is not None:
        columns["offsets"] = _to_nested_lists(offsets)
    stream = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), stream, compression="zstd")
    files.write_outputs(path.parent, {path.name: stream.getvalue().to_pybytes()})


def list_score_options(record: RunRecord, dataset_root: str, covers: str | None) -> list[str] | None:
    """List the options of `gtx score` that correspond to a run's settings, or return None for a run with folds."""
    settings = record.settings
    if settings.fold_count:
        return None
    options = {
        "config": record.dataset.name,
        "data": dataset_root,
        "revision": record.dataset.revision,
        "split": settings.split,
        "splits": None if settings.splits == "stored" else settings.splits,
        "match": "first",  # a run scores against the stored `explanation` alone
        "covers": covers,
        "sign": None if settings.sign == "abs" else settings.sign,
        "level": None if settings.level == "feature" else settings.level,
        "normalize": settings.normalize,
        "seed": settings.seed or None,
    }
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


def _to_nested_lists(arrays: Sequence[NDArray[np.number]]) -> pa.Array:
    """Convert arrays of one rank and any shapes to a list array, without creating a Python object for each value."""
    column = pa.array(np.concatenate([array.ravel() for array in arrays]))
    for axis in reversed(range(arrays[0].ndim)):
        lengths = [np.full(math.prod(array.shape[:axis]), array.shape[axis]) for array in arrays]
        column = pa.LargeListArray.from_arrays(np.cumulative_sum(np.concatenate(lengths), include_initial=True), column)
    return column
