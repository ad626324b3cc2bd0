"""Comparisons of the training algorithms of a `gtx shift`, in distribution and on held-out samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from gtx_eval.report.convergence import Convergence
from gtx_eval.report.estimates import Estimate, format_estimate, format_number, iterate_estimates
from gtx_eval.report.notes import disambiguate_titles, list_data_qualifiers
from gtx_eval.report.tables import TextTable
from gtx_eval.results import MEAN_DOMAIN, MODEL_ROW, Record, ShiftRecord, get_result_metric
from gtx_eval.results.records import ShiftExample

# The metrics that a report shows, in the order of its columns.
_METRICS = (
    "accuracy",
    "detection_auroc",
    "rmse",
    "iauc",
    "iauc_random",
    "dec",
    "dec_relative",
    "sc",
    "f1",
    "average_precision",
    "pointing_game",
    "flat_maps",
)
_MAIN_METRICS = ("accuracy", "detection_auroc", "rmse", "iauc", "iauc_random", "dec", "sc", "f1")
# Beside the model's accuracy, "F1" and "AP" alone would read as its classification scores.
_COLUMN_HEADINGS = {"f1": "Mask F1", "average_precision": "Mask AP"}
_DISTRIBUTIONS = ("id", "ood", "gap")

type EstimateTable = Mapping[str, Mapping[str, Mapping[str, Estimate]]]  # by metric, algorithm and distribution


@dataclass(frozen=True, kw_only=True)
class ShiftComparison:
    """Every algorithm's results, for one attribution method and one held-out domain.

    Attributes:
        title: The config, the method and the held-out domain.
        run_name: The run's name.
        record: The run.
        method: The attribution method.
        held_out: The held-out domain, or `MEAN_DOMAIN`.
        is_overview: Whether it represents the method's results: it is the mean, or the only held-out domain.
        convergence: The method's largest diagnostics over the algorithms, domains and distributions.
        estimates: The results.
        differences: Each algorithm minus ERM, on the same samples.
    """

    title: str
    run_name: str
    record: ShiftRecord
    method: str
    held_out: str
    is_overview: bool
    convergence: Convergence
    estimates: EstimateTable
    differences: EstimateTable

    @property
    def main_estimates(self) -> EstimateTable:
        """The estimates of the main metrics, and of `flat_maps` if any map is flat."""
        metrics = list(_MAIN_METRICS)
        flat_fractions = self.estimates.get("flat_maps", {}).values()
        if any(estimate.value > 0 for by_distribution in flat_fractions for estimate in by_distribution.values()):
            metrics.append("flat_maps")
        return {metric: by_algorithm for metric, by_algorithm in self.estimates.items() if metric in metrics}

    @property
    def example(self) -> ShiftExample | None:
        """The held-out sample to draw, if the run stores one with this method's maps."""
        if self.held_out == MEAN_DOMAIN:
            return None
        example = self.record.held_out[self.held_out].example
        return example if example is not None and self.method in example.attributions else None

    def describe_convergence(self) -> list[str]:
        """Return a sentence with the diagnostics of a sampling method, or no sentence for another method."""
        if not self.convergence.is_measured:
            return []
        return [self.convergence.describe(f"{self.method}, at worst")]

    def build_held_out_table(self) -> TextTable:
        """Tabulate the held-out results, with a row for each algorithm and one for chance."""
        estimates = self.main_estimates
        rows = [["Algorithm", *map(get_column_heading, estimates)]]
        for algorithm in list_algorithms(estimates):
            cells = [
                format_estimate(by_algorithm[algorithm]["ood"]) if algorithm in by_algorithm else "-"
                for by_algorithm in estimates.values()
            ]
            rows.append([algorithm, *cells])
        rows.append(["chance", *(format_number(self.get_chance(metric)) for metric in estimates)])
        return TextTable(self.title, ["On held-out samples, with 95% intervals.", *self._list_caveats()], rows)

    def build_gap_table(self) -> TextTable:
        """Tabulate the results in distribution, on held-out samples, and their difference."""
        return self._build_distribution_table(
            f"{self.title}, in-distribution vs. held-out", interval_distributions=_DISTRIBUTIONS
        )

    def build_terminal_table(self) -> TextTable:
        """Return a narrower `build_gap_table`, in which only the held-out results have intervals."""
        return self._build_distribution_table(self.title, interval_distributions=("ood",))

    def get_chance(self, metric: str) -> float:
        """Return the chance level of `metric` on the held-out samples, which all algorithms share."""
        return next(iter(self.estimates[metric].values()))["ood"].chance

    def _list_caveats(self) -> list[str]:
        caveats = self.describe_convergence()
        if "mask_guided" in self.record.algorithms:
            caveats.append("mask_guided trains on the mask score, so compare it by held-out accuracy and iAUC.")
        return caveats

    def _build_distribution_table(self, title: str, interval_distributions: Collection[str]) -> TextTable:
        rows = [["Metric", "Algorithm", "In distribution", "Held out", "Gap"]]
        for metric, by_algorithm in self.main_estimates.items():
            for index, (algorithm, by_distribution) in enumerate(by_algorithm.items()):
                heading = get_column_heading(metric) if index == 0 else ""
                cells = [
                    format_estimate(estimate) if name in interval_distributions else format_number(estimate.value)
                    for name, estimate in by_distribution.items()
                ]
                rows.append([heading, algorithm, *cells])
        return TextTable(title, [describe_intervals(self.record), *self._list_caveats()], rows)


