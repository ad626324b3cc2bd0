"""Suites without data, and results on them, for the tests of aggregation and of the leaderboard."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.suites.definition import Performance, Sample, Suite, Task, TaskModel
from gtx_eval.suites.result_format import MethodDescription, SuiteResult

TASK_CONFIGS = {
    "hai": "hai",
    "smd": "smd",
    "oxford_pets": "oxford_pets",
    "oxford_pets_vit": "oxford_pets",
    "benzene": "benzene",
}


def make_task(name, group_sizes=(3, 1, 2) * 8, chance=0.2, **overrides):
    samples = [
        Sample(f"{name}/{group}/{index}", f"group {group:03}", chance=chance)
        for group, size in enumerate(group_sizes)
        for index in range(size)
    ]
    task = Task(
        name=name,
        config_name=TASK_CONFIGS[name],
        directory=Path(),
        model=TaskModel(kind="gnn", description="A model"),
        batch_size=4,
        samples=tuple(samples),
        validation_samples=(),
        faithfulness_count=len(samples) // 2,
        training_ids=(),
        performance=Performance("auroc", 0.9, 0.8, 1.0, 0.5, 100),
    )
    return replace(task, **overrides)


def make_suite(tasks=None, reference_directory=None):
    tasks = tasks or [make_task(name) for name in TASK_CONFIGS]
    tasks_by_name = {task.name: task for task in tasks}
    return Suite(name="small", description="", tasks=tasks_by_name, reference_directory=reference_directory)


def make_result(suite, name, mean=0.5, *, seed=0, kind="user", tasks=None, calls=2.0, spread=0.1):
    generator = np.random.default_rng(seed)
    tables = {}
    for task in suite.select_tasks(tasks):
        precisions = np.clip(generator.normal(mean, spread, len(task.samples)), 0, 1).round(5)
        table = pd.DataFrame({"sample_average_precision": precisions, "rank_accuracy": precisions / 2})
        if kind != "maps":
            leading = table["sample_average_precision"].head(task.faithfulness_count)
            table = table.assign(model_calls=calls, model_gain=leading / 4, deletion_gap=1 - leading)
        tables[task.name] = table
    method = MethodDescription(name=name, kind=kind, implementation=None if kind == "maps" else name)
    return SuiteResult(suite=suite, method=method, versions={"gtx-eval": "0.2.0"}, tasks=tables)
