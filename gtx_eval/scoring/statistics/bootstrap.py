"""The cluster bootstrap: resampling of independent groups, standard errors and confidence intervals."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from scipy import special

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import check_sample_count, to_array, to_labels
from gtx_eval.scoring.metrics import ratio
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.result import compute_nan_mean
from gtx_eval.scoring.statistics.small_sample import Interval, widen_interval

# Above this count, groups are randomly merged into this many clusters, which are still independent.
_MAX_CLUSTER_COUNT = 1024
_MAX_WEIGHT_COUNT = 2**27  # resamples x clusters; 1 GiB of float64


@dataclass(frozen=True, kw_only=True)
class BootstrapWeights:
    """The resamples of one set of samples. A cluster is a group, or several groups if there are very many.

    Attributes:
        cluster_indices: The cluster of every sample.
        weights: How often a resample draws a cluster. Shape (resamples, clusters).
        n_groups: The number of groups.
        n_marked_groups: The number of groups with a marked feature.
        n_effective: Kish's effective number of groups, where a group's weight is its number of marked features.
        digest: Equal for two sets of weights if their resamples are paired.
    """

    cluster_indices: np.ndarray
    weights: np.ndarray
    n_groups: int
    n_marked_groups: int
    n_effective: float
    digest: str

    @property
    def n_clusters(self) -> int:
        return int(self.weights.shape[1])

    def sum_by_cluster(self, values: np.ndarray) -> np.ndarray:
        """Sum per-sample `values` within every cluster."""
        return np.bincount(self.cluster_indices, values, self.n_clusters)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum per-sample `values` within every resample."""
        return np.asarray(self.weights @ self.sum_by_cluster(values))

    def compute_mean_totals(self, values: np.ndarray, sample_weights: np.ndarray | None = None) -> np.ndarray:
        """Return two rows: every cluster's weighted sum of `values`, and its sum of weights. NaN is skipped."""
        if sample_weights is None:
            sample_weights = ~np.isnan(values)
        weighted_sums = self.sum_by_cluster(np.nan_to_num(values) * sample_weights)
        return np.stack([weighted_sums, self.sum_by_cluster(sample_weights)])

    def resample_mean(self, mean_totals: np.ndarray) -> np.ndarray:
        """Return the mean in every resample, from the result of `compute_mean_totals`."""
        return ratio(self.weights @ mean_totals[0], self.weights @ mean_totals[1])


@dataclass(frozen=True, kw_only=True)
class MeanEstimate:
    """A mean with its standard error and confidence interval, which are NaN for fewer than two groups."""

    value: float
    stderr: float
    ci_low: float
    ci_high: float
    n_groups: int
    resamples: np.ndarray


def _compute_pairing_digest(
    group_indices: np.ndarray, group_names: np.ndarray, ids: np.ndarray | None, options: Options
) -> str:
    """Hash the groups, their members and the random draws, independently of the order of the samples."""
    id_hashes = np.zeros(len(group_indices), np.uint64)
    if ids is not None:
        id_hashes = pd.util.hash_array(ids.astype(str).astype(object))
    group_hashes = np.zeros(len(group_names), np.uint64)
    np.add.at(group_hashes, group_indices, id_hashes + np.uint64(1))
    header = f"{group_names.tolist()}{options.seed},{options.resamples}"
    return hashlib.sha256(header.encode() + group_hashes.tobytes()).hexdigest()


def draw_bootstrap_weights(table: Mapping[str, np.ndarray], options: Options) -> BootstrapWeights:
    """Draw resamples of groups. Groups are sorted by name, so batching and sample order have no effect.

    Args:
        table: Per-sample columns: `n_marked`, and optionally `group` and `id`. Without `group`, the samples with
            equal ids form a group. Without both, every sample is a group.
        options: Supplies `seed` and `resamples`.
    """
    ids = table.get("id")
    if ids is not None and pd.isna(ids).any():
        ids = None
    default_groups = np.arange(len(table["n_marked"])) if ids is None else ids
    group_indices, group_names = pd.factorize(table.get("group", default_groups), sort=True)
    if (group_indices < 0).any():
        raise ScoringError(f"sample {group_indices.argmin()} has no group, but intervals need groups for all or none")
    n_groups = len(group_names)
    n_clusters = max(1, min(n_groups, _MAX_CLUSTER_COUNT))
    if options.resamples * n_clusters > _MAX_WEIGHT_COUNT:
        raise ScoringError(
            f"resamples (--resamples) must be at most {_MAX_WEIGHT_COUNT // n_clusters:,} for {n_groups:,} groups, "
            f"got {options.resamples:,}"
        )

    generator = np.random.default_rng(options.seed)
    cluster_by_group = generator.permutation(n_groups) % n_clusters if n_groups > n_clusters else np.arange(n_groups)
    weights = generator.multinomial(n_clusters, np.full(n_clusters, 1 / n_clusters), options.resamples)
    marked_counts = np.bincount(group_indices, table["n_marked"], n_groups)
    n_marked_groups = int(np.count_nonzero(marked_counts))
    kish_count = float(marked_counts.sum() ** 2 / max(1, marked_counts @ marked_counts))
    return BootstrapWeights(
        cluster_indices=cluster_by_group[group_indices],
        weights=weights.astype(float),
        n_groups=n_groups,
        n_marked_groups=n_marked_groups,
        n_effective=max(float(min(2, n_marked_groups)), kish_count),
        digest=_compute_pairing_digest(group_indices, group_names, ids, options),
    )


