"""The performance of a `gtx run` model, with an interval from a cluster bootstrap."""

import math
from collections.abc import Sequence
from dataclasses import astuple, fields

import numpy as np
from numpy.typing import NDArray

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.isolation import use_seed
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.models.inference import use_fast_linear_layers
from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.statistics.bootstrap import bootstrap_mean
from gtx_eval.scoring.statistics.estimates import IntervalEstimate, average_interval_estimates
from gtx_eval.tasks import ModelPredictions


def evaluate_model(
    context: RunContext, weights: Arrays, report_progress: ProgressCallback, *, spec: StandardTrainingSpec
) -> Arrays:
    """Measure a model's performance. This is the function of a quality job.

    Returns:
        For each metric, the fields of its `IntervalEstimate` followed by the number of samples.
    """
    runner = ModelRunner(context, spec)
    split = runner.get_split(spec.settings.split)
    model = runner.restore_model(weights)
    with use_fast_linear_layers(model), use_seed(spec.seed):
        all_predictions = runner.model_spec.predict(model, split, spec.settings.evaluation_sample_count)
    report_progress(1)
    groups = split.table["group"].to_numpy()
    arrays: Arrays = {}
    for predictions in all_predictions:
        estimate = _estimate_performance(predictions, groups[predictions.indices], spec.settings.seed)
        arrays[predictions.metric] = np.array([*astuple(estimate), len(predictions.indices)], np.float64)
    return arrays


def average_performance(job_results: Sequence[Arrays]) -> dict[str, tuple[IntervalEstimate, int]]:
    """Average each metric over a model's folds and domains, whose outputs have different scales and cannot be pooled.

    Returns:
        For each metric, its estimate and the number of samples behind it.
    """
    averages = {}
    field_names = [field.name for field in fields(IntervalEstimate)]
    for metric in sorted({metric for arrays in job_results for metric in arrays}):
        rows = [arrays[metric].tolist() for arrays in job_results if metric in arrays]
        defined_rows = [row for row in rows if math.isfinite(row[0])] or rows[:1]
        estimates = [IntervalEstimate(**dict(zip(field_names, row[:-1], strict=True))) for row in defined_rows]
        averages[metric] = average_interval_estimates(estimates), int(sum(row[-1] for row in defined_rows))
    return averages


def _estimate_performance(predictions: ModelPredictions, groups: NDArray[np.object_], seed: int) -> IntervalEstimate:
    if predictions.ground_truth is None:
        mean = bootstrap_mean(np.asarray(predictions.values, float), groups, seed=seed)
        return IntervalEstimate(
            value=mean.value, stderr=mean.stderr, ci_low=mean.ci_low, ci_high=mean.ci_high, chance=predictions.chance
        )
    scores = score(
        predictions.values,
        **predictions.ground_truth,
        sign="raw",
        metrics=["auroc"],
        groups=groups,
        intervals=True,
        seed=seed,
        warn=False,
    )
    return IntervalEstimate(
        value=scores["auroc"],
        stderr=scores["auroc_stderr"],
        ci_low=scores["auroc_ci_low"],
        ci_high=scores["auroc_ci_high"],
        chance=predictions.chance,
    )
