"""Computation of the final `Scores` from an accumulator's state."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gtx_eval.scoring.inputs.precision import round_threshold
from gtx_eval.scoring.kernels.segments import reduce_segments
from gtx_eval.scoring.kernels.shared_fpr import MIN_SHARED_FPR, compute_shared_fpr, find_normal_samples
from gtx_eval.scoring.kernels.sweep import sweep_thresholds
from gtx_eval.scoring.metrics import HELD_OUT_PREFIX, METRICS, Kind, Requirement, get_metric, ratio
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.result import Scores, compute_nan_mean
from gtx_eval.scoring.state import AccumulatorState
from gtx_eval.scoring.statistics.bootstrap import (
    BootstrapWeights,
    compute_interval,
    compute_standard_error,
    draw_bootstrap_weights,
)
from gtx_eval.scoring.statistics.independence import UNGROUPED_NOTE, check_independence, has_groups
from gtx_eval.scoring.statistics.pooled_resampling import resample_pooled_metrics, resample_shared_fpr_metrics
from gtx_eval.scoring.statistics.small_sample import FEW_GROUPS


@dataclass(kw_only=True)
class _PointEstimates:
    """The metric values, and the per-sample data from which their intervals are computed."""

    columns: dict[str, np.ndarray]
    values: dict[str, float] = field(default_factory=dict)
    sample_weights: dict[str, np.ndarray] = field(default_factory=dict)
    threshold: float = math.nan  # of the keys without a prefix
    curve: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class _Intervals:
    """The bootstrap results. The defaults describe a result without intervals."""

    values: dict[str, float] = field(default_factory=dict)
    resamples: dict[str, np.ndarray] = field(default_factory=dict)
    effective_group_counts: dict[str, float] = field(default_factory=dict)
    cluster_totals: dict[str, np.ndarray] = field(default_factory=dict)
    pairing: str = ""
    notes: list[str] = field(default_factory=list)


def _compute_sweep_metrics(state: AccumulatorState, options: Options, table: dict[str, np.ndarray]) -> _PointEstimates:
    """Compute the metrics that need all scores in order, or a threshold."""
    sweep = sweep_thresholds(
        state.iterate_key_blocks(),
        options,
        n_marked=table["n_marked"].sum(),
        n_features=table["n_features"].sum(),
        region_weights=state.compute_region_weights() if options.needs_regions else None,
    )
    estimates = _PointEstimates(
        columns=dict(table),
        values={name: float(value) for name, value in sweep.values.items()},
        threshold=float(sweep.confusions[""].threshold),
        curve=sweep.curve if options.curves else None,
    )
    for prefix, confusion in sweep.confusions.items():
        for name in options.select_metrics(Kind.THRESHOLD):
            estimates.values[prefix + name] = float(METRICS[name].formula(confusion))
        for name in options.select_metrics(Kind.SPANS):
            results = [METRICS[name].formula(chunk, float(confusion.threshold)) for chunk in state.iterate_chunks()]
            values, weights = np.concatenate([np.empty((2, 0)), *results], axis=1)
            estimates.columns[prefix + name] = values
            estimates.sample_weights[prefix + name] = weights
    return estimates


def _describe_undefined_shared_fpr(table: dict[str, np.ndarray], options: Options) -> str | None:
    """Return the reason why the samples do not determine the shared FPR, or None if they do."""
    if options.normalize:
        return f"it compares scores across samples, but normalize={options.normalize!r} gives all the same maximum"
    n_features = table["n_features"]
    normal_feature_count = n_features[find_normal_samples(table["n_marked"], n_features)].sum()
    min_count = round(1 / MIN_SHARED_FPR)
    if normal_feature_count < min_count:
        return f"it needs at least {min_count:,} features in samples whose mask is empty, got {normal_feature_count:,}"
    return None


def _add_shared_fpr_metrics(state: AccumulatorState, options: Options, estimates: _PointEstimates) -> None:
    """Add a column for every metric of the shared FPR, and a note if it is undefined."""
    names = options.select_metrics(Kind.SHARED_FPR)
    columns = estimates.columns
    n_marked = columns["n_marked"]
    if reason := _describe_undefined_shared_fpr(columns, options):
        columns |= {name: np.full(len(n_marked), np.nan) for name in names}
        estimates.notes += [f"{name} is undefined: {reason}." for name in names]
        return
    fpr = compute_shared_fpr(state.iterate_chunks, n_marked, columns["n_features"])
    for name in names:
        columns[name] = ratio(reduce_segments(np.add, METRICS[name].formula(fpr), n_marked), n_marked)


def _compute_point_estimates(
    state: AccumulatorState, options: Options, table: dict[str, np.ndarray]
) -> _PointEstimates:
    table = {name: column for name, column in table.items() if name not in METRICS or name in options.metrics}
    estimates = _compute_sweep_metrics(state, options, table) if options.needs_sweep else _PointEstimates(columns=table)
    if options.select_metrics(Kind.SHARED_FPR):
        _add_shared_fpr_metrics(state, options, estimates)
    values = estimates.values
    for name in options.select_metrics(Kind.TOTALS):
        values[name] = float(METRICS[name].formula(table["n_marked"].sum(), table["n_features"].sum()))
    for key, column in estimates.columns.items():
        if key in options.metrics or key in estimates.sample_weights:
            values[key] = compute_nan_mean(column, estimates.sample_weights.get(key))
    values_in_requested_order = {name: values[name] for name in options.metrics} | values
    return replace(estimates, values=values_in_requested_order)


def _sum_scores_by_cluster(state: AccumulatorState, bootstrap: BootstrapWeights) -> np.ndarray:
    """Return every cluster's sums of all scores and of marked scores, a checksum of its effect on pooled metrics."""
    totals = np.zeros((2, len(bootstrap.cluster_indices)))
    for chunk in state.iterate_chunks():
        scores = chunk.scores.astype(np.float64)
        totals[0, chunk.sample_indices] = reduce_segments(np.add, scores, chunk.lengths)
        totals[1, chunk.sample_indices] = reduce_segments(np.add, np.where(chunk.masks, scores, 0), chunk.lengths)
    return np.stack([bootstrap.sum_by_cluster(row) for row in totals])