def compute_standard_error(resampled: np.ndarray, n_groups: float) -> float:
    """Return the standard deviation of the resamples, corrected for the variance bias of (n - 1) / n with n groups."""
    resampled = resampled[~np.isnan(resampled)]
    if n_groups < 2 or len(resampled) < 2:
        return math.nan
    return float(resampled.std(ddof=1) * np.sqrt(n_groups / (n_groups - 1)))


def compute_half_width(standard_error: float, n_groups: float, confidence: float) -> float:
    """Return the half-width of a Student's t interval with `n_groups - 1` degrees of freedom."""
    return float(standard_error * special.stdtrit(n_groups - 1, (1 + confidence) / 2))


def compute_interval(value: float, resampled: np.ndarray, n_groups: float, confidence: float) -> Interval:
    """Return the confidence interval of a metric with the range [0, 1].

    The percentile interval is too narrow with few groups, so the result spans two corrected ones: Student's t
    interval, and the expanded percentile interval, which follows skew. `widen_interval` then allows for unseen groups.
    """
    half_width = compute_half_width(compute_standard_error(resampled, n_groups), n_groups, confidence)
    if math.isnan(half_width + value):
        return math.nan, math.nan
    tail_probability = special.ndtr(-compute_half_width(np.sqrt(n_groups / (n_groups - 1)), n_groups, confidence))
    low, high = np.nanquantile(resampled, [tail_probability, 1 - tail_probability])
    return widen_interval((min(low, value - half_width), max(high, value + half_width)), value, n_groups, confidence)


def bootstrap_mean(
    values: ArrayLike, groups: ArrayLike, *, resamples: int = 1000, confidence: float = 0.95, seed: int = 0
) -> MeanEstimate:
    """Estimate a mean and its confidence interval by resampling groups, as `score` does for a per-sample metric.

    Args:
        values: One value in [0, 1] per sample. NaN is skipped.
        groups: The group of every sample. Different groups must be independent.
        resamples: The number of bootstrap resamples.
        confidence: The confidence level of the interval.
        seed: The seed of the resamples.

    Returns:
        The mean over samples, its standard error and its interval.

    Raises:
        ScoringError: If a value is outside [0, 1], the lengths differ, or an option is invalid.

    Example:
        >>> bootstrap_mean([1, 0, 1, 1], groups=["a", "a", "b", "c"]).value
        0.75
    """
    options = Options(resamples=resamples, confidence=confidence, seed=seed)
    sample_values = to_array(values).astype(np.float64)
    if sample_values.ndim != 1 or ((sample_values < 0) | (sample_values > 1)).any():
        raise ScoringError(f"values must have one number in [0, 1] per sample, got {values!r:.60}")
    group_labels = to_labels(groups)
    check_sample_count("groups", len(group_labels), len(sample_values), "values")
    bootstrap = draw_bootstrap_weights({"n_marked": ~np.isnan(sample_values), "group": group_labels}, options)
    resampled = bootstrap.resample_mean(bootstrap.compute_mean_totals(sample_values))
    mean = compute_nan_mean(sample_values)
    low, high = compute_interval(mean, resampled, bootstrap.n_marked_groups, confidence)
    return MeanEstimate(
        value=mean,
        stderr=compute_standard_error(resampled, bootstrap.n_marked_groups),
        ci_low=low,
        ci_high=high,
        n_groups=bootstrap.n_marked_groups,
        resamples=resampled,
    )
