"""The layout of the plot of score against cost, which the page draws as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from gtx_eval.report.suite.board import Ranking, Row
from gtx_eval.suites.aggregation import SCORE

_WIDTH = 440
_MIN_HEIGHT = 300
_LEFT = 42
_RIGHT = 290  # the labels are to the right of the axes
_TOP = 10
_BOTTOM_MARGIN = 40
_LINE_HEIGHT = 14
_CALL_TICKS = (0, 1, 10, 100, 1000, 10_000, 100_000)
_MAX_LABEL_LENGTH = 22


@dataclass(frozen=True, kw_only=True)
class PlotPoint:
    """One method, in the coordinates of the SVG. `y_low` and `y_high` are the ends of its score's interval."""

    row: Row
    label: str
    x: float
    y: float
    y_low: float
    y_high: float
    label_y: float


@dataclass(frozen=True, kw_only=True)
class CostPlot:
    """The size, the axes and the points of one plot. A tick is its label and its coordinate."""

    height: float
    bottom: float
    x_ticks: Sequence[tuple[str, float]]
    y_ticks: Sequence[tuple[str, float]]
    points: Sequence[PlotPoint]
    width: float = _WIDTH
    left: float = _LEFT
    right: float = _RIGHT
    top: float = _TOP


def make_cost_plot(ranking: Ranking) -> CostPlot | None:
    """Lay out the ranked methods whose cost is known, or return None if there is none."""
    rows = [row for row in ranking.rows if row.is_ranked and "model_calls" in row.estimates]
    if not rows:
        return None
    scores = [row.estimates[SCORE] for row in rows]
    score_range = np.array([[score.value, score.ci_low, score.ci_high] for score in scores])
    score_range = np.where(np.isnan(score_range), score_range[:, :1], score_range)
    calls = np.array([row.estimates["model_calls"].value for row in rows])
    height = max(_MIN_HEIGHT, _TOP + _LINE_HEIGHT * len(rows) + _BOTTOM_MARGIN)
    bottom = height - _BOTTOM_MARGIN

    lowest_score = np.clip(score_range.min(), -1, 0)
    score_ticks = np.arange(math.floor(10 * lowest_score), min(math.floor(10 * score_range.max()) + 1, 10) + 1) / 10
    call_limit = math.log1p(max(10, calls.max()))

    def scale_scores(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(values, score_ticks[[0, -1]], [bottom, _TOP])).round(1)

    def scale_calls(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(np.log1p(values), [0, call_limit], [_LEFT + 10, _RIGHT - 10])).round(1)

    y = scale_scores(score_range)
    # The label positions nearest to their points that keep their order and do not overlap.
    offsets = _LINE_HEIGHT * np.arange(len(rows))
    label_y = np.clip(isotonic_regression(y[:, 0] - offsets).x, _TOP, bottom - offsets[-1]) + offsets
    call_ticks = np.array([tick for tick in _CALL_TICKS if math.log1p(tick) <= call_limit])
    return CostPlot(
        height=height,
        bottom=bottom,
        x_ticks=list(zip([f"{tick:,}" for tick in call_ticks], scale_calls(call_ticks), strict=True)),
        y_ticks=list(zip([f"{tick:z.1f}" for tick in score_ticks], scale_scores(score_ticks), strict=True)),
        points=[
            PlotPoint(
                row=row,
                label=_shorten_name(row.entry.name),
                x=x,
                y=y[index, 0],
                y_low=y[index, 1],
                y_high=y[index, 2],
                label_y=round(label_y[index], 1),
            )
            for index, (row, x) in enumerate(zip(rows, scale_calls(calls), strict=True))
        ],
    )


def _shorten_name(name: str) -> str:
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"
