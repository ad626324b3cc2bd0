"""The functions of the jobs that only a suite has."""

import numpy as np
import torch

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.attribution import MethodMaps, restore_adapter
from gtx_eval.bench.evaluation.faithfulness_jobs import compute_problem_outputs
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.suite.methods import get_baselines
from gtx_eval.bench.suite.spec import SAMPLE_SPLIT, TaskSpec
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.tasks import Indices


def compute_explained_outputs(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: TaskSpec,
    indices: Indices,
    model_key: str,
) -> Arrays:
    """Compute the explained output of some samples, and of their baselines."""
    problems = restore_adapter(context, weights, spec, model_key).make_problems(indices)
    outputs = {
        "outputs": [compute_problem_outputs(problem, problem.inputs) for problem in problems],
        "baseline_outputs": [compute_problem_outputs(problem, problem.baselines) for problem in problems],
    }
    report_progress(1)
    return {name: torch.cat(batches).cpu().double().numpy() for name, batches in outputs.items()}


def apply_baseline(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: TaskSpec,
    indices: Indices,
    name: str,
) -> Arrays:
    """Compute the maps of a model-free method."""
    maps = get_baselines(spec.task)[name](ModelRunner(context, spec).get_split(SAMPLE_SPLIT), indices)
    report_progress(1)
    return MethodMaps(magnitudes=list(maps), diagnostics={"model_calls": np.zeros(len(indices))}).to_arrays()
