"""The sources of a series: files, directories, patterns, DataFrames and arrays."""

import glob
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from conversion.add.series.options import NO_COLUMN
from conversion.tables import list_table_files
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.store import STORED_PATH_PATTERN


def list_sources(source: object, events: object, output_directory: Path) -> list[object]:
    """List the paths and DataFrames. A directory or pattern gives its tables, except the events and stored shards."""
    events_path = Path(events).resolve() if isinstance(events, str | PathLike) else None
    sources: list[object] = []
    for element in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(element, str | PathLike):
            sources.append(element)
        elif Path(element).is_file():
            sources.append(Path(element))
        else:
            sources.extend(_expand_path(Path(element), events_path, output_directory))
    if not sources:
        raise InvalidInputError("`source` must contain a file or DataFrame, got an empty list")
    return sources


def _expand_path(path: Path, events_path: Path | None, output_directory: Path) -> list[Path]:
    # `Path.glob` rejects absolute patterns.
    matches = list_table_files(path) if path.is_dir() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    matches = [match for match in matches if match.resolve() != events_path and not _is_shard(match, output_directory)]
    if not matches:
        raise FileNotFoundError(f"{path}: {'no table in this directory' if path.is_dir() else 'no such file'}")
    return matches


def _is_shard(path: Path, output_directory: Path) -> bool:
    path = path.resolve()
    has_shard_name = STORED_PATH_PATTERN.fullmatch(f"{path.parent.name}/{path.name}") is not None
    return has_shard_name and path.parent.parent == output_directory.resolve()


def build_frame(
    x: NDArray[np.generic], feature_names: Sequence[str] | None, values_by_role: Mapping[str, object]
) -> tuple[pd.DataFrame, dict[str, object]]:
    """Join an array and its per-row arguments into a DataFrame. The default time is the row index.

    Returns:
        The DataFrame, and the column name of each role, or None.
    """
    if x.ndim != 2:
        raise InvalidInputError(f"an array `source` must have the shape (rows, sensors), got {x.shape}")
    if feature_names is not None and len(feature_names) != x.shape[1]:
        raise InvalidInputError(f"`feature_names` must hold {x.shape[1]} names, got {len(feature_names)}")

    columns = {"(time)": pd.Series(np.arange(len(x))).array}
    column_names: dict[str, object] = {**dict.fromkeys(values_by_role), "time": "(time)"}
    for role, values in values_by_role.items():
        if values is None or (isinstance(values, str) and values == NO_COLUMN):
            continue
        shape = np.asarray(values).shape
        if shape != (len(x),):
            raise InvalidInputError(f"with an array, `{role}` must have the shape ({len(x)},), got {shape}")
        columns[f"({role})"] = pd.Series(values).array
        column_names[role] = f"({role})"
    frame = pd.DataFrame(x, columns=range(x.shape[1]) if feature_names is None else list(feature_names), copy=False)
    return frame.assign(**columns), column_names
