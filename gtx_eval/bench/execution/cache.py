"""Cache of job results. Each key hashes all inputs of a job. Each file stores a SHA-256 checksum, verified on read."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gtx_eval.results.files import replace_files
from hub_datasets.errors import CorruptFileError

type Arrays = dict[str, NDArray[np.number]]

DURATION_KEY = "seconds"


def make_key(*components: object) -> str:
    """Hash JSON values and dataclasses. Seeds derive from this hash, so changing it changes published numbers."""
    return hashlib.sha256(json.dumps(components, sort_keys=True, default=repr).encode()).hexdigest()[:20]


def make_cache_path(run_directory: Path, *key_components: object) -> Path:
    """Return the path of the cache file for a key."""
    return run_directory / "cache" / f"{make_key(*key_components)}.safetensors"


def digest_arrays(arrays: Mapping[str, NDArray[np.number]]) -> str:
    """Return the SHA-256 of the arrays' names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def digest_result(arrays: Arrays) -> str:
    """Digest a job's result without its duration, which differs between equal computations."""
    return digest_arrays({name: array for name, array in arrays.items() if name != DURATION_KEY})


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write arrays atomically, with their checksum."""
    # safetensors copies an array's memory without regard to its strides.
    contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    replace_files({path: save(contiguous_arrays, {"sha256": digest_arrays(contiguous_arrays)})})


def read_arrays(path: Path) -> Arrays | None:
    """Read a file of `write_arrays`, or return None if it is missing or corrupt."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return arrays if (file.metadata() or {}).get("sha256") == digest_arrays(arrays) else None
    except FileNotFoundError, SafetensorError:
        return None


def read_weights(path: Path | None) -> Arrays:
    """Read a checkpoint. A model that is used as it is built has no `path`, and no weights to load."""
    weights = read_arrays(path) if path else {}
    if weights is None:
        raise CorruptFileError(f"{path}: this checkpoint is missing or corrupt; repeat the run to retrain it")
    return weights


def read_result(path: Path) -> Arrays:
    """Read the maps or metrics that a job stored."""
    arrays = read_arrays(path)
    if arrays is None:
        raise CorruptFileError(f"{path}: this cache file is missing or corrupt; repeat the run to compute it again")
    return arrays


def write_by_digest(directory: Path, arrays: Arrays) -> Path:
    """Store arrays under the digest of their content, so that no later run can overwrite them with other values."""
    path = directory / f"{make_key(digest_result(arrays))}.safetensors"
    if read_arrays(path) is None:
        write_arrays(path, arrays)
    return path
