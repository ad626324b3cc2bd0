"""The plot of an image: panels for the input, the mask and the attribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.panels import add_panels, draw_attribution_panel, finish_comparison_panel
from gtx_eval.plots.plot_data import PlotData
from gtx_eval.plots.style import MASK_COLOR, add_legend, draw_mask_outline
from gtx_eval.scoring.inputs.arrays import to_array
from gtx_eval.scoring.inputs.preprocessing import find_channel_axis

_MASK_OPACITY = 0.45


def _to_rgb_image(image: object) -> NDArray[np.uint8]:
    """Convert an image to (height, width, 3) bytes. Other dtypes, such as a normalized input, are min-max scaled."""
    pixels = to_array(image)
    if find_channel_axis(pixels[None], None) == 1:
        pixels = np.moveaxis(pixels, 0, -1)
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != np.uint8:
        pixels = (255 * Normalize()(pixels).data).astype(np.uint8)
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]


def _overlay_mask(pixels: NDArray[np.uint8], mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    mask_rgb = 255 * np.array(to_rgb(MASK_COLOR))
    blended = ((1 - _MASK_OPACITY) * pixels + _MASK_OPACITY * mask_rgb).astype(np.uint8)
    return np.where(mask[..., None], blended, pixels)


def _pool_channels(attribution: NDArray[np.floating]) -> NDArray[np.floating]:
    batch_channel_axis = find_channel_axis(attribution[None], None)
    return attribution if batch_channel_axis is None else attribution.sum(batch_channel_axis - 1)


def _read_mask(data: PlotData, height: int, width: int) -> NDArray[np.bool_] | None:
    mask = data.get_boolean_mask((height, width), (1, height, width), (height, width, 1))
    return None if mask is None else mask.reshape(height, width)


def draw_image(figure: Figure, data: PlotData) -> None:
    """Draw the image, and a panel each for the mask and the attribution if they are present."""
    pixels = _to_rgb_image(data.x)
    height, width = pixels.shape[:2]
    mask = _read_mask(data, height, width)

    titles = ["Input"]
    if mask is not None:
        titles.append("Mask")
    if data.attribution is not None:
        titles.append("Attribution")
    panels = add_panels(figure, titles, height, width)
    panels[0].imshow(pixels)
    if mask is not None:
        panels[1].imshow(_overlay_mask(pixels, mask))
        for panel in panels[1:]:
            draw_mask_outline(panel, mask)
    if data.attribution is not None:
        color_scale = draw_attribution_panel(panels[-1], pixels.mean(axis=2), _pool_channels(data.attribution), data)
        add_legend(figure, panels[-1], color_scale, has_mask=mask is not None)


def draw_image_panel(panel: Axes, data: PlotData) -> tuple[float, float]:
    """Draw the attribution over the image, or without one the image itself."""
    pixels = _to_rgb_image(data.x)
    height, width = pixels.shape[:2]
    if data.attribution is None:
        panel.imshow(pixels)
    else:
        draw_attribution_panel(panel, pixels.mean(axis=2), _pool_channels(data.attribution), data)
    return finish_comparison_panel(panel, _read_mask(data, height, width), height, width)
