"""Recognising a repeated `gtx run` whose results and report are current, without building a model.

A finished run stores the hash of its command, its data and the installed code, the revision of each Hub model that it
loaded, and the checksum of each file that it wrote. Any difference sends the run through the pipeline and its cache.
"""

import functools
import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

lazy from huggingface_hub import hf_hub_download

import gtx_eval
import hub_datasets
from gtx_eval.bench.execution.cache import make_key, read_arrays
from gtx_eval.results import files
from gtx_eval.results.io import read_record

_FINGERPRINT_PATH = Path("cache", "fingerprint.json")


def compute_command_key(command: object) -> str:
    """Hash the description of a command with GTX's own files and the versions of all installed distributions."""
    return make_key(command, _hash_installation())


def find_hub_revisions(model_names: Collection[str]) -> dict[str, str] | None:
    """Return the commit from which each Hub model would load, or None if one is a directory or has no known commit."""
    if any(Path(name).is_dir() for name in model_names):
        return None
    try:
        return {name: Path(hf_hub_download(name, "config.json")).parent.name for name in sorted(model_names)}
    except OSError, ValueError:
        return None


def write_fingerprint(run_directory: Path, command_key: str, hub_revisions: Mapping[str, str]) -> None:
    """Record that the files in `run_directory`, which the caller has locked, are the result of this command."""
    fingerprint = {"command": command_key, "hub_revisions": hub_revisions, "outputs": _hash_outputs(run_directory)}
    files.replace_files({run_directory / _FINGERPRINT_PATH: json.dumps(fingerprint).encode()})


def is_run_current(run_directory: Path, command_key: str) -> bool:
    """Return whether `run_directory` holds the complete and intact result of this command."""
    path = run_directory / _FINGERPRINT_PATH
    if not path.is_file():
        return False
    with files.lock_directory(run_directory):
        try:
            fingerprint = json.loads(path.read_bytes())
            return (
                fingerprint["command"] == command_key
                and "report.html" in fingerprint["outputs"]
                and fingerprint["outputs"] == _hash_outputs(run_directory)
                and fingerprint["hub_revisions"] == find_hub_revisions(fingerprint["hub_revisions"])
                and _are_artifacts_intact(run_directory)
            )
        except ValueError, KeyError, TypeError, FileNotFoundError:  # a corrupt fingerprint, or a deleted output
            return False


def _are_artifacts_intact(run_directory: Path) -> bool:
    paths = set(read_record(run_directory).list_artifacts())
    return all(read_arrays(run_directory / path) is not None for path in paths)


def _hash_outputs(run_directory: Path) -> dict[str, str]:
    names = files.list_outputs(run_directory)
    return {name: files.compute_checksum((run_directory / name).read_bytes()) for name in names}


@functools.cache
def _hash_installation() -> str:
    # The name of a metadata directory holds its version, and listing them is far quicker than reading them.
    distributions = sorted(path.name for directory in sys.path for path in Path(directory).glob("*.dist-info"))
    checksums = [
        files.compute_checksum(path.read_bytes())
        for directory in (*gtx_eval.__path__, *hub_datasets.__path__)
        for path in sorted(Path(directory).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    ]
    return make_key(sys.version, distributions, checksums)
