"""Paired comparison of attribution methods on the same samples."""

import os
from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np
lazy import pandas as pd
lazy from scipy import special

from gtx_eval.scoring.alignment import Alignment, score
from gtx_eval.scoring.errors import ScoringError, prefix_errors
from gtx_eval.scoring.metrics import HELD_OUT_PREFIX, get_metric
from gtx_eval.scoring.options import (
    BatchArguments,
    Channels,
    Level,
    Match,
    Normalize,
    Pool,
    ScoreOptions,
    Sign,
    call_with_keywords,
    drop_none,
    split_options,
    validate_keywords,
)
from gtx_eval.scoring.result import Scores
from gtx_eval.scoring.statistics.bootstrap import compute_half_width, compute_standard_error
from gtx_eval.scoring.statistics.small_sample import TOLERANCE, compute_min_p_value, widen_difference_interval
from gtx_eval.scoring.types import Covers, MasksLike, SamplesLike, TokenizerOutput, Validation

_COLUMNS = ["metric", "a", "b", "value_a", "value_b", "difference", "stderr", "ci_low", "ci_high", "p_value"]


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply the Holm-Bonferroni correction, which controls the family-wise error rate. NaN is skipped."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = p_values.argsort()[:test_count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(test_count, 0, -1)), 1)
    return adjusted


def _count_differing_groups(a: Scores, b: Scores, key: str) -> int:
    """Count the groups in which swapping `a` and `b` can change metric `key`, up to the number of marked groups."""
    if key not in a.cluster_totals or key not in b.cluster_totals:
        return 0
    is_tied = np.isclose(a.cluster_totals[key], b.cluster_totals[key], rtol=TOLERANCE, atol=0).all(axis=0)
    return min(int(np.count_nonzero(~is_tied)), int(a["n_marked_groups"]))


def _test_difference(a: Scores, b: Scores, key: str) -> dict[str, float]:
    """Return the difference in metric `key` with its interval and p-value, as columns of the comparison."""
    confidence = a.options["confidence"]
    assert isinstance(confidence, float)
    n_groups = min(a.effective_group_counts[key], b.effective_group_counts[key])
    n_differing_groups = _count_differing_groups(a, b, key)
    difference = a[key] - b[key]
    standard_error = compute_standard_error(a.resamples[key] - b.resamples[key], n_groups)
    half_width = compute_half_width(standard_error, n_groups, confidence)
    magnitude = 0.0 if abs(difference) < TOLERANCE else abs(difference)
    t_statistic = magnitude / np.maximum(standard_error, TOLERANCE)
    t_test_p_value = 2 * special.stdtr(n_groups - 1, -t_statistic)
    low, high = widen_difference_interval(
        (difference - half_width, difference + half_width),
        difference,
        n_groups=n_groups,
        n_differing_groups=n_differing_groups,
        confidence=confidence,
    )
    return {
        "value_a": a[key],
        "value_b": b[key],
        "difference": difference,
        "stderr": standard_error,
        "ci_low": low,
        "ci_high": high,
        "p_value": np.maximum(t_test_p_value, compute_min_p_value(n_differing_groups)),
    }


def _select_validation(name: str, validation: Mapping[str, Validation] | None) -> Validation | None:
    """Return the validation data of method `name`. A threshold fitted for one method does not apply to another."""
    if validation is None:
        return None
    if not isinstance(validation, Mapping) or name not in validation:
        raise ScoringError(
            f"each method needs its own threshold: pass validation={{{name!r}: (attributions, masks), ...}}"
        )
    return validation[name]


def _score_method(
    method: SamplesLike | Alignment | Scores,
    masks: MasksLike | None,
    options: ScoreOptions,
    arguments: BatchArguments,
    warn: bool,
) -> Scores:
    """Return the result of `method` with intervals."""
    keywords = drop_none({**options, **arguments})
    if isinstance(method, Scores):
        if not method.pairing:
            raise ScoringError("it was scored without intervals=True")
        if unused_names := keywords.keys() - {"metrics"}:
            raise ScoringError(f"it is already scored, so {min(unused_names)} would have no effect")
        return method
    keywords |= {"intervals": True, "warn": warn}
    if isinstance(method, Alignment):
        return call_with_keywords(method.compute, keywords)
    if masks is None:
        raise ScoringError("masks is required to score attributions. Pass it, or results with intervals=True")
    return call_with_keywords(score, {"attributions": method, "masks": masks, **keywords})


def _check_pairing(results: Mapping[str, Scores]) -> None:
    (first_name, first), *others = results.items()
    for name, result in others:
        if result.pairing != first.pairing or result.options["level"] != first.options["level"]:
            raise ScoringError(f"{first_name} and {name} differ in their samples, groups, level, seed or resamples")


