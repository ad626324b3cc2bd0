"""From per-sample metrics to the scores of tasks, modalities and the suite, with a paired cluster bootstrap."""

import functools
import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from gtx_eval.results.metrics import get_result_metric
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import draw_bootstrap_weights
from gtx_eval.suites.alignment import ALIGNMENT_METRICS, PRECISION_METRIC
from gtx_eval.suites.definition import Task
from gtx_eval.suites.result_format import FAITHFULNESS_METRICS, SuiteResult, count_metric_values
from hub_datasets.catalog import get_config

OVERALL = "overall"
SCORE = "score"
RANK = "rank"
RESAMPLE_COUNT = 2000

_METRICS = (SCORE, *ALIGNMENT_METRICS, *FAITHFULNESS_METRICS, "model_calls", "unconverged_fraction")
_TAIL_PROBABILITY = 0.025
_TIE_DECIMALS = 9
_MAX_CACHED_RESAMPLES = 64  # each config has one for all its groups, and one for those with faithfulness metrics
_ESTIMATE_COLUMNS = ["method", "task", "metric", "value", "ci_low", "ci_high"]
_PAIR_COLUMNS = ["task", "metric", "a", "b", "difference", "ci_low", "ci_high"]
_PAIRED_METRICS = (SCORE, "model_gain", "deletion_gap")


@dataclass(frozen=True, kw_only=True)
class Standings:
    """The results of several methods on the same tasks.

    Attributes:
        scopes: The tasks of each table: "overall", each modality, each type of task within a modality, such as
            "image_detection", and each task alone.
        estimates: The columns `method`, `task`, `metric`, `value`, `ci_low` and `ci_high`, where `task` is a scope.
            A method has rows only in the scopes of which it has every task.
        pairs: The columns `task`, `metric`, `a`, `b`, `difference`, `ci_low` and `ci_high`, for `a` minus `b`.
    """

    scopes: Mapping[str, Sequence[Task]]
    estimates: pd.DataFrame
    pairs: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class _Statistic:
    """One metric of several methods, on tasks that share their groups.

    Attributes:
        values: The value of each method, or NaN if it lacks one.
        deviations: Each resample's difference from `values`, with shape (resamples, methods).
        group_count: The number of groups.
    """

    values: np.ndarray
    deviations: np.ndarray
    group_count: int


def compute_standings(
    results: Mapping[str, SuiteResult],
    tasks: Sequence[Task],
    is_listed: Callable[[str, Sequence[Task]], bool] = lambda name, tasks: True,
) -> Standings:
    """Aggregate results over tasks.

    Args:
        results: The results, by method name.
        tasks: The tasks.
        is_listed: Takes a method's name and the tasks of a scope, and returns whether that scope has the method.
    """
    scopes = _list_scopes(tasks)
    names = np.array(list(results), object)
    estimate_rows: list[tuple[object, ...]] = []
    pair_rows: list[tuple[object, ...]] = []
    for metric in _METRICS:
        statistics = {task.name: _resample_task(task, metric, list(results.values())) for task in tasks}
        for scope, scope_tasks in scopes.items():
            is_included = np.array([is_listed(name, scope_tasks) for name in names])
            strata = list(_combine_tasks(scope_tasks, statistics, is_included))
            estimate_rows += _estimate_values(names, scope, metric, strata)
            if metric == SCORE:
                estimate_rows += _estimate_ranks(names, scope, strata)
            if metric in _PAIRED_METRICS:
                pair_rows += _estimate_differences(names, scope, metric, strata)
    return Standings(
        scopes=scopes,
        estimates=pd.DataFrame(estimate_rows, columns=_ESTIMATE_COLUMNS),
        pairs=pd.DataFrame(pair_rows, columns=_PAIR_COLUMNS),
    )


def _list_scopes(tasks: Sequence[Task]) -> dict[str, Sequence[Task]]:
    modalities = defaultdict(list)
    task_types = defaultdict(list)
    for task in tasks:
        modalities[task.modality].append(task)
        task_types[f"{task.modality}_{get_config(task.config_name).task}"].append(task)
    # Some baselines apply to one type of task alone, so only such a scope ranks them over several tasks.
    partial_types = {
        name: type_tasks
        for name, type_tasks in task_types.items()
        if 1 < len(type_tasks) < len(modalities[type_tasks[0].modality])
    }
    return {OVERALL: tasks, **modalities, **partial_types, **{task.name: [task] for task in tasks}}


@functools.lru_cache(_MAX_CACHED_RESAMPLES)
def _draw_group_weights(config_name: str, group_count: int) -> np.ndarray:
    """Return each group's share of a mean: equal in the first row, and as one resample draws them in each other row.

    Tasks of one config have the same groups, so the config's seed resamples them together.
    """
    options = Options(resamples=RESAMPLE_COUNT, seed=zlib.crc32(config_name.encode()))
    bootstrap = draw_bootstrap_weights({"n_marked": np.ones(group_count)}, options)
    counts = np.vstack([np.ones(group_count), bootstrap.weights[:, bootstrap.cluster_indices]])
    weights: np.ndarray = counts / counts.sum(1, keepdims=True)
    return weights


