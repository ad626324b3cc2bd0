"""The cache of files derived from shards. They are memory-mapped, so processes share one copy.

The cache is the directory `gtx-eval` in the cache of `datasets`. Every file has a checksum file, verified on read.
"""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray
lazy import datasets
lazy from filelock import FileLock

from hub_datasets.storage.dataset_state import get_dataset_state

type IntegerVectors = dict[str, NDArray[np.integer]]

_CACHE_VERSION = 1  # increment it when the content of any cached file changes
_KEY_LENGTH = 32
_WRITE_ERROR_NUMBERS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS, errno.EACCES)


def hash_text(text: str) -> str:
    """Return a prefix of the SHA-256 of `text`, for use as a cache key or fingerprint."""
    return hashlib.sha256(text.encode()).hexdigest()[:_KEY_LENGTH]


def make_cache_key(dataset: datasets.Dataset, *parameters: object) -> str:
    """Return the key of a result that depends only on the rows of `dataset` and on `parameters`."""
    return hash_text(repr((_CACHE_VERSION, get_dataset_state(dataset).fingerprint, parameters)))


def get_cache_directory() -> Path:
    """Return the directory of the cached files."""
    return Path(datasets.config.HF_DATASETS_CACHE).absolute() / "gtx-eval"


def ensure_cached_file(file_name: str, write: Callable[[Path], None]) -> Path:
    """Return the path of a cached file. Call `write` first if the file is missing or fails its checksum."""
    path = get_cache_directory() / file_name
    if _has_valid_checksum(path):
        return path
    try:
        _write_with_lock(path, write)
    except OSError as error:
        if error.errno not in _WRITE_ERROR_NUMBERS:
            raise
        cause = os.strerror(error.errno)
        raise OSError(f"cannot write to the cache {path.parent}: {cause}; HF_DATASETS_CACHE moves it") from error
    return path


def load_cached_array[Scalar: np.generic](
    key: str, shape: tuple[int, ...], dtype: type[Scalar], iter_blocks: Callable[[], Iterable[NDArray[np.generic]]]
) -> NDArray[Scalar]:
    """Return the concatenation of `iter_blocks()`, mapped copy-on-write, so that writes never reach the file."""
    if 0 in shape:  # an empty file cannot be mapped
        return np.zeros(shape, dtype)

    def write_blocks(path: Path) -> None:
        with path.open("wb") as file:
            for block in iter_blocks():
                file.write(np.ascontiguousarray(block, dtype).data)

    path = ensure_cached_file(f"{key}.bin", write_blocks)
    return np.asarray(np.memmap(path, dtype, mode="c").reshape(shape))


def load_cached_vectors(key: str, compute_vectors: Callable[[], IntegerVectors]) -> IntegerVectors:
    """Return the result of `compute_vectors()`: named 1-D arrays of any lengths, mapped read-only."""

    def write_vectors(path: Path) -> None:
        vectors = compute_vectors()
        batch = pa.record_batch(
            {name: pa.LargeListArray.from_arrays([0, len(vector)], vector) for name, vector in vectors.items()}
        )
        with pa.ipc.new_file(str(path), batch.schema) as writer:
            writer.write_batch(batch)

    path = ensure_cached_file(f"{key}.arrow", write_vectors)
    batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
    return {name: batch[name].values.to_numpy() for name in batch.column_names}


def _write_with_lock(path: Path, write: Callable[[Path], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if _has_valid_checksum(path):  # another process wrote the file while this one waited for the lock
            return
        temporary_path = Path(f"{path}.unfinished")
        try:
            write(temporary_path)
            _get_checksum_path(path).write_bytes(_compute_checksum(temporary_path))
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _has_valid_checksum(path: Path) -> bool:
    try:
        return _get_checksum_path(path).read_bytes() == _compute_checksum(path)
    except OSError:
        return False


def _get_checksum_path(path: Path) -> Path:
    return Path(f"{path}.xxh3")


def _compute_checksum(path: Path) -> bytes:
    """Hash a file with XXH3. SHA-256 is too slow for a check that runs whenever a file is opened."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).digest()
