"""The choice of the torch device."""

import functools
import getpass
import itertools
import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from hub_datasets.errors import InvalidInputError


def resolve_device(name: str) -> str:
    """Replace "auto" by the best available device, and check that any other `name` is available."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available_types = [device_type for device_type, is_available in availability.items() if is_available]
    if name == "auto":
        return available_types[0]
    if name.partition(":")[0] not in available_types:
        raise InvalidInputError(f"device {name!r} is not available; expected auto or {', '.join(available_types)}")
    return name


def use_worker_gpu(device: str) -> AbstractContextManager[object]:
    """Make "cuda" mean this process's own GPU. Processes share a GPU only if they outnumber the visible GPUs."""
    if device != "cuda" or torch.cuda.device_count() < 2:
        return nullcontext()
    process_index, _ = _get_process_slot()
    return torch.cuda.device(process_index % torch.cuda.device_count())


def acquire_slot(directory: Path) -> tuple[int, BaseFileLock]:
    """Lock the lowest index that no other holder has locked. It is released with the lock, or when the process ends."""
    indices = itertools.count()
    while True:
        index = next(indices)
        lock = FileLock(directory / f"{index}.lock", thread_local=False)
        with suppress(Timeout):
            lock.acquire(timeout=0)
            return index, lock


@functools.cache
def _get_process_slot() -> tuple[int, BaseFileLock]:
    """Return this process's index among the user's workers on this host. The cache keeps the lock alive."""
    return acquire_slot(Path(tempfile.gettempdir(), f"gtx-gpu-slots-{getpass.getuser()}"))