def _list_comparable_keys(results: Mapping[str, Scores], metrics: Iterable[str] | None) -> list[str]:
    """Return the keys of the quality metrics that all results have, restricted to `metrics` if it is not None."""
    first, *others = results.values()
    keys = [key for key in first.resamples if all(key in result.resamples for result in others)]
    keys = [key for key in keys if get_metric(key).higher_is_better is not None]
    if metrics is None:
        return keys
    return [key for key in keys if key.removeprefix(HELD_OUT_PREFIX) in metrics]


@validate_keywords
def compare(
    methods: Mapping[str, SamplesLike | Alignment | Scores],
    masks: MasksLike | None = None,
    *,
    sign: Sign | None = None,
    channels: Channels | None = None,
    channel_axis: int | None = None,
    normalize: Normalize | None = None,
    level: Level | None = None,
    pool: Pool | None = None,
    sensor_axis: int | None = None,
    match: Match | None = None,
    metrics: str | Iterable[str] | None = None,
    threshold: float | None = None,
    validation: Mapping[str, Validation] | None = None,
    held_out_threshold: float | None = None,
    intervals: bool | None = None,
    resamples: int | None = None,
    confidence: float | None = None,
    seed: int | None = None,
    curves: bool | int | None = None,
    memory_budget: int | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    covers: Covers | None = None,
    encoding: TokenizerOutput | None = None,
    offsets: SamplesLike | None = None,
    contexts: SamplesLike | None = None,
    prompts: SamplesLike | None = None,
    valid: SamplesLike | None = None,
    alternatives: SamplesLike | None = None,
    groups: SamplesLike | None = None,
    ids: SamplesLike | None = None,
    events: SamplesLike | None = None,
    labels: Mapping[str, SamplesLike] | None = None,
    warn: bool = True,
) -> pd.DataFrame:
    """Compare every pair of methods on every metric, resampling the same groups for both.

    The keywords are those of `score`, and None selects the default or an accumulator's option. Intervals are always
    computed. Results that are already scored accept only `metrics`.

    Args:
        methods: By name: attributions of the same samples, accumulators, or results with `intervals=True`.
        masks: As for `score`. Required if a method is passed as attributions.
        validation: As for `score`, but a dict with one entry per method.

    Returns:
        One row per metric and pair, with `difference` (a minus b), its `stderr`, `ci_low` and `ci_high`, a two-sided
        `p_value`, and `p_holm`, which is corrected for all pairs of that metric. `attrs["notes"]` lists all notes.

    Raises:
        ScoringError: If there are fewer than two methods, or their results are not paired.

    Example:
        >>> masks = [[1, 0]] * 20
        >>> methods = {"correct": masks, "inverted": [[0, 1]] * 20}
        >>> table = compare(methods, masks, groups=range(20), metrics="auroc")
        >>> table["difference"].item()
        1.0
    """
    if not isinstance(methods, Mapping) or len(methods) < 2:
        raise ScoringError("methods must be a dict of at least two methods, by name")
    options = ScoreOptions(
        sign=sign,
        channels=channels,
        channel_axis=channel_axis,
        normalize=normalize,
        level=level,
        pool=pool,
        sensor_axis=sensor_axis,
        match=match,
        metrics=metrics,
        threshold=threshold,
        held_out_threshold=held_out_threshold,
        intervals=intervals,
        resamples=resamples,
        confidence=confidence,
        seed=seed,
        curves=curves,
        memory_budget=memory_budget,
        spill_dir=spill_dir,
    )
    arguments = BatchArguments(
        covers=covers,
        encoding=encoding,
        offsets=offsets,
        contexts=contexts,
        prompts=prompts,
        valid=valid,
        alternatives=alternatives,
        groups=groups,
        ids=ids,
        events=events,
        labels=labels,
    )
    results = {}
    for name, method in methods.items():
        options["validation"] = _select_validation(name, validation)
        with prefix_errors(name):
            results[name] = _score_method(method, masks, options, arguments, warn)
    _check_pairing(results)

    rows = [
        {"metric": key, "a": a, "b": b, **_test_difference(results[a], results[b], key)}
        for key in _list_comparable_keys(results, split_options(options)[0].get("metrics"))
        for a, b in combinations(results, 2)
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table["p_holm"] = table.groupby("metric")["p_value"].transform(lambda column: adjust_p_values(column.to_numpy()))
    table.attrs["notes"] = list(dict.fromkeys(note for result in results.values() for note in result.notes))
    return table
