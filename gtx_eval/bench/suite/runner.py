"""Evaluating methods on the tasks of a suite, one task after another."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.code_hash import get_library_versions
from gtx_eval.bench.execution.jobs import JobId, Stage, describe_failure
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.pipeline import open_executor
from gtx_eval.bench.selection import OneOrMany
from gtx_eval.bench.suite.evaluation import TaskEvaluator
from gtx_eval.bench.suite.methods import SuiteMethod, applies_to, describe_method, select_suite_methods
from gtx_eval.explain import MethodChoice
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.result_format import SuiteResult, validate_method_name
from gtx_eval.suites.task_data import TaskData, require_configs
from hub_datasets.errors import GtxError, InvalidInputError

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskPlan:
    """The methods to evaluate on a task, and the positions of the samples if not all are evaluated."""

    task: Task
    methods: Mapping[str, SuiteMethod]
    positions: Collection[int] | None = None


def plan_tasks(tasks: Sequence[Task], choices: OneOrMany[MethodChoice], root: str | Path) -> list[TaskPlan]:
    """Pair each task with the methods that apply to it. Raises `InvalidInputError` before any work starts."""
    methods = select_suite_methods(choices)
    for name, method in methods.items():
        validate_method_name(name)
        if not any(applies_to(method, task) for task in tasks):
            raise InvalidInputError(f"method {name} applies to none of {', '.join(task.name for task in tasks)}")
    plans = [
        TaskPlan(task, {name: method for name, method in methods.items() if applies_to(method, task)}) for task in tasks
    ]
    plans = [plan for plan in plans if plan.methods]
    require_configs([plan.task for plan in plans], root)
    return plans


def evaluate_suite(
    suite: Suite,
    plans: Sequence[TaskPlan],
    *,
    root: str | Path,
    cache_parent: Path,
    device: str,
    scheduler_address: str | None,
    show_progress: bool,
    failures: dict[str, str],
) -> Iterator[SuiteResult]:
    """Yield each method's result on each task, as soon as that task is finished, and add the errors to `failures`."""
    context = RunContext()
    user_objects = [method for plan in plans for method in plan.methods.values() if callable(method)]
    with open_executor(context, scheduler_address, user_objects) as executor:
        device = executor.resolve_device(device)
        scheduler = JobScheduler(executor, show_progress)
        for number, plan in enumerate(plans, 1):
            task = plan.task
            if show_progress:
                _logger.info("Task %d of %d: %s", number, len(plans), task.name)
            try:
                evaluator = TaskEvaluator(TaskData(task, root), context, scheduler, device, cache_parent)
                evaluator.prepare_model()
                tables = evaluator.evaluate_methods(plan.methods, plan.positions)
            except (GtxError, ScoringError, OSError) as error:
                failures[task.name] = describe_failure(error)
                continue
            finally:
                context.clear()
            failures |= _list_job_failures(scheduler.errors)
            for name, table in tables.items():
                method = describe_method(name, plan.methods[name], task)
                yield SuiteResult(suite=suite, method=method, versions=get_library_versions(), tasks={task.name: table})
        if not failures:
            scheduler.delete_provisional_files()


def _list_job_failures(errors: Mapping[JobId, str]) -> dict[str, str]:
    """Return the errors by label. A method that fails with the trained weights is not listed again for random ones."""
    return {
        job_id.label: message
        for job_id, message in errors.items()
        if job_id.stage is Stage.ATTRIBUTION or replace(job_id, stage=Stage.ATTRIBUTION) not in errors
    }
