"""Running the jobs whose results are not in the cache."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from gtx_eval.bench.execution.cache import Arrays, digest_result, read_arrays, read_result, write_arrays
from gtx_eval.bench.execution.executors import Executor
from gtx_eval.bench.execution.jobs import Job, JobId, ProgressCallback, Stage
from gtx_eval.bench.execution.provisional import delete_provisional_files
from gtx_eval.results.records import ReusedJobs

# Fractions that should add up to 1 can round to just under it, which would leave a finished bar running.
_PROGRESS_OVERSHOOT = 1 + 1e-9
# These stages would add several lines for each method, so their bars are erased when they finish.
_TRANSIENT_STAGES = (Stage.RANDOMIZATION, Stage.DELETION, Stage.PREDICTION)


class JobScheduler:
    """Runs a pipeline's jobs through the cache, and records which were reused and which failed.

    Attributes:
        errors: The first error message of each identifier that failed.
    """

    def __init__(self, executor: Executor, show_progress: bool) -> None:
        self.errors: dict[JobId, str] = {}
        self._executor = executor
        self._show_progress = show_progress
        self._jobs: list[Job] = []
        self._reused_counts: Counter[JobId] = Counter()
        self._is_interrupted = False

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        """Run jobs until each one's file is valid or its identifier is in `errors`."""
        self._jobs += jobs
        stored_jobs = [job for job in jobs if read_arrays(job.path) is not None]
        recomputed_paths = self._verify_provisional_results(stored_jobs)
        valid_paths = {job.path for job in stored_jobs if job.path.exists()}
        reused_paths = valid_paths - recomputed_paths
        self._reused_counts.update(job.id for job in jobs if job.path in reused_paths)

        pending_jobs = {job.path: job for job in jobs if job.path not in valid_paths and job.id not in self.errors}
        for job, arrays in self._execute(list(pending_jobs.values())):
            write_arrays(job.path, arrays)
            valid_paths.add(job.path)
        # Two names for one built-in model or method share their files, and therefore their errors.
        for job in jobs:
            if job.path not in valid_paths and job.id not in self.errors:
                self.errors[job.id] = self.errors[pending_jobs[job.path].id]

    def list_reused_jobs(self) -> list[ReusedJobs]:
        """List the results that came from an earlier run."""
        job_counts = Counter(job.id for job in self._jobs)
        return [
            ReusedJobs(
                stage=job_id.stage.value,
                model=job_id.model,
                method=job_id.method,
                reused_count=reused_count,
                job_count=job_counts[job_id],
            )
            for job_id, reused_count in self._reused_counts.items()
            if job_id not in self.errors
        ]

    def delete_provisional_files(self) -> None:
        """Delete the files from which the run could be resumed, unless it lost a worker."""
        if not self._is_interrupted:
            delete_provisional_files(self._jobs)

    def _verify_provisional_results(self, stored_jobs: Sequence[Job]) -> set[Path]:
        """Recompute one stored provisional result per `JobId`, and delete that identifier's others if it differs.

        Returns:
            The paths of the recomputed results.
        """
        jobs_by_id = defaultdict(list)
        for job in stored_jobs:
            if job.is_provisional:
                jobs_by_id[job.id].append(job)
        first_jobs = [jobs[0] for jobs in jobs_by_id.values()]
        for job, arrays in self._execute(first_jobs):
            if digest_result(arrays) != digest_result(read_result(job.path)):
                # The compared file goes last, so that an interruption here cannot leave only unverified ones.
                delete_provisional_files(reversed(jobs_by_id[job.id]))
                write_arrays(job.path, arrays)
        return {job.path for job in first_jobs}

    def _execute(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Arrays]]:
        """Yield each successful job with its arrays, and record the errors of the others."""
        if not jobs:
            return
        console = Console(stderr=True)
        is_transient = all(job.id.stage in _TRANSIENT_STAGES for job in jobs)
        is_visible = self._show_progress and (console.is_terminal or not is_transient)
        with Progress(console=console, transient=is_transient, disable=not is_visible) as display:
            job_counts = Counter(job.id for job in jobs)
            callbacks = {job_id: _add_progress_bar(display, job_id, count) for job_id, count in job_counts.items()}
            for job, result in self._executor.execute(jobs, callbacks):
                self._is_interrupted |= result.is_interrupted
                if result.error is None:
                    yield job, result.arrays
                else:
                    self.errors.setdefault(job.id, result.error)


def _add_progress_bar(display: Progress, job_id: JobId, job_count: int) -> ProgressCallback:
    task = display.add_task(escape(job_id.label), total=job_count)
    return lambda fraction: display.advance(task, fraction * _PROGRESS_OVERSHOOT)
