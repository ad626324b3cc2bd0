"""Intervals over groups and paired tests for the metrics that have a value for each sample but are not the scorer's."""

import itertools
import math
from collections.abc import Collection

import numpy as np
import pandas as pd
lazy from scipy import special

from gtx_eval.bench.evaluation.alignment import PAIR_COLUMNS, ResultRow
from gtx_eval.bench.evaluation.explained_samples import RANDOM_METHOD
from gtx_eval.results.metrics import RESULT_METRICS
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import compute_half_width, compute_standard_error, draw_bootstrap_weights
from gtx_eval.scoring.statistics.comparison import adjust_p_values
from gtx_eval.scoring.statistics.small_sample import TOLERANCE, compute_min_p_value, widen_difference_interval
from gtx_eval.tasks import FloatArray

# The metrics in the order of the tables, with their value for a map without information. None means that of `random`.
CHANCE_BY_METRIC = {
    "model_gain": 0.0,
    "deletion_gap": 0.0,
    "comprehensiveness": None,
    "sufficiency": None,
    "model_calls": math.nan,
}


class SampleMetric:
    """One metric of several methods on the same samples, whose groups are resampled alike for all of them.

    Args:
        name: A key of `CHANCE_BY_METRIC`.
        values: One column per method, and one row per sample.
        groups: The group of each sample.
        seed: The seed of the resamples.
    """

    def __init__(self, name: str, values: pd.DataFrame, groups: pd.Series, seed: int) -> None:
        self._name = name
        self._values: dict[str, FloatArray] = {method: values[method].to_numpy(float) for method in values}
        self._options = Options(seed=seed)
        table = {"n_marked": np.ones(len(groups)), "group": groups.to_numpy()}
        self._bootstrap = draw_bootstrap_weights(table, self._options)

    def to_rows(self, model_free_names: Collection[str] = ()) -> list[ResultRow]:
        """Return the rows of results.csv, without `config` and `model`.

        A fixed number of calls has no sampling error, and neither has a gain of 0 for one of `model_free_names`.
        """
        minimum, maximum = RESULT_METRICS[self._name].value_range
        chance = CHANCE_BY_METRIC[self._name]
        if chance is None:
            chance = float(np.mean(self._values.get(RANDOM_METHOD, math.nan)))
        rows: list[ResultRow] = []
        for method, values in self._values.items():
            value = float(values.mean())
            is_fixed_cost = self._name == "model_calls" and np.ptp(values) == 0
            is_zero_gain = self._name == "model_gain" and method in model_free_names and not values.any()
            if is_fixed_cost or is_zero_gain:
                interval = {"stderr": 0.0, "ci_low": value, "ci_high": value}
            else:
                interval, _ = self._estimate_mean(values, max(-minimum, maximum))
                interval["ci_low"] = float(np.maximum(interval["ci_low"], minimum))
            rows.append({"method": method, "metric": self._name, "value": value, **interval, "chance": chance})
        return rows

    def compare_methods(self) -> pd.DataFrame:
        """Return the rows of pairs.csv, without `model`."""
        minimum, maximum = RESULT_METRICS[self._name].value_range
        rows = []
        for a, b in itertools.combinations(self._values, 2):
            differences = self._values[a] - self._values[b]
            interval, p_value = self._estimate_mean(differences, maximum - minimum)
            rows.append({"a": a, "b": b, "difference": differences.mean(), **interval, "p_value": p_value})
        pairs = pd.DataFrame(rows, columns=PAIR_COLUMNS)
        return pairs.assign(metric=self._name, p_holm=adjust_p_values(pairs["p_value"].to_numpy(float)))

    def _estimate_mean(self, differences: FloatArray, max_difference: float) -> tuple[dict[str, float], float]:
        """Return the interval of a mean of signed values, and the p-value of its being 0, as `compare` does."""
        bootstrap = self._bootstrap
        confidence = self._options.confidence
        mean = float(differences.mean())
        totals = bootstrap.compute_mean_totals(differences)
        differing_count = int(np.count_nonzero(np.abs(totals[0]) > TOLERANCE))
        stderr = compute_standard_error(bootstrap.resample_mean(totals), bootstrap.n_groups)
        half_width = compute_half_width(stderr, bootstrap.n_groups, confidence)
        low, high = widen_difference_interval(
            (mean - half_width, mean + half_width),
            mean,
            n_groups=bootstrap.n_groups,
            n_differing_groups=differing_count,
            confidence=confidence,
            max_difference=max_difference,
        )
        t_test_p_value = 2 * special.stdtr(bootstrap.n_groups - 1, -abs(mean) / np.maximum(stderr, TOLERANCE))
        p_value = float(np.maximum(t_test_p_value, compute_min_p_value(differing_count)))
        return {"stderr": stderr, "ci_low": low, "ci_high": high}, p_value