def _resample_metrics(
    state: AccumulatorState, options: Options, estimates: _PointEstimates, bootstrap: BootstrapWeights
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return every metric's values in the resamples, and its totals by cluster."""
    columns = estimates.columns
    pooled_resamples = {}
    cluster_totals = {}
    if options.select_metrics(Kind.THRESHOLD, Kind.POOLED) and state.retained_chunks:
        pooled_resamples = resample_pooled_metrics(
            state.iterate_chunks, bootstrap, columns["n_marked"], options, estimates.threshold
        )
        score_totals = _sum_scores_by_cluster(state, bootstrap)
        for key in pooled_resamples:
            # Equal scores at different fixed thresholds are not tied, so the threshold is part of the checksum.
            prefix = HELD_OUT_PREFIX if key.startswith(HELD_OUT_PREFIX) else ""
            threshold_row = np.full_like(score_totals[0], options.fixed_thresholds.get(prefix, 0.0))
            cluster_totals[key] = np.vstack([score_totals, threshold_row])
    resamples = {}
    for key in estimates.values:
        metric = get_metric(key)
        if metric.kind is Kind.SHARED_FPR:
            resamples[key] = np.full(options.resamples, np.nan)  # unless `_compute_intervals` finds it defined
        elif key in columns:
            cluster_totals[key] = bootstrap.compute_mean_totals(columns[key], estimates.sample_weights.get(key))
            resamples[key] = bootstrap.resample_mean(cluster_totals[key])
        elif metric.kind is Kind.TOTALS:
            resamples[key] = metric.formula(
                bootstrap.total(columns["n_marked"]), bootstrap.total(columns["n_features"])
            )
        elif Requirement.THRESHOLD_VALUE not in metric.requires:
            resamples[key] = pooled_resamples.get(key, np.full(options.resamples, np.nan))
    return resamples, cluster_totals


def _describe_group_shortage(bootstrap: BootstrapWeights, options: Options) -> list[str]:
    """Return a note if there are too few groups for reliable intervals."""
    group_count = bootstrap.n_marked_groups
    if group_count < FEW_GROUPS:
        consequence = "there are no intervals" if group_count < 2 else "intervals and p-values are rough"
        return [f"Too few groups have a marked mask ({group_count}, where {FEW_GROUPS} are needed), so {consequence}."]
    if bootstrap.n_effective < FEW_GROUPS / 2 and options.needs_sweep:
        return [
            f"A few groups hold most marked features: the effective number of the {group_count} groups is "
            f"{bootstrap.n_effective:.0f}, so intervals and p-values of pooled metrics are rough."
        ]
    return []


def _describe_normal_group_shortage(name: str, normal_group_count: float) -> list[str]:
    """Return a note if few groups determine the thresholds of the shared FPR."""
    if normal_group_count >= FEW_GROUPS / 2:
        return []
    return [
        f"{name} depends on the highest scores of samples whose mask is empty, and their effective number of groups is "
        f"{normal_group_count:.0f}, so its interval and p-values are rough."
    ]


def _compute_intervals(state: AccumulatorState, options: Options, estimates: _PointEstimates) -> _Intervals:
    bootstrap = draw_bootstrap_weights(estimates.columns, options)
    resamples, cluster_totals = _resample_metrics(state, options, estimates, bootstrap)
    notes = _describe_group_shortage(bootstrap, options)
    group_counts = {}
    for key in resamples:
        is_unweighted_mean = key in estimates.columns and key not in estimates.sample_weights
        group_counts[key] = bootstrap.n_marked_groups if is_unweighted_mean else bootstrap.n_effective
    if any(not math.isnan(estimates.values[name]) for name in options.select_metrics(Kind.SHARED_FPR)):
        shared_fpr_resamples, normal_group_count = resample_shared_fpr_metrics(
            state.iterate_chunks, bootstrap, estimates.columns["n_marked"], options
        )
        resamples |= shared_fpr_resamples
        cluster_totals |= dict.fromkeys(shared_fpr_resamples, _sum_scores_by_cluster(state, bootstrap))
        for name in shared_fpr_resamples:
            group_counts[name] = min(group_counts[name], max(2.0, normal_group_count))
            notes += _describe_normal_group_shortage(name, normal_group_count)
    values: dict[str, float] = {}
    for key, resampled in resamples.items():
        low, high = compute_interval(estimates.values[key], resampled, group_counts[key], options.confidence)
        values[f"{key}_stderr"] = compute_standard_error(resampled, group_counts[key])
        values[f"{key}_ci_low"] = low
        values[f"{key}_ci_high"] = high
    return _Intervals(
        values=values | {"n_groups": bootstrap.n_groups, "n_marked_groups": bootstrap.n_marked_groups},
        resamples=resamples,
        effective_group_counts=group_counts,
        cluster_totals=cluster_totals,
        pairing=bootstrap.digest,
        notes=notes,
    )


def _count_samples(state: AccumulatorState, n_marked: np.ndarray) -> dict[str, int]:
    counts = {
        "n_samples": len(n_marked),
        "n_empty_masks": len(n_marked) - int(np.count_nonzero(n_marked)),
        "n_unannotated": state.n_unannotated,
    }
    if state.n_marked_outside is not None:
        counts["n_marked_outside"] = state.n_marked_outside
    return counts


def _round_fixed_thresholds(state: AccumulatorState, options: Options) -> Options:
    """Round the fixed thresholds to the type of 16-bit scores, so that a score equal to a threshold reaches it."""
    if state.precision is None or not options.fixed_thresholds:
        return options
    return replace(
        options,
        threshold=round_threshold(options.threshold, state.precision),
        held_out_threshold=round_threshold(options.held_out_threshold, state.precision),
    )


def compute_scores(state: AccumulatorState, options: Options, covers: object) -> Scores:
    """Compute the result of a finalized state.

    Args:
        state: The accumulated samples, with none pending.
        options: The options of the result. They may request fewer metrics than `state` supports.
        covers: The description of the batches' `covers`, which is recorded with the options.
    """
    table = state.build_table()
    assumes_independence = options.intervals and not has_groups(table)
    if assumes_independence:
        check_independence(table, state.mask_starts)
    rounded_options = _round_fixed_thresholds(state, options)
    estimates = _compute_point_estimates(state, rounded_options, table)
    intervals = _compute_intervals(state, rounded_options, estimates) if options.intervals else _Intervals()

    values = estimates.values | intervals.values | _count_samples(state, table["n_marked"])
    for prefix, threshold in options.fixed_thresholds.items():
        if f"{prefix}threshold" in values:
            values[f"{prefix}threshold"] = threshold  # as passed, not rounded
    notes = []
    if math.isnan(estimates.threshold) and options.select_metrics(Kind.THRESHOLD, Kind.SPANS):
        notes.append("Nothing is marked in any mask, so no threshold can be fitted.")
    notes += estimates.notes + intervals.notes
    if assumes_independence:
        notes.append(UNGROUPED_NOTE)
    return Scores(
        values,
        options=options.to_dict() | {"covers": covers},
        notes=notes,
        columns=estimates.columns,
        sample_weights=estimates.sample_weights,
        curve=estimates.curve,
        resamples=intervals.resamples,
        effective_group_counts=intervals.effective_group_counts,
        cluster_totals=intervals.cluster_totals,
        pairing=intervals.pairing,
    )
