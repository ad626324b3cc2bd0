"""`make verify`: recompute a random sample of the shipped reference results, on the tasks that GTX_RAW_DIR holds whole.

It is `gtx suite verify` for all results at once, so that each model is loaded once.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np

import gtx_eval
from gtx_eval.bench.suite.methods import restore_built_in_method
from gtx_eval.bench.suite.runner import TaskPlan, evaluate_suite
from gtx_eval.bench.suite.verification import list_differences, sample_positions
from gtx_eval.suites.result_store import read_reference_results

SOURCES = {"hai": "hai", "benzene": "graph_attribution", "hatexplain": "hatexplain", "esnli": "esnli", "squad": "squad"}
# On these tasks a model call takes up to 0.2 s, so one run recomputes only one of the methods that make many.
SLOW_TASKS = ("hatexplain", "esnli", "squad", "squad_generative")
MAX_CALLS_OF_FAST_METHOD = 3
MAX_CALLS_OF_SLOW_METHOD = 150


def select_results(results, task, generator):
    calls = {
        name: result.tasks[task.name]["model_calls"].mean()
        for name, result in results.items()
        if task.name in result.tasks
    }
    if task.name not in SLOW_TASKS:
        return list(calls)
    slow_names = [name for name in calls if MAX_CALLS_OF_FAST_METHOD < calls[name] <= MAX_CALLS_OF_SLOW_METHOD]
    fast_names = [name for name in calls if calls[name] <= MAX_CALLS_OF_FAST_METHOD]
    return [*fast_names, *generator.permutation(slow_names)[:1].tolist()]


def list_problems(raw_directory, directory, seed):
    # The results on gtx-v1 start with those on gtx-v1-mini, which test_published.py checks.
    suite = gtx_eval.list_suites()["gtx-v1-mini"]
    tasks = [task for task in suite.tasks.values() if task.config_name in SOURCES]
    sources = {name: raw_directory / source for name, source in SOURCES.items()}
    data = directory / "gtx"
    task_names = [task.name for task in tasks]
    preparation = gtx_eval.prepare_suite(suite, sources=sources, tasks=task_names, data=data, progress=False)
    failures = dict(preparation.failures)
    results = {result.method.name: result for result in read_reference_results(suite)}
    generator = np.random.default_rng(seed)
    plans = []
    for task in tasks:
        names = select_results(results, task, generator)
        methods = {name: restore_built_in_method(results[name].method) for name in names}
        plans.append(TaskPlan(task, methods, sample_positions(task, 1, generator)))
        print(f"{task.name}: {', '.join(names)}", flush=True)
    options = {"device": "cpu", "scheduler_address": None, "show_progress": False}
    for recomputed in evaluate_suite(suite, plans, root=data, cache_parent=directory, failures=failures, **options):
        name = recomputed.method.name
        for task_name, table in recomputed.tasks.items():
            yield from (f"{name}: {text}" for text in list_differences(results[name], task_name, table))
    yield from (f"{label}: {message}" for label, message in failures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="selects the samples and the slow methods")
    arguments = parser.parse_args()
    if not os.environ.get("GTX_RAW_DIR"):
        sys.exit("Set GTX_RAW_DIR to the directory that CONTRIBUTING.md describes.")
    gtx_eval.tune_process()
    with tempfile.TemporaryDirectory(prefix="gtx-verify-") as temporary_directory:
        datasets.config.HF_DATASETS_CACHE = temporary_directory  # a cached dataset or model could hide a fault
        problems = list(list_problems(Path(os.environ["GTX_RAW_DIR"]), Path(temporary_directory), arguments.seed))
    if problems:
        sys.exit("\n".join(problems))
    print("The recomputed values agree with the reference results.")
