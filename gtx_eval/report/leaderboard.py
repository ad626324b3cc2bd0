"""Rankings of the methods that explained the same samples of the same data with the same checkpoint."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from gtx_eval.report.convergence import Convergence
from gtx_eval.report.estimates import Estimate, format_estimate, format_metric_value, format_number, iterate_estimates
from gtx_eval.report.notes import disambiguate_titles, list_data_qualifiers
from gtx_eval.report.tables import TextTable
from gtx_eval.results import MODEL_ROW, Record, RunRecord, compute_comparison_key, get_result_metric
from gtx_eval.results.comparison import ComparisonKey
from gtx_eval.results.records import MethodInfo

# Does the map point at the cause, does it depend on the model, and does it predict the model's behavior?
HEADLINE_METRICS = ("f1", "average_precision", "model_gain", "deletion_gap")
INTERVAL_DECIMALS = 2
_SECONDARY_METRICS = (
    "model_calls",
    "sample_average_precision",
    "auroc",
    "fpr",
    "fnr",
    "comprehensiveness",
    "sufficiency",
    "f1_varying",
    "average_precision_varying",
)
_PAGE_ONLY_METRICS = ("rank_accuracy", "pointing_game")
# Where identities cannot tell whether two rows are one method, equal values of these metrics decide.
_IDENTIFYING_METRICS = ("f1", "average_precision", "auroc")


@dataclass(frozen=True, kw_only=True)
class LeaderboardRow:
    """One method's results.

    Attributes:
        method: The method's name in its run.
        name: `method`, followed by the run's name if an earlier run has a different method of that name.
        seed: The seed of its run.
        estimates: Its rows of results.csv, by metric.
        info: Its identity, curves and examples.
    """

    method: str
    name: str
    seed: int
    estimates: Mapping[str, Estimate]
    info: MethodInfo

    @property
    def convergence(self) -> Convergence:
        return Convergence(
            method=self.method,
            error=self.get_estimate("convergence_error").value,
            unconverged_fraction=self.get_estimate("unconverged_fraction").value,
        )

    @property
    def label(self) -> str:
        """The name as every table and figure shows it."""
        return self.convergence.format_label(self.name)

    @property
    def full_label(self) -> str:
        """The label, with a qualifier if the method is a baseline."""
        return f"{self.label} (baseline)" if self.info.is_model_free else self.label

    def get_estimate(self, metric: str) -> Estimate:
        """Return the estimate of `metric`, which is NaN if the run did not compute it."""
        return self.estimates.get(metric, Estimate())


@dataclass(frozen=True, kw_only=True)
class PairedDifference:
    """One row minus another, resampled on the same groups. `p_value` has Holm's correction."""

    metric: str
    first_label: str
    second_label: str
    estimate: Estimate
    p_value: float


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    """One ranking, from one or several runs.

    Attributes:
        title: The config and the model.
        run_names: The runs that contribute rows.
        record: The first of those runs, which describes the data and the settings.
        model: The model's name in that run.
        performance: The model's own performance, by metric.
        rows: The methods, in the order of the runs.
        differences: The paired differences between methods of one run.
    """

    title: str
    run_names: Sequence[str]
    record: RunRecord
    model: str
    performance: Mapping[str, Estimate]
    rows: Sequence[LeaderboardRow]
    differences: Sequence[PairedDifference]

    @property
    def ranked_rows(self) -> list[LeaderboardRow]:
        """The rows from the best value of the first headline metric to the worst. Those without a value are last."""
        return sorted(self.rows, key=lambda row: [_get_ranking_value(row, name) for name in self.headline_metrics[:1]])

    @property
    def rows_with_curves(self) -> list[LeaderboardRow]:
        """The ranked rows that have a precision-recall curve, which needs masks."""
        return [row for row in self.ranked_rows if len(row.info.pr_curve.get("recall", ()))]

    @property
    def headline_metrics(self) -> list[str]:
        """The metrics of the first table and of the figures."""
        return self._select_computed_metrics(HEADLINE_METRICS)

    @property
    def secondary_metrics(self) -> list[str]:
        """The metrics of the second table."""
        metrics = dict.fromkeys([*_SECONDARY_METRICS, *self.record.settings.metrics])
        return self._select_computed_metrics([metric for metric in metrics if metric not in HEADLINE_METRICS])

    @property
    def page_metric_groups(self) -> list[list[str]]:
        """The metrics of each of the page's tables, which would be too wide as one."""
        first_metrics = self._select_computed_metrics([*HEADLINE_METRICS, "model_calls"])
        other_metrics = dict.fromkeys([*self.secondary_metrics, *self._select_computed_metrics(_PAGE_ONLY_METRICS)])
        groups = [first_metrics, [metric for metric in other_metrics if metric not in first_metrics]]
        return [metrics for metrics in groups if metrics]

    @property
    def is_model_at_chance(self) -> bool:
        """Whether one of the model's performance metrics is not significantly better than chance."""
        return any(_is_at_chance(metric, estimate) for metric, estimate in self.performance.items())

    def get_chance(self, metric: str) -> float:
        """Return the value of `metric` for a map without information."""
        # A constant map selects every feature, so its error rates are extremes and not levels to exceed.
        if metric in ("fpr", "fnr"):
            return math.nan
        chance_levels = (row.get_estimate(metric).chance for row in self.rows)
        return next(filter(math.isfinite, chance_levels), math.nan)

    def find_row(self, name: str) -> LeaderboardRow | None:
        """Return the row with this name, if there is one."""
        return next((row for row in self.rows if row.name == name), None)

    def summarize(self) -> list[str]:
        """Return the sentences that precede the table: the model's performance, the samples and the diagnostics."""
        sentences = self._describe_performance()
        if self.rows:
            sentences.append(self._describe_samples())
        for row in self.rows:
            completeness_error = row.get_estimate("completeness_error").value
            if math.isfinite(completeness_error):
                sentences.append(f"Median completeness error of {row.name}: {completeness_error:.1%}.")
        return sentences + [row.convergence.describe(row.name) for row in self.rows if row.convergence.is_measured]

    def build_tables(self) -> list[TextTable]:
        """Tabulate the ranked methods and chance: the headline metrics with their intervals, and then the others."""
        tables = [TextTable(self.title, self.summarize(), self._format_rows(self.headline_metrics, has_intervals=True))]
        if self.secondary_metrics:
            rows = self._format_rows(self.secondary_metrics, has_intervals=False)
            tables.append(TextTable(f"{self.title}: other metrics", [], rows))
        return tables

    def _format_rows(self, metrics: Sequence[str], *, has_intervals: bool) -> list[list[str]]:
        table_rows = [["Method", *(get_result_metric(metric).title for metric in metrics)]]
        for row in self.ranked_rows:
            cells = [row.full_label]
            for metric in metrics:
                estimate = row.get_estimate(metric)
                if has_intervals:
                    cells.append(format_estimate(estimate, INTERVAL_DECIMALS))
                else:
                    cells.append(format_metric_value(estimate.value, metric))
            table_rows.append(cells)
        if self.rows:
            table_rows.append(["chance", *(format_number(self.get_chance(metric)) for metric in metrics)])
        return table_rows

    def _select_computed_metrics(self, metrics: Sequence[str]) -> list[str]:
        return [metric for metric in metrics if any(metric in row.estimates for row in self.rows)]

    def _describe_performance(self) -> list[str]:
        sample_counts = self.record.models[self.model].evaluation_sample_counts
        sentences = [
            f"The model's {_format_inline_title(metric)} is {format_estimate(estimate, INTERVAL_DECIMALS)} on "
            f"{sample_counts[metric]:,} {self.record.settings.split} samples; chance is {estimate.chance:.2f}."
            for metric, estimate in self.performance.items()
        ]
        if any(math.isnan(estimate.value) for estimate in self.performance.values()):
            sentences.append("These samples have only one class, so the model's performance is undefined.")
        if self.is_model_at_chance:
            sentences.append("These samples do not show that the model beats chance: its explanations may say little.")
        return sentences

    def _describe_samples(self) -> str:
        sample_count = len(self.record.models[self.model].sample_ids)
        if self._select_computed_metrics(["n_samples"]):
            description = (
                f"{self._get_count('n_samples'):,} samples from {self._get_count('n_groups'):,} groups, "
                f"{self._get_count('n_marked_groups'):,} of which have a non-empty mask"
            )
        else:
            description = f"{sample_count:,} samples without masks"
        if self.record.settings.fold_count:
            description += f", over {self.record.settings.fold_count} folds"
        if self.record.settings.repeat_count > 1:
            description += f"; means over {self.record.settings.repeat_count} seeds, of which examples show the first"
        sentences = [f"{description}."]
        if "f1" in self.headline_metrics:
            sentences.append("F1, FPR and FNR are at the threshold that maximizes F1.")
        if 0 < (subset_count := self._get_count("n_faithfulness_samples")) < sample_count:
            sentences.append(f"Model gain and the deletion metrics use {subset_count:,} of the samples.")
        if "f1_varying" in self.secondary_metrics:
            sentences.append('"Varying" scores exclude the events whose ground-truth sensors are all constant.')
        return " ".join([*sentences, "Brackets: 95% confidence intervals (cluster bootstrap)."])

    def _get_count(self, name: str) -> int:
        """Return a count that all rows share, or 0 if none has it."""
        return next((round(row.estimates[name].value) for row in self.rows if name in row.estimates), 0)


