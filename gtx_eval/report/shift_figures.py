"""The figures of a `gtx shift`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.style import draw_mask_outline, make_color_scale, use_style
from gtx_eval.report.shift_comparison import EstimateTable, get_column_heading, list_algorithms
from gtx_eval.results.records import ShiftExample

type _FloatArray = NDArray[np.floating]

_PRIMARY_COLOR = "#2b6cb0"
_SECONDARY_COLOR = "#a0aec0"
# The legend label, the color and the vertical offset of each distribution's markers.
_DISTRIBUTION_STYLES = {"id": ("in distribution", _SECONDARY_COLOR, -0.15), "ood": ("held out", _PRIMARY_COLOR, 0.15)}
_PANEL_INCHES = 1.9


@dataclass(frozen=True)
class _InputLayout:
    """How a model's input becomes an image. With `has_time_axis`, the mask and the maps are transposed to match."""

    to_image: Callable[[_FloatArray], _FloatArray]
    has_time_axis: bool = False


def _convert_photo(inputs: _FloatArray) -> _FloatArray:
    """Convert (channels, height, width) to (height, width, channels) in [0, 1]."""
    return np.asarray(Normalize()(np.moveaxis(inputs, 0, -1)))


def _convert_window(inputs: _FloatArray) -> _FloatArray:
    """Convert (time, sensors) to (sensors, time), with each sensor scaled to [0, 1]."""
    ranges = np.ptp(inputs, axis=0)
    scaled: _FloatArray = (inputs - inputs.min(axis=0)) / np.where(ranges > 0, ranges, 1)
    return scaled.T


def _select_first_channel(inputs: _FloatArray) -> _FloatArray:
    return inputs[0, :, :]


_INPUT_LAYOUTS = {
    "image": _InputLayout(_convert_photo),
    "series": _InputLayout(_convert_window, has_time_axis=True),
    "grid": _InputLayout(_select_first_channel),
}


def plot_distributions(estimates: EstimateTable) -> Figure:
    """Draw a panel for each metric, with every algorithm's result in distribution and on held-out samples."""
    algorithms = list_algorithms(estimates)
    with use_style():
        figure = Figure(figsize=(1 + 2.1 * len(estimates), 1.2 + 0.4 * len(algorithms)), layout="constrained")
        panels = figure.subplots(1, len(estimates), sharey=True, squeeze=False)[0]
        for axes, (metric, by_algorithm) in zip(panels, estimates.items(), strict=True):
            for distribution, (label, color, offset) in _DISTRIBUTION_STYLES.items():
                positions = [algorithms.index(algorithm) + offset for algorithm in by_algorithm]
                points = [by_distribution[distribution] for by_distribution in by_algorithm.values()]
                axes.hlines(
                    positions, [point.ci_low for point in points], [point.ci_high for point in points], color=color
                )
                axes.plot([point.value for point in points], positions, "o", color=color, label=label, clip_on=False)
            axes.set_title(get_column_heading(metric))
        panels[0].set(yticks=range(len(algorithms)), yticklabels=algorithms, ylim=(len(algorithms) - 0.5, -0.5))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        return figure


def plot_algorithm_maps(example: ShiftExample, method: str, modality: str) -> Figure:
    """Draw one sample, and its map by `method` under each algorithm. Each map has its own color scale."""
    layout = _INPUT_LAYOUTS[modality]
    image = layout.to_image(example.inputs)
    mask = example.mask
    attributions = example.attributions[method]
    if layout.has_time_axis:
        mask = None if mask is None else mask.T
        attributions = {algorithm: attribution.T for algorithm, attribution in attributions.items()}
    # The mask has the stored resolution, and the input and the maps are resized to it.
    height, width = image.shape[:2] if mask is None else mask.shape
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    aspect_ratio = 1.3 if layout.has_time_axis else min(max(height / width, 0.5), 1.5)

    panel_count = 1 + len(attributions)
    with use_style():
        figure = Figure(figsize=(_PANEL_INCHES * panel_count, _PANEL_INCHES * aspect_ratio + 0.3), layout="constrained")
        panels = figure.subplots(1, panel_count)
        panels[0].imshow(image, cmap="Greys", extent=extent, aspect="auto")
        for axes, attribution in zip(panels[1:], attributions.values(), strict=True):
            _draw_attribution(axes, attribution, image, extent)
        for axes, title in zip(panels, ["input", *attributions], strict=True):
            axes.set(title=title, xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color=_SECONDARY_COLOR)
            if mask is not None:
                draw_mask_outline(axes, mask)
        if layout.has_time_axis:
            panels[0].set(xlabel="time", ylabel="sensors")
        return figure


def _draw_attribution(
    axes: Axes, attribution: _FloatArray, image: _FloatArray, extent: tuple[float, float, float, float]
) -> None:
    """Draw a map, over a grayscale copy of `image` if that has color channels."""
    scale = make_color_scale(attribution)
    is_photo = image.ndim == 3
    if is_photo:
        axes.imshow(image.mean(axis=2), cmap="gray", extent=extent, aspect="auto")
    axes.imshow(
        attribution,
        cmap=scale.cmap,
        norm=Normalize(*scale.get_clim()),
        alpha=0.75 if is_photo else 1,
        interpolation="bilinear" if is_photo else "nearest",
        extent=extent,
        aspect="auto",
    )
