"""The plot of a series window: line plots of selected sensors above a heatmap of all sensors."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator
from numpy.typing import NDArray

from gtx_eval.plots.plot_data import PlotData, validate_shape
from gtx_eval.plots.style import MASK_COLOR, add_legend, draw_mask_outline, make_color_scale
from gtx_eval.scoring.inputs.arrays import to_array

_MAX_LINE_COUNT = 8
# Two lines are reserved for the highest-priority other sensors, which may be false positives.
_MAX_MARKED_LINE_COUNT = _MAX_LINE_COUNT - 2
_MAX_TICK_LABEL_COUNT = 45
_FIGURE_WIDTH_INCHES = 8
_PANEL_WIDTH_INCHES = 2.6


def _compute_ranges(readings: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute each sensor's maximum minus its minimum, ignoring NaN."""
    return np.asarray(np.fmax.reduce(readings) - np.fmin.reduce(readings))


def _scale_sensors(readings: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scale each sensor to [0, 1]. A constant sensor becomes 0.5."""
    ranges = _compute_ranges(readings)
    offsets = np.where(ranges > 0, readings - np.fmin.reduce(readings), 0.5)
    return np.asarray(offsets / np.where(ranges > 0, ranges, 1))


def _select_sensors(priorities: NDArray[np.floating], mask: NDArray[np.bool_]) -> list[int]:
    """Return the sorted indices of the sensors to draw as lines: marked ones first, then others, by priority."""
    order = np.argsort(-priorities, kind="stable")
    marked_sensors = order[mask[:, order].any(axis=0)][:_MAX_MARKED_LINE_COUNT]
    candidates = dict.fromkeys([*marked_sensors.tolist(), *order.tolist()])
    return sorted(list(candidates)[:_MAX_LINE_COUNT])


def _draw_lines(axes: Axes, readings: NDArray[np.float64], mask: NDArray[np.bool_], data: PlotData) -> None:
    if data.attribution is None:
        priorities: NDArray[np.floating] = _compute_ranges(readings)
        axes.set_title("Sensors that are marked or move most, each on its own scale")
    else:
        priorities = np.atleast_2d(data.attribution).max(axis=0)
        axes.set_title("Sensors that are marked or score highest, each on its own scale")
    sensors = _select_sensors(priorities, mask)
    scaled_readings = _scale_sensors(readings)
    for row, sensor in enumerate(sensors):
        axes.plot(row + 0.4 - 0.8 * scaled_readings[:, sensor], color="0.15", linewidth=0.9)
        marked_ranges = np.flatnonzero(np.diff(mask[:, sensor], prepend=False, append=False)).reshape(-1, 2)
        bars = [(start - 0.5, end - start) for start, end in marked_ranges.tolist()]
        axes.broken_barh(bars, (row - 0.46, 0.92), facecolor=(MASK_COLOR, 0.15), edgecolor=MASK_COLOR)
    sensor_names = data.get_feature_names(readings.shape[1])
    axes.set_yticks(range(len(sensors)), [sensor_names[sensor] for sensor in sensors])
    axes.set_ylim(len(sensors) - 0.4, -0.6)


def _draw_heatmap(
    axes: Axes, readings: NDArray[np.float64], mask: NDArray[np.bool_], data: PlotData
) -> ScalarMappable | None:
    """Draw the attribution and return its color scale. Without an attribution, draw the readings."""
    if data.attribution is None:
        color_scale = None
        values = readings if len(readings) == 1 else _scale_sensors(readings)
        axes.imshow(values.T, aspect="auto", cmap="Greys", interpolation="nearest")
    else:
        color_scale = make_color_scale(data.attribution)
        colors = color_scale.to_rgba(np.broadcast_to(data.attribution, readings.shape).T)
        axes.imshow(colors, aspect="auto", interpolation="nearest")
    draw_mask_outline(axes, mask.T)
    return color_scale


def _label_heatmap(axes: Axes, sensor_count: int, data: PlotData) -> None:
    sensor_names = data.get_feature_names(sensor_count)
    labeled_sensors = range(0, sensor_count, math.ceil(sensor_count / _MAX_TICK_LABEL_COUNT))
    axes.set_yticks(labeled_sensors, [sensor_names[sensor] for sensor in labeled_sensors], fontsize=6)
    axes.set_xlabel("time step")
    integer_locator = AutoLocator()
    integer_locator.set_params(integer=True, min_n_ticks=1, nbins="auto")
    axes.xaxis.set_major_locator(integer_locator)


def _read_window(data: PlotData) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the readings and the mask, both as (time, sensors)."""
    readings = np.atleast_2d(to_array(data.x)).astype(float)
    sensor_count = readings.shape[1]
    validate_shape("attribution", data.attribution, readings.shape, (sensor_count,))
    mask = data.get_boolean_mask(readings.shape, (sensor_count,))
    return readings, np.broadcast_to(False if mask is None else mask, readings.shape)


def _compute_heatmap_inches(sensor_count: int) -> float:
    return 0.8 + 0.085 * min(sensor_count, _MAX_TICK_LABEL_COUNT)


def draw_series(figure: Figure, data: PlotData) -> None:
    """Draw a window of shape (time, sensors). A single row has only the heatmap."""
    readings, cell_mask = _read_window(data)
    step_count, sensor_count = readings.shape
    heatmap_inches = _compute_heatmap_inches(sensor_count)
    if step_count == 1:
        figure.set_size_inches(_FIGURE_WIDTH_INCHES, 1 + heatmap_inches)
        heatmap_axes = figure.subplots()
    else:
        lines_inches = 0.38 * min(sensor_count, _MAX_LINE_COUNT)
        figure.set_size_inches(_FIGURE_WIDTH_INCHES, 1 + lines_inches + heatmap_inches)
        line_axes, heatmap_axes = figure.subplots(2, sharex=True, height_ratios=[lines_inches, heatmap_inches])
        _draw_lines(line_axes, readings, cell_mask, data)
    color_scale = _draw_heatmap(heatmap_axes, readings, cell_mask, data)
    heatmap_axes.set_title("All sensors" if color_scale is None else "Attribution")
    _label_heatmap(heatmap_axes, sensor_count, data)
    add_legend(figure, heatmap_axes, color_scale, has_mask=data.mask is not None)


def draw_series_panel(panel: Axes, data: PlotData) -> tuple[float, float]:
    """Draw the heatmap of the attribution, or without one that of the readings, which alone has labeled axes."""
    readings, cell_mask = _read_window(data)
    sensor_count = readings.shape[1]
    _draw_heatmap(panel, readings, cell_mask, data)
    if data.attribution is None:
        _label_heatmap(panel, sensor_count, data)
    else:
        panel.set(xticks=[], yticks=[])
    return _PANEL_WIDTH_INCHES, _compute_heatmap_inches(sensor_count)
