"""The leaderboard's HTML page. It is one file, and requests nothing from the network."""

from collections import defaultdict

from jinja2 import Environment, PackageLoader, StrictUndefined

from gtx_eval.report.estimates import format_interval, format_metric_value, format_number
from gtx_eval.report.suite.board import SORTED_METRICS, SuiteBoard
from gtx_eval.report.suite.cost_plot import make_cost_plot
from gtx_eval.report.suite.tables import describe_scope, format_rank_interval
from gtx_eval.suites.aggregation import RESAMPLE_COUNT
from hub_datasets.catalog import get_config

GENERATOR_TAG = '<meta name="generator" content="gtx leaderboard">'

_ENVIRONMENT = Environment(
    loader=PackageLoader("gtx_eval.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    function.__name__: function
    for function in (format_interval, format_metric_value, format_number, format_rank_interval, make_cost_plot)
}
_ENVIRONMENT.globals |= {"describe_scope": describe_scope, "get_config": get_config}


def render_page(board: SuiteBoard) -> str:
    """Render every table of a leaderboard, with the paired score differences that its script shows."""
    entry_indices = {entry.name: index for index, entry in enumerate(board.entries)}
    differences: dict[str, dict[str, list[str | bool]]] = defaultdict(dict)
    for (scope, a, b), estimate in board.score_differences.items():
        texts = [f"{estimate.value:+z.3f}", format_interval(estimate)]
        differences[scope][f"{entry_indices[a]} {entry_indices[b]}"] = [*texts, bool(estimate.excludes_zero)]
    return _ENVIRONMENT.get_template("suite.html").render(
        board=board,
        generator_tag=GENERATOR_TAG,
        entry_indices=entry_indices,
        differences=differences,
        sorted_metrics=SORTED_METRICS,
        resample_count=RESAMPLE_COUNT,
    )
