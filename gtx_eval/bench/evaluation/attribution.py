"""The jobs that attribute samples, and the cache files that hold their maps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.random_weights import use_random_weights
from gtx_eval.bench.execution.cache import DURATION_KEY, Arrays, digest_arrays, make_key, read_result
from gtx_eval.bench.execution.isolation import use_seed
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.settings import get_attribution_budget
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.explain import MethodChoice, Problem, attribute, compute_output_change, use_eval_mode
from gtx_eval.models.inference import use_eager_attention, use_fast_linear_layers
from gtx_eval.tasks import FeatureMap, FloatArray, Indices, ModelAdapter, SampleSet
from hub_datasets.errors import InvalidInputError

_SIGNED_KEY_PREFIX = "signed "


@dataclass(frozen=True, kw_only=True)
class MethodMaps:
    """One method's maps of a model's samples, in the order of the samples.

    Attributes:
        magnitudes: The maps that are scored by default.
        signed: The maps with their signs. Empty for a model-free method, and in runs of format 1.
        diagnostics: Per-sample values that the method reported, by metric name.
        seconds: The method's total time, if it ran in a job.
    """

    magnitudes: list[FloatArray]
    signed: list[FloatArray] = field(default_factory=list)
    diagnostics: dict[str, FloatArray] = field(default_factory=dict)
    seconds: float | None = None

    def apply_sign(self, sign: str) -> list[FloatArray]:
        """Return the maps for the scorer's `sign`: the magnitudes, the signed maps, or their positive parts."""
        if sign == "abs" or not self.signed:
            return self.magnitudes
        return self.signed if sign == "raw" else [np.maximum(array, 0) for array in self.signed]

    def to_arrays(self) -> Arrays:
        """Return the content of a cache file."""
        arrays: Arrays = {str(index): array for index, array in enumerate(self.magnitudes)}
        arrays.update({f"{_SIGNED_KEY_PREFIX}{index}": array for index, array in enumerate(self.signed)})
        arrays.update(self.diagnostics)
        if self.seconds is not None:
            arrays[DURATION_KEY] = np.array([self.seconds])
        return arrays


def digest_maps(maps: Sequence[FloatArray]) -> str:
    """Return the digest of maps in their order, for the key of a job that receives them."""
    return digest_arrays({str(index): array for index, array in enumerate(maps)})


def read_method_maps(paths: Iterable[Path]) -> MethodMaps:
    """Read and concatenate cache files of `MethodMaps.to_arrays`."""
    magnitudes: list[FloatArray] = []
    signed: list[FloatArray] = []
    diagnostics: dict[str, list[FloatArray]] = defaultdict(list)
    for path in paths:
        arrays: dict[str, FloatArray] = read_result(path)  # type: ignore[assignment]
        for index in range(sum(map(str.isdigit, arrays))):
            magnitudes.append(arrays.pop(str(index)))
            if f"{_SIGNED_KEY_PREFIX}{index}" in arrays:
                signed.append(arrays.pop(f"{_SIGNED_KEY_PREFIX}{index}"))
        for name, values in arrays.items():
            if len(values):
                diagnostics[name].append(values)
    durations = diagnostics.pop(DURATION_KEY, None)
    return MethodMaps(
        magnitudes=magnitudes,
        signed=signed,
        diagnostics={name: np.concatenate(diagnostics[name]) for name in sorted(diagnostics)},
        seconds=float(np.sum(durations)) if durations else None,
    )


def to_feature_maps(
    samples: SampleSet,
    indices: Indices,
    attributions: Iterable[object],
    reduce_attribution: Callable[[int, FloatArray], FeatureMap],
) -> list[FeatureMap]:
    """Check each sample's attribution, and reduce it to one value per feature."""
    feature_maps = []
    for index, attribution in zip(indices.tolist(), attributions, strict=True):
        array = np.asarray(attribution)
        with _prefix_input_errors(f"sample {samples.table['id'].iloc[index]}"):
            if not np.isfinite(array).all():
                raise InvalidInputError("the attribution holds NaN or infinity")
            feature_maps.append(
                reduce_attribution(index, array.astype(np.promote_types(array.dtype, "f4"), copy=False))
            )
    return feature_maps


