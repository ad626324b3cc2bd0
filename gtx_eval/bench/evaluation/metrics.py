"""The definitions of the metrics of `gtx shift`. `gtx_eval.results.metrics` holds their titles, groups and ranges.

A function returns None where its metric does not apply.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gtx_eval.bench.evaluation.context import AttributionBatch, EvaluationContext
from gtx_eval.bench.sampling import sample_cross_domain_pairs, select_for_performance
from gtx_eval.bench.training.multi_domain import EVALUATION_BATCH_SIZE, compute_outputs
from gtx_eval.explain import MethodChoice
from gtx_eval.explain.consistency import MIXING_ALPHA, dec
from gtx_eval.explain.faithfulness import compute_cosine_similarity, compute_curve_area, iauc, insertion_curves
from gtx_eval.results.metrics import RESULT_METRICS, MetricGroup
from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.result import Scores
from gtx_eval.scoring.statistics.estimates import Measurement, measure_mean, measure_totals
from gtx_eval.tasks import FloatArray, Indices, split_into_batches

_REGRESSION_INSERTION_BATCH_SIZE = 32


class MetricDefinitions[Function]:
    """The functions that compute the registry's metrics of one group. The group determines their signature."""

    def __init__(self, group: MetricGroup) -> None:
        self._group = group
        self._functions: dict[str, Function] = {}

    def define(self, name: str) -> Callable[[Function], Function]:
        """Return a decorator that makes a function the definition of the registry's metric `name`."""
        assert RESULT_METRICS[name].group is self._group
        return lambda function: self._functions.setdefault(name, function)

    def items(self) -> list[tuple[str, Function]]:
        """Return the metrics' names and functions, in the order of the registry."""
        return [(name, self._functions[name]) for name in RESULT_METRICS if name in self._functions]


type _PerformanceFunction = Callable[[EvaluationContext, Predictions], Measurement | None]
type _ControlFunction = Callable[[EvaluationContext], Measurement | None]
type _AttributionFunction = Callable[[EvaluationContext, AttributionBatch], FloatArray]  # for a prefix of the batch
type _ExplainerFunction = Callable[[EvaluationContext, MethodChoice], Measurement | None]

PERFORMANCE_METRICS = MetricDefinitions[_PerformanceFunction](MetricGroup.PERFORMANCE)
CONTROL_METRICS = MetricDefinitions[_ControlFunction](MetricGroup.CONTROL)
ATTRIBUTION_METRICS = MetricDefinitions[_AttributionFunction](MetricGroup.ATTRIBUTION)
EXPLAINER_METRICS = MetricDefinitions[_ExplainerFunction](MetricGroup.EXPLAINER)


class Predictions:
    """A model's outputs on the samples that measure its performance."""

    def __init__(self, context: EvaluationContext) -> None:
        split = context.adapter.split
        indices = select_for_performance(context.samples, context.settings.evaluation_sample_count)
        self.outputs = compute_outputs(context.adapter.model, split, indices).double().numpy()
        self.targets = split.get_training_targets(indices).numpy()
        self.groups = context.get_groups(indices)


def to_measurements(scores: Scores) -> dict[str, Measurement]:
    """Convert each metric that the scorer resampled."""
    return {
        name: Measurement(
            value=scores[name],
            resampled_values=resampled_values,
            group_count=scores.effective_group_counts[name],
            sample_count=int(scores["n_samples"]),
            chance=scores.chance[name],
        )
        for name, resampled_values in scores.resamples.items()
    }


@PERFORMANCE_METRICS.define("accuracy")
def _measure_accuracy(context: EvaluationContext, predictions: Predictions) -> Measurement | None:
    if context.is_regression:
        return None
    is_correct = predictions.outputs.argmax(1) == predictions.targets
    majority_fraction = np.bincount(predictions.targets).max() / len(predictions.targets)
    return measure_mean(is_correct, predictions.groups, context.settings.seed, majority_fraction)


@PERFORMANCE_METRICS.define("detection_auroc")
def _measure_detection_auroc(context: EvaluationContext, predictions: Predictions) -> Measurement | None:
    if not context.samples.is_detection_task or len(set(predictions.targets)) < 2:
        return None
    scores = score(
        np.diff(predictions.outputs),
        predictions.targets[:, None] == 1,
        sign="raw",
        metrics=["auroc"],
        groups=predictions.groups,
        intervals=True,
        seed=context.settings.seed,
        warn=False,
    )
    return to_measurements(scores)["auroc"]


@PERFORMANCE_METRICS.define("rmse")
def _measure_rmse(context: EvaluationContext, predictions: Predictions) -> Measurement | None:
    """Measure the error over valid cells, in the target's unit. Chance predicts the training mean."""
    if context.support.get_target_scale is None:
        return None
    scale = context.support.get_target_scale(context.adapter.split)
    squared_errors = np.nansum((predictions.outputs - predictions.targets) ** 2, (1, 2))
    valid_counts = np.isfinite(predictions.targets).sum((1, 2))
    return measure_totals(
        np.column_stack([squared_errors, valid_counts]),
        predictions.groups,
        lambda totals: scale * np.sqrt(totals[..., 0] / totals[..., 1]),
        context.settings.seed,
        chance=scale * math.sqrt(np.nanmean(predictions.targets**2)),
    )


