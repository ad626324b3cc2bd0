"""The color of each attribution method."""

import itertools
from collections.abc import Iterable

CHANCE_COLOR = "0.35"
# A built-in method or baseline has the same color in every figure of every report.
BUILT_IN_COLORS = {
    "grad": "#1f77b4",
    "intg": "#ff7f0e",
    "lime": "#2ca02c",
    "shap": "#9467bd",
    "gradient_shap": "#17becf",
    "grad_cam": "#e377c2",
    "contrast": "#d62728",
    "input_x_gradient": "#bcbd22",
    "smoothgrad": "#9ecae1",
    "occlusion": "#006d5b",
    "deeplift": "#fdbf6f",
    "layer_cam": "#7b1f6e",
    "rise": "#98df8a",
    "attention_rollout": "#c5b0d5",
    "attention_gradient": "#393b9f",
    "context_cite": "#ff9896",
    "learned_mask": "#637939",
    "random": "#b5b5b5",
    "deviation": "#8c564b",
    "recent_deviation": "#c9a27c",
    "patch_distance": "#54708a",
    "center": "#8c6d31",
    "overlap": "#a55f6f",
    "predicted_span": "#7f9f97",
}
_OTHER_COLORS = ("#000000", "#f000c8", "#00c878", "#e6c200", "#5a00ff", "#7f0000")


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    """Return a color for each method name. Colors repeat only beyond 30 names."""
    colors = {name: BUILT_IN_COLORS.get(name) for name in names}
    unused_colors = [color for name, color in BUILT_IN_COLORS.items() if name not in colors]
    other_colors = itertools.cycle([*_OTHER_COLORS, *unused_colors])
    return {name: color or next(other_colors) for name, color in colors.items()}
