"""The aggregation of `gtx shift`: values, gaps, means over held-out domains, and differences from ERM."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from gtx_eval.results.metrics import get_result_metric
from gtx_eval.results.records import MEAN_DOMAIN
from gtx_eval.scoring.statistics.estimates import (
    IntervalEstimate,
    Measurement,
    SeededEstimate,
    average_seeded_estimates,
    estimate_over_seeds,
    estimate_paired_difference,
    subtract_independent,
)

_CONTROL_ALGORITHM = "erm"


class ResultKey(NamedTuple):
    """The columns that identify a row."""

    algorithm: str
    held_out: str
    distribution: str
    method: str
    metric: str


type _Estimates = dict[ResultKey, SeededEstimate]


@dataclass(frozen=True, kw_only=True)
class ShiftTables:
    """The contents of a study's CSV files."""

    results: pd.DataFrame
    summary: pd.DataFrame
    differences: pd.DataFrame
    seeds: pd.DataFrame


def make_shift_tables(
    config_name: str, measurements: Mapping[ResultKey, Sequence[Measurement]], seeds: Sequence[int]
) -> ShiftTables:
    """Tabulate `measurements`, which holds one for each of `seeds` under every key."""
    estimates = {key: estimate_over_seeds(seed_measurements) for key, seed_measurements in measurements.items()}
    estimates |= _compute_relative_dec(estimates)
    means = _average_over_domains(estimates)
    differences = {
        key: estimate_paired_difference(seed_measurements, measurements[key._replace(algorithm=_CONTROL_ALGORITHM)])
        for key, seed_measurements in measurements.items()
        if key.algorithm != _CONTROL_ALGORITHM and key._replace(algorithm=_CONTROL_ALGORITHM) in measurements
    }
    measured_keys = [key._replace(metric="dec") if key.metric == "dec_relative" else key for key in estimates]
    results = _tabulate(estimates).assign(
        n_samples=[measurements[key][0].sample_count for key in measured_keys],
        n_groups=[round(measurements[key][0].group_count, 1) for key in measured_keys],
    )
    seed_rows = [
        (*key, seed, measurement.value)
        for key, seed_measurements in measurements.items()
        for seed, measurement in zip(seeds, seed_measurements, strict=True)
    ]
    tables = ShiftTables(
        results=results,
        summary=_tabulate(means | _compute_gaps(estimates | means)),
        differences=_tabulate(differences | _average_over_domains(differences), is_paired=True).drop(columns="chance"),
        seeds=pd.DataFrame(seed_rows, columns=[*ResultKey._fields, "seed", "value"]),
    )
    for table in vars(tables).values():
        table.insert(0, "config", config_name)
    return tables


def _compute_relative_dec(estimates: _Estimates) -> _Estimates:
    """Express DEC in units of ERM's mean over the held-out domains, as the paper appears to print it."""
    control_values = defaultdict(list)
    for key, estimate in estimates.items():
        if (key.algorithm, key.distribution, key.metric) == (_CONTROL_ALGORITHM, "ood", "dec"):
            control_values[key.method].append(estimate.values_by_seed.mean())
    return {
        key._replace(metric="dec_relative"): estimate.scale(1 / float(np.mean(control_values[key.method])))
        for key, estimate in estimates.items()
        if key.metric == "dec" and any(control_values[key.method])
    }


def _average_over_domains(estimates: _Estimates) -> _Estimates:
    """Compute the means that cover every held-out domain with the metric, so that algorithms are comparable."""
    estimates_by_mean_key = defaultdict(list)
    domains_by_metric = defaultdict(set)
    for key, estimate in estimates.items():
        estimates_by_mean_key[key._replace(held_out=MEAN_DOMAIN)].append(estimate)
        domains_by_metric[key.method, key.metric].add(key.held_out)
    return {
        # The in-distribution samples recur from one held-out domain to the next.
        key: average_seeded_estimates(domain_estimates, are_independent=key.distribution == "ood")
        for key, domain_estimates in estimates_by_mean_key.items()
        if 1 < len(domain_estimates) == len(domains_by_metric[key.method, key.metric])
    }


def _compute_gaps(estimates: _Estimates) -> _Estimates:
    """Subtract each out-of-distribution value from its in-distribution value."""
    return {
        key._replace(distribution="gap"): subtract_independent(estimate, estimates[key._replace(distribution="ood")])
        for key, estimate in estimates.items()
        if key.distribution == "id" and key._replace(distribution="ood") in estimates
    }


def _tabulate(estimates: _Estimates, *, is_paired: bool = False) -> pd.DataFrame:
    rows = []
    for key, estimate in estimates.items():
        value_range = get_result_metric(key.metric).value_range
        summary = estimate.summarize(value_range, is_difference=is_paired or key.distribution == "gap")
        rows.append(key._asdict() | asdict(summary))
    return pd.DataFrame(rows, columns=[*ResultKey._fields, *(field.name for field in fields(IntervalEstimate))])
