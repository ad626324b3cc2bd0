"""The results of all methods on one model: alignment, faithfulness, cost and examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.bench.evaluation.alignment import (
    PAIR_COLUMNS,
    ResultRow,
    SampleScorer,
    ScoredMethod,
    aggregate_diagnostic,
    compare_methods,
    downsample_curve,
    get_scored_maps,
    score_method,
)
from gtx_eval.bench.evaluation.attribution import MethodMaps
from gtx_eval.bench.evaluation.explained_samples import RANDOM_METHOD, ExplainedSamples
from gtx_eval.bench.evaluation.faithfulness import FaithfulnessEvaluator
from gtx_eval.bench.evaluation.sample_metrics import CHANCE_BY_METRIC, SampleMetric
from gtx_eval.bench.execution.cache import digest_arrays
from gtx_eval.results.records import Example, MethodIdentity, MethodInfo
from gtx_eval.results.settings import RunSettings
from gtx_eval.tasks import FloatArray

_EXAMPLE_RANKS = ("best", "typical", "worst")


@dataclass(frozen=True, kw_only=True)
class MapSource:
    """Where one method's maps come from. `cache_paths` is empty if they are not stored."""

    load_maps: Callable[[], MethodMaps]
    identity: MethodIdentity | None
    cache_paths: Sequence[Path] = ()
    is_model_free: bool = False


@dataclass(frozen=True, kw_only=True)
class MethodResults:
    """One model's part of a record. The rows and tables have no `config` and `model` columns."""

    methods: dict[str, MethodInfo]
    rows: list[ResultRow]
    pairs: pd.DataFrame
    samples: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class _EvaluatedMethod:
    """One method's results, before they are compared with the others'.

    Attributes:
        info: Its entry in the record, without examples.
        load_maps: Returns its maps again. Those of all methods may not fit in memory.
        scored: Its alignment, if there are masks.
        diagnostics: Its diagnostics, aggregated over samples.
        sample_values: One column per metric of `CHANCE_BY_METRIC` that it has. NaN marks a sample without a value.
    """

    info: MethodInfo
    load_maps: Callable[[], MethodMaps]
    scored: ScoredMethod | None
    diagnostics: Mapping[str, float]
    sample_values: pd.DataFrame

    @property
    def ignores_model(self) -> bool:
        """Whether the method is a baseline, or never called the model."""
        call_counts = self.sample_values.get("model_calls")
        return self.info.is_model_free or (call_counts is not None and not call_counts.any())


