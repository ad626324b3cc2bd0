"""The entries of a suite's leaderboard, and the rows of each of its tables."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gtx_eval.report.convergence import MAX_UNCONVERGED_FRACTION
from gtx_eval.report.estimates import Estimate
from gtx_eval.suites.aggregation import OVERALL, RANK, SCORE, compute_standings
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.result_format import MethodDescription, SuiteResult
from gtx_eval.suites.result_store import read_reference_results
from hub_datasets.errors import InvalidInputError

SORTED_METRICS = (SCORE, "model_gain", "deletion_gap", "model_calls")

# On each task, the combined baseline is the first of these that applies. Their order is from the most specific.
COMBINED_BASELINE_NAME = "task_baseline"
COMBINED_BASELINE_PARTS = ("recent_deviation", "patch_distance", "center", "overlap", "deviation", "random")

_MAINTAINERS_METHODS = ("contrast",)
_LABELS_BY_KIND = {"baseline": "baseline", "maps": "alignment only"}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One method on the leaderboard.

    Attributes:
        name: Its name in the tables, which is unique.
        result: Its per-sample metrics.
        is_reference: Whether that result ships with the suite.
    """

    name: str
    result: SuiteResult
    is_reference: bool

    @property
    def method(self) -> MethodDescription:
        """What produced the result."""
        return self.result.method

    @property
    def labels(self) -> list[str]:
        """What a reader must know to compare it with the others."""
        labels = [_LABELS_BY_KIND[self.method.kind]] if self.method.kind in _LABELS_BY_KIND else []
        if self.method.kind == "built_in" and self.method.implementation in _MAINTAINERS_METHODS:
            labels.append("maintainers' own")
        return labels


@dataclass(frozen=True, kw_only=True)
class Row:
    """One entry in one table.

    Attributes:
        entry: The entry.
        labels: The entry's labels, and those that apply to this table's tasks.
        estimates: By metric, including "rank". Empty if the entry lacks one of the table's tasks.
        column_scores: The score in each of the table's `columns`.
        task_count: How many of the table's tasks the entry has.
        is_tied_with_next: Whether the paired interval of its lead over the next rank includes 0.
    """

    entry: Entry
    labels: Sequence[str]
    estimates: Mapping[str, Estimate]
    column_scores: Sequence[Estimate]
    task_count: int
    is_tied_with_next: bool

    def get_estimate(self, metric: str) -> Estimate:
        """Return a metric's estimate, which is NaN if the entry has none."""
        return self.estimates.get(metric, Estimate())

    @property
    def is_ranked(self) -> bool:
        """Whether the entry has every task of the table."""
        return RANK in self.estimates


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """One table.

    Attributes:
        scope: "overall", a modality, a type of task or a task.
        tasks: The tasks that it averages.
        columns: The narrower scopes whose scores it also shows.
        rows: The ranked entries from the best, and then those that have only some of the tasks.
    """

    scope: str
    tasks: Sequence[Task]
    columns: Sequence[str]
    rows: Sequence[Row]

    @property
    def is_task(self) -> bool:
        """Whether the scope is one task."""
        return self.scope == self.tasks[0].name


