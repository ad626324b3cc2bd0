"""The interface of an executor of jobs, and the executor for this process."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import torch

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.cache import Arrays, read_weights
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.bench.execution.jobs import Job, JobId, JobResult, ProgressCallback, execute_job


class Executor(Protocol):
    """Executes jobs, without regard to the cache."""

    def resolve_device(self, name: str) -> str:
        """Replace "auto" by the device that the jobs will use."""

    def execute(
        self, jobs: Sequence[Job], progress_callbacks: Mapping[JobId, ProgressCallback]
    ) -> Iterator[tuple[Job, JobResult]]:
        """Yield jobs with their results, in order of completion."""


class LocalExecutor:
    """Executes jobs one after another. After a failure, it skips the other jobs with that identifier."""

    def __init__(self, context: RunContext) -> None:
        self._context = context

    def resolve_device(self, name: str) -> str:
        return resolve_device(name)

    def execute(
        self, jobs: Sequence[Job], progress_callbacks: Mapping[JobId, ProgressCallback]
    ) -> Iterator[tuple[Job, JobResult]]:
        failed_ids = set()
        checkpoint_path = None
        weights: Arrays = {}
        for job in jobs:
            if job.id in failed_ids:
                continue
            if job.checkpoint_path != checkpoint_path:
                checkpoint_path = job.checkpoint_path
                weights = read_weights(checkpoint_path)
            thread_count = torch.get_num_threads()
            result = execute_job(job.function, self._context, weights, thread_count, progress_callbacks[job.id])
            if result.error is not None:
                failed_ids.add(job.id)
            yield job, result
