"""Combining the records of several training seeds, which share their samples and their bootstrap resamples."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import optimize, special

from gtx_eval.results.metrics import get_result_metric
from gtx_eval.results.records import ModelInfo, RunRecord
from gtx_eval.scoring.statistics.comparison import adjust_p_values

_RESULT_KEY = ["config", "model", "method", "metric"]
_PAIR_KEY = ["model", "metric", "a", "b"]
_METHOD_KEY = ["model", "method"]
_SIGNIFICANCE_LEVEL = 0.05
_MIN_P_VALUE = 1e-100


def select_repeat(record: RunRecord, repeat_index: int, model_names: Collection[str]) -> RunRecord:
    """Return `record` with each of `model_names` as one of its seeds gave it, or without it if it has fewer seeds."""
    models = {}
    for name, model in record.models.items():
        repeats = [replace(model, repeats=()), *model.repeats]
        if name not in model_names:
            models[name] = model
        elif repeat_index < len(repeats):
            models[name] = repeats[repeat_index]
    return replace(record, models=models)


def combine_repeats(records: Sequence[RunRecord], previous: RunRecord | None) -> RunRecord:
    """Average one record for each seed. A method that lacks a seed is left out.

    Args:
        records: One for each seed. Only the first has `merged_models`, whose rows are already averaged.
        previous: The record that the merged models come from.
    """
    first = records[0]
    if len(records) == 1:
        return first
    seeds = first.settings.seeds
    models = {
        name: model if name in first.merged_models else _combine_models([record.models[name] for record in records])
        for name, model in first.models.items()
    }
    seed_results = _select_complete_rows([record.results for record in records], _RESULT_KEY, seeds)
    results = _average_estimates(seed_results, _RESULT_KEY, "value")
    for index, metric in results["metric"][results["ci_low"].notna()].items():
        low, high = get_result_metric(metric).value_range
        results.loc[index, "ci_low"] = max(results.loc[index, "ci_low"], low)
        results.loc[index, "ci_high"] = min(results.loc[index, "ci_high"], high)
    pairs = _combine_pairs(_select_complete_rows([record.pairs for record in records], _PAIR_KEY, seeds))
    samples = _combine_samples([record.samples for record in records], seeds)

    def append_merged_rows(table: pd.DataFrame, source: pd.DataFrame | None) -> pd.DataFrame:
        if source is None or not first.merged_models:
            return table
        return pd.concat([table, source[source["model"].isin(first.merged_models)]], ignore_index=True)

    return replace(
        first,
        models=models,
        results=append_merged_rows(results, first.results),
        pairs=append_merged_rows(pairs, first.pairs),
        samples=append_merged_rows(samples, first.samples),
        seeds=append_merged_rows(seed_results[[*_RESULT_KEY, "seed", "value"]], previous.seeds if previous else None),
    )


def _combine_models(models: Sequence[ModelInfo]) -> ModelInfo:
    """Keep the methods that every seed has. Only the first seed keeps its examples."""
    first, *others = models
    names = [name for name in first.methods if all(name in model.methods for model in others)]
    repeats = [
        replace(model, methods={name: replace(model.methods[name], examples=()) for name in names}) for model in others
    ]
    return replace(first, methods={name: first.methods[name] for name in names}, repeats=repeats)


def _combine_samples(tables: Sequence[pd.DataFrame], seeds: Sequence[int]) -> pd.DataFrame:
    """Average the rows of samples.csv. They are matched by position, since the row of an event has no id."""
    numbered_tables = [table.assign(row_index=table.groupby(_METHOD_KEY).cumcount()) for table in tables]
    key = [*_METHOD_KEY, "row_index"]
    return _average_rows(_select_complete_rows(numbered_tables, key, seeds), key).drop(columns="row_index")


def _select_complete_rows(tables: Sequence[pd.DataFrame], key: list[str], seeds: Sequence[int]) -> pd.DataFrame:
    """Concatenate one table for each seed, and keep the rows whose key occurs in all."""
    rows = pd.concat([table.assign(seed=seed) for table, seed in zip(tables, seeds, strict=True)], ignore_index=True)
    return rows[rows.groupby(key)["seed"].transform("nunique") == len(seeds)]


def _average_rows(rows: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Average the floating-point columns over seeds. A value that one seed leaves undefined is NaN."""
    rows = rows.drop(columns="seed")
    averages = rows.drop_duplicates(key).reset_index(drop=True)
    columns = list(rows.select_dtypes("floating"))
    averages[columns] = rows.groupby(key, sort=False)[columns].mean(skipna=False).to_numpy()
    return averages


