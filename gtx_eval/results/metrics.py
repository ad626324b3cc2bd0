"""The registry of the metrics in a run's tables, which both the jobs and the reports read.

The mask metrics are those of `gtx_eval.METRICS`. `bench/evaluation/` computes the others.
"""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from gtx_eval.scoring.metrics import METRICS


class MetricGroup(StrEnum):
    """What a metric is computed from."""

    PERFORMANCE = "performance"  # the model's outputs and the labels
    CONTROL = "control"  # the model, whatever the attribution method
    ALIGNMENT = "alignment"  # a method's attributions and the masks
    ATTRIBUTION = "attribution"  # a method's attributions and the model
    EXPLAINER = "explainer"  # a method, which it applies to inputs or weights of its own
    DIAGNOSTIC = "diagnostic"  # reported by the method itself, for each sample
    DERIVED = "derived"  # other rows of the table


@dataclass(frozen=True)
class ResultMetric:
    """One metric of results.csv.

    Attributes:
        title: The name that reports print.
        group: What it is computed from. Rows of PERFORMANCE and CONTROL have the method "model".
        higher_is_better: None for a number that is no measure of quality.
        value_range: The lowest and highest possible value, which bound its intervals.
        aggregation: How a diagnostic's per-sample values become one number.
    """

    title: str
    group: MetricGroup
    higher_is_better: bool | None = True
    value_range: tuple[float, float] = (0, 1)
    aggregation: Literal["mean", "median"] = "mean"


_UNBOUNDED = (0, math.inf)

# The suffix of a mask metric that is scored without the events whose marked sensors are all constant.
VARYING_SUFFIX = "_varying"

RESULT_METRICS = {
    "accuracy": ResultMetric("Accuracy", MetricGroup.PERFORMANCE),
    "detection_auroc": ResultMetric("AUROC", MetricGroup.PERFORMANCE),
    "pixel_auroc": ResultMetric("Pixel AUROC", MetricGroup.PERFORMANCE),
    "exact_match": ResultMetric("Exact match", MetricGroup.PERFORMANCE),
    "token_f1": ResultMetric("Token F1", MetricGroup.PERFORMANCE),
    "rmse": ResultMetric("RMSE", MetricGroup.PERFORMANCE, higher_is_better=False, value_range=_UNBOUNDED),
    "model_gain": ResultMetric("Model gain", MetricGroup.EXPLAINER, value_range=(-1, 1)),
    "deletion_gap": ResultMetric("Deletion gap", MetricGroup.ATTRIBUTION, value_range=(-math.inf, math.inf)),
    "comprehensiveness": ResultMetric("Comprehensiveness", MetricGroup.ATTRIBUTION, value_range=(-1, 1)),
    "sufficiency": ResultMetric("Sufficiency", MetricGroup.ATTRIBUTION, higher_is_better=False, value_range=(-1, 1)),
    "iauc": ResultMetric("iAUC", MetricGroup.ATTRIBUTION),
    "iauc_random": ResultMetric("Random iAUC", MetricGroup.CONTROL, higher_is_better=None),
    "dec": ResultMetric("DEC", MetricGroup.EXPLAINER, higher_is_better=False, value_range=(0, 2)),
    "dec_relative": ResultMetric("DEC / ERM", MetricGroup.DERIVED, higher_is_better=False, value_range=_UNBOUNDED),
    "sc": ResultMetric("SC", MetricGroup.CONTROL, value_range=(-1, 1)),
    "flat_maps": ResultMetric("Flat maps", MetricGroup.ATTRIBUTION, higher_is_better=False),
    "completeness_error": ResultMetric(
        "Completeness error",
        MetricGroup.DIAGNOSTIC,
        higher_is_better=False,
        value_range=_UNBOUNDED,
        aggregation="median",
    ),
    "convergence_error": ResultMetric(
        "Convergence error",
        MetricGroup.DIAGNOSTIC,
        higher_is_better=False,
        value_range=_UNBOUNDED,
        aggregation="median",
    ),
    "unconverged_fraction": ResultMetric("Unconverged fraction", MetricGroup.DIAGNOSTIC, higher_is_better=False),
    "model_calls": ResultMetric("Model calls", MetricGroup.DIAGNOSTIC, higher_is_better=False, value_range=_UNBOUNDED),
}


def get_result_metric(name: str) -> ResultMetric:
    """Return the registry's entry for `name`, or the equivalent for one of the scorer's metrics."""
    if name in RESULT_METRICS:
        return RESULT_METRICS[name]
    if name.endswith(VARYING_SUFFIX):
        metric = get_result_metric(name.removesuffix(VARYING_SUFFIX))
        return replace(metric, title=f"{metric.title} (varying)")
    return ResultMetric(METRICS[name].title, MetricGroup.ALIGNMENT, METRICS[name].higher_is_better)