def to_arrays(attributions: Tensor) -> Sequence[FloatArray]:
    """Split a batch of attributions into NumPy arrays of at least single precision."""
    return list(attributions.cpu().to(torch.promote_types(attributions.dtype, torch.float32)).numpy())


def restore_adapter(context: RunContext, weights: Arrays, spec: StandardTrainingSpec, model_key: str) -> ModelAdapter:
    """Return the trained model on the explained split. Consecutive jobs with the same `model_key` share one."""
    runner = ModelRunner(context, spec)
    return context.get_or_create_model(
        model_key, lambda: runner.adapt_model(runner.restore_model(weights), spec.settings.split)
    )


def make_batch_seed(seed: int, sample_ids: Sequence[str]) -> int:
    """Derive the seed of the global generators in an attribution job, from which a user's method draws."""
    return int(make_key(seed, sample_ids)[:8], 16)


def make_seeded_problems(adapter: ModelAdapter, indices: Indices, seed: int) -> list[Problem]:
    """Create the problems of some samples, with a seed for each sample that depends only on `seed` and its id."""
    sample_ids = adapter.split.table["id"].iloc[indices]
    seeds = torch.tensor([int(make_key("sample", seed, sample_id)[:15], 16) for sample_id in sample_ids])
    problems = adapter.make_problems(indices)
    seed_batches = torch.split(seeds, [len(problem.inputs) for problem in problems])
    return [replace(problem, seeds=batch) for problem, batch in zip(problems, seed_batches, strict=True)]


def attribute_samples(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: StandardTrainingSpec,
    method: MethodChoice,
    indices: Indices,
    seed: int,
    model_key: str,
    randomize: bool = False,
) -> Arrays:
    """Attribute some samples with one method. This is the function of an attribution job.

    A user's method may modify its model, so it needs a `model_key` of its own. With `randomize`, the trained model
    determines the inputs and the explained output, and the method then runs on random weights.
    """
    adapter = restore_adapter(context, weights, spec, model_key)
    if callable(method):
        use_eager_attention(adapter.model)
    with use_fast_linear_layers(adapter.model):
        problems = make_seeded_problems(adapter, indices, spec.seed)
        with use_random_weights(adapter, spec.seed) if randomize else nullcontext(), use_seed(seed):
            explanations = [attribute(method, problem, get_attribution_budget(spec.settings)) for problem in problems]
        attributions = [array for explanation in explanations for array in to_arrays(explanation.attributions)]
        if randomize:
            # A method that divides by its map's maximum gives NaN for a flat map, which random weights can cause.
            attributions = [array if np.isfinite(array).all() else np.zeros_like(array) for array in attributions]
        feature_maps = to_feature_maps(adapter.split.samples, indices, attributions, adapter.to_feature_map)
    report_progress(1)
    diagnostics = {
        name: torch.cat([explanation.diagnostics[name] for explanation in explanations]).cpu().double().numpy()
        for name in explanations[0].diagnostics
    }
    return MethodMaps(
        magnitudes=[feature_map.magnitude for feature_map in feature_maps],
        signed=[feature_map.signed for feature_map in feature_maps],
        diagnostics=diagnostics,
        seconds=sum(explanation.seconds for explanation in explanations),
    ).to_arrays()


def probe_outputs(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: StandardTrainingSpec,
    indices: Indices,
) -> Arrays:
    """Compute the explained outputs of some samples, which distinguish users' models that have equal weights."""
    runner = ModelRunner(context, spec)
    adapter = runner.adapt_model(runner.restore_model(weights), spec.settings.split)
    outputs = {}
    with use_seed(spec.seed):
        for problem_index, problem in enumerate(adapter.make_problems(indices)):
            with use_eval_mode(problem.model):
                outputs[str(problem_index)] = compute_output_change(problem).detach().cpu().double().numpy()
    report_progress(1)
    return outputs


@contextmanager
def _prefix_input_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{prefix}: {error}") from error
