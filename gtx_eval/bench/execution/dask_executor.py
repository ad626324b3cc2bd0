"""The executor for a Dask cluster."""

import functools
import logging
import pickle
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
lazy import cloudpickle
lazy from distributed import Client, Future, KilledWorker, as_completed
lazy from distributed.client import FutureCancelledError

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.cache import Arrays, read_weights
from gtx_eval.bench.execution.devices import resolve_device, use_worker_gpu
from gtx_eval.bench.execution.jobs import Job, JobId, JobResult, ProgressCallback, describe_failure, execute_job
from gtx_eval.bench.execution.user_code import pickle_modules_by_value
from gtx_eval.runtime import tune_process
from hub_datasets.errors import MissingDependencyError

_CONNECT_TIMEOUT_SECONDS = 15

_logger = logging.getLogger(__name__)


class DaskExecutor:
    """Executes jobs on the workers of one scheduler."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._run_id = uuid.uuid4().hex
        self._device = "cpu"

    def resolve_device(self, name: str) -> str:
        self._device = self.client.submit(resolve_device, name, pure=False).result() if name == "auto" else name
        return self._device

    def execute(
        self, jobs: Sequence[Job], progress_callbacks: Mapping[JobId, ProgressCallback]
    ) -> Iterator[tuple[Job, JobResult]]:
        jobs_by_future = self._submit_jobs(jobs)
        for future in as_completed(jobs_by_future, loop=self.client.loop):
            job = jobs_by_future.pop(future)
            progress_callbacks[job.id](1)
            yield job, _get_result(future)

    def _submit_jobs(self, jobs: Sequence[Job]) -> dict[Future, Job]:
        checkpoint_paths = dict.fromkeys(job.checkpoint_path for job in jobs)
        weight_futures = {path: self._submit_weights(read_weights(path)) for path in checkpoint_paths}
        jobs_by_future = {}
        for job in jobs:
            future = self.client.submit(
                _execute_on_worker,
                cloudpickle.dumps(job.function),
                self._run_id,
                weight_futures[job.checkpoint_path],
                torch.get_num_threads(),
                self._device,
                pure=False,
            )
            jobs_by_future[future] = job
        return jobs_by_future

    def _submit_weights(self, weights: Arrays) -> Future:
        """Send weights as a task, which the scheduler queues until a worker joins and repeats if that worker is lost.

        `Client.scatter` does neither.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(pickle.loads, pickle.dumps(weights), pure=False)


@contextmanager
def connect_to_scheduler(address: str, user_objects: Iterable[object] = ()) -> Iterator[DaskExecutor]:
    """Connect to a Dask scheduler. The modules behind `user_objects` are sent with each job."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ModuleNotFoundError as error:
        raise MissingDependencyError('scheduler needs Dask: pip install "gtx-eval[dask]"') from error
    with client, pickle_modules_by_value(user_objects):
        if not client.nthreads():
            _logger.warning("Waiting for a worker to join %s.", address)
        yield DaskExecutor(client)


@functools.lru_cache(1)
def _get_worker_context(run_id: str) -> RunContext:
    """Return this worker's context for a run. The next run replaces it."""
    return RunContext()


def _execute_on_worker(
    pickled_function: bytes, run_id: str, weights: Arrays, thread_count: int, device: str
) -> JobResult:
    # The function is unpickled inside the task, since a worker that cannot unpickle a task shuts down.
    function = pickle.loads(pickled_function)
    tune_process()
    with use_worker_gpu(device):
        return execute_job(function, _get_worker_context(run_id), weights, thread_count, lambda fraction: None)


def _get_result(future: Future) -> JobResult:
    try:
        result: JobResult = future.result()
    except KilledWorker, FutureCancelledError:
        return JobResult(error="its worker was lost; repeat the run to resume", is_interrupted=True)
    except Exception as error:
        return JobResult(error=describe_failure(error))
    return result
