"""Score feature attributions against ground-truth masks. Each name is imported on first use."""

lazy import gtx_eval.plots as plots
lazy from gtx_eval.attribution_files.readers import read_maps
lazy from gtx_eval.bench.api import run, shift
lazy from gtx_eval.bench.evaluation.model_gain import model_gain
lazy from gtx_eval.bench.stored_runs import Run, Shift, load_run, load_shift
lazy from gtx_eval.bench.suite.api import run_suite
lazy from gtx_eval.bench.suite.export import export_suite
lazy from gtx_eval.bench.suite.verification import verify_result
lazy from gtx_eval.explain.consistency import dec
lazy from gtx_eval.explain.contrast import Contrast
lazy from gtx_eval.explain.faithfulness import (
    comprehensiveness,
    deletion_gap,
    iauc,
    model_calls,
    randomize_weights,
    sc,
    sufficiency,
)
lazy from gtx_eval.metric_loading import METRIC_DIR, load_metric
lazy from gtx_eval.report.suite.api import write_leaderboard
lazy from gtx_eval.runtime import tune_process
lazy from gtx_eval.scoring.alignment import Alignment, score
lazy from gtx_eval.scoring.errors import ScoreWarning, ScoringError
lazy from gtx_eval.scoring.metrics import METRICS
lazy from gtx_eval.scoring.result import Scores
lazy from gtx_eval.scoring.statistics.comparison import compare
lazy from gtx_eval.suites.preparation import prepare_suite
lazy from gtx_eval.suites.registry import list_suites
lazy from gtx_eval.suites.result_format import read_result

__all__ = [
    "METRICS",
    "METRIC_DIR",
    "Alignment",
    "Contrast",
    "Run",
    "ScoreWarning",
    "Scores",
    "ScoringError",
    "Shift",
    "compare",
    "comprehensiveness",
    "dec",
    "deletion_gap",
    "export_suite",
    "iauc",
    "list_suites",
    "load_metric",
    "load_run",
    "load_shift",
    "model_calls",
    "model_gain",
    "plots",
    "prepare_suite",
    "randomize_weights",
    "read_maps",
    "read_result",
    "run",
    "run_suite",
    "sc",
    "score",
    "shift",
    "sufficiency",
    "tune_process",
    "verify_result",
    "write_leaderboard",
]