@CONTROL_METRICS.define("iauc_random")
def _measure_random_insertion(context: EvaluationContext) -> Measurement | None:
    indices = context.sample_indices(context.settings.insertion_sample_count)
    if not len(indices):
        return None
    score_shape = context.rank_features(context.template_problem.inputs, "grad").shape[1:]
    generator = np.random.default_rng(context.settings.seed)
    areas = [
        _compute_insertion_areas(context, batch, torch.tensor(generator.random((len(batch), *score_shape))))
        for batch in split_into_batches(indices, EVALUATION_BATCH_SIZE)
    ]
    return measure_mean(np.concatenate(areas), context.get_groups(indices), context.settings.seed)


@CONTROL_METRICS.define("sc")
def _measure_scientific_consistency(context: EvaluationContext) -> Measurement | None:
    """Measure the cosine between the reference and the mean input gradient of each channel."""
    indices = context.sample_indices(context.settings.sample_count)
    if not context.reference or context.support.sum_channel_gradients is None or not len(indices):
        return None
    channel_totals = []
    for batch in split_into_batches(indices, EVALUATION_BATCH_SIZE):
        gradients = context.attribute("grad", context.get_inputs(batch), context.get_explained_outputs(batch))
        channel_totals.append(
            context.support.sum_channel_gradients(context.adapter.split, batch, gradients.attributions.cpu().numpy())
        )
    return measure_totals(
        np.concatenate(channel_totals, dtype=float),
        context.get_groups(indices),
        functools.partial(compute_cosine_similarity, reference=np.array(context.reference)),
        context.settings.seed,
    )


@ATTRIBUTION_METRICS.define("iauc")
def _compute_insertion(context: EvaluationContext, batch: AttributionBatch) -> FloatArray:
    """Compute the iAUC of those samples that are among the first `insertion_sample_count` of the draw."""
    count = np.count_nonzero(batch.positions < context.settings.insertion_sample_count)
    if not count:
        return np.empty(0)
    scores = context.rank_features(batch.attributions[:count], batch.method)
    return _compute_insertion_areas(context, batch.indices[:count], scores)


@ATTRIBUTION_METRICS.define("flat_maps")
def _find_flat_maps(context: EvaluationContext, batch: AttributionBatch) -> FloatArray:
    return np.array([array.min() == array.max() for array in batch.maps], float)


@EXPLAINER_METRICS.define("dec")
def _measure_explanation_consistency(context: EvaluationContext, method: MethodChoice) -> Measurement | None:
    settings = context.settings
    partner_split = context.validation_split
    indices, partner_indices = sample_cross_domain_pairs(
        context.samples, partner_split.samples, settings.pair_count, settings.seed
    )
    if not len(indices):
        return None
    mixing_coefficients = np.random.default_rng([settings.seed, 2]).beta(MIXING_ALPHA, MIXING_ALPHA, len(indices))
    is_signed = not context.support.has_pixel_maps

    def explain(inputs: Tensor, explained_outputs: Tensor) -> Tensor:
        attributions = context.attribute(method, inputs, explained_outputs).attributions
        return attributions if is_signed else context.rank_features(attributions, method)

    losses = []
    for positions in split_into_batches(np.arange(len(indices)), EVALUATION_BATCH_SIZE):
        partner_outputs = context.get_explained_outputs(partner_indices[positions], partner_split)
        batch_losses = dec(
            explain,
            context.get_inputs(indices[positions]),
            context.get_inputs(partner_indices[positions], partner_split),
            context.get_explained_outputs(indices[positions]),
            partner_target=partner_outputs if context.is_regression else None,
            signed=is_signed,
            shares=mixing_coefficients[positions],
        )
        losses.append(batch_losses)
    return measure_mean(np.concatenate(losses), context.get_groups(indices), settings.seed)


def _compute_insertion_areas(context: EvaluationContext, indices: Indices, scores: Tensor) -> NDArray[np.float64]:
    """Return each sample's iAUC, when its features are inserted from the highest of `scores` down."""
    model = context.adapter.model
    inputs = context.get_inputs(indices)
    seed = context.settings.seed
    if context.is_regression:
        samples = zip(inputs.split(1), context.get_explained_outputs(indices), scores.abs().split(1), strict=True)
        return np.array([_compute_regression_insertion_area(model, *sample, seed) for sample in samples])
    problem = context.template_problem
    if context.support.has_pixel_maps:
        return iauc(model, inputs, scores, batch_size=problem.batch_size, seed=seed)
    curves = insertion_curves(model, inputs, scores, None, problem.baselines, batch_size=problem.batch_size, seed=seed)
    return compute_curve_area(curves)


def _compute_regression_insertion_area(
    model: Callable[[Tensor], Tensor], patch: Tensor, cell_weights: Tensor, scores: Tensor, seed: int
) -> float:
    """Integrate the fraction of the squared distance to the intact prediction that insertion has removed."""
    intact_prediction = model(patch)

    def compute_distance(patches: Tensor) -> Tensor:
        return ((model(patches) - intact_prediction).square() * cell_weights).sum((1, 2))

    scores = scores.masked_fill(cell_weights.to(scores.device) == 0, -math.inf)
    (distances,) = insertion_curves(
        compute_distance, patch, scores, 0, softmax=False, batch_size=_REGRESSION_INSERTION_BATCH_SIZE, seed=seed
    )
    return float(compute_curve_area(np.clip(1 - distances / max(distances[0], np.finfo(float).tiny), 0, 1)))
