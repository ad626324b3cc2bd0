"""Results of users' code, which can depend on Python state that no cache key covers.

A job that runs such code writes a provisional file, which only an interrupted run leaves behind. A finished result is
stored under the digest of its content, so a later run neither finds it by key nor overwrites it with other values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gtx_eval.bench.execution.cache import make_key, read_result, write_by_digest
from gtx_eval.bench.execution.jobs import Job


def make_provisional(jobs: Sequence[Job]) -> list[Job]:
    """Redirect the jobs of one `JobId` to provisional files.

    Each file name covers all of `jobs`, so files of runs that drew different samples are never verified as one set.
    """
    group_key = make_key([job.path.name for job in jobs])
    return [
        replace(job, path=job.path.with_name(f"{make_key(job.id, group_key, index)}.provisional"), is_provisional=True)
        for index, job in enumerate(jobs)
    ]


def finalize_result(job: Job) -> Path:
    """Return the permanent path of a finished job's result, after copying a provisional result there."""
    if not job.is_provisional:
        return job.path
    return write_by_digest(job.path.parent, read_result(job.path))


def delete_provisional_files(jobs: Iterable[Job]) -> None:
    """Delete the files from which `jobs` could be resumed."""
    for job in jobs:
        if job.is_provisional:
            job.path.unlink(missing_ok=True)
