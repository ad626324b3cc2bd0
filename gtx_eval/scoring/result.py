"""The result of scoring."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
lazy import pandas as pd

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.kernels.ranking import rank_constant_scores
from gtx_eval.scoring.kernels.shared_fpr import SharedFpr
from gtx_eval.scoring.metrics import HELD_OUT_PREFIX, METRICS, Confusion, Kind, get_metric, ratio

_INTERVAL_SUFFIXES = ("stderr", "ci_low", "ci_high")


def compute_nan_mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the weighted mean of the values that are not NaN, or NaN if there are none."""
    is_defined = ~np.isnan(values)
    if weights is None:
        return float(ratio(values[is_defined].sum(), int(np.count_nonzero(is_defined))))
    return float(ratio(values[is_defined] @ weights[is_defined], weights[is_defined].sum()))


def to_json_compatible(value: object) -> object:
    """Convert nested containers and NumPy scalars for strict JSON. NaN and infinity become None."""
    if isinstance(value, dict):
        return {str(key): to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


class Scores(dict[str, float]):
    """A dict of metric values and counts, with the data behind them as attributes. It stores no attributions.

    `score` and `Alignment.compute` create it. The constructor's `columns`, `sample_weights` and `curve` are the data
    of `samples`, `means` and the two curves.

    Attributes:
        options: The options that produced the values.
        notes: Messages about values that are undefined or unreliable.
        resamples: With `intervals=True`, every metric's value in every bootstrap resample.
        effective_group_counts: With `intervals=True`, the number of independent groups behind every metric's interval.
            For a pooled metric, this is Kish's effective number, with groups weighted by their marked features.
        cluster_totals: With `intervals=True`, an array of shape (totals, bootstrap clusters) for every metric. Two
            methods are tied in the clusters where it is equal.
        pairing: A digest that is equal for results whose resamples drew the same samples. Empty without intervals.

    Example:
        >>> from gtx_eval import score
        >>> scores = score([0.9, 0.8, 0.1, 0.0], [1, 0, 1, 0])
        >>> scores["auroc"], scores.chance["auroc"]
        (0.75, 0.5)
    """

    def __init__(
        self,
        values: Mapping[str, float] | Iterable[tuple[str, float]] = (),
        /,
        *,
        options: Mapping[str, object] | None = None,
        notes: Iterable[str] = (),
        columns: Mapping[str, np.ndarray] | None = None,
        sample_weights: Mapping[str, np.ndarray] | None = None,
        curve: np.ndarray | None = None,
        resamples: Mapping[str, np.ndarray] | None = None,
        effective_group_counts: Mapping[str, float] | None = None,
        cluster_totals: Mapping[str, np.ndarray] | None = None,
        pairing: str = "",
    ) -> None:
        super().__init__(values)
        self.options = dict(options or {})
        self.notes = list(notes)
        self.resamples = dict(resamples or {})
        self.effective_group_counts = dict(effective_group_counts or {})
        self.cluster_totals = dict(cluster_totals or {})
        self.pairing = pairing
        self._columns = dict(columns or {})
        self._weights = dict(sample_weights or {})  # only for the metrics that are not unweighted means
        self._curve = curve

    @property
    def metrics(self) -> list[str]:
        """The keys that are metrics, as opposed to counts, standard errors and interval bounds."""
        return [key for key in self if key.removeprefix(HELD_OUT_PREFIX) in METRICS]

    @property
    def chance(self) -> dict[str, float]:
        """The metric values of constant scores on the same masks. At a threshold, every feature is predicted."""
        n_marked = self._columns["n_marked"]
        n_features = self._columns["n_features"]
        is_nonempty = n_marked > 0
        sample_ranking = rank_constant_scores(n_marked[is_nonempty], n_features[is_nonempty])
        formula_arguments = {
            Kind.THRESHOLD: Confusion(
                tp=n_marked.sum(), predicted=n_features.sum(), n_marked=n_marked.sum(), n_features=n_features.sum()
            ),
            Kind.POOLED: rank_constant_scores(n_marked.sum(keepdims=True), n_features.sum(keepdims=True)),
            Kind.SAMPLE_RANKING: sample_ranking,
            Kind.SHARED_FPR: SharedFpr(above=np.zeros(1), tied=np.ones(1)),
        }
        chance = {}
        for key in self.metrics:
            metric = get_metric(key)
            if metric.higher_is_better is None or not (metric.chance or metric.kind in formula_arguments):
                continue
            if not is_nonempty.any() or (metric.kind is Kind.SHARED_FPR and math.isnan(self[key])):
                chance[key] = math.nan
            elif metric.chance:
                chance[key] = compute_nan_mean(metric.chance(sample_ranking.n_marked, sample_ranking.n_features))
            else:
                chance[key] = compute_nan_mean(np.ravel(metric.formula(formula_arguments[metric.kind])))
        return chance

    @property
    def samples(self) -> pd.DataFrame:
        """One row per scored sample, with its labels, its feature counts and its per-sample metrics."""
        return pd.DataFrame(self._columns).infer_objects()

    def means(self, by: str | Sequence[str]) -> pd.DataFrame:
        """Average the per-sample metrics within every value of a label.

        Args:
            by: One or more of `domain`, `defect`, `event`, `group` and the keys of `labels`.

        Returns:
            One row per value, with the means, `n_samples` and `n_empty_masks`.

        Raises:
            ScoringError: If the samples have no such label.
        """
        samples = self.samples
        label_names = [by] if isinstance(by, str) else by
        for name in label_names:
            if name not in samples:
                raise ScoringError(f"the samples have no {name!r} label: pass the dataset as the masks, or labels=")
        labels = [samples[name] for name in label_names]
        values = samples[[name for name in self.metrics if name in samples]]
        weights = values.notna().astype(float).assign(**self._weights)
        means = (values * weights).groupby(labels, dropna=False).sum() / weights.groupby(labels, dropna=False).sum()
        is_empty = (samples["n_marked"] == 0).groupby(labels, dropna=False)
        return means.assign(n_samples=is_empty.size(), n_empty_masks=is_empty.sum())

    def table(self) -> pd.DataFrame:
        """Return one row per metric, with its value, its chance level and, if computed, its interval."""
        chance = self.chance
        suffixes = _INTERVAL_SUFFIXES if self.options["intervals"] else ()
        rows = []
        for key in self.metrics:
            interval = [self.get(f"{key}_{suffix}", math.nan) for suffix in suffixes]
            rows.append([self[key], chance.get(key, math.nan), *interval])
        return pd.DataFrame(rows, index=pd.Index(self.metrics, name="metric"), columns=["value", "chance", *suffixes])

    def _get_curve_columns(self) -> np.ndarray:
        if self._curve is None:
            raise ScoringError("the result has no curves: score with curves=True")
        return self._curve.T

    @property
    def pr_curve(self) -> pd.DataFrame:
        """The exact `precision` and `recall` at every `threshold` where recall rises. Plot it as a step function."""
        thresholds, _, _, tp, predicted = self._get_curve_columns()
        recall = ratio(tp, self._columns["n_marked"].sum())
        return pd.DataFrame({"threshold": thresholds, "precision": tp / predicted, "recall": recall})

    @property
    def roc_curve(self) -> pd.DataFrame:
        """The exact `fpr` and `tpr` just above and at every `threshold` where recall rises. Interpolate linearly."""
        thresholds, marked, tied, tp, predicted = self._get_curve_columns()
        n_marked = self._columns["n_marked"].sum()
        n_features = self._columns["n_features"].sum()
        points_above = [np.nextafter(thresholds, np.inf), tp - marked, predicted - tied]
        points = np.column_stack([*points_above, thresholds, tp, predicted]).reshape(-1, 3)
        thresholds, tp, predicted = np.vstack([[np.inf, 0, 0], points, [-np.inf, n_marked, n_features]]).T
        fpr = ratio(predicted - tp, n_features - n_marked)
        curve = pd.DataFrame({"threshold": thresholds, "fpr": fpr, "tpr": ratio(tp, n_marked)})
        return curve.drop_duplicates(["fpr", "tpr"], ignore_index=True)

    def to_dict(self) -> dict[str, object]:
        """Return the values with `chance`, `options` and `notes`, in JSON types. Undefined values are None."""
        entries = {**self, "chance": self.chance, "options": self.options, "notes": self.notes}
        return {key: to_json_compatible(value) for key, value in entries.items()}

    def to_json(self) -> str:
        """Return `to_dict()` as a JSON string."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)