class SuiteBoard:
    """A suite's reference results and the submitted ones, on the same tasks.

    Args:
        suite: The suite.
        submitted: Further results, by the path of their file.
        task_names: Tasks or modalities. By default, the tasks that any submitted result has, or all without one.
    """

    def __init__(self, suite: Suite, submitted: Mapping[Path, SuiteResult], task_names: Sequence[str] = ()) -> None:
        self.suite = suite
        self.tasks = suite.select_tasks(task_names or [name for result in submitted.values() for name in result.tasks])
        references = read_reference_results(suite)
        self._baseline_names = _select_task_baselines(references)
        entries = _list_entries([*references, *_combine_baselines(references, self._baseline_names)], submitted)
        self.entries = [entry for entry in entries if self._count_tasks(entry, self.tasks)]
        if not self.entries:
            raise InvalidInputError(f"{suite.name} has no result on {', '.join(task.name for task in self.tasks)}")
        results = {entry.name: entry.result for entry in self.entries}
        self.standings = compute_standings(results, self.tasks, self._is_listed)
        self._estimates: dict[tuple[str, str], dict[str, Estimate]] = {}
        for name, scope, metric, value, ci_low, ci_high in self.standings.estimates.itertuples(index=False):
            self._estimates.setdefault((name, scope), {})[metric] = Estimate(value, ci_low=ci_low, ci_high=ci_high)
        score_pairs = self.standings.pairs[self.standings.pairs["metric"] == SCORE]
        self.score_differences = {
            (scope, a, b): Estimate(difference, ci_low=ci_low, ci_high=ci_high)
            for scope, _, a, b, difference, ci_low, ci_high in score_pairs.itertuples(index=False)
        }

    @property
    def is_partial(self) -> bool:
        """Whether the board has only some of the suite's tasks."""
        return len(self.tasks) < len(self.suite.tasks)

    @functools.cached_property
    def rankings(self) -> dict[str, Ranking]:
        """The table of each scope."""
        return {scope: self._make_ranking(scope, tasks) for scope, tasks in self.standings.scopes.items()}

    def _is_listed(self, name: str, tasks: Sequence[Task]) -> bool:
        """Leave out the combined baseline where it would repeat another row."""
        is_combined = name == COMBINED_BASELINE_NAME and bool(self._baseline_names)
        return not is_combined or len({self._baseline_names.get(task.name) for task in tasks}) > 1

    def _count_tasks(self, entry: Entry, tasks: Sequence[Task]) -> int:
        return sum(task.name in entry.result.tasks for task in tasks) if self._is_listed(entry.name, tasks) else 0

    def get_estimate(self, entry: Entry, scope: str, metric: str) -> Estimate:
        """Return an entry's estimate, which is NaN if it lacks one of the scope's tasks."""
        name = entry.name
        tasks = self.standings.scopes[scope]
        if not self._is_listed(name, tasks):
            name = self._baseline_names.get(tasks[0].name, name)
        return self._estimates.get((name, scope), {}).get(metric, Estimate())

    def _make_ranking(self, scope: str, tasks: Sequence[Task]) -> Ranking:
        columns = list(dict.fromkeys(task.modality if scope == OVERALL else task.name for task in tasks))
        if len(columns) == 1:
            columns = []

        def get_sort_key(entry: Entry) -> tuple[float, int, str]:
            rank = self.get_estimate(entry, scope, RANK).value
            return math.inf if math.isnan(rank) else rank, -self._count_tasks(entry, tasks), entry.name

        entries = sorted((entry for entry in self.entries if self._count_tasks(entry, tasks)), key=get_sort_key)
        rows = []
        for entry, next_entry in itertools.zip_longest(entries, entries[1:]):
            lead = self.score_differences.get((scope, entry.name, next_entry.name)) if next_entry else None
            row = Row(
                entry=entry,
                labels=[*entry.labels, *(["not converged"] if self._is_unconverged(entry, tasks) else [])],
                estimates=self._estimates.get((entry.name, scope), {}),
                column_scores=[self.get_estimate(entry, column, SCORE) for column in columns],
                task_count=self._count_tasks(entry, tasks),
                is_tied_with_next=lead is not None and not lead.excludes_zero,
            )
            rows.append(row)
        return Ranking(scope=scope, tasks=tasks, columns=columns, rows=rows)

    def _is_unconverged(self, entry: Entry, tasks: Sequence[Task]) -> bool:
        fractions = [self.get_estimate(entry, task.name, "unconverged_fraction").value for task in tasks]
        return any(fraction > MAX_UNCONVERGED_FRACTION for fraction in fractions)


def _select_task_baselines(references: Sequence[SuiteResult]) -> dict[str, str]:
    """Return the name of each task's most specific model-free baseline."""
    task_names = {result.method.name: result.tasks.keys() for result in references}
    return {task_name: name for name in reversed(COMBINED_BASELINE_PARTS) for task_name in task_names.get(name, ())}


def _combine_baselines(references: Sequence[SuiteResult], baseline_names: Mapping[str, str]) -> list[SuiteResult]:
    """Join the tasks' baselines in one result, since each strong one has too few tasks for an overall rank."""
    results = {result.method.name: result for result in references}
    tables = {task_name: results[name].tasks[task_name] for task_name, name in baseline_names.items()}
    method = MethodDescription(name=COMBINED_BASELINE_NAME, kind="baseline")
    return [replace(references[0], method=method, tasks=tables)] if tables else []


def _list_entries(references: Sequence[SuiteResult], submitted: Mapping[Path, SuiteResult]) -> list[Entry]:
    """Name the results. A submitted result never takes the name of a reference result."""
    entries = {
        result.method.name: Entry(name=result.method.name, result=result, is_reference=True) for result in references
    }
    reference_names = set(entries)
    paths_by_name: dict[str, Path] = {}
    for path, result in submitted.items():
        name = result.method.name
        if name in reference_names:
            name = f"{name} (submitted)"
        if name in paths_by_name:
            raise InvalidInputError(f"{paths_by_name[name]} and {path} both have the method {name!r}: pass only one")
        paths_by_name[name] = path
        entries[name] = Entry(name=name, result=result, is_reference=False)
    return list(entries.values())
