"""The side-by-side panels of image and grid plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.plot_data import PlotData
from gtx_eval.plots.style import draw_mask_outline, make_color_scale
from gtx_eval.scoring.inputs.preprocessing import compute_covered_box
lazy from hub_datasets.errors import InvalidInputError

_PANEL_WIDTH_INCHES = 3.2
_COMPARISON_WIDTH_INCHES = 2.1


def _compute_aspect_ratio(height: int, width: int) -> float:
    return min(2, max(0.4, height / width))


def add_panels(figure: Figure, titles: list[str], height: int, width: int) -> list[Axes]:
    """Size `figure`, and add a row with one panel per title, for images of `height` by `width` pixels."""
    aspect_ratio = _compute_aspect_ratio(height, width)
    figure.set_size_inches(_PANEL_WIDTH_INCHES * len(titles) + 0.6, _PANEL_WIDTH_INCHES * aspect_ratio + 0.9)
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
        panel.set_axis_off()
    return panels


def draw_attribution_panel(
    panel: Axes, background: NDArray[np.floating], attribution: NDArray[np.floating], data: PlotData
) -> ScalarMappable:
    """Overlay the 2-D `attribution` on the region of the grayscale `background` that `data.covers` specifies."""
    if attribution.ndim != 2:
        raise InvalidInputError(
            f"`attribution` must have a height, a width and at most one channel axis, got shape {attribution.shape}."
        )
    covered_box = compute_covered_box(data.covers, attribution.shape, *background.shape)
    # Pixel centers have integer coordinates.
    left, top, right, bottom = (coordinate - 0.5 for coordinate in covered_box)
    color_scale = make_color_scale(attribution)
    panel.imshow(background, cmap="gray")
    panel.set_autoscale_on(False)
    panel.imshow(color_scale.to_rgba(attribution), alpha=0.85, extent=(left, right, bottom, top))
    return color_scale


def finish_comparison_panel(
    panel: Axes, mask: NDArray[np.bool_] | None, height: int, width: int
) -> tuple[float, float]:
    """Outline `mask` and hide the axes. Return the panel's width and height in inches."""
    panel.set_axis_off()
    if mask is not None:
        draw_mask_outline(panel, mask)
    return _COMPARISON_WIDTH_INCHES, _COMPARISON_WIDTH_INCHES * _compute_aspect_ratio(height, width)