@dataclass(frozen=True)
class _ModelResults:
    """The results of one model in one run."""

    run_name: str
    record: RunRecord
    model: str

    def select_estimates(self, method: str) -> dict[str, Estimate]:
        results = self.record.results
        rows = results[(results["model"] == self.model) & (results["method"] == method)]
        return dict(zip(rows["metric"], iterate_estimates(rows), strict=True))

    def select_pairs(self) -> pd.DataFrame:
        return self.record.pairs[self.record.pairs["model"] == self.model]


def build_leaderboards(records: Mapping[str, Record]) -> list[Leaderboard]:
    """Return one leaderboard for each set of comparable results. `records` is by run name; shift runs are skipped."""
    results_by_key: dict[ComparisonKey, list[_ModelResults]] = defaultdict(list)
    for run_name, record in records.items():
        if isinstance(record, RunRecord):
            for model, model_info in record.models.items():
                key = compute_comparison_key(record.dataset.digest, record.settings, model_info)
                results_by_key[key].append(_ModelResults(run_name, record, model))
    leaderboards = [_merge_results(comparable_results) for comparable_results in results_by_key.values()]
    titles = disambiguate_titles(
        [leaderboard.title for leaderboard in leaderboards],
        [", ".join(leaderboard.run_names) for leaderboard in leaderboards],
    )
    return [replace(leaderboard, title=title) for leaderboard, title in zip(leaderboards, titles, strict=True)]