def build_shift_comparisons(records: Mapping[str, Record]) -> list[ShiftComparison]:
    """Return the comparisons of each shift run among `records`, by method and then by domain, with the mean first."""
    comparisons = []
    for run_name, record in records.items():
        if isinstance(record, ShiftRecord):
            domains = list(record.held_out)
            if len(domains) > 1:
                domains.insert(0, MEAN_DOMAIN)
            for method in record.methods:
                comparisons += [_build_comparison(run_name, record, method, domain) for domain in domains]
    titles = disambiguate_titles(
        [comparison.title for comparison in comparisons], [comparison.run_name for comparison in comparisons]
    )
    return [replace(comparison, title=title) for comparison, title in zip(comparisons, titles, strict=True)]


def get_column_heading(metric: str) -> str:
    """Return the heading of `metric` in a shift run's tables and figures."""
    return _COLUMN_HEADINGS.get(metric, get_result_metric(metric).title)


def list_algorithms(estimates: EstimateTable) -> list[str]:
    """List the algorithms that have an estimate of at least one metric."""
    return list(dict.fromkeys(algorithm for by_algorithm in estimates.values() for algorithm in by_algorithm))


def describe_intervals(record: ShiftRecord) -> str:
    """Return the sentences that define the intervals and the gap."""
    description = "Brackets: 95% confidence intervals, from a cluster bootstrap over groups"
    if record.settings.repeat_count > 1:
        description += f" and the variance of {record.settings.repeat_count} seeds"
    return f"{description}. The gap is in-distribution minus held-out."


def _build_comparison(run_name: str, record: ShiftRecord, method: str, held_out: str) -> ShiftComparison:
    is_mean = held_out == MEAN_DOMAIN
    convergence = _find_worst_convergence(record.results, method, held_out)
    data_title = " ".join([record.dataset.name, *list_data_qualifiers(record.dataset)])
    domain_title = f"mean over {len(record.held_out)} held-out domains" if is_mean else f"{held_out} held out"
    return ShiftComparison(
        title=f"{data_title}, {convergence.format_label(method)}: {domain_title}",
        run_name=run_name,
        record=record,
        method=method,
        held_out=held_out,
        is_overview=is_mean or len(record.held_out) == 1,
        convergence=convergence,
        estimates=_select_estimates(pd.concat([record.results, record.summary]), method, held_out),
        differences=_select_estimates(record.differences, method, held_out),
    )


def _select_estimates(table: pd.DataFrame, method: str, held_out: str) -> EstimateTable:
    """Return the estimates of `method` and of the models themselves. A distribution without a row is NaN."""
    rows = table[(table["held_out"] == held_out) & table["method"].isin([MODEL_ROW, method])]
    keys = zip(rows["metric"], rows["algorithm"], rows["distribution"], strict=True)
    estimates: dict[str, dict[str, dict[str, Estimate]]] = {}
    for (metric, algorithm, distribution), estimate in zip(keys, iterate_estimates(rows), strict=True):
        by_algorithm = estimates.setdefault(metric, {})
        by_distribution = by_algorithm.setdefault(algorithm, dict.fromkeys(_DISTRIBUTIONS, Estimate()))
        by_distribution[distribution] = estimate
    return {metric: estimates[metric] for metric in _METRICS if metric in estimates}


def _find_worst_convergence(results: pd.DataFrame, method: str, held_out: str) -> Convergence:
    """Return the largest diagnostics, so that a mean is labelled if one of its terms is."""
    rows = results[results["method"] == method]
    if held_out != MEAN_DOMAIN:
        rows = rows[rows["held_out"] == held_out]
    return Convergence(
        method=method,
        error=rows.loc[rows["metric"] == "convergence_error", "value"].max(),
        unconverged_fraction=rows.loc[rows["metric"] == "unconverged_fraction", "value"].max(),
    )
