"""Scoring the maps of a `gtx run` against the masks: result rows, paired differences and curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gtx_eval.bench.evaluation.attribution import MethodMaps
from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples, select_ground_truth
from gtx_eval.results.metrics import RESULT_METRICS, VARYING_SUFFIX
from gtx_eval.results.records import Curve
from gtx_eval.results.settings import RunSettings
from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.result import Scores
from gtx_eval.scoring.statistics.comparison import compare
from gtx_eval.tasks import FloatArray, GroundTruth, Indices

type ResultRow = dict[str, object]

PAIR_COLUMNS = ["metric", "a", "b", "difference", "stderr", "ci_low", "ci_high", "p_value", "p_holm"]
_PAPER_METRICS = ("fpr", "fnr", "accuracy", "f1", "f1_weighted")
_COMPARED_METRICS = ("f1", "average_precision")
_COUNT_NAMES = ("n_samples", "n_empty_masks", "n_groups", "n_marked_groups")
_SAMPLE_METRIC = "sample_average_precision"
_CURVE_POINT_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class ScoredMethod:
    """One method's scores.

    Attributes:
        scores: The scorer's result.
        varying_scores: The result without the events whose marked sensors are all constant, if they are a part.
        precisions: Each sample's average precision, or NaN if its mask is empty.
        rows: The rows of results.csv, without `config`, `model` and `method`.
    """

    scores: Scores
    varying_scores: Scores | None
    precisions: FloatArray
    rows: list[ResultRow]


@dataclass(frozen=True)
class SampleScorer:
    """Scores maps of a model's samples, or of some of them, with the run's options."""

    samples: ExplainedSamples
    ground_truth: GroundTruth
    settings: RunSettings

    def score_maps(
        self, maps: Sequence[FloatArray], positions: Indices, metrics: Sequence[str], *, intervals: bool = False
    ) -> Scores:
        """Score `maps`, which has one map for each of `positions` in the samples' table."""
        table = self.samples.table.iloc[positions]
        settings = self.settings
        return score(
            maps,
            **select_ground_truth(self.ground_truth, positions),
            ids=table["id"].tolist(),
            groups=table["group"].tolist(),
            events=table["event"].tolist() if settings.level == "event" else None,
            labels={"domain": table["domain"].tolist()},
            metrics=metrics,
            sign=settings.sign,
            level=settings.level,
            normalize=settings.normalize,
            intervals=intervals,
            curves=intervals,
            seed=settings.seed,
            warn=False,
        )

    def compute_precisions(self, maps: Sequence[FloatArray], positions: Indices) -> FloatArray:
        """Return the average precision of each map. At the level of events, a sample is scored by its sensors."""
        scorer = self
        if self.settings.level == "event":
            scorer = replace(self, settings=replace(self.settings, level="sensor"))
        scores = scorer.score_maps(maps, positions, [_SAMPLE_METRIC])
        return _get_precisions(scores, self.samples.table["id"].iloc[positions])


def get_scored_maps(method_maps: MethodMaps, samples: ExplainedSamples, settings: RunSettings) -> list[FloatArray]:
    """Return the maps as the scorer receives them."""
    return samples.normalize_by_split(method_maps.apply_sign(settings.sign))


def score_method(
    method_maps: MethodMaps, samples: ExplainedSamples, ground_truth: GroundTruth, settings: RunSettings
) -> ScoredMethod:
    """Score one method's maps of all samples, of those with varying sensors, and of each draw."""
    scorer = SampleScorer(samples, ground_truth, settings)
    maps = get_scored_maps(method_maps, samples, settings)
    positions = np.arange(len(maps))
    metrics = [*Options().metrics, *settings.metrics]
    scores = scorer.score_maps(maps, positions, metrics, intervals=True)
    rows = _to_rows(scores) + _score_draws(maps, scorer)

    varying_scores = None
    varying_positions = _find_varying_samples(samples)
    if varying_positions is not None:
        varying_maps = [maps[position] for position in varying_positions]
        varying_scores = scorer.score_maps(varying_maps, varying_positions, metrics, intervals=True)
        rows += [row | {"metric": f"{row['metric']}{VARYING_SUFFIX}"} for row in _to_rows(varying_scores)]

    if settings.level == "event":
        precisions = scorer.compute_precisions(maps, positions)
    else:
        precisions = _get_precisions(scores, samples.table["id"])
    return ScoredMethod(scores=scores, varying_scores=varying_scores, precisions=precisions, rows=rows)


