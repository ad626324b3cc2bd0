"""The sources of grids: .npz files, directories of .npy files, dicts of arrays, and arrays."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conversion.add.file_names import find_split_word, infer_file_splits, make_file_names
from conversion.files import list_visible_files, require_file
from hub_datasets.errors import InvalidInputError

_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
_MAX_MEMORY_FRACTION = 0.75  # for the arrays of one file; the conversion needs the rest
_NPY_ERRORS = (ValueError, SyntaxError, tokenize.TokenError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, kw_only=True)
class ArraySet:
    """Arrays that describe the same patches or the same area.

    Attributes:
        arrays: The arrays, by name.
        location: The file or directory, for error messages. None for arrays in memory.
        files: The files whose checksums are stored.
        name: The prefix of the ids, if there are several sets.
        split: The split that the path or the array names denote.
    """

    arrays: dict[str, object]
    location: Path | None = None
    files: list[Path] = field(default_factory=list)
    name: str = ""
    split: str | None = None


def read_array_sets(source: object, *, infer_splits: bool) -> list[ArraySet]:
    """Read one set for each file or directory of `source`, and for each split of names such as `x_train`."""
    paths = _list_paths(source)
    if not paths:
        arrays = {str(name): array for name, array in source.items()} if isinstance(source, Mapping) else None
        return _partition_by_split(ArraySet(arrays=arrays or {"patches": source}), infer_splits)
    if len(paths) == 1:
        return _partition_by_split(_read_path(paths[0]), infer_splits)

    splits = infer_file_splits(paths, is_required=False) if infer_splits else None
    return [
        replace(_read_path(path), name=name, split=splits[index] if splits else None)
        for index, (path, name) in enumerate(zip(paths, make_file_names(paths), strict=True))
    ]


def _list_paths(source: object) -> list[Path]:
    """List the .npz files, and the directories that hold .npy files."""
    elements = source if isinstance(source, list | tuple) else [source]
    paths = []
    for element in elements:
        if not isinstance(element, str | os.PathLike):
            return []
        path = Path(element)
        if not path.is_dir():
            paths.append(path)
            continue
        files = [file for file in list_visible_files(path) if file.suffix.lower() in (".npz", ".npy")]
        if not files:
            raise FileNotFoundError(f"{path}: no .npz or .npy file in this directory")
        paths.extend(dict.fromkeys(file if file.suffix.lower() == ".npz" else file.parent for file in files))
    return paths


def _read_path(path: Path) -> ArraySet:
    if not path.is_dir():
        return ArraySet(arrays=_read_npz(path), location=path, files=[path])
    files = [file for file in list_visible_files(path) if file.parent == path and file.suffix.lower() == ".npy"]
    return ArraySet(arrays={file.stem: _map_npy(file) for file in files}, location=path, files=files)


def _map_npy(path: Path) -> NDArray[np.generic]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except _NPY_ERRORS as error:
        raise _make_load_error(path, error) from None


def _read_npz(path: Path) -> dict[str, object]:
    require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count <= _MAX_MEMORY_FRACTION * _get_memory_limit():
            with suppress(MemoryError), path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
    except _NPY_ERRORS as error:
        raise _make_load_error(path, error) from None
    raise InvalidInputError(
        f"{path} does not fit in memory: unzip it, and pass the directory, whose .npy files are read as needed"
    )


def _make_load_error(path: Path, error: Exception) -> InvalidInputError:
    return InvalidInputError(
        f"{path} is corrupt, was not saved by NumPy, or holds Python objects, which are never loaded "
        f"(save names with .astype(str)): {error}"
    )


def _get_memory_limit() -> float:
    """Return the bytes of physical memory, or of the container's limit. Other limits raise `MemoryError`."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if _CGROUP_MEMORY_LIMIT.is_file():
        limits.append(float(_CGROUP_MEMORY_LIMIT.read_text().replace("max", "inf")))
    return min(limits)


def _partition_by_split(array_set: ArraySet, infer_splits: bool) -> list[ArraySet]:
    """Convert arrays such as `x_train` and `x_test` to one set for each split. Other arrays are in every set."""
    common_arrays = {}
    arrays_by_split: dict[str, dict[str, object]] = {}
    for name, array in array_set.arrays.items():
        split, remainder = find_split_word(name)
        if split and remainder:
            arrays_by_split.setdefault(split, {})[remainder] = array
        else:
            common_arrays[name] = array
    # An array such as `valid_mask` names no split, so every split must have the same arrays.
    if len(arrays_by_split) < 2 or len({frozenset(arrays) for arrays in arrays_by_split.values()}) > 1:
        return [array_set]
    return [
        replace(array_set, arrays=common_arrays | arrays, name=split, split=split if infer_splits else None)
        for split, arrays in arrays_by_split.items()
    ]
