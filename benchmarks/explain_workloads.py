"""Models and samples of real data for the suites that time attribution methods. Requires GTX_RAW_DIR."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

import conversion
from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.bench.partitions import StoredPartition, locate_dataset
from gtx_eval.bench.settings import make_run_settings
from gtx_eval.bench.training.spec import ModelRunner, train_model
from gtx_eval.bench.training.standard import StandardTrainingSpec, get_benchmark_support
from gtx_eval.explain import AttributionBudget, Problem
from gtx_eval.explain.padding import compute_batch_sizes, crop_padding
from gtx_eval.tasks import select_evenly_spaced

_RAW_DIRECTORY_NAMES = {
    "smd": "smd",
    "benzene": "graph_attribution",
    "mvtec_bottle": "mvtec_ad",
    "squad": "squad",
    "hatexplain": "hatexplain",
}


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A frozen model, the problems of some of its test samples, and the runner that can build it again."""

    runner: ModelRunner
    model: nn.Module
    problems: list[Problem]


def prepare_workload(
    config_name: str,
    model_name: str,
    dataset_directory: Path,
    *,
    sample_count: int,
    train_steps: int | None = None,
    image_size: int | None = None,
) -> Workload:
    """Convert a config unless it is there, and build a model. It is trained only if `train_steps` is given."""
    if not (dataset_directory / config_name).exists():
        source = Path(os.environ["GTX_RAW_DIR"]) / _RAW_DIRECTORY_NAMES[config_name]
        conversion.convert(config_name, source, dataset_directory)
    dataset = locate_dataset(config_name, dataset_directory, revision=None)
    context = RunContext()
    support = get_benchmark_support(context.open_dataset(dataset))
    settings = make_run_settings(support, "quick", {"seed": 0, "image_size": image_size, "train_steps": train_steps})
    spec = StandardTrainingSpec(
        partition=StoredPartition(dataset),
        model=model_name,
        settings=settings,
        seed=settings.seed,
        device=resolve_device("auto"),
    )
    runner = ModelRunner(context, spec)
    weights = train_model(spec, context, {}, lambda step_count: None) if train_steps else {}
    adapter = runner.adapt_model(runner.restore_model(weights), settings.split)
    indices = select_evenly_spaced(np.flatnonzero(adapter.split.table["has_mask"]), sample_count)
    return Workload(runner=runner, model=adapter.model, problems=adapter.make_problems(indices))


def make_bare_batches(problem: Problem) -> list[Problem]:
    """Return each sample once for each step of `intg`, in batches of similar length and little padding."""
    lengths = [0] * len(problem.inputs) if problem.valid_mask is None else problem.valid_mask.sum(1).tolist()
    indices = sorted(list(range(len(lengths))) * AttributionBudget().steps, key=lengths.__getitem__)
    batches = torch.tensor(indices).split(compute_batch_sizes(problem, torch.tensor(indices)))
    return [crop_padding(problem.select_samples(batch.tolist())) for batch in batches]
