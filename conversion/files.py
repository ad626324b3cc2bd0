"""File system access shared by all readers."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hub_datasets.errors import InvalidInputError

# Parsed JSON, whose structure is unknown until a reader has validated it.
type JsonValue = Any

_HIDDEN_PREFIXES = (".", "~$")  # "~$" starts the lock file of an open Office document
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")
_LFS_POINTER_PREFIX = b"version https://git-lfs"


def require_file(path: Path) -> None:
    """Raise `FileNotFoundError` unless `path` is a regular file."""
    if path.is_dir():
        raise FileNotFoundError(f"{path}: expected a file, got a directory")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")


def get_file_stem(path: Path) -> str:
    """Return the file name without its extension and `.gz`: `reviews.de` for `reviews.de.csv.gz`."""
    if path.suffix.lower() == ".gz":
        path = path.with_suffix("")
    return path.stem


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX


def read_json(path: Path) -> JsonValue:
    content = path.read_bytes()
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:  # also invalid UTF-8 and integers with too many digits
        raise InvalidInputError(f"{path} is truncated, or is not JSON: {error}") from None


def is_hidden(name: str) -> bool:
    """Return whether a file or directory name is hidden, a lock file, or operating system metadata."""
    return name.startswith(_HIDDEN_PREFIXES) or name.lower() in _SYSTEM_FILE_NAMES


def list_visible_files(root: Path) -> list[Path]:
    """List the files under `root` recursively, following symbolic links and skipping hidden names.

    Each directory's files come in sorted order, before those of its subdirectories.
    """
    paths: list[Path] = []
    for directory_name, subdirectory_names, file_names in os.walk(root, onerror=_raise_error, followlinks=True):
        directory = Path(directory_name)
        # Skip links to an ancestor, which would recurse without end.
        subdirectory_names[:] = [
            name
            for name in _sort_visible_names(subdirectory_names)
            if not directory.resolve().is_relative_to((directory / name).resolve())
        ]
        paths.extend(directory / name for name in _sort_visible_names(file_names))
    return paths


def _sort_visible_names(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not is_hidden(name))


def _raise_error(error: OSError) -> None:
    raise error
