"""The registry of each modality's plot."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gtx_eval.plots.graph import draw_graph, draw_graph_panel
from gtx_eval.plots.grid import draw_grid, draw_grid_panel
from gtx_eval.plots.image import draw_image, draw_image_panel
from gtx_eval.plots.plot_data import PlotData
from gtx_eval.plots.series import draw_series, draw_series_panel
from gtx_eval.plots.text import draw_text, draw_text_panel
lazy from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class ModalityPlot:
    """The plot of one modality.

    Attributes:
        draw: Sets the size of an empty figure, and draws a sample in it.
        draw_panel: Draws one attribution, or the input if there is none, as a panel of a comparison. Returns the
            width and height of the panel in inches.
        column_count: The number of panels in a row of a comparison.
        has_input_panel: Whether a comparison starts with a panel of the input, because attributions obscure it.
    """

    draw: Callable[[Figure, PlotData], None]
    draw_panel: Callable[[Axes, PlotData], tuple[float, float]]
    column_count: int
    has_input_panel: bool = True


MODALITY_PLOTS = {
    "series": ModalityPlot(draw=draw_series, draw_panel=draw_series_panel, column_count=4),
    "image": ModalityPlot(draw=draw_image, draw_panel=draw_image_panel, column_count=5),
    "text": ModalityPlot(draw=draw_text, draw_panel=draw_text_panel, column_count=1, has_input_panel=False),
    "graph": ModalityPlot(draw=draw_graph, draw_panel=draw_graph_panel, column_count=4, has_input_panel=False),
    "grid": ModalityPlot(draw=draw_grid, draw_panel=draw_grid_panel, column_count=5),
}


def get_modality_plot(modality: str) -> ModalityPlot:
    """Return the plot of `modality`, or raise `InvalidInputError` if it is unknown."""
    if modality not in MODALITY_PLOTS:
        raise InvalidInputError(f"`modality` must be one of {', '.join(MODALITY_PLOTS)}, got {modality!r}.")
    return MODALITY_PLOTS[modality]
