import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from gtx_eval import score
from gtx_eval.explain import METHODS
from gtx_eval.plots import plot_comparison, plot_curves
from gtx_eval.plots.colors import BUILT_IN_COLORS, assign_colors
from gtx_eval.plots.registry import MODALITY_PLOTS
from gtx_eval.tasks import MODALITY_ADAPTERS
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.plots.test_samples import has_cyan_pixel, has_red_pixel, make_sample, render_figure


@pytest.mark.parametrize("modality", MODALITY_PLOTS)
def test_plot_comparison_draws_one_titled_panel_for_each_method(modality):
    x, mask, attribution, options = make_sample(modality)
    names = ["grad", r"$\broken{$"]
    figure = plot_comparison(modality, x, mask, dict.fromkeys(names, attribution), **options)
    assert [axes.get_title() for axes in figure.axes if axes.get_title() != "Input"] == names
    pixels = render_figure(figure)
    assert has_red_pixel(pixels)
    assert has_cyan_pixel(pixels)


@pytest.mark.parametrize("attributions", [{}, [[0.2, 0.7]]])
def test_plot_comparison_requires_named_maps(attributions):
    with pytest.raises(InvalidInputError, match="`attributions` must be a dict"):
        plot_comparison("series", [0.1, 0.9], None, attributions)


def test_built_in_colors_cover_every_method_and_baseline():
    supports = [adapter.benchmark for adapter in MODALITY_ADAPTERS.values() if adapter.benchmark]
    baselines = {name for support in supports for methods in support.model_free_methods.values() for name in methods}
    assert {*METHODS, *baselines} <= BUILT_IN_COLORS.keys()


def test_assign_colors_keeps_built_in_colors_and_distinguishes_thirty_methods():
    colors = assign_colors(["intg", *(f"user_{index}" for index in range(28)), "grad"])
    assert len(set(colors.values())) == 30
    assert colors["grad"] == assign_colors(["grad"])["grad"]


@pytest.mark.parametrize("name_length", [5, 40, 150])
def test_plot_curves_fits_legend_of_twenty_methods(name_length):
    scores = score([[0.9, 0.2, 0.4]], [[1, 0, 1]], curves=True, warn=False)
    figure = plot_curves({f"{index}".ljust(name_length, "x"): scores for index in range(20)})
    FigureCanvasAgg(figure).draw()
    legend_box = figure.legends[0].get_window_extent()
    assert figure.bbox.x0 <= legend_box.x0 < legend_box.x1 <= figure.bbox.x1
    assert not legend_box.overlaps(figure.axes[0].get_tightbbox())
    assert figure.axes[0].bbox.height > 2.5 * figure.dpi
