"""Generate docs/results.md from the shipped reference results: `python -m benchmarks.results_page`."""

from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import gtx_eval
from gtx_eval.bench.suite.methods import applies_to
from gtx_eval.explain import METHODS
from gtx_eval.report.estimates import Estimate, format_estimate, format_number
from gtx_eval.report.suite.board import SuiteBoard
from gtx_eval.report.suite.tables import make_text_table
from gtx_eval.report.tables import format_markdown
from gtx_eval.suites.definition import count_groups

PAGE_PATH = Path(__file__).parents[1] / "docs/results.md"


def _format_ranking(board: SuiteBoard, scope: str) -> str:
    """Format the ranked rows of one table of the leaderboard, without its heading and its notes."""
    ranking = board.rankings[scope]
    ranked_rows = [row for row in ranking.rows if row.is_ranked]
    return format_markdown(make_text_table(board, replace(ranking, rows=ranked_rows))).split("\n\n", 2)[2].rstrip()


def _get_estimate(board: SuiteBoard, method: str, scope: str, metric: str) -> Estimate:
    (entry,) = (entry for entry in board.entries if entry.name == method)
    return board.get_estimate(entry, scope, metric)


def _format_score(board: SuiteBoard, method: str, scope: str) -> str:
    return format_estimate(_get_estimate(board, method, scope, "score"), 2)


def _format_miss_rate(board: SuiteBoard, method: str, scope: str) -> str:
    accuracy = _get_estimate(board, method, scope, "rank_accuracy")
    return f"{1 - accuracy.value:.0%} [{100 * (1 - accuracy.ci_high):.0f}, {100 * (1 - accuracy.ci_low):.0f}]"


def _compute_half_widths(board: SuiteBoard, scope: str) -> list[float]:
    scores = [row.estimates["score"] for row in board.rankings[scope].rows if row.is_ranked]
    return [score.value - score.ci_low for score in scores]


def _describe_missing_tasks(board: SuiteBoard, method: str) -> str:
    """Name the tasks that a method applies to and has no result on. A modality stands for all of its tasks."""
    finished_names = {name for entry in board.entries if entry.name == method for name in entry.result.tasks}
    applicable_tasks = [task for task in board.tasks if applies_to(method, task)]
    started_modalities = {task.modality for task in applicable_tasks if task.name in finished_names}
    names = [
        task.name if task.modality in started_modalities else task.modality
        for task in applicable_tasks
        if task.name not in finished_names
    ]
    return ", ".join(dict.fromkeys(names))


def render_results_page() -> str:
    """Return the page's Markdown."""
    suites = gtx_eval.list_suites()
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("results_page.md.jinja").render(
        full=SuiteBoard(suites["gtx-v1"], {}),
        mini=SuiteBoard(suites["gtx-v1-mini"], {}),
        compute_half_widths=_compute_half_widths,
        count_groups=count_groups,
        describe_missing_tasks=_describe_missing_tasks,
        method_names=METHODS,
        format_miss_rate=_format_miss_rate,
        format_number=format_number,
        format_ranking=_format_ranking,
        format_score=_format_score,
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_results_page(), "utf-8")