def _merge_results(comparable_results: Sequence[_ModelResults]) -> Leaderboard:
    """Join comparable results, so that each method and each pair of methods occurs once."""
    rows: list[LeaderboardRow] = []
    differences: dict[tuple[str, frozenset[str]], PairedDifference] = {}
    for results in comparable_results:
        labels = {}
        for method, info in results.record.models[results.model].methods.items():
            estimates = results.select_estimates(method)
            row = LeaderboardRow(
                method=method, name=method, seed=results.record.settings.seed, estimates=estimates, info=info
            )
            labels[method] = _insert_row(rows, row, results.run_name)
        for difference in _read_differences(results.select_pairs(), labels):
            pair = frozenset([difference.first_label, difference.second_label])
            differences.setdefault((difference.metric, pair), difference)

    first_results = comparable_results[0]
    dataset = first_results.record.dataset
    data_title = " ".join([dataset.name, *list_data_qualifiers(dataset)[:1]])
    return Leaderboard(
        title=f"{data_title}, {first_results.model}",
        run_names=[results.run_name for results in comparable_results],
        record=first_results.record,
        model=first_results.model,
        performance=first_results.select_estimates(MODEL_ROW),
        rows=rows,
        differences=list(differences.values()),
    )


def _insert_row(rows: list[LeaderboardRow], new_row: LeaderboardRow, run_name: str) -> str:
    """Append `new_row` unless `rows` has the same method, and return the label of the method's row."""
    for index, row in enumerate(rows):
        if _is_same_method(row, new_row):
            if not row.info.examples:  # only some runs on restricted data store them
                rows[index] = replace(row, info=replace(row.info, examples=new_row.info.examples))
            return row.label
    if any(row.name == new_row.name for row in rows):
        new_row = replace(new_row, name=f"{new_row.name} ({run_name})")
    rows.append(new_row)
    return new_row.label


def _is_same_method(first: LeaderboardRow, second: LeaderboardRow) -> bool:
    if first.convergence.format_label(first.method) != second.convergence.format_label(second.method):
        return False
    if first.info.identity is not None and second.info.identity is not None:
        if first.info.identity != second.info.identity:
            return False
        if first.seed == second.seed:
            return True
    # Format 1 records no identity, and another seed changes the maps of some methods only.
    return all(first.get_estimate(metric).value == second.get_estimate(metric).value for metric in _IDENTIFYING_METRICS)


def _read_differences(pairs: pd.DataFrame, labels: Mapping[str, str]) -> list[PairedDifference]:
    estimates = iterate_estimates(pairs.rename(columns={"difference": "value"}))
    return [
        PairedDifference(
            metric=pair["metric"],
            first_label=labels[pair["a"]],
            second_label=labels[pair["b"]],
            estimate=estimate,
            p_value=pair["p_holm"],
        )
        for pair, estimate in zip(pairs.to_dict("records"), estimates, strict=True)
    ]


def _get_ranking_value(row: LeaderboardRow, metric: str) -> float:
    """Return a sort key that is lowest for the best value."""
    value = row.get_estimate(metric).value
    if math.isnan(value):
        return math.inf
    return -value if get_result_metric(metric).higher_is_better else value


def _is_at_chance(metric: str, estimate: Estimate) -> bool:
    """Return whether the worse end of the interval, or the value if it has none, is no better than chance."""
    if get_result_metric(metric).higher_is_better:
        return (estimate.ci_low if estimate.has_interval else estimate.value) <= estimate.chance
    return (estimate.ci_high if estimate.has_interval else estimate.value) >= estimate.chance


def _format_inline_title(metric: str) -> str:
    """Return the metric's title for use inside a sentence: "pixel AUROC", but "AUROC"."""
    title = get_result_metric(metric).title
    return title[0].lower() + title[1:] if title[:2].istitle() else title