def _resample_task(task: Task, metric: str, results: Sequence[SuiteResult]) -> _Statistic:
    """Average a metric within each group and then over groups, for the task's groups and for each resample of them."""
    column = PRECISION_METRIC if metric == SCORE else metric
    samples = task.samples[: count_metric_values(task, column)]
    values = np.full((len(samples), 1 + len(results)), np.nan)
    values[:, 0] = [sample.chance for sample in samples]
    for index, result in enumerate(results, 1):
        if task.name in result.tasks and column in result.tasks[task.name]:
            values[:, index] = result.tasks[task.name][column][: len(samples)]
    group_means = pd.DataFrame(values).groupby([sample.group for sample in samples]).mean()
    group_count = len(group_means)
    weights = _draw_group_weights(task.config_name, group_count)
    chances, means = np.hsplit(weights @ group_means.to_numpy(), [1])
    if metric == SCORE:
        means = (means - chances) / (1 - chances)
    elif metric == "deletion_gap":
        means = means / task.output_scale
    # The bootstrap's variance is too low by the factor (n - 1) / n. One group gives no variance.
    correction = np.sqrt(group_count / (group_count - 1)) if group_count > 1 else np.nan
    return _Statistic(values=means[0], deviations=correction * (means[1:] - means[0]), group_count=group_count)


def _combine_tasks(
    tasks: Sequence[Task], statistics: Mapping[str, _Statistic], is_included: np.ndarray
) -> Iterator[_Statistic]:
    """Yield each config's independent share of the mean over modalities of the mean over their tasks."""
    task_counts = Counter(task.modality for task in tasks)
    for config_name in dict.fromkeys(task.config_name for task in tasks):
        config_tasks = [task for task in tasks if task.config_name == config_name]
        weights = [1 / (len(task_counts) * task_counts[task.modality]) for task in config_tasks]
        parts = [statistics[task.name] for task in config_tasks]
        yield _Statistic(
            values=np.where(is_included, np.tensordot(weights, [part.values for part in parts], 1), np.nan),
            deviations=np.tensordot(weights, [part.deviations for part in parts], 1),
            group_count=min(part.group_count for part in parts),
        )


def _compute_half_widths(variances: np.ndarray, strata: Sequence[_Statistic]) -> np.ndarray:
    """Return Student's t half-widths for (strata, values) variances, with Satterthwaite's degrees of freedom."""
    totals = variances.sum(0)
    denominators = np.tensordot([1 / max(1, stratum.group_count - 1) for stratum in strata], variances**2, 1)
    degrees = np.divide(totals**2, denominators, out=np.ones_like(totals), where=denominators > 0)
    half_widths: np.ndarray = special.stdtrit(degrees, 1 - _TAIL_PROBABILITY) * np.sqrt(totals)
    return half_widths


def _estimate_values(
    names: np.ndarray, scope: str, metric: str, strata: Sequence[_Statistic]
) -> Iterator[tuple[object, ...]]:
    values = np.sum([stratum.values for stratum in strata], 0)
    half_widths = _compute_half_widths(np.array([stratum.deviations.var(0, ddof=1) for stratum in strata]), strata)
    minimum, maximum = (-np.inf, 1) if metric == SCORE else get_result_metric(metric).value_range
    lows = np.maximum(values - half_widths, minimum)
    highs = np.minimum(values + half_widths, maximum)
    for index in np.flatnonzero(np.isfinite(values)):
        yield names[index], scope, metric, values[index], lows[index], highs[index]


def _estimate_ranks(names: np.ndarray, scope: str, strata: Sequence[_Statistic]) -> Iterator[tuple[object, ...]]:
    """Rank the methods that have every task. Equal scores share the best of their ranks."""
    values = np.sum([stratum.values for stratum in strata], 0)
    indices = np.flatnonzero(np.isfinite(values))
    resamples = values + np.sum([stratum.deviations for stratum in strata], 0)
    scores = pd.DataFrame(np.vstack([values, resamples])[:, indices].round(_TIE_DECIMALS))
    ranks = scores.rank(axis=1, method="min", ascending=False).to_numpy()
    lows = np.minimum(np.quantile(ranks[1:], _TAIL_PROBABILITY, 0, method="lower"), ranks[0])
    highs = np.maximum(np.quantile(ranks[1:], 1 - _TAIL_PROBABILITY, 0, method="higher"), ranks[0])
    for name, rank, low, high in zip(names[indices], ranks[0], lows, highs, strict=True):
        yield name, scope, RANK, rank, low, high


def _estimate_differences(
    names: np.ndarray, scope: str, metric: str, strata: Sequence[_Statistic]
) -> Iterator[tuple[object, ...]]:
    values = np.sum([stratum.values for stratum in strata], 0)
    pairs = list(itertools.permutations(np.flatnonzero(np.isfinite(values)), 2))
    if not pairs:
        return
    a, b = np.transpose(pairs)
    covariances = np.array([np.cov(stratum.deviations, rowvar=False) for stratum in strata])
    variances = np.maximum(covariances[:, a, a] + covariances[:, b, b] - 2 * covariances[:, a, b], 0)
    differences = (values[a] - values[b]).round(_TIE_DECIMALS)
    half_widths = _compute_half_widths(variances, strata)
    for *pair, difference, half_width in zip(names[a], names[b], differences, half_widths, strict=True):
        yield scope, metric, *pair, difference, difference - half_width, difference + half_width
