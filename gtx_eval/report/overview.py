"""The table of methods by dataset, which joins several leaderboards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from gtx_eval.report.estimates import Estimate, format_estimate, format_number
from gtx_eval.report.leaderboard import HEADLINE_METRICS, INTERVAL_DECIMALS, Leaderboard
from gtx_eval.report.tables import TextTable
from gtx_eval.results import get_result_metric

_CHANCE_LABEL = "chance"
_UNCONVERGED_MARK = "*"


@dataclass(frozen=True)
class Overview:
    """Leaderboards side by side. Their methods are matched by name."""

    leaderboards: Sequence[Leaderboard]

    @property
    def metrics(self) -> list[str]:
        """The headline metrics that at least one leaderboard has."""
        return [
            metric
            for metric in HEADLINE_METRICS
            if any(metric in leaderboard.headline_metrics for leaderboard in self.leaderboards)
        ]

    @property
    def method_names(self) -> list[str]:
        """The methods in the order of the runs, followed by the baselines."""
        rows = [row for leaderboard in self.leaderboards for row in leaderboard.rows]
        return list(dict.fromkeys(row.name for row in sorted(rows, key=lambda row: row.info.is_model_free)))

    def get_label(self, name: str) -> str:
        """Return the method's name, with a qualifier if it is a baseline or did not converge on some dataset."""
        rows = [row for leaderboard in self.leaderboards if (row := leaderboard.find_row(name))]
        if any(row.convergence.is_unconverged for row in rows):
            return f"{name} (not always converged)"
        return f"{name} (baseline)" if all(row.info.is_model_free for row in rows) else name

    def build_table(self) -> TextTable:
        """Tabulate a block of methods for each metric, with a column for each dataset and model."""
        table_rows = [["Method", *(leaderboard.title for leaderboard in self.leaderboards)]]
        section_titles = {}
        for metric in self.metrics:
            section_titles[len(table_rows)] = get_result_metric(metric).title
            for name in self.method_names:
                cells = [_format_cell(leaderboard, name, metric) for leaderboard in self.leaderboards]
                table_rows.append([self.get_label(name), *cells])
            chance_levels = [leaderboard.get_chance(metric) for leaderboard in self.leaderboards]
            table_rows.append([_CHANCE_LABEL, *map(format_number, chance_levels)])
        return TextTable("Methods by dataset", list(self._iterate_notes()), table_rows, section_titles)

    def build_data_frame(self) -> pd.DataFrame:
        """Return the table's numbers unrounded, with the bounds of each interval in columns of their own."""
        records = []
        for metric in self.metrics:
            for name in [*self.method_names, None]:
                record: dict[str, object] = {"metric": metric, "method": name or _CHANCE_LABEL}
                for leaderboard in self.leaderboards:
                    estimate = _get_estimate(leaderboard, name, metric)
                    record[leaderboard.title] = estimate.value
                    record[f"{leaderboard.title}: ci_low"] = estimate.ci_low
                    record[f"{leaderboard.title}: ci_high"] = estimate.ci_high
                records.append(record)
        return pd.DataFrame(records)

    def _iterate_notes(self) -> Iterator[str]:
        yield "Scores compare only within a column. Brackets: 95% confidence intervals (cluster bootstrap)."
        if titles := [leaderboard.title for leaderboard in self.leaderboards if leaderboard.is_model_at_chance]:
            yield f"The samples do not show that these models beat chance: {'; '.join(titles)}."
        if any(row.label != row.name for leaderboard in self.leaderboards for row in leaderboard.rows):
            yield f"{_UNCONVERGED_MARK} marks a sampling method that is not known to have converged."


def build_overview(leaderboards: Sequence[Leaderboard]) -> Overview | None:
    """Join the leaderboards that have results, or return None if there are fewer than two."""
    overview = Overview([leaderboard for leaderboard in leaderboards if leaderboard.rows])
    return overview if len(overview.leaderboards) > 1 and overview.metrics else None


def _get_estimate(leaderboard: Leaderboard, name: str | None, metric: str) -> Estimate:
    """Return a method's estimate, or the chance level if `name` is None."""
    if name is None:
        return Estimate(leaderboard.get_chance(metric))
    row = leaderboard.find_row(name)
    return row.get_estimate(metric) if row else Estimate()


def _format_cell(leaderboard: Leaderboard, name: str, metric: str) -> str:
    cell = format_estimate(_get_estimate(leaderboard, name, metric), INTERVAL_DECIMALS)
    row = leaderboard.find_row(name)
    return f"{cell}{_UNCONVERGED_MARK}" if row and row.label != row.name else cell
