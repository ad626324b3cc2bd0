"""Precision-recall and ROC curves, drawn from their points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from gtx_eval.plots.colors import CHANCE_COLOR
from gtx_eval.plots.fonts import apply_fonts
from gtx_eval.plots.style import add_legend_below, use_style

_AXIS_LIMITS = (-0.01, 1.01)


@dataclass(frozen=True, kw_only=True)
class CurvePoints:
    """The points of one result's two curves. `prevalence` is the precision at chance."""

    precision: Sequence[float]
    recall: Sequence[float]
    fpr: Sequence[float]
    tpr: Sequence[float]
    prevalence: float
    color: str


def plot_curve_points(curves: Mapping[str, CurvePoints]) -> Figure:
    """Draw the precision-recall and ROC curves of several results, by name, beside chance."""
    with use_style():
        figure = Figure((8, 3.9), layout="constrained")
        precision_axes, roc_axes = figure.subplots(1, 2)
        lines = []
        for points in curves.values():
            # The first precision extends back to a recall of 0.
            precision = [*points.precision[:1], *points.precision]
            recall = [0, *points.recall][: len(precision)]
            lines += precision_axes.step(recall, precision, where="pre", color=points.color)
            precision_axes.axhline(points.prevalence, color=CHANCE_COLOR, linestyle="--", linewidth=1)
            roc_axes.plot(points.fpr, points.tpr, color=points.color)
        lines += roc_axes.plot([0, 1], [0, 1], color=CHANCE_COLOR, linestyle="--", linewidth=1)
        precision_axes.set(title="Precision and recall", xlabel="recall", ylabel="precision")
        roc_axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
        for axes in (precision_axes, roc_axes):
            axes.set(xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS)
        add_legend_below(figure, lines, [*curves, "chance"])
        return apply_fonts(figure)
