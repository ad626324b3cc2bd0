import io
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from gtx_eval.plots.colors import assign_colors
from gtx_eval.report.figures import plot_method_curves, plot_overview, plot_ranking
from gtx_eval.report.leaderboard import build_leaderboards
from gtx_eval.report.overview import build_overview
from gtx_eval.results.io import format_csv
from tests.gtx_eval.report.records import RUN_RECORD, rename_method, replace_dataset, set_values


@pytest.fixture(scope="module")
def overview():
    other_record = rename_method(set_values(RUN_RECORD, "grad", f1=0.9, unconverged_fraction=0.5), "intg", "=mine")
    records = {"first": RUN_RECORD, "second": replace_dataset(other_record, name="other", digest="other")}
    return build_overview(build_leaderboards(records))


def test_build_overview_returns_none_for_one_leaderboard():
    assert build_overview(build_leaderboards({"run": RUN_RECORD})) is None


def test_build_table_has_row_for_each_method_and_column_for_each_dataset(overview):
    table = overview.build_table()
    assert table.section_titles == {1: "F1", 7: "AP"}
    assert table.rows[0] == ["Method", "plant, lr", "other, lr"]
    assert [[row[0], row[1][:5], row[2][:5]] for row in table.rows[1:7]] == [
        ["grad (not always converged)", "0.500", "0.900"],
        ["intg", "0.545", "-"],
        ["=mine", "-", "0.545"],
        ["random (baseline)", "0.600", "0.600"],
        ["deviation (baseline)", "0.706", "0.706"],
        ["chance", "0.500", "0.500"],
    ]
    assert [cell.endswith("*") for cell in table.rows[1]] == [False, False, True]


def test_build_data_frame_holds_unrounded_results_and_no_formula(overview):
    table = pd.read_csv(io.BytesIO(format_csv(overview.build_data_frame()))).set_index(["metric", "method"])
    expected = RUN_RECORD.results.set_index(["metric", "method"]).loc["average_precision", "intg"]
    actual = table.loc["average_precision", "'=mine"][["other, lr", "other, lr: ci_low", "other, lr: ci_high"]]
    assert actual.tolist() == pytest.approx(expected[["value", "ci_low", "ci_high"]].tolist(), nan_ok=True)


def test_figures_draw_method_in_one_color(overview):
    colors = assign_colors(overview.method_names)
    leaderboard = overview.leaderboards[1]
    value = leaderboard.find_row("=mine").get_estimate("f1").value
    for figure, axis in ((plot_overview(overview, colors), 1), (plot_ranking(leaderboard, colors), 0)):
        (marker,) = (line for line in figure.axes[0].lines if line.get_color() == colors["=mine"])
        assert marker.get_xydata()[0, axis] == value
    legend = plot_method_curves(leaderboard, colors).legends[0]
    labels = [text.get_text() for text in legend.get_texts()]
    assert legend.legend_handles[labels.index("=mine")].get_color() == colors["=mine"]


def test_plot_overview_fits_legend_of_twenty_methods(overview):
    row = overview.leaderboards[0].rows[0]
    rows = [replace(row, name=f"package.module:explain(layer='encoder.stages.{index}')") for index in range(20)]
    overview = build_overview([replace(leaderboard, rows=rows) for leaderboard in overview.leaderboards])
    figure = plot_overview(overview, assign_colors(overview.method_names))
    FigureCanvasAgg(figure).draw()
    legend_box = figure.legends[0].get_window_extent()
    assert figure.bbox.x0 <= legend_box.x0 < legend_box.x1 <= figure.bbox.x1
    assert not legend_box.overlaps(figure.axes[-1].get_tightbbox())
