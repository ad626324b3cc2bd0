"""`gtx_eval.verify_result`. Importing this module loads no torch."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.dependencies import has_torch, require_torch
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.map_files import find_map_files, score_map_file
from gtx_eval.suites.result_format import SuiteResult, read_result
from gtx_eval.suites.task_data import TaskData, has_config, require_configs
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.bench.selection import import_from_working_directory
lazy from gtx_eval.bench.suite import methods, runner
lazy from gtx_eval.explain import MethodChoice

# Sums round differently on other processors, which can exchange the ranks of two nearly equal attributions.
ABSOLUTE_TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 1e-3

_SEED_BITS = 32


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The outcome of `verify_result`, for a file whose schema and task hashes are valid.

    Attributes:
        result: The file's content.
        missing_tasks: The suite's tasks that the file does not have.
        recomputed_counts: The number of recomputed samples of each task that had any.
        seed: The seed that selected those samples.
        problems: Each value that differs from its recomputation, and each error while recomputing.
    """

    result: SuiteResult
    missing_tasks: Sequence[str]
    recomputed_counts: Mapping[str, int]
    seed: int
    problems: Sequence[str]


def verify_result(
    path: str | Path,
    *,
    method: MethodChoice | None = None,
    maps: str | Path | None = None,
    tasks: str | Sequence[str] | None = None,
    data: str | Path = "gtx",
    samples: int = 4,
    seed: int | None = None,
    suite: Suite | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Verification:
    """Check a result file, and recompute a random subset of its samples, as `gtx suite verify` does.

    A built-in method is recomputed without being named. Other code runs only if `method` names it, whatever the file
    says. Nothing is recomputed on a task whose config `data` lacks.

    Args:
        path: The result file.
        method: The code of the file's method, with its arguments, as for `run_suite`.
        maps: The attribution files of an entry that was scored from files. All their samples are scored again.
        tasks: The tasks or modalities to recompute. By default, all that `data` has.
        data: The dataset directory.
        samples: The number of samples to recompute in each task. Half are among those with faithfulness metrics.
            0 recomputes nothing.
        seed: The seed of that subset. By default, a new one, which the result's author cannot know.
        suite: The file's suite, if it is not a published one.
        device: "auto", or a torch device.
        progress: Whether to show progress bars.

    Returns:
        What was recomputed, and the `problems`, which are empty if every recomputed value agrees.

    Raises:
        InvalidInputError: The schema or a task hash is wrong, a task is incomplete, or `data` lacks what `method`,
            `maps` or `tasks` needs.

    Example:
        >>> verify_result("results/gtx-v1/mine_explain.json", method="mine:explain").problems  # doctest: +SKIP
        []
    """
    if samples < 0 or (seed or 0) < 0:
        raise InvalidInputError(f"samples and seed must be at least 0, got {samples} and {seed}")
    result = read_result(path, suite)
    seed = secrets.randbits(_SEED_BITS) if seed is None else seed
    result_tasks = [task for task in result.suite.select_tasks(tasks) if task.name in result.tasks]
    available_tasks = [task for task in result_tasks if has_config(task, data)]
    if not result_tasks:
        raise InvalidInputError(f"{path} has none of the tasks {tasks}: expected one of {', '.join(result.tasks)}")
    if tasks or ((method or maps) and not available_tasks):
        require_configs(result_tasks, data)

    failures: dict[str, str] = {}
    tables: dict[str, pd.DataFrame] = {}
    is_built_in = result.method.kind in ("built_in", "baseline")
    if maps is not None:
        tables = dict(_score_map_files(Path(maps), available_tasks, data))
    elif samples and available_tasks and (method is not None or (is_built_in and has_torch())):
        require_torch("gtx_eval.verify_result")
        generator = np.random.default_rng(seed)
        with import_from_working_directory(), tempfile.TemporaryDirectory(prefix="gtx-suite-") as cache_parent:
            if method is None:
                named_methods = {result.method.name: methods.restore_built_in_method(result.method)}
            else:
                named_methods = methods.select_suite_methods({result.method.name: method})
            recomputed_results = runner.evaluate_suite(
                result.suite,
                [
                    runner.TaskPlan(task, named_methods, sample_positions(task, samples, generator))
                    for task in available_tasks
                ],
                root=data,
                cache_parent=Path(cache_parent),
                device=device,
                scheduler_address=None,
                show_progress=progress,
                failures=failures,
            )
            tables = {name: table for entry in recomputed_results for name, table in entry.tasks.items()}
    differences = [text for name, table in tables.items() for text in list_differences(result, name, table)]
    return Verification(
        result=result,
        missing_tasks=[name for name in result.suite.tasks if name not in result.tasks],
        recomputed_counts={name: len(table) for name, table in tables.items()},
        seed=seed,
        problems=[*differences, *(f"{label}: {message}" for label, message in failures.items())],
    )


def sample_positions(task: Task, count: int, generator: np.random.Generator) -> list[int]:
    """Sample half of the positions among the faithfulness samples, and the rest among all other samples."""
    leading = generator.permutation(task.faithfulness_count)[: (count + 1) // 2]
    others = generator.permutation(np.setdiff1d(np.arange(len(task.samples)), leading))
    return [*leading.tolist(), *others[: count - len(leading)].tolist()]


def _score_map_files(directory: Path, tasks: Sequence[Task], root: str | Path) -> Iterator[tuple[str, pd.DataFrame]]:
    paths = find_map_files(directory, tasks, needs_every_task=True)
    for task in tasks:
        yield task.name, score_map_file(TaskData(task, root), paths[task.name])


def list_differences(result: SuiteResult, task_name: str, recomputed: pd.DataFrame) -> Iterator[str]:
    """Describe each value of a result that differs from its recomputation."""
    task = result.suite.tasks[task_name]
    stored = result.tasks[task_name]
    for metric in stored:
        # Only the deletion gap has the unit of the model's output.
        tolerance = ABSOLUTE_TOLERANCE * (task.output_scale if metric == "deletion_gap" else 1)
        expected = recomputed.reindex(columns=[metric])[metric].replace(np.inf, np.nan)
        actual = stored.loc[recomputed.index, metric]
        is_close = np.isclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=tolerance, equal_nan=True)
        for position in recomputed.index[~is_close]:
            yield (
                f"tasks.{task_name}.metrics.{metric}[{position}] (sample {task.samples[position].id}) is "
                f"{actual[position]:.6g}, but recomputing it gives {expected[position]:.6g}"
            )
