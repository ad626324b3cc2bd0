"""The plot of a graph: a node-link diagram with nodes colored by attribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.graph_layout import compute_graph_layout
from gtx_eval.plots.plot_data import PlotData, validate_shape
from gtx_eval.plots.style import MASK_COLOR, add_legend, make_color_scale
from gtx_eval.scoring.inputs.arrays import to_array
lazy from hub_datasets.errors import InvalidInputError

_MAX_NODE_COUNT = 1000
_MAX_LABELED_NODE_COUNT = 120
_MARGIN = 0.6  # In edge lengths.
_UNMARKED_COLOR = "0.5"
_FIGURE_BOUNDS_INCHES = (7, 6)
_PANEL_BOUNDS_INCHES = (2.8, 2.8)


def _read_graph(x: object) -> tuple[NDArray[np.floating], NDArray[np.integer]]:
    """Return the node features, and the edges as an array of shape (edge_count, 2)."""
    if not hasattr(x, "__getitem__"):
        raise InvalidInputError(f"`x` must have `node_features` and `edge_index`, got {type(x).__name__}.")
    node_features = to_array(x["node_features"])
    if not 0 < len(node_features) <= _MAX_NODE_COUNT:
        raise InvalidInputError(f"`x` must have 1 to {_MAX_NODE_COUNT:,} nodes, got {len(node_features):,}.")
    return node_features, to_array(x["edge_index"]).astype(int).reshape(2, -1).T


def _get_node_labels(data: PlotData, node_features: NDArray[np.floating]) -> list[str]:
    """Return each node's feature name if the features are named and one-hot, and otherwise its index."""
    is_nonzero = node_features != 0
    is_one_hot = node_features.ndim == 2 and (is_nonzero.sum(axis=1) == 1).all()
    if data.feature_names is None or not is_one_hot:
        return [str(index) for index in range(len(node_features))]
    feature_names = data.get_feature_names(node_features.shape[1])
    return [feature_names[index] for index in is_nonzero.argmax(axis=1)]


def _draw_diagram(
    axes: Axes, data: PlotData, bounds_inches: tuple[float, float]
) -> tuple[ScalarMappable | None, tuple[float, float]]:
    """Draw the graph within `bounds_inches`. Return the color scale, and the width and height that `axes` needs."""
    node_features, edges = _read_graph(data.x)
    node_count = len(node_features)
    validate_shape("attribution", data.attribution, (node_count,), node_features.shape)
    mask = data.get_boolean_mask((node_count,))
    is_marked_node = np.zeros(node_count, bool) if mask is None else mask
    is_marked_edge = is_marked_node[edges].all(axis=1)

    color_scale = None
    fill_colors = np.ones((node_count, 4))
    if data.attribution is not None:
        node_attributions = data.attribution.reshape(node_count, -1).sum(axis=1)
        color_scale = make_color_scale(node_attributions)
        fill_colors = color_scale.to_rgba(node_attributions)

    positions = compute_graph_layout(node_count, edges)
    width, height = np.ptp(positions, axis=0) + 2 * _MARGIN
    left, bottom = positions.min(axis=0) - _MARGIN
    edge_inches = min(0.6, bounds_inches[0] / width, bounds_inches[1] / height)
    axes.set_axis_off()
    axes.set(aspect="equal", xlim=(left, left + width), ylim=(bottom, bottom + height))
    edge_lines = LineCollection(
        list(positions[edges]),
        colors=np.where(is_marked_edge, MASK_COLOR, _UNMARKED_COLOR).tolist(),
        linewidths=np.where(is_marked_edge, 2.5, 1.2).tolist(),
        zorder=1,
    )
    axes.add_collection(edge_lines)
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        s=(36 * edge_inches) ** 2,
        c=fill_colors,
        edgecolors=np.where(is_marked_node, MASK_COLOR, _UNMARKED_COLOR).tolist(),
        linewidths=np.where(is_marked_node, 2.5, 0.8).tolist(),
    )
    if node_count <= _MAX_LABELED_NODE_COUNT:
        labels = _get_node_labels(data, node_features)
        for (x, y), label, fill_color in zip(positions, labels, fill_colors, strict=True):
            text_color = "white" if fill_color[:3].mean() < 0.45 else "black"
            axes.text(x, y, label, ha="center", va="center_baseline", color=text_color, fontsize=16 * edge_inches)
    return color_scale, (edge_inches * width, edge_inches * height)


def draw_graph(figure: Figure, data: PlotData) -> None:
    """Draw the nodes and edges, and outline the subgraph of the mask."""
    axes = figure.subplots()
    color_scale, (width, height) = _draw_diagram(axes, data, _FIGURE_BOUNDS_INCHES)
    figure.set_size_inches(max(4.5, width + 1.2), max(2.5, height + 0.9))
    add_legend(figure, axes, color_scale, has_mask=data.mask is not None)


def draw_graph_panel(panel: Axes, data: PlotData) -> tuple[float, float]:
    """Draw a smaller diagram, without a legend."""
    _, (_, height) = _draw_diagram(panel, data, _PANEL_BOUNDS_INCHES)
    return _PANEL_BOUNDS_INCHES[0], height
