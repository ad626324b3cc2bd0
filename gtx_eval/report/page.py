"""The report's HTML page. It embeds its figures, and requests nothing from the network."""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from gtx_eval.plots.colors import assign_colors
from gtx_eval.report.estimates import format_interval, format_metric_value, format_number
from gtx_eval.report.examples import group_examples
from gtx_eval.report.figure_store import FigureStore
from gtx_eval.report.figures import plot_method_curves, plot_overview, plot_ranking
from gtx_eval.report.leaderboard import Leaderboard
from gtx_eval.report.notes import list_failures, list_notes
from gtx_eval.report.overview import build_overview
from gtx_eval.report.shift_comparison import ShiftComparison, describe_intervals, get_column_heading, list_algorithms
from gtx_eval.report.shift_figures import plot_algorithm_maps, plot_distributions
from gtx_eval.results import Record, ShiftRecord, get_result_metric
from gtx_eval.results.settings import to_options

_ENVIRONMENT = Environment(
    loader=PackageLoader("gtx_eval.report"), autoescape=True, undefined=StrictUndefined, extensions=["jinja2.ext.do"]
)
# The functions that the templates apply as filters, under their own names.
_ENVIRONMENT.filters |= {
    function.__name__: function
    for function in (
        describe_intervals,
        format_interval,
        format_metric_value,
        format_number,
        get_column_heading,
        get_result_metric,
        group_examples,
        list_algorithms,
        plot_algorithm_maps,
        plot_distributions,
        plot_method_curves,
        plot_overview,
        plot_ranking,
        to_options,
    )
}


def render_page(
    records: Mapping[str, Record],
    leaderboards: Sequence[Leaderboard],
    shift_comparisons: Sequence[ShiftComparison],
    *,
    saves_pdf: bool,
) -> tuple[str, Mapping[str, bytes]]:
    """Render the leaderboards, the shift comparisons, and the provenance of `records`, which is by run name.

    Returns:
        The page, and with `saves_pdf` the content of each figure's file by its relative path.
    """
    figure_store = FigureStore(saves_pdf=saves_pdf)
    page = _ENVIRONMENT.get_template("report.html").render(
        records=records,
        shift_records={name: record for name, record in records.items() if isinstance(record, ShiftRecord)},
        notes=list_notes(records),
        failures=list_failures(records),
        leaderboards=leaderboards,
        overview=build_overview(leaderboards),
        shift_comparisons=shift_comparisons,
        colors=assign_colors(row.name for leaderboard in leaderboards for row in leaderboard.rows),
        figure_store=figure_store,
    )
    return page, figure_store.pdf_files
