"""The jobs of `gtx shift` that measure a model and its attributions, in and out of distribution."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.alignment import aggregate_diagnostic
from gtx_eval.bench.evaluation.attribution import to_arrays, to_feature_maps
from gtx_eval.bench.evaluation.context import AttributionBatch, EvaluationContext
from gtx_eval.bench.evaluation.metrics import (
    ATTRIBUTION_METRICS,
    CONTROL_METRICS,
    EXPLAINER_METRICS,
    PERFORMANCE_METRICS,
    Predictions,
    to_measurements,
)
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.isolation import use_seed
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.sampling import sample_for_explanation
from gtx_eval.bench.training.multi_domain import EVALUATION_BATCH_SIZE, MultiDomainTrainingSpec, get_shift_support
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.explain import MethodChoice
from gtx_eval.models.inference import use_eager_attention, use_fast_linear_layers
from gtx_eval.results.settings import ShiftSettings
from gtx_eval.scoring.alignment import Alignment
from gtx_eval.scoring.statistics.estimates import Measurement, measure_mean
from gtx_eval.tasks import FloatArray, Indices, SampleSet

type Distribution = Literal["id", "ood"]

DISTRIBUTIONS: tuple[Distribution, ...] = ("id", "ood")
_MASK_METRICS = (
    "f1",
    "iou",
    "fpr",
    "fnr",
    "average_precision",
    "auroc",
    "rank_accuracy",
    "mass_accuracy",
    "pointing_game",
)
_REPORTED_DIAGNOSTICS = ("convergence_error", "unconverged_fraction")
_EXAMPLE_KEY = "example"


@dataclass
class DistributionResult:
    """One distribution's measurements by metric name, and the map of the report's example."""

    measurements: dict[str, Measurement] = field(default_factory=dict)
    example_map: FloatArray | None = None


def measure_distributions(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: MultiDomainTrainingSpec,
    method: MethodChoice | None,
    reference: Sequence[float],
) -> Arrays:
    """Measure one method, or with `method=None` what needs none. This is the function of a measuring job.

    Returns:
        Arrays for `parse_distribution_results`.
    """
    runner = ModelRunner(context, spec)
    model = runner.restore_model(weights)
    if callable(method):
        use_eager_attention(model)
    arrays: Arrays = {}
    for distribution in DISTRIBUTIONS:
        evaluation_context = EvaluationContext(
            adapter=runner.adapt_model(model, distribution),
            validation_split=runner.get_split("id"),
            settings=spec.settings,
            support=get_shift_support(runner.dataset),
            reference=reference,
        )
        with use_fast_linear_layers(model), use_seed(spec.settings.seed):
            result = (
                _measure_model(evaluation_context) if method is None else _measure_method(evaluation_context, method)
            )
        for metric, measurement in result.measurements.items():
            arrays[f"{distribution} {metric}"] = measurement.to_array()
        if result.example_map is not None:
            arrays[f"{distribution} {_EXAMPLE_KEY}"] = result.example_map
        report_progress(1 / len(DISTRIBUTIONS))
    return arrays


def parse_distribution_results(arrays: Arrays) -> dict[Distribution, DistributionResult]:
    """Unpack the result of `measure_distributions`."""
    results = {distribution: DistributionResult() for distribution in DISTRIBUTIONS}
    for distribution, result in results.items():
        for key, array in arrays.items():
            key_distribution, name = key.split()
            if key_distribution != distribution:
                continue
            if name == _EXAMPLE_KEY:
                result.example_map = array.astype(np.promote_types(array.dtype, np.float32))
            else:
                result.measurements[name] = Measurement.from_array(array)
    return results


def sample_explained_indices(samples: SampleSet, settings: ShiftSettings) -> Indices:
    """Sample all that a method attributes: enough for both the mask metrics and iAUC."""
    return sample_for_explanation(samples, max(settings.sample_count, settings.insertion_sample_count), settings.seed)


def select_example_index(samples: SampleSet, settings: ShiftSettings) -> int | None:
    """Return the first drawn sample that has a mask, or else the first, or None if none is drawn."""
    indices = sample_for_explanation(samples, settings.sample_count, settings.seed)
    return int(indices[samples.table["has_mask"].to_numpy()[indices].argmax()]) if len(indices) else None


def _measure_model(context: EvaluationContext) -> DistributionResult:
    predictions = Predictions(context)
    measurements = {name: measure(context, predictions) for name, measure in PERFORMANCE_METRICS.items()}
    measurements |= {name: measure(context) for name, measure in CONTROL_METRICS.items()}
    return DistributionResult({name: value for name, value in measurements.items() if value is not None})


def _measure_method(context: EvaluationContext, method: MethodChoice) -> DistributionResult:
    """Stream the attributions through the metrics, since those of all samples may not fit in memory."""
    settings = context.settings
    indices = sample_explained_indices(context.samples, settings)
    example_index = select_example_index(context.samples, settings)
    has_mask = context.samples.table["has_mask"].to_numpy()
    result = DistributionResult()
    alignment = Alignment(metrics=_MASK_METRICS, intervals=True, seed=settings.seed)
    batch_values: dict[str, list[FloatArray]] = defaultdict(list)
    for batch in _attribute_batches(context, method, indices, lambda name, values: batch_values[name].append(values)):
        for name, compute in ATTRIBUTION_METRICS.items():
            batch_values[name].append(compute(context, batch))
        if example_index in batch.indices:
            result.example_map = batch.maps[batch.indices.tolist().index(example_index)]
        is_scored = (batch.positions < settings.sample_count) & has_mask[batch.indices]
        if is_scored.any():
            ground_truth = context.samples.get_ground_truth(batch.indices[is_scored])
            groups = context.get_groups(batch.indices[is_scored])
            alignment.update(np.stack(batch.maps)[is_scored], **ground_truth, groups=groups)

    for name, batches in batch_values.items():
        values = np.concatenate(batches)
        measurement = measure_mean(values, context.get_groups(indices[: len(values)]), settings.seed)
        if name in _REPORTED_DIAGNOSTICS:
            # As in `gtx run`, a diagnostic has no interval.
            no_resamples = np.full_like(measurement.resampled_values, np.nan)
            measurement = replace(measurement, value=aggregate_diagnostic(name, values), resampled_values=no_resamples)
        result.measurements[name] = measurement
    if len(alignment):
        result.measurements |= to_measurements(alignment.compute(warn=False))
    for name, measure in EXPLAINER_METRICS.items():
        if (explainer_measurement := measure(context, method)) is not None:
            result.measurements[name] = explainer_measurement
    return result


def _attribute_batches(
    context: EvaluationContext,
    method: MethodChoice,
    indices: Indices,
    record_diagnostic: Callable[[str, FloatArray], None],
) -> Iterator[AttributionBatch]:
    for start in range(0, len(indices), EVALUATION_BATCH_SIZE):
        batch_indices = indices[start : start + EVALUATION_BATCH_SIZE]
        inputs = context.get_inputs(batch_indices)
        explanation = context.attribute(method, inputs, context.get_explained_outputs(batch_indices))
        for name in explanation.diagnostics.keys() & _REPORTED_DIAGNOSTICS:
            record_diagnostic(name, explanation.diagnostics[name].cpu().numpy())
        attributions = explanation.attributions.cpu()
        feature_maps = to_feature_maps(
            context.samples, batch_indices, to_arrays(attributions), context.adapter.to_feature_map
        )
        yield AttributionBatch(
            method=method,
            positions=start + np.arange(len(batch_indices)),
            indices=batch_indices,
            attributions=attributions,
            maps=[feature_map.magnitude for feature_map in feature_maps],
        )
