"""A figure of several methods' attributions of one sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from matplotlib.figure import Figure

from gtx_eval.plots.fonts import apply_fonts
from gtx_eval.plots.plot_data import Coverage, PlotData, TokenizerOutput, TokenOffsets, read_attribution
from gtx_eval.plots.registry import get_modality_plot
from gtx_eval.plots.style import CHARACTER_WIDTH_INCHES, LINE_HEIGHT_INCHES, add_legend, use_style, wrap_label
lazy from hub_datasets.errors import InvalidInputError

_PADDING_INCHES = 0.15


def plot_comparison(
    modality: str,
    x: object,
    mask: object,
    attributions: Mapping[str, object],
    *,
    title: str | None = None,
    sign: Literal["abs", "positive", "raw"] = "abs",
    covers: Coverage = "full",
    feature_names: Sequence[str] | None = None,
    offsets: TokenOffsets | None = None,
    encoding: TokenizerOutput | None = None,
    prompt: str | None = None,
) -> Figure:
    """Draw several attribution maps of one sample side by side, each scaled to its own maximum.

    Args:
        modality: "series", "image", "text", "graph" or "grid".
        x: The input, as a dataset stores it. For a series, one row or an array of shape (time, sensors).
        mask: The sample's `explanation`, or None.
        attributions: The maps, by the title of their panel.
        title: The title of the figure.
        sign: See `plot_sample`.
        covers: See `plot_sample`.
        feature_names: See `plot_sample`.
        offsets: See `plot_sample`.
        encoding: See `plot_sample`.
        prompt: See `plot_sample`.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InvalidInputError: If `attributions` is not a mapping with at least one map, and in the cases of `plot_sample`.

    Example:
        >>> figure = plot_comparison("series", [0.1, 0.9], [False, True], {"grad": [0.2, 0.7], "mine": [0.0, 0.9]})
        >>> figure.savefig("methods.pdf")
    """
    modality_plot = get_modality_plot(modality)
    if not isinstance(attributions, Mapping) or not attributions:
        raise InvalidInputError("`attributions` must be a dict with at least one map, by the name of its method.")
    input_data = PlotData(
        x=x,
        mask=mask,
        attribution=None,
        covers=covers,
        feature_names=feature_names,
        offsets=offsets,
        encoding=encoding,
        prompt=prompt,
    )
    panels = [("Input", input_data)] if modality_plot.has_input_panel else []
    for name, attribution in attributions.items():
        panels.append((str(name), replace(input_data, attribution=read_attribution(attribution, sign))))
    row_count = math.ceil(len(panels) / modality_plot.column_count)
    column_count = math.ceil(len(panels) / row_count)

    with use_style():
        figure = Figure(layout="constrained")
        grid = figure.add_gridspec(row_count, column_count)
        title_line_count = 1
        for index, (name, data) in enumerate(panels):
            axes = figure.add_subplot(grid[index])
            width, height = modality_plot.draw_panel(axes, data)
            panel_title = wrap_label(name, int(width / CHARACTER_WIDTH_INCHES))
            axes.set_title(panel_title)
            title_line_count = max(title_line_count, panel_title.count("\n") + 1)
        row_inches = height + LINE_HEIGHT_INCHES * title_line_count + _PADDING_INCHES
        figure.set_size_inches(column_count * (width + _PADDING_INCHES), row_count * row_inches + 0.5)
        add_legend(figure, axes, None, has_mask=mask is not None)
        if title:
            figure.suptitle(title)
        return apply_fonts(figure)
