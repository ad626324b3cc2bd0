"""Precision-recall and ROC curves of computed scores."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from gtx_eval.plots.colors import assign_colors
from gtx_eval.plots.curve_points import CurvePoints, plot_curve_points
from gtx_eval.scoring.result import Scores


def _get_curve_points(scores: Scores, color: str) -> CurvePoints:
    return CurvePoints(
        precision=scores.pr_curve["precision"],
        recall=scores.pr_curve["recall"],
        fpr=scores.roc_curve["fpr"],
        tpr=scores.roc_curve["tpr"],
        prevalence=scores.samples["n_marked"].sum() / max(1, scores.samples["n_features"].sum()),
        color=color,
    )


def plot_curves(results: Scores | Mapping[str, Scores]) -> Figure:
    """Draw precision-recall and ROC curves with their chance levels.

    Args:
        results: One result of `score(..., curves=True)`, or several by their name in the legend.

    Returns:
        A figure with two axes, which is not registered with pyplot.

    Raises:
        ValueError: If a result was computed without `curves=True`.

    Example:
        >>> scores = gtx_eval.score([[0.9, 0.2, 0.4]], [[1, 0, 1]], curves=True)
        >>> plot_curves({"gradient": scores}).savefig("curves.png")
    """
    scores_by_name = {"attribution": results} if isinstance(results, Scores) else results
    colors = assign_colors(scores_by_name)
    return plot_curve_points(
        {str(name): _get_curve_points(scores, colors[name]) for name, scores in scores_by_name.items()}
    )
