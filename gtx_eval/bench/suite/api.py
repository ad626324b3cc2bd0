"""`gtx_eval.run_suite`. Importing this module loads no torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from gtx_eval.dependencies import require_torch
from gtx_eval.results.files import lock_directory
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.map_files import find_map_files, score_map_file
from gtx_eval.suites.registry import resolve_suite
from gtx_eval.suites.result_format import MethodDescription, SuiteResult, validate_method_name
from gtx_eval.suites.result_store import store_result
from gtx_eval.suites.task_data import TaskData, require_configs
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.bench.selection import OneOrMany, import_from_working_directory
lazy from gtx_eval.bench.suite import runner
lazy from gtx_eval.explain import MethodChoice

_CACHE_PARENT_NAME = ".gtx"
_SCORER_LIBRARIES = ("gtx-eval", "numpy", "pillow")


@dataclass(frozen=True, kw_only=True)
class SuiteRun:
    """The outcome of `run_suite`.

    Attributes:
        paths: The result file of each method that finished a task, by the method's name.
        failures: The error of each task, or of each method on a task, that failed.
    """

    paths: Mapping[str, Path]
    failures: Mapping[str, str]


def run_suite(
    suite: str | Suite,
    methods: OneOrMany[MethodChoice] | None = None,
    *,
    tasks: str | Sequence[str] | None = None,
    data: str | Path = "gtx",
    out: str | Path = "results",
    maps: str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: bool = True,
) -> SuiteRun:
    """Evaluate methods on a suite's frozen models and samples, as `gtx suite run` does.

    Each method's result is `OUT/SUITE/METHOD.json`, which is updated after each task. Repeat an interrupted call to
    resume it.

    Args:
        suite: The suite's name.
        methods: As for `run`, and also the names of baselines. With `maps`, the name of their entry.
        tasks: Names of tasks or modalities. By default, all tasks or, with `maps`, those that have a file. A built-in
            method skips the tasks that it does not apply to.
        data: The dataset directory that `prepare_suite` filled.
        out: The directory of the results.
        maps: A directory with an attribution file for each task, to score instead of running a method. This needs no
            torch, and gives only the alignment metrics.
        device: "auto", or a torch device such as "cpu", "cuda" or "mps".
        scheduler: The address of a Dask scheduler.
        progress: Whether to show progress bars.

    Returns:
        The result files, and what failed. A failure on one task does not stop the others.

    Raises:
        InvalidInputError: A name is invalid, `data` lacks a config, or an attribution file does not fit its task.
        MissingDependencyError: Without `maps`, the `torch` extra is not installed.
        OSError: Another run is using `out`.

    Example:
        >>> run_suite("gtx-v1-mini", "mine:explain", tasks="benzene").paths  # doctest: +SKIP
        {'mine:explain': PosixPath('results/gtx-v1-mini/mine_explain.json')}
    """
    suite = resolve_suite(suite)
    selected_tasks = suite.select_tasks(tasks)
    failures: dict[str, str] = {}
    cache_parent = Path(out, _CACHE_PARENT_NAME)
    if maps is not None:
        name = _get_entry_name(methods, Path(maps))
        results = _score_map_files(suite, selected_tasks, name, Path(maps), data, needs_every_task=bool(tasks))
        return SuiteRun(paths=_store_results(results, Path(out, suite.name), cache_parent), failures=failures)
    if not methods:
        raise InvalidInputError("expected a method (--method) or a directory of attribution files (--maps)")
    require_torch("gtx_eval.run_suite")
    with import_from_working_directory():
        results = runner.evaluate_suite(
            suite,
            runner.plan_tasks(selected_tasks, methods, data),
            root=data,
            cache_parent=cache_parent,
            device=device,
            scheduler_address=scheduler,
            show_progress=progress,
            failures=failures,
        )
        return SuiteRun(paths=_store_results(results, Path(out, suite.name), cache_parent), failures=failures)


def _store_results(results: Iterator[SuiteResult], directory: Path, cache_parent: Path) -> dict[str, Path]:
    with lock_directory(cache_parent):
        return {result.method.name: store_result(result, directory) for result in results}


def _get_entry_name(methods: object, directory: Path) -> str:
    names = list(methods) if isinstance(methods, list | tuple) else [methods]
    name = names[0] if methods else directory.resolve().name
    if len(names) > 1 or not isinstance(name, str):
        raise InvalidInputError(f"with maps (--maps), the method (--method) must be one name for them, got {methods}")
    validate_method_name(name)
    return name


def _score_map_files(
    suite: Suite, tasks: Sequence[Task], name: str, directory: Path, root: str | Path, *, needs_every_task: bool
) -> Iterator[SuiteResult]:
    """Score all files before any result is stored. A later command may add other tasks to the same entry."""
    paths = find_map_files(directory, tasks, needs_every_task=needs_every_task)
    tasks = [task for task in tasks if task.name in paths]
    require_configs(tasks, root)
    tables = {task.name: score_map_file(TaskData(task, root), paths[task.name]) for task in tasks}
    versions = {library: version(library) for library in _SCORER_LIBRARIES}
    method = MethodDescription(name=name, kind="maps")
    return iter([SuiteResult(suite=suite, method=method, versions=versions, tasks=tables)])
