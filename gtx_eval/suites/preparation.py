"""Downloading and converting the configs that a suite needs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.registry import resolve_suite
from gtx_eval.suites.task_data import TaskData, has_config
from hub_datasets.catalog import get_config
from hub_datasets.errors import GtxError, InvalidInputError
lazy import conversion

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SuitePreparation:
    """The outcome of `prepare_suite`.

    Attributes:
        ready_tasks: The tasks whose data matches the suite's hashes.
        failures: The cause for each other task, by its name.
    """

    ready_tasks: Sequence[str]
    failures: Mapping[str, str]


def prepare_suite(
    suite: str | Suite,
    *,
    sources: Mapping[str, str | Path] | None = None,
    tasks: str | Sequence[str] | None = None,
    data: str | Path = "gtx",
    progress: bool = True,
) -> SuitePreparation:
    """Download and convert the configs that a suite lacks, and check their content, as `gtx suite prepare` does.

    A config that is already in `data` is replaced only if it does not match the suite and `sources` names its files.

    Args:
        suite: The suite's name.
        sources: The publisher's files of a config, or of a collection such as "mvtec", by its name. Other configs are
            downloaded.
        tasks: Names of tasks or modalities. By default, all tasks.
        data: The dataset directory.
        progress: Whether to show progress bars.

    Returns:
        The tasks that are ready, and why each other task is not. One task's failure does not stop the others.

    Raises:
        InvalidInputError: A suite, a task or a key of `sources` is unknown.

    Example:
        >>> prepare_suite("gtx-v1", tasks="benzene").ready_tasks  # doctest: +SKIP
        ['benzene']
    """
    suite = resolve_suite(suite)
    selected_tasks = suite.select_tasks(tasks)
    sources = dict(sources or {})
    valid_names = dict.fromkeys(name for task in suite.tasks.values() for name in _list_source_names(task))
    if unknown_names := sources.keys() - valid_names.keys():
        raise InvalidInputError(f"a source's name must be one of {', '.join(valid_names)}, got {min(unknown_names)!r}")
    failures: dict[str, str] = {}
    failures_by_config: dict[str, str] = {}
    for task in selected_tasks:
        try:
            if task.config_name not in failures_by_config:
                source = next((sources[name] for name in _list_source_names(task) if name in sources), None)
                _prepare_task(task, source, data, progress)
                continue
        except (GtxError, OSError) as error:
            failures_by_config[task.config_name] = str(error)
        failures[task.name] = failures_by_config[task.config_name]
    return SuitePreparation(
        ready_tasks=[task.name for task in selected_tasks if task.name not in failures], failures=failures
    )


def _list_source_names(task: Task) -> list[str]:
    return [name for name in (task.config_name, get_config(task.config_name).collection) if name]


def _prepare_task(task: Task, source: str | Path | None, root: str | Path, show_progress: bool) -> None:
    if has_config(task, root):
        try:
            TaskData(task, root).check_content()
        except InvalidInputError as error:
            if source is None:
                raise InvalidInputError(f"{error}. To replace it, pass --source {task.config_name}=PATH") from error
            _logger.info("%s. Converting %s.", error, source)
        else:
            return
    conversion.convert(task.config_name, source, root, task.is_raw, show_progress)
    TaskData(task, root).check_content()
