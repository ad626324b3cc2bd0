"""Loading the packaged `gtx_alignment` metric through evaluate."""

from pathlib import Path
from typing import Unpack

lazy import evaluate

lazy from gtx_eval.scoring.options import ScoreOptions

METRIC_DIR = Path(__file__).parents[1] / "gtx_alignment"


def load_metric(**options: Unpack[ScoreOptions]) -> evaluate.Metric:
    """Load `gtx_alignment` as `evaluate.load` does, from any directory and without the network.

    The keywords are the options of `score` that apply to all batches. Keywords of `evaluate.load`, such as
    `num_process`, are passed on to it.

    Returns:
        The metric, with `add`, `add_batch` and `compute`.

    Raises:
        ScoringError: An option is unknown or invalid.

    Example:
        >>> metric = gtx_eval.load_metric(metrics=["auroc"])
        >>> metric.compute(predictions=[[0.9, 0.1]], references=[[1, 0]])["auroc"]
        1.0
    """
    return evaluate.load(str(METRIC_DIR / "gtx_alignment.py"), **options)
