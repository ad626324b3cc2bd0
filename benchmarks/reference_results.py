"""Compute a suite's reference results: `python -m benchmarks.reference_results SUITE DATA [METHOD ...]`.

Each result is added to the package after each task, and a task that a result already has is skipped, so the command
resumes. A result on `gtx-v1` continues that on `gtx-v1-mini`, or else also gives it. Several processes may run.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from filelock import FileLock

import gtx_eval
from gtx_eval.bench.suite.methods import SuiteMethod, applies_to, list_baseline_names, select_suite_methods
from gtx_eval.bench.suite.runner import TaskPlan, evaluate_suite
from gtx_eval.explain import METHODS
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.registry import REFERENCE_DIRECTORY, get_suite, list_suites
from gtx_eval.suites.result_format import SuiteResult, read_result
from gtx_eval.suites.result_store import store_result

type _Tables = Mapping[tuple[str, str], pd.DataFrame]  # by the names of the method and the task


def _read_tables(suite: Suite, directory: Path) -> _Tables:
    results = [read_result(path, suite) for path in (directory / suite.name).glob("*.json")]
    return {(result.method.name, name): table for result in results for name, table in result.tasks.items()}


def _plan_missing_samples(
    tasks: Sequence[Task], method_names: Sequence[str], finished: _Tables, prefixes: _Tables
) -> Iterator[TaskPlan]:
    """Plan the tasks that a method has not finished, without the samples of which the mini suite has its values."""
    methods = select_suite_methods(list(method_names))
    for task in tasks:
        methods_by_start: dict[int, dict[str, SuiteMethod]] = defaultdict(dict)
        for name, method in methods.items():
            if applies_to(method, task) and (name, task.name) not in finished:
                prefix_length = len(prefixes.get((name, task.name), ()))
                # A task that the mini suite has whole is computed again, since a plan needs a sample.
                methods_by_start[prefix_length % len(task.samples)][name] = method
        for start, missing_methods in methods_by_start.items():
            yield TaskPlan(task, missing_methods, range(start, len(task.samples)))


def _prepend_prefixes(result: SuiteResult, prefixes: _Tables) -> SuiteResult:
    tables = {
        name: pd.concat([prefixes[result.method.name, name], table]) if table.index[0] else table
        for name, table in result.tasks.items()
    }
    return replace(result, tasks=tables)


def _take_prefix(result: SuiteResult, mini_suite: Suite) -> SuiteResult:
    tables = {name: table.head(len(mini_suite.tasks[name].samples)) for name, table in result.tasks.items()}
    return replace(result, suite=mini_suite, tasks=tables)


def main() -> None:
    """Run the methods that the command line names, or every built-in method and baseline."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=list(list_suites()))
    parser.add_argument("data", type=Path, help="the dataset directory")
    parser.add_argument("methods", nargs="*", help="built-in methods and baselines (default: all)")
    parser.add_argument("--task", action="append", help="a task or a modality (default: all)")
    parser.add_argument("--work", type=Path, default=Path("runs/reference"), help="the directory of the jobs' cache")
    parser.add_argument("--out", type=Path, default=REFERENCE_DIRECTORY, help="default: the package's own results")
    parser.add_argument("--device", default="auto", help="a torch device (default: auto)")
    arguments = parser.parse_args()
    gtx_eval.tune_process()
    suite = get_suite(arguments.suite)
    method_names = arguments.methods or list(itertools.chain(list_baseline_names(), METHODS))
    mini_suite = list_suites().get(f"{suite.name}-mini")
    prefixes = _read_tables(mini_suite, arguments.out) if mini_suite else {}
    finished = _read_tables(suite, arguments.out)
    failures: dict[str, str] = {}
    results = evaluate_suite(
        suite,
        list(_plan_missing_samples(suite.select_tasks(arguments.task), method_names, finished, prefixes)),
        root=arguments.data,
        cache_parent=arguments.work,
        device=arguments.device,
        scheduler_address=None,
        show_progress=False,
        failures=failures,
    )
    for partial_result in results:
        result = _prepend_prefixes(partial_result, prefixes)
        with FileLock(arguments.out / ".lock"):
            store_result(result, arguments.out / suite.name)
            if mini_suite:
                store_result(_take_prefix(result, mini_suite), arguments.out / mini_suite.name)
        print(result.method.name, *result.tasks, flush=True)
    if failures:
        raise SystemExit("\n".join(f"{label}: {message}" for label, message in failures.items()))


if __name__ == "__main__":
    main()
