"""The sequence that every command follows: partition, train, attribute, evaluate, store and report."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.dask_executor import connect_to_scheduler
from gtx_eval.bench.execution.executors import Executor, LocalExecutor
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.protocols.base import BenchmarkProtocol
from gtx_eval.bench.training.checkpoints import train_checkpoints
from gtx_eval.bench.training.spec import TrainingSpec
from gtx_eval.report import write_report
from gtx_eval.results.files import lock_directory
from gtx_eval.results.io import read_previous_record, write_record
from gtx_eval.results.records import Record


def execute_pipeline[SpecType: TrainingSpec](
    protocol: BenchmarkProtocol[SpecType], on_success: Callable[[Record], None] | None = None
) -> None:
    """Run a protocol, and write its results and its report to the request's directory.

    Args:
        protocol: What to run.
        on_success: Called with the record once all files are written, while the directory is still locked.
    """
    request = protocol.request
    directory = request.run_directory
    with (
        lock_directory(directory),
        open_executor(protocol.context, request.scheduler_address, protocol.user_objects) as executor,
    ):
        previous = read_previous_record(directory, protocol.command)
        device = executor.resolve_device(request.device)
        scheduler = JobScheduler(executor, request.show_progress)

        checkpoints = train_checkpoints(protocol.plan_checkpoints(device), scheduler)
        scheduler.run_jobs(protocol.make_evaluation_jobs(checkpoints, scheduler, previous))
        record = protocol.aggregate(scheduler, device, previous)

        if record.dataset.is_restricted and not request.include_restricted_inputs:
            record = record.drop_examples()
        write_record(directory, record, previous)
        scheduler.delete_provisional_files()
        write_report([directory], directory, include_restricted_inputs=request.include_restricted_inputs)
        if on_success:
            on_success(record)


@contextmanager
def open_executor(
    context: RunContext, scheduler_address: str | None, user_objects: Iterable[object]
) -> Iterator[Executor]:
    """Open the executor of this process or, with an address, of a Dask cluster. `context` is cleared afterwards."""
    try:
        if scheduler_address is None:
            yield LocalExecutor(context)
        else:
            with connect_to_scheduler(scheduler_address, user_objects) as executor:
                yield executor
    finally:
        context.clear()
