"""The plot of a grid patch: one panel for each of its first bands, and one for the attribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.panels import add_panels, draw_attribution_panel, finish_comparison_panel
from gtx_eval.plots.plot_data import PlotData
from gtx_eval.plots.style import add_legend, draw_mask_outline
from gtx_eval.scoring.inputs.arrays import to_array

_MAX_BAND_COUNT = 6
_BAND_COLORMAP = "cividis"


def _read_bands(data: PlotData) -> NDArray[np.floating]:
    patch = to_array(data.x)
    return patch.reshape(-1, *patch.shape[-2:])


def _pool_bands(attribution: NDArray[np.floating]) -> NDArray[np.floating]:
    return attribution.sum(axis=0) if attribution.ndim == 3 else attribution


def draw_grid(figure: Figure, data: PlotData) -> None:
    """Draw the bands and the attribution, which is summed over bands, and outline the mask in every panel."""
    bands = _read_bands(data)
    band_count, height, width = bands.shape
    mask = data.get_boolean_mask((height, width))

    titles = data.get_feature_names(band_count)[:_MAX_BAND_COUNT]
    if data.attribution is not None:
        titles.append("Attribution")
    panels = add_panels(figure, titles, height, width)
    for panel, band in zip(panels, bands[:_MAX_BAND_COUNT], strict=False):
        figure.colorbar(panel.imshow(band, cmap=_BAND_COLORMAP), ax=panel, fraction=0.04, pad=0.02)
    if data.attribution is not None:
        color_scale = draw_attribution_panel(panels[-1], bands[0], _pool_bands(data.attribution), data)
        add_legend(figure, panels[-1], color_scale, has_mask=mask is not None)
    if mask is not None:
        for panel in panels:
            draw_mask_outline(panel, mask)


def draw_grid_panel(panel: Axes, data: PlotData) -> tuple[float, float]:
    """Draw the attribution over the first band, or without one that band itself."""
    first_band = _read_bands(data)[0]
    if data.attribution is None:
        panel.imshow(first_band, cmap=_BAND_COLORMAP)
    else:
        draw_attribution_panel(panel, first_band, _pool_bands(data.attribution), data)
    height, width = first_band.shape
    return finish_comparison_panel(panel, data.get_boolean_mask((height, width)), height, width)
