"""A suite's leaderboard as text tables and as CSV."""

from dataclasses import replace

from gtx_eval.report.estimates import Estimate, format_estimate, format_metric_value, format_number, iterate_estimates
from gtx_eval.report.suite.board import COMBINED_BASELINE_NAME, SORTED_METRICS, Ranking, Row, SuiteBoard
from gtx_eval.report.tables import TextTable
from gtx_eval.suites.aggregation import OVERALL, RANK, SCORE, compute_standings
from gtx_eval.suites.definition import count_groups
from gtx_eval.suites.result_format import SuiteResult

_INTERVAL_NOTE = "Brackets: 95% confidence intervals (cluster bootstrap)."


def format_rank_interval(rank: Estimate) -> str:
    """Format the 95% interval of a rank, such as "2-4"."""
    return f"{rank.ci_low:.0f}-{rank.ci_high:.0f}" if rank.has_interval else ""


def describe_scope(board: SuiteBoard, ranking: Ranking) -> str:
    """Return one sentence on the data behind a table."""
    tasks = ranking.tasks
    sample_count = sum(len(task.samples) for task in tasks)
    sizes = f"{sample_count:,} samples in {count_groups(tasks):,} independent groups"
    if ranking.is_task:
        return f"{tasks[0].model.description}; {sizes}."
    if ranking.scope == OVERALL and board.is_partial:
        names = ", ".join(task.name for task in tasks)
        return f"Only {len(tasks)} of the suite's {len(board.suite.tasks)} tasks ({names}); {sizes}."
    return f"{len(tasks)} {'task' if len(tasks) == 1 else 'tasks'}; {sizes}."


def make_text_table(board: SuiteBoard, ranking: Ranking) -> TextTable:
    """Create the table of one scope."""
    header = ["Method", "Rank", "Score", *ranking.columns, "Model gain", "Deletion gap", "Model calls"]
    # A reference method without an overall rank has its scores in the modalities' tables.
    rows = [row for row in ranking.rows if row.is_ranked or not row.entry.is_reference or ranking.scope != OVERALL]
    notes = [
        describe_scope(board, ranking),
        _INTERVAL_NOTE,
        "An = marks a method that cannot be told apart from the next rank.",
    ]
    if any(row.entry.name == COMBINED_BASELINE_NAME for row in rows):
        notes.append(f"{COMBINED_BASELINE_NAME} is each task's own model-free baseline.")
    if not all(row.is_ranked for row in rows):
        notes.append("A method without a rank lacks some of the tasks.")
    return TextTable(f"{board.suite.name}: {ranking.scope}", notes, [header, *map(_format_row, rows)])


def list_text_tables(board: SuiteBoard) -> list[TextTable]:
    """Create the overall table and each modality's, whose columns hold the score on each task."""
    scopes = [OVERALL, *dict.fromkeys(task.modality for task in board.tasks)]
    return [make_text_table(board, board.rankings[scope]) for scope in scopes]


def make_summary_table(board: SuiteBoard) -> TextTable:
    """Create the overall table without the modalities' columns, so that it fits a terminal."""
    ranking = board.rankings[OVERALL]
    rows = [replace(row, column_scores=()) for row in ranking.rows]
    return make_text_table(board, replace(ranking, columns=(), rows=rows))


def make_task_score_table(result: SuiteResult) -> TextTable:
    """Create the table of one method's metrics on each of its tasks."""
    tasks = result.suite.select_tasks(list(result.tasks))
    table = compute_standings({result.method.name: result}, tasks).estimates
    estimates = dict(zip(zip(table["task"], table["metric"], strict=True), iterate_estimates(table), strict=True))
    rows = [["Task", "Score", "Model gain", "Deletion gap", "Model calls"]]
    for scope in [*(task.name for task in tasks), OVERALL]:
        score, *others = (estimates.get((scope, metric), Estimate()) for metric in SORTED_METRICS)
        values = map(format_metric_value, (estimate.value for estimate in others), SORTED_METRICS[1:], strict=True)
        rows.append([scope, format_estimate(score), *values])
    note = f"{len(tasks)} of the suite's {len(result.suite.tasks)} tasks. {_INTERVAL_NOTE}"
    return TextTable(f"{result.method.name} on {result.suite.name}", [note], rows)


def _format_row(row: Row) -> list[str]:
    name = f"{row.entry.name} ({', '.join(row.labels)})" if row.labels else row.entry.name
    rank = row.get_estimate(RANK)
    rank_text = "-"
    if row.is_ranked:
        rank_text = f"{rank.value:.0f}{'=' if row.is_tied_with_next else ''}"
    if rank.has_interval:
        rank_text += f" [{format_rank_interval(rank)}]"
    return [
        name,
        rank_text,
        format_estimate(row.get_estimate(SCORE)),
        *(format_number(score.value) for score in row.column_scores),
        format_estimate(row.get_estimate("model_gain"), 2),
        format_number(row.get_estimate("deletion_gap").value),
        format_metric_value(row.get_estimate("model_calls").value, "model_calls"),
    ]
