"""The style, color scale, mask outline and legend that all plots use."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

# Distinguishable from the attributions' reds with any common color vision deficiency.
MASK_COLOR = "#00a0c8"
# Upper bounds at the font size of `_STYLE`, for sizing a figure before it is drawn.
CHARACTER_WIDTH_INCHES = 0.075
LINE_HEIGHT_INCHES = 0.2
_LEGEND_HANDLE_INCHES = 0.6
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # Automatic positioning would measure every tick label again.
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def use_style() -> AbstractContextManager[None]:
    """Return a context manager that applies `_STYLE`, and restores matplotlib's settings on exit."""
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


def make_color_scale(attribution: NDArray[np.floating]) -> ScalarMappable:
    """Create a color scale from white at 0 to red at the maximum magnitude. Negative values are gray."""
    max_magnitude = float(np.abs(attribution[np.isfinite(attribution)]).max(initial=0)) or 1.0
    if (attribution < 0).any():
        return ScalarMappable(Normalize(-max_magnitude, max_magnitude), "RdGy_r")
    return ScalarMappable(Normalize(0, max_magnitude), "Reds")


def draw_mask_outline(axes: Axes, mask: NDArray[np.bool_]) -> None:
    """Draw the boundary of a 2-D `mask` on axes whose cell centers have integer coordinates."""
    segments = []
    for axis in (0, 1):
        starts = np.argwhere(np.diff(mask, axis=axis, prepend=False, append=False))[:, ::-1] - 0.5
        segments.append(np.stack([starts, starts + np.eye(2)[axis]], axis=1))
    boundary = LineCollection(list(np.concatenate(segments)), colors=MASK_COLOR, linewidths=1.3, capstyle="projecting")
    axes.add_collection(boundary, autolim=False)


def add_legend(figure: Figure, axes: Axes, color_scale: ScalarMappable | None, *, has_mask: bool) -> None:
    """Add a color bar beside `axes` if there is a `color_scale`, and a legend entry if there is a mask."""
    if color_scale is not None:
        figure.colorbar(color_scale, ax=axes, label="attribution", fraction=0.04, pad=0.02)
    if has_mask:
        handle = Patch(facecolor="none", edgecolor=MASK_COLOR, linewidth=1.5, label="ground truth")
        figure.legend(handles=[handle], loc="outside lower right", frameon=False)


def wrap_label(label: str, width: int) -> str:
    """Break `label` into lines of at most `width` characters."""
    return "\n".join(textwrap.wrap(label, width))


def add_legend_below(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend with as many columns as fit the width of `figure`, and make the figure taller by its height."""
    width, height = figure.get_size_inches()
    labels = [wrap_label(label, 60) for label in labels]
    longest_line = max(len(line) for label in labels for line in label.split("\n"))
    column_count = max(1, int(width / (_LEGEND_HANDLE_INCHES + CHARACTER_WIDTH_INCHES * longest_line)))
    line_count = math.ceil(len(labels) / column_count) + sum(label.count("\n") for label in labels)
    figure.set_size_inches(width, height + LINE_HEIGHT_INCHES * line_count)
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count, frameon=False)
