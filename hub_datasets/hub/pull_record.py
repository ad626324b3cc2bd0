"""The record of which manifests in a dataset directory were pulled, and from which repository."""

import json
from collections.abc import Mapping
from pathlib import Path

from hub_datasets.errors import CorruptFileError

_RECORD_FILE = ".pulled.json"


def read_pull_record(root: Path) -> dict[str, str]:
    """Return the repository of each manifest path that a pull put in `root`."""
    path = root / _RECORD_FILE
    message = f"{path} is corrupt: delete it, and every config counts as built here"
    try:
        repos_by_path = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (json.JSONDecodeError, UnicodeError) as error:
        raise CorruptFileError(message) from error
    if not isinstance(repos_by_path, dict):
        raise CorruptFileError(message)
    return repos_by_path


def write_pull_record(root: Path, repos_by_path: Mapping[str, str], temporary_directory: Path) -> None:
    """Replace the record atomically. `temporary_directory` must be on the file system of `root`."""
    temporary_path = temporary_directory / _RECORD_FILE
    temporary_path.write_text(json.dumps(repos_by_path, indent=1))
    temporary_path.replace(root / _RECORD_FILE)
