"""The charts of leaderboards. `colors` maps each method's name to its color."""

from collections.abc import Mapping, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gtx_eval.plots.colors import CHANCE_COLOR
from gtx_eval.plots.curve_points import CurvePoints, plot_curve_points
from gtx_eval.plots.fonts import apply_fonts
from gtx_eval.plots.style import CHARACTER_WIDTH_INCHES, LINE_HEIGHT_INCHES, add_legend_below, use_style, wrap_label
from gtx_eval.report.leaderboard import Leaderboard, LeaderboardRow
from gtx_eval.report.overview import Overview
from gtx_eval.results import get_result_metric

type Colors = Mapping[str, str]

_MAX_LABEL_LENGTH = 45
_PANEL_WIDTH_INCHES = 2.2
_GROUP_WIDTH = 0.85
_MIN_GROUP_INCHES = 1.5
_INCHES_PER_METHOD = 0.16


def plot_ranking(leaderboard: Leaderboard, colors: Colors) -> Figure:
    """Draw a panel for each headline metric, with each method's value and interval beside chance."""
    rows = leaderboard.ranked_rows
    metrics = leaderboard.headline_metrics
    labels = [wrap_label(row.full_label, _MAX_LABEL_LENGTH) for row in rows]
    label_inches = CHARACTER_WIDTH_INCHES * min(_MAX_LABEL_LENGTH, max(map(len, labels)))
    row_inches = 0.07 + LINE_HEIGHT_INCHES * max(label.count("\n") + 1 for label in labels)
    with use_style():
        size = (label_inches + _PANEL_WIDTH_INCHES * max(2, len(metrics)), 0.8 + row_inches * len(rows))
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            for position, row in enumerate(rows):
                estimate = row.get_estimate(metric)
                axes.hlines(position, estimate.ci_low, estimate.ci_high, color=colors[row.name], linewidth=1.5)
                axes.add_line(_make_marker(row, colors, estimate.value, position))
            axes.axvline(leaderboard.get_chance(metric), color=CHANCE_COLOR, linestyle="--", linewidth=1, zorder=1)
            axes.autoscale_view()
            axes.set_title(get_result_metric(metric).title)
            axes.grid(axis="y", color="0.93")
            axes.set_axisbelow(True)
        panels[0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
        figure.supxlabel("Lines are 95% confidence intervals; the dashed line is chance.", fontsize="medium")
        return apply_fonts(figure)


def plot_method_curves(leaderboard: Leaderboard, colors: Colors) -> Figure:
    """Draw each method's precision-recall and ROC curve."""
    curves = {
        row.label: CurvePoints(
            precision=row.info.pr_curve["precision"],
            recall=row.info.pr_curve["recall"],
            fpr=row.info.roc_curve["fpr"],
            tpr=row.info.roc_curve["tpr"],
            prevalence=row.get_estimate("prevalence").value,
            color=colors[row.name],
        )
        for row in leaderboard.rows_with_curves
    }
    return plot_curve_points(curves)


def plot_overview(overview: Overview, colors: Colors) -> Figure:
    """Draw a panel for each metric, with a group of methods for each dataset and model."""
    leaderboards = overview.leaderboards
    # Each model has its own unit for the deletion gap, so that shares an axis only if nothing else is known.
    metrics = [metric for metric in overview.metrics if metric != "deletion_gap"] or overview.metrics
    group_inches = max(_MIN_GROUP_INCHES, _INCHES_PER_METHOD * max(len(entry.rows) for entry in leaderboards))
    with use_style():
        size = (max(8, 0.8 + group_inches * len(leaderboards)), 0.7 + 1.9 * len(metrics))
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(len(metrics), sharex=True, squeeze=False)[:, 0]
        handles: dict[str, Artist] = {}
        for axes, metric in zip(panels, metrics, strict=True):
            for center, leaderboard in enumerate(leaderboards):
                rows = [row for name in overview.method_names if (row := leaderboard.find_row(name))]
                handles |= _draw_group(axes, center, rows, metric, colors)
                left = center - _GROUP_WIDTH / 2
                chance = leaderboard.get_chance(metric)
                (chance_line,) = axes.plot([left, left + _GROUP_WIDTH], [chance] * 2, "--", color=CHANCE_COLOR, lw=1)
                axes.axvspan(center - 0.5, center + 0.5, color="0.96" if center % 2 else "white", zorder=0)
            axes.set(ylabel=get_result_metric(metric).title, xlim=(-0.5, len(leaderboards) - 0.5))
        title_length = int(group_inches / CHARACTER_WIDTH_INCHES)
        titles = [wrap_label(leaderboard.title, title_length) for leaderboard in leaderboards]
        panels[-1].set_xticks(range(len(leaderboards)), titles)
        add_legend_below(
            figure,
            [*(handles[name] for name in overview.method_names), chance_line],
            [*map(overview.get_label, overview.method_names), "chance"],
        )
        return apply_fonts(figure)


def _draw_group(
    axes: Axes, center: float, rows: Sequence[LeaderboardRow], metric: str, colors: Colors
) -> dict[str, Artist]:
    """Draw the value and the interval of each row around `center`. Return the markers by method name."""
    markers: dict[str, Artist] = {}
    for index, row in enumerate(rows):
        position = center + _GROUP_WIDTH * ((index + 0.5) / len(rows) - 0.5)
        estimate = row.get_estimate(metric)
        axes.vlines(position, estimate.ci_low, estimate.ci_high, color=colors[row.name], linewidth=1.5)
        markers[row.name] = axes.add_line(_make_marker(row, colors, position, estimate.value))
    return markers


def _make_marker(row: LeaderboardRow, colors: Colors, x: float, y: float) -> Line2D:
    """Create a disc for a method, or a square for a baseline."""
    return Line2D([x], [y], linestyle="none", marker="s" if row.info.is_model_free else "o", color=colors[row.name])
