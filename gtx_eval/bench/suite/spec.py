"""A suite's task as a partition and a model of the benchmark's jobs."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import torch
from datasets import Dataset
from torch import nn

from gtx_eval.bench.context import OpenDataset, RunContext
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.jobs import Job, JobId, ProgressCallback, Stage
from gtx_eval.bench.partitions import StoredPartition, locate_dataset
from gtx_eval.bench.suite.models import CROSS_FITTING_SPLIT, MODEL_KINDS
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.results.settings import RunSettings
from gtx_eval.suites.definition import Task
from gtx_eval.suites.rows import open_task_rows
from gtx_eval.tasks import ModelSpec
from hub_datasets import Manifest
from hub_datasets.storage.cache import get_cache_directory

SEED = 0
SAMPLE_SPLIT: Final = "test"

# The budgets of built-in methods without arguments. They are part of every published suite.
_STEP_COUNT = 20
_MAX_PERTURBATION_COUNT = 512


@dataclass(frozen=True, kw_only=True)
class TaskPartition(StoredPartition):
    """A task's training rows, its samples and, for a cross-fitted model, the rows of all folds."""

    task: Task

    def select_splits(self, manifest: Manifest, stored_splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
        rows = open_task_rows(self.task, manifest, stored_splits)
        splits = {"train": rows.select_training_rows(), SAMPLE_SPLIT: rows.select_samples()}
        if self.task.cross_fitting_folds:
            splits[CROSS_FITTING_SPLIT] = rows.select_cross_fitting_rows()
        return splits


@dataclass(frozen=True, kw_only=True)
class TaskSpec(StandardTrainingSpec):
    """A task's model with the weights of one fold. In its checkpoint, the first axis of each array is the fold."""

    partition: TaskPartition
    fold: int

    @property
    def task(self) -> Task:
        """The task."""
        return self.partition.task

    def resolve_model(self, dataset: OpenDataset) -> ModelSpec:
        model = self.task.model
        return MODEL_KINDS[model.kind].make_spec(self.task, dataset.manifest, **model.parameters)

    def load_weights(self, model: nn.Module, weights: Arrays) -> None:
        fold_weights = {name: torch.tensor(array[self.fold]) for name, array in weights.items()}
        model.load_state_dict(model.state_dict() | fold_weights)


def make_settings(task: Task) -> RunSettings:
    """Create the settings that the jobs of a task read."""
    return RunSettings(
        preset="quick",
        seed=SEED,
        sample_count=len(task.samples),
        evaluation_sample_count=len(task.samples),
        steps=_STEP_COUNT,
        max_steps=_STEP_COUNT,
        perturbations=_MAX_PERTURBATION_COUNT,
        train_steps=None,
        window=task.window,
        image_size=task.image_size,
        use_model_image_size=False,
        draw_count=1,
        negative_fraction=0,
        split=SAMPLE_SPLIT,
        fold_count=None,
        fine_tune=False,
        normalize=None,
    )


def make_task_specs(task: Task, root: str | Path, device: str) -> list[TaskSpec]:
    """Create the spec of each fold of a task."""
    settings = make_settings(task)
    partition = TaskPartition(locate_dataset(task.stored_name, root, revision=None), task=task)
    return [
        TaskSpec(partition=partition, model=task.model.kind, settings=settings, seed=SEED, device=device, fold=fold)
        for fold in range(task.fold_count)
    ]


def get_checkpoint_path(task: Task) -> Path | None:
    """Return the file of a task's shipped or fitted weights, or None if its Hub model is used as it is.

    Fitted weights are cached by the task's hash alone, since the task's stored outputs verify them before each run.
    """
    if task.model.weights_file:
        return task.directory / task.model.weights_file
    if MODEL_KINDS[task.model.kind].fit is None:
        return None
    return get_cache_directory() / f"suite-model-{task.model_sha256[:32]}.safetensors"


def make_fitting_jobs(spec: TaskSpec) -> list[Job]:
    """Return the job that fits a task's model, or no job if its weights are stored."""
    path = get_checkpoint_path(spec.task)
    if path is None or spec.task.model.weights_file:
        return []
    return [Job(JobId(Stage.TRAINING, spec.task.name), path, functools.partial(_fit_model, spec=spec))]


def _fit_model(context: RunContext, weights: Arrays, report_progress: ProgressCallback, *, spec: TaskSpec) -> Arrays:
    fit = MODEL_KINDS[spec.task.model.kind].fit
    assert fit is not None
    fold_weights = fit(spec.task, ModelRunner(context, spec))
    report_progress(1)
    return {name: np.stack([arrays[name] for arrays in fold_weights]) for name in fold_weights[0]}