def aggregate_diagnostic(name: str, values: FloatArray) -> float:
    """Reduce a diagnostic's per-sample values, as the registry says."""
    return float(np.mean(values) if RESULT_METRICS[name].aggregation == "mean" else np.median(values))


def compare_methods(scored_methods: Mapping[str, ScoredMethod], settings: RunSettings) -> list[pd.DataFrame]:
    """Return tables of rows of pairs.csv, without `model`."""
    metrics = [*_COMPARED_METRICS, *settings.metrics]
    results_by_suffix = {
        "": {name: method.scores for name, method in scored_methods.items()},
        VARYING_SUFFIX: {
            name: method.varying_scores for name, method in scored_methods.items() if method.varying_scores
        },
    }
    tables = []
    for suffix, results in results_by_suffix.items():
        if len(results) > 1:
            pairs = compare(results, metrics=metrics, warn=False)[PAIR_COLUMNS]
            tables.append(pairs.assign(metric=pairs["metric"] + suffix))
    return tables


def downsample_curve(curve: pd.DataFrame) -> Curve:
    """Return points at equal distances along a curve, enough to draw it."""
    points = curve.drop(columns="threshold", errors="ignore").dropna()
    if len(points):
        distances = points.diff().abs().sum(axis=1).cumsum().to_numpy()
        points = points.iloc[np.unique(np.searchsorted(distances, np.linspace(0, distances[-1], _CURVE_POINT_COUNT)))]
    return {name: points[name].round(5).tolist() for name in points}


def _get_precisions(scores: Scores, sample_ids: pd.Series) -> FloatArray:
    precisions: FloatArray = scores.samples.set_index("id")[_SAMPLE_METRIC].reindex(sample_ids).to_numpy(float)
    return precisions


def _to_rows(scores: Scores) -> list[ResultRow]:
    table = scores.table().drop(list(_COUNT_NAMES), errors="ignore").rename_axis("metric").reset_index()
    return [*table.to_dict("records"), *({"metric": name, "value": scores[name]} for name in _COUNT_NAMES)]


def _find_varying_samples(samples: ExplainedSamples) -> Indices | None:
    """Return the positions of the samples outside events with constant marked sensors, if there are both kinds."""
    table = samples.table
    if "has_constant_mask" not in table:
        return None
    is_varying = ~table["has_constant_mask"].to_numpy(bool)
    if is_varying.all() or not table["has_mask"][is_varying].any():
        return None
    return np.flatnonzero(is_varying)


def _score_draws(maps: list[FloatArray], scorer: SampleScorer) -> list[ResultRow]:
    """Follow the paper's protocol: the mean over draws, and its standard error, which equal draws leave undefined."""
    draws = scorer.samples.draws
    scores_by_draw = {}
    for positions in draws:
        if positions.tobytes() not in scores_by_draw:
            draw_maps = [maps[position] for position in positions]
            scores_by_draw[positions.tobytes()] = scorer.score_maps(draw_maps, positions, _PAPER_METRICS)
    rows: list[ResultRow] = []
    for metric in _PAPER_METRICS:
        values = pd.Series([scores_by_draw[positions.tobytes()][metric] for positions in draws])
        stderr = values.sem() if len(scores_by_draw) > 1 else np.nan
        rows.append({"metric": f"paper_{metric}", "value": values.mean(), "stderr": stderr})
    return rows
