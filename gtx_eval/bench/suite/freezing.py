"""Completing a task's definition from its data and its model, before a suite is published."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.performance import average_performance, evaluate_model
from gtx_eval.bench.execution.cache import read_weights
from gtx_eval.bench.execution.executors import LocalExecutor
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.suite.evaluation import TaskEvaluator
from gtx_eval.bench.suite.spec import get_checkpoint_path, make_task_specs
from gtx_eval.suites.alignment import CHANCE_METRIC, compute_alignment
from gtx_eval.suites.definition import Performance, Sample, Task
from gtx_eval.suites.task_data import TaskData

_CHECKED_SAMPLE_COUNT = 4
_DECIMALS = 6


def freeze_task(draft: Task, root: str | Path, performance_samples: Sequence[Sample]) -> Task:
    """Add the digests, the chance levels, the expected outputs and the model's performance to a task.

    Args:
        draft: A task whose samples have only their ids, groups and folds.
        root: The dataset directory.
        performance_samples: Held-out samples of all classes, on which the model's performance is measured.
    """
    task = replace(draft, training_digest=TaskData(draft, root).compute_training_digest())
    context = RunContext()
    scheduler = JobScheduler(LocalExecutor(context), show_progress=False)
    frozen_samples = []
    expected_outputs: dict[str, float] = {}
    output_changes = []
    for samples in (draft.samples, draft.validation_samples):
        data = TaskData(task.with_samples(samples), root)
        evaluator = TaskEvaluator(data, context, scheduler, "cpu", Path())
        evaluator.fit_model()
        frozen_samples.append(_freeze_samples(data, evaluator))
        outputs = evaluator.compute_outputs(range(data.task.faithfulness_count))
        for position, output in outputs["outputs"].head(_CHECKED_SAMPLE_COUNT).items():
            expected_outputs[samples[position].id] = round(output, _DECIMALS)
        output_changes.append((outputs["outputs"] - outputs["baseline_outputs"]).abs())
    return replace(
        task,
        samples=frozen_samples[0],
        validation_samples=frozen_samples[1],
        expected_outputs=expected_outputs,
        output_scale=round(statistics.fmean(output_changes[0]), _DECIMALS),
        performance=_measure_performance(task, root, performance_samples, context),
    )


def _freeze_samples(data: TaskData, evaluator: TaskEvaluator) -> tuple[Sample, ...]:
    positions = range(len(data.task.samples))
    maps = [np.ones(evaluator.split.samples.get_map_shape(index), np.float32) for index in evaluator.sample_indices]
    chances = compute_alignment(data, positions, maps, **evaluator.get_text_arguments(positions))[CHANCE_METRIC]
    return tuple(
        sample._replace(chance=float(f"{chance:.{_DECIMALS}g}"), digest=content.digest)
        for sample, chance, content in zip(data.task.samples, chances, data.contents, strict=True)
    )


def _measure_performance(task: Task, root: str | Path, samples: Sequence[Sample], context: RunContext) -> Performance:
    """Measure each fold's model on that fold's samples, and average."""
    weights = read_weights(get_checkpoint_path(task))
    results = []
    for fold in range(task.fold_count):
        fold_task = task.with_samples([sample for sample in samples if sample.fold == fold])
        spec = make_task_specs(fold_task, root, "cpu")[fold]
        results.append(evaluate_model(context, weights, lambda fraction: None, spec=spec))
    metric, (estimate, sample_count) = next(iter(average_performance(results).items()))
    values = (estimate.value, estimate.ci_low, estimate.ci_high, estimate.chance)
    value, ci_low, ci_high, chance = (round(number, 3) for number in values)
    return Performance(metric, value, ci_low, ci_high, chance, sample_count)
