"""`gtx_eval.export_suite`: what another framework needs to explain a suite's models."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.dependencies import require_torch
from gtx_eval.results.files import find_edited_outputs, write_outputs
from gtx_eval.suites.definition import Suite
from gtx_eval.suites.registry import resolve_suite
from gtx_eval.suites.task_data import TaskData, require_configs
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.bench.context import RunContext
lazy from gtx_eval.bench.execution.executors import LocalExecutor
lazy from gtx_eval.bench.execution.scheduler import JobScheduler
lazy from gtx_eval.bench.suite.evaluation import TaskEvaluator
lazy from gtx_eval.bench.suite.spec import get_checkpoint_path


def export_suite(
    suite: str | Suite,
    *,
    tasks: str | Sequence[str] | None = None,
    data: str | Path = "gtx",
    out: str | Path = "suite-inputs",
    device: str = "auto",
    progress: bool = True,
) -> list[Path]:
    """Write each task's model inputs, outputs and fitted weights, as `gtx suite export` does. It writes no mask.

    A task's directory gets samples.csv, inputs.npz with an array for each id, and weights.safetensors if the suite
    fits or ships weights for its model.

    Args:
        suite: The suite's name.
        tasks: Names of tasks or modalities. By default, all tasks.
        data: The dataset directory that `prepare_suite` filled.
        out: The parent of the tasks' directories.
        device: "auto", or a torch device.
        progress: Whether to show progress bars.

    Returns:
        The directory of each task.

    Raises:
        InvalidInputError: `data` lacks a task's data, or `out` has a file of the same name that GTX did not write.
    """
    require_torch("gtx_eval.export_suite")
    selected_tasks = resolve_suite(suite).select_tasks(tasks)
    require_configs(selected_tasks, data)
    context = RunContext()
    executor = LocalExecutor(context)
    scheduler = JobScheduler(executor, progress)
    for task in selected_tasks:
        directory = Path(out, task.name)
        evaluator = TaskEvaluator(TaskData(task, data), context, scheduler, executor.resolve_device(device), directory)
        evaluator.prepare_model()
        files = _encode_task(evaluator)
        if edited_names := find_edited_outputs(directory, files):
            raise InvalidInputError(f"{directory / edited_names[0]} was edited: move it, or choose another --out")
        write_outputs(directory, files)
        context.clear()
    return [Path(out, task.name) for task in selected_tasks]


def _encode_task(evaluator: TaskEvaluator) -> dict[str, bytes]:
    task = evaluator.task
    indices = evaluator.sample_indices
    table = pd.DataFrame(task.samples)[["id", "fold"]].join(evaluator.compute_outputs(range(len(indices))))
    table["explained_class"] = evaluator.split.samples.get_explained_classes(indices)
    inputs = {
        sample_id: evaluator.split.inputs(np.array([index]))[0].numpy()
        for sample_id, index in zip(task.ids, indices, strict=True)
    }
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **inputs)
    files = {"samples.csv": table.to_csv(index=False).encode(), "inputs.npz": archive.getvalue()}
    if checkpoint_path := get_checkpoint_path(task):
        files["weights.safetensors"] = checkpoint_path.read_bytes()
    return files
