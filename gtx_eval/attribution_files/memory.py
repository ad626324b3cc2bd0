"""A check that the contents of a file fit in memory, made before any of them are read."""

import os
import sys
from contextlib import suppress
from pathlib import Path
lazy import resource

from gtx_eval.scoring.errors import ScoringError

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def _get_memory_limit() -> int | None:
    """Return the minimum of the physical memory and the process's and container's limits, in bytes, if known."""
    if sys.platform == "win32":  # Windows does not overcommit, so an allocation that is too large fails at once
        return None
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for resource_id in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        soft_limit, _ = resource.getrlimit(resource_id)
        if soft_limit != resource.RLIM_INFINITY:
            limits.append(soft_limit)
    with suppress(OSError):
        cgroup_limit = _CGROUP_LIMIT_PATH.read_text().strip()
        if cgroup_limit.isdigit():
            limits.append(int(cgroup_limit))
    return min(limits)


def check_fits_in_memory(byte_count: int) -> None:
    memory_limit = _get_memory_limit()
    if memory_limit is not None and byte_count > memory_limit:
        raise ScoringError(
            f"its arrays need {byte_count / 1e9:,.1f} GB, but the memory limit is {memory_limit / 1e9:,.1f} GB. "
            "Save them as one .npy file or a directory of .npy files, which are read incrementally"
        )