def _average_estimates(rows: pd.DataFrame, key: list[str], value_column: str) -> pd.DataFrame:
    """Average estimates over seeds, and add the uncertainty of that mean to the uncertainty from the groups.

    The seeds share their samples, so their sampling errors count as fully correlated, which can only overstate the
    error. Student's interval over seeds is added in quadrature to each side (MOVER; Zou and Donner, 2008), which keeps
    each interval's allowance for few groups.
    """
    rows = rows.astype(dict.fromkeys([value_column, "stderr", "ci_low", "ci_high"], float))
    averages = _average_rows(rows, key)
    values = averages[value_column]
    seed_errors = rows.groupby(key, sort=False)[value_column].sem().to_numpy()
    seed_half_widths = seed_errors * _compute_t_quantile(rows["seed"].nunique() - 1, _SIGNIFICANCE_LEVEL)
    return averages.assign(
        stderr=np.hypot(averages["stderr"], seed_errors),
        ci_low=values - np.hypot(values - averages["ci_low"], seed_half_widths),
        ci_high=values + np.hypot(averages["ci_high"] - values, seed_half_widths),
    )


def _combine_pairs(rows: pd.DataFrame) -> pd.DataFrame:
    pairs = _average_estimates(rows, _PAIR_KEY, "difference")
    max_differences = np.array([np.ptp(get_result_metric(metric).value_range) for metric in pairs["metric"]])
    pairs["ci_low"] = np.maximum(pairs["ci_low"], -max_differences)
    pairs["ci_high"] = np.minimum(pairs["ci_high"], max_differences)
    pairs["p_value"] = [_compute_p_value(seed_rows) for _, seed_rows in rows.groupby(_PAIR_KEY, sort=False)]
    pairs["p_holm"] = pairs.groupby(["model", "metric"])["p_value"].transform(
        lambda p_values: adjust_p_values(p_values.to_numpy(float))
    )
    return pairs


def _compute_p_value(seed_rows: pd.DataFrame) -> float:
    """Return the significance level at which the interval of `_average_estimates` reaches 0.

    It is never below the lowest p-value of a seed, which holds the limit that the number of groups sets.
    """
    means = seed_rows[["difference", "stderr", "ci_low", "ci_high"]].astype(float).mean(skipna=False)
    if means.isna().any():
        return math.nan
    difference = abs(float(means["difference"]))
    distance_towards_zero = abs(means["difference"] - means["ci_low" if means["difference"] > 0 else "ci_high"])
    seed_error = float(seed_rows["difference"].sem())
    # The degrees of freedom with which Student's interval is as wide as the seeds' mean interval.
    sampling_degrees_of_freedom = math.inf
    if means["stderr"] > 0:
        t_quantile = distance_towards_zero / means["stderr"]
        sampling_degrees_of_freedom = max(1, special.stdtridf(1 - _SIGNIFICANCE_LEVEL / 2, t_quantile))
    sampling_error = distance_towards_zero / _compute_t_quantile(sampling_degrees_of_freedom, _SIGNIFICANCE_LEVEL)

    def compute_excess_width(log_level: float) -> float:
        level = math.exp(log_level)
        sampling_half_width = sampling_error * _compute_t_quantile(sampling_degrees_of_freedom, level)
        return math.hypot(sampling_half_width, seed_error * _compute_t_quantile(len(seed_rows) - 1, level)) - difference

    min_p_value = max(float(seed_rows["p_value"].min()), _MIN_P_VALUE)
    if compute_excess_width(0) >= 0:
        return 1.0
    if compute_excess_width(math.log(min_p_value)) <= 0:
        return min_p_value
    return math.exp(optimize.brentq(compute_excess_width, math.log(min_p_value), 0))


def _compute_t_quantile(degrees_of_freedom: float, significance_level: float) -> float:
    """Return the critical value of a two-sided t-test."""
    return -float(special.stdtrit(degrees_of_freedom, significance_level / 2))
