"""Arrays moved to a temporary file when they exceed the memory budget."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from gtx_eval.scoring.kernels.parallel import map_in_threads
from gtx_eval.scoring.kernels.segments import CHUNK_SIZE

type StoredArray = np.ndarray | SpilledArray | PackedKeys

_PREFIX_BITS = 24


class SpillFile:
    """An append-only temporary file. It has no name, so it is deleted even if the process is killed."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self.directory = directory
        self._files: dict[int, IO[bytes]] = {}  # by process id, so that forked processes never write to one file

    def __reduce__(self) -> tuple[type[SpillFile], tuple[object]]:
        return SpillFile, (self.directory,)

    def _get_file(self) -> IO[bytes]:
        process_id = os.getpid()
        if process_id not in self._files:
            file = tempfile.TemporaryFile(buffering=0, prefix="gtx-", dir=self.directory)  # noqa: SIM115
            weakref.finalize(self, file.close)
            self._files[process_id] = file
        return self._files[process_id]

    def append_array(self, array: np.ndarray) -> SpilledArray:
        """Write a one-dimensional array to the file, and return a handle that reads it."""
        try:
            file = self._get_file()
            offset = file.seek(0, os.SEEK_END)
            remaining = array.view(np.uint8).data
            while remaining:
                remaining = remaining[file.write(remaining) :]
        except OSError as error:
            raise OSError(
                f"cannot write {array.nbytes / 1e6:,.1f} MB of scores to {self.directory or tempfile.gettempdir()}: "
                f"{error.strerror}. Free some space, choose another spill_dir, or raise memory_budget"
            ) from error
        return SpilledArray(owner=self, file=file, offset=offset, length=len(array), dtype=array.dtype)


@dataclass(frozen=True, kw_only=True)
class SpilledArray:
    """An array in a `SpillFile`. A slice is memory-mapped only while it is in use. It pickles as a plain array."""

    owner: SpillFile  # this reference keeps `file` open
    file: IO[bytes]
    offset: int
    length: int
    dtype: np.dtype

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: slice) -> np.ndarray:
        start, stop, _ = index.indices(self.length)
        if stop <= start:
            return np.empty(0, self.dtype)
        start_byte = self.offset + start * self.dtype.itemsize
        padding = start_byte % mmap.ALLOCATIONGRANULARITY
        byte_count = (stop - start) * self.dtype.itemsize + padding
        buffer = mmap.mmap(self.file.fileno(), byte_count, access=mmap.ACCESS_READ, offset=start_byte - padding)
        return np.frombuffer(buffer, self.dtype, offset=padding)

    def __reduce__(self) -> tuple[Callable[[np.ndarray], np.ndarray], tuple[np.ndarray]]:
        return np.asarray, (self[:],)


@dataclass(frozen=True)
class PackedKeys:
    """Sorted 32-bit keys in about a quarter of their size. Their upper 24 bits are run-length encoded."""

    low_bytes: SpilledArray
    prefix_runs: SpilledArray  # for every run: its start index << 24 | the upper 24 bits of its keys

    def __len__(self) -> int:
        return len(self.low_bytes)

    def __getitem__(self, index: slice) -> np.ndarray:
        start, stop, _ = index.indices(len(self))
        if stop <= start:
            return np.empty(0, np.uint32)
        runs = self.prefix_runs[:]
        second_run, stop_run = runs.searchsorted([(start + 1) << _PREFIX_BITS, stop << _PREFIX_BITS])
        runs = runs[second_run - 1 : stop_run]
        boundaries = np.concatenate([[start], runs[1:] >> _PREFIX_BITS, [stop]])
        keys = (runs.astype(np.uint32) << 8).repeat(boundaries[1:] - boundaries[:-1])
        keys |= self.low_bytes[start:stop]
        return keys


def spill_sorted_keys(file: SpillFile, keys: np.ndarray) -> SpilledArray | PackedKeys:
    """Write sorted keys to `file`, packed if that at least halves their size."""
    if keys.itemsize != 4:
        return file.append_array(keys)
    low_bytes = np.empty(len(keys), np.uint8)

    def pack_block(start: int) -> np.ndarray:
        block = keys[start : start + CHUNK_SIZE]
        low_bytes[start : start + CHUNK_SIZE] = block
        prefixes = block >> 8
        run_starts = np.append(0, np.flatnonzero(prefixes[1:] != prefixes[:-1]) + 1)
        return np.asarray((start + run_starts) << _PREFIX_BITS | prefixes[run_starts])

    prefix_runs = np.concatenate(list(map_in_threads(pack_block, range(0, len(keys), CHUNK_SIZE))))
    if low_bytes.nbytes + prefix_runs.nbytes > keys.nbytes // 2:
        return file.append_array(keys)
    return PackedKeys(file.append_array(low_bytes), file.append_array(prefix_runs))