class MethodResultsBuilder:
    """Evaluates the methods of one model one after another, and then compares them.

    Args:
        samples: The samples that every method explains.
        settings: The run's settings.
        faithfulness: Computes the metrics that need the model, or None to omit them.
    """

    def __init__(
        self, samples: ExplainedSamples, settings: RunSettings, faithfulness: FaithfulnessEvaluator | None
    ) -> None:
        self._samples = samples
        self._settings = settings
        self._faithfulness = faithfulness
        self._scorer = SampleScorer(samples, samples.get_ground_truth(), settings) if samples.has_masks else None
        self._methods: dict[str, _EvaluatedMethod] = {}
        self._notes: list[str] = []

    def add_method(self, name: str, source: MapSource) -> None:
        """Evaluate one method. A baseline that cannot be loaded, as without a network, is left out with a note."""
        try:
            method_maps = source.load_maps()
        except OSError as error:
            if source.cache_paths:
                raise
            self._notes.append(f"{name} is left out: {str(error).partition('\n')[0]}")
            return
        scored = None
        if self._scorer:
            scored = score_method(method_maps, self._samples, self._scorer.ground_truth, self._settings)
            self._notes += scored.scores.notes
        info = MethodInfo(
            identity=self._add_maps_digest(source.identity, method_maps),
            is_model_free=source.is_model_free,
            cache_files=[path.name for path in source.cache_paths],
            seconds_per_sample=None if method_maps.seconds is None else method_maps.seconds / len(self._samples.table),
            pr_curve=downsample_curve(scored.scores.pr_curve) if scored else {},
            roc_curve=downsample_curve(scored.scores.roc_curve) if scored else {},
            examples=[],
        )
        self._methods[name] = _EvaluatedMethod(
            info=info,
            load_maps=source.load_maps if source.cache_paths else lambda: method_maps,
            scored=scored,
            diagnostics={
                metric: aggregate_diagnostic(metric, values)
                for metric, values in method_maps.diagnostics.items()
                if metric not in CHANCE_BY_METRIC
            },
            sample_values=self._compute_sample_values(name, source, method_maps, scored),
        )

    def build(self) -> MethodResults:
        """Compare the methods, select their examples, and return everything."""
        sample_metrics = self._list_sample_metrics()
        model_free_names = [name for name, method in self._methods.items() if method.ignores_model]
        sample_metric_rows = [row for metric in sample_metrics for row in metric.to_rows(model_free_names)]
        rows: list[ResultRow] = []
        for name, method in self._methods.items():
            rows += [{"method": name, "metric": metric, "value": value} for metric, value in method.diagnostics.items()]
            if method.scored:
                rows += [{"method": name, **row} for row in method.scored.rows]
            rows += [row for row in sample_metric_rows if row["method"] == name]
            if self._faithfulness and len(self._faithfulness.positions):
                rows.append(
                    {"method": name, "metric": "n_faithfulness_samples", "value": len(self._faithfulness.positions)}
                )
        sample_tables = [self._make_sample_table(method).assign(method=name) for name, method in self._methods.items()]
        examples = self._make_examples()
        return MethodResults(
            methods={name: replace(method.info, examples=examples[name]) for name, method in self._methods.items()},
            rows=rows,
            pairs=self._make_pair_table(sample_metrics),
            samples=pd.concat(sample_tables or [pd.DataFrame()], ignore_index=True),
            notes=self._notes + (self._faithfulness.notes if self._faithfulness else []),
        )

    def _add_maps_digest(self, identity: MethodIdentity | None, method_maps: MethodMaps) -> MethodIdentity | None:
        if identity is None or identity.built_in:
            return identity
        maps = get_scored_maps(method_maps, self._samples, self._settings)
        return replace(identity, maps_digest=digest_arrays({str(index): array for index, array in enumerate(maps)}))

    def _compute_sample_values(
        self, name: str, source: MapSource, method_maps: MethodMaps, scored: ScoredMethod | None
    ) -> pd.DataFrame:
        values = pd.DataFrame(index=self._samples.table.index)
        faithfulness = self._faithfulness
        if faithfulness and len(faithfulness.positions):
            maps = method_maps.apply_sign(self._settings.sign)
            if self._scorer and scored:
                gains: FloatArray | None = np.zeros(len(faithfulness.positions))
                if not source.is_model_free:
                    gains = faithfulness.compute_model_gains(
                        name, maps, scored.precisions, self._scorer, source.cache_paths
                    )
                if gains is not None:
                    values["model_gain"] = pd.Series(gains, faithfulness.positions)
            values = values.join(faithfulness.evaluate_deletion(name, maps))
        if "model_calls" in method_maps.diagnostics:
            values["model_calls"] = method_maps.diagnostics["model_calls"]
        elif source.is_model_free:
            values["model_calls"] = 0.0
        return values

    def _list_sample_metrics(self) -> list[SampleMetric]:
        metrics = []
        for metric in CHANCE_BY_METRIC:
            columns = {
                name: method.sample_values[metric]
                for name, method in self._methods.items()
                if metric in method.sample_values
            }
            values = pd.DataFrame(columns).dropna()
            if not values.empty:
                groups = self._samples.table["group"][values.index]
                metrics.append(SampleMetric(metric, values, groups, self._settings.seed))
        return metrics

    def _make_pair_table(self, sample_metrics: Sequence[SampleMetric]) -> pd.DataFrame:
        scored_methods = {name: method.scored for name, method in self._methods.items() if method.scored}
        tables = compare_methods(scored_methods, self._settings) + [
            metric.compare_methods() for metric in sample_metrics
        ]
        tables = [table for table in tables if len(table)]
        pairs = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=PAIR_COLUMNS)
        fractions = {name: method.diagnostics.get("unconverged_fraction") for name, method in self._methods.items()}
        for column in ("a", "b"):
            pairs[f"{column}_unconverged_fraction"] = pairs[column].map(fractions).astype(float)
        return pairs

    def _make_sample_table(self, method: _EvaluatedMethod) -> pd.DataFrame:
        """Return a row for each sample. At the level of events, each event has a further row, without an id."""
        table = self._samples.table[["id", "group", "domain"]].join(method.sample_values)
        if method.scored is None:
            return table
        scored_table = method.scored.scores.samples
        if self._settings.level == "event":
            return pd.concat([scored_table, table], ignore_index=True)
        return scored_table.merge(table.drop(columns=["group", "domain"]), how="left", on="id")

    def _select_example_positions(self) -> list[int]:
        """Select the best, the median and the worst sample by the methods' mean AP, or without masks the first ones."""
        methods = [method for method in self._methods.values() if not method.info.is_model_free]
        precisions = [method.scored.precisions for method in methods or self._methods.values() if method.scored]
        if not precisions:
            return list(self._samples.table.index[: len(_EXAMPLE_RANKS)])
        means = np.mean(precisions, axis=0)
        ascending = np.argsort(means, kind="stable")[: np.isfinite(means).sum()].tolist()
        return [ascending[-1], ascending[len(ascending) // 2], ascending[0]] if ascending else []

    def _make_examples(self) -> dict[str, list[Example]]:
        """Return each method's maps of the same few samples."""
        examples: dict[str, list[Example]] = {name: [] for name in self._methods}
        positions = self._select_example_positions()
        if not positions:
            return examples
        predictions = self._faithfulness.describe_predictions(np.array(positions)) if self._faithfulness else {}
        rows = self._samples.table.iloc[positions]
        samples = {}
        for position, split_index, sample_index in rows[["split_index", "sample_index"]].itertuples():
            samples[position] = self._samples.splits[split_index].get_example(sample_index)
            if position in predictions:
                samples[position]["prediction"] = predictions[position]
        for name, method in self._methods.items():
            if name == RANDOM_METHOD:
                continue
            maps = get_scored_maps(method.load_maps(), self._samples, self._settings)
            for rank, position, sample_id in zip(_EXAMPLE_RANKS, positions, rows["id"], strict=False):
                example = Example(
                    rank=rank,
                    sample_id=sample_id,
                    average_precision=float(method.scored.precisions[position]) if method.scored else np.nan,
                    attribution=maps[position],
                    sample=samples[position],
                )
                examples[name].append(example)
        return examples
