"""Jobs on a loopback cluster whose workers leave or join late."""

import numpy as np
import pytest

from gtx_eval.bench.execution.cache import read_result, write_arrays
from gtx_eval.bench.execution.dask_executor import DaskExecutor, connect_to_scheduler
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.scheduler import JobScheduler
from tests.loopback_cluster import start_cluster

IN_PROCESS = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://"}


@pytest.fixture
def copy_jobs(tmp_path, monkeypatch):
    # These workers share the test's process.
    monkeypatch.setattr("gtx_eval.bench.execution.dask_executor.tune_process", lambda: None)
    checkpoint = tmp_path / "checkpoint"
    write_arrays(checkpoint, {"weight": np.arange(3)})
    job_id = JobId(Stage.ATTRIBUTION, "model", "copy")
    return [
        Job(job_id, tmp_path / str(index), lambda context, weights, report: weights, checkpoint) for index in range(4)
    ]


def assert_jobs_succeed(jobs, executor):
    scheduler = JobScheduler(executor, show_progress=False)
    scheduler.run_jobs(jobs)
    assert not scheduler.errors
    assert [read_result(job.path)["weight"].tolist() for job in jobs] == [[0, 1, 2]] * 4


def test_dask_executor_succeeds_when_worker_holding_weights_closes(copy_jobs, monkeypatch):
    submit_weights = DaskExecutor._submit_weights
    closed_addresses = []

    def submit_and_close_holder(executor, weights):
        future = submit_weights(executor, weights)
        future.result()
        (address,) = executor.client.who_has([future])[future.key]
        (holder,) = (worker for worker in cluster.workers.values() if worker.address == address)
        cluster.sync(holder.close)
        closed_addresses.append(address)
        return future

    monkeypatch.setattr(DaskExecutor, "_submit_weights", submit_and_close_holder)
    with (
        start_cluster(n_workers=2, **IN_PROCESS) as cluster,
        connect_to_scheduler(cluster.scheduler_address) as executor,
    ):
        assert_jobs_succeed(copy_jobs, executor)
    assert len(closed_addresses) == 1


def test_dask_executor_queues_jobs_when_scheduler_has_no_workers(copy_jobs, monkeypatch, caplog):
    submit_jobs = DaskExecutor._submit_jobs

    def submit_and_add_worker(executor, jobs):
        futures = submit_jobs(executor, jobs)
        assert not executor.client.nthreads()
        cluster.scale(1)
        return futures

    monkeypatch.setattr(DaskExecutor, "_submit_jobs", submit_and_add_worker)
    with (
        start_cluster(n_workers=0, **IN_PROCESS) as cluster,
        connect_to_scheduler(cluster.scheduler_address) as executor,
    ):
        assert_jobs_succeed(copy_jobs, executor)
        assert executor.resolve_device("auto") == resolve_device("auto")
    assert "Waiting for a worker" in caplog.text
