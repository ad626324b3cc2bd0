"""The functions of the jobs that compare finished maps with the model."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.attribution import make_seeded_problems, restore_adapter
from gtx_eval.bench.evaluation.random_weights import use_random_weights
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.isolation import use_seed
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.explain import Problem, evaluate_coalitions, use_eval_mode
from gtx_eval.explain.ablation import count_groups
from gtx_eval.explain.batching import call_with_batch_size
from gtx_eval.explain.faithfulness.deletion import DELETION_STEP_COUNT, compute_deletion_gaps
from gtx_eval.explain.faithfulness.erasure import compute_probability_drop
from gtx_eval.explain.faithfulness.randomization import describe_invalid_randomization
from gtx_eval.explain.faithfulness.ranking import Relevance, average_by_group
from gtx_eval.explain.inference import compute_target_outputs
from gtx_eval.models.inference import use_fast_linear_layers
from gtx_eval.tasks import FloatArray, Indices, ModelAdapter


def evaluate_deletion(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: StandardTrainingSpec,
    indices: Indices,
    model_key: str,
    maps: Sequence[FloatArray],
) -> Arrays:
    """Compute each map's `deletion_gap` and, for a text classifier, its `comprehensiveness` and `sufficiency`."""
    adapter = restore_adapter(context, weights, spec, model_key)
    samples = zip(indices.tolist(), maps, strict=True)
    values: dict[str, list[float]] = defaultdict(list)
    with use_fast_linear_layers(adapter.model), use_seed(spec.seed):
        for problem in make_seeded_problems(adapter, indices, spec.seed):
            seeds = problem.draw_seeds().tolist()
            group_count = count_groups(problem)
            feature_masks = problem.feature_mask.cpu().expand(len(seeds), *problem.feature_mask.shape[1:])
            relevances = []
            for feature_mask, seed in zip(feature_masks, seeds, strict=True):
                index, attribution = next(samples)
                groups = _locate_groups(adapter, index, feature_mask)
                relevances.append(average_by_group(_resize_map(attribution, groups.shape), groups, group_count))
                for name, value in _evaluate_erasure(adapter, index, groups, relevances[-1], seed).items():
                    values[name].append(value)
            evaluate = functools.partial(_evaluate_coalitions, problem)
            values["deletion_gap"] += compute_deletion_gaps(evaluate, relevances, seeds, DELETION_STEP_COUNT).tolist()
    report_progress(1)
    return {name: np.array(metric_values) for name, metric_values in values.items()}


def check_randomization(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: StandardTrainingSpec,
    indices: Indices,
    model_key: str,
) -> Arrays:
    """Check on some samples that random weights are a valid control. If not, the result holds the reason."""
    adapter = restore_adapter(context, weights, spec, model_key)
    with use_seed(spec.seed):
        problems = adapter.make_problems(indices)
        trained_outputs = torch.cat([compute_problem_outputs(problem, problem.inputs) for problem in problems])
        with use_random_weights(adapter, spec.seed):
            random_outputs = torch.cat([compute_problem_outputs(problem, problem.inputs) for problem in problems])
            baseline_outputs = torch.cat([compute_problem_outputs(problem, problem.baselines) for problem in problems])
    report_progress(1)
    reason = describe_invalid_randomization(trained_outputs, random_outputs, baseline_outputs)
    return {} if reason is None else {"reason": _encode_text(reason)}


def describe_predictions(
    context: RunContext,
    weights: Arrays,
    report_progress: ProgressCallback,
    *,
    spec: StandardTrainingSpec,
    indices: Indices,
    model_key: str,
) -> Arrays:
    """Return the text that a report shows with each sample, by the sample's index. Most models have none."""
    adapter = restore_adapter(context, weights, spec, model_key)
    with use_fast_linear_layers(adapter.model), use_seed(spec.seed):
        texts = {index: adapter.describe_prediction(index) for index in indices.tolist()}
    report_progress(1)
    return {str(index): _encode_text(text) for index, text in texts.items() if text is not None}


def _encode_text(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def compute_problem_outputs(problem: Problem, points: Tensor) -> Tensor:
    """Compute the explained output at `points`, which has one entry for each sample of `problem`."""
    with use_eval_mode(problem.model):
        return compute_target_outputs(problem, points.clone(), list(range(len(points))))


def _evaluate_coalitions(problem: Problem, coalitions: Tensor, sample_indices: Tensor) -> Tensor:
    with use_eval_mode(problem.model):
        return call_with_batch_size(lambda sized: evaluate_coalitions(sized, coalitions, sample_indices), problem)


def _locate_groups(adapter: ModelAdapter, index: int, feature_mask: Tensor) -> NDArray[np.intp]:
    """Return the group of each entry of a sample's map, or -1 for an entry that the model does not read.

    The adapter reduces the group numbers as it reduces an attribution. A group that is not in the map, such as a
    question's tokens, is therefore never removed.
    """
    return adapter.to_feature_map(index, feature_mask.double().numpy() + 1).signed.astype(np.intp) - 1


def _resize_map(attribution: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Resize an image's map to the model's input. Double precision keeps equal values equal."""
    if attribution.shape == shape:
        return attribution
    values = torch.tensor(attribution, dtype=torch.float64)[None, None]
    return nn.functional.interpolate(values, shape, mode="bilinear", antialias=True)[0, 0].float().numpy()


def _evaluate_erasure(
    adapter: ModelAdapter, index: int, groups: NDArray[np.intp], relevance: Relevance, seed: int
) -> dict[str, float]:
    """Return ERASER's metrics, or nothing if the model is not a text classifier."""

    def classify(is_kept: NDArray[np.bool_]) -> Tensor:
        logits = adapter.classify_without_tokens(index, torch.from_numpy(is_kept[:, groups] | (groups < 0)))
        if logits is None:
            raise _NoErasureError
        return logits

    try:
        return {
            "comprehensiveness": compute_probability_drop(classify, relevance, seed, keep_rationale=False),
            "sufficiency": compute_probability_drop(classify, relevance, seed, keep_rationale=True),
        }
    except _NoErasureError:
        return {}


class _NoErasureError(Exception):
    """The model cannot classify a sample with some of its tokens deleted."""
