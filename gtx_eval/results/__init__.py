"""The results of runs: typed records, their files, and their comparison. Nothing here needs torch."""

from gtx_eval.results.comparison import compute_comparison_key
from gtx_eval.results.files import write_report_files
from gtx_eval.results.io import read_record
from gtx_eval.results.metrics import RESULT_METRICS, MetricGroup, ResultMetric, get_result_metric
from gtx_eval.results.records import MEAN_DOMAIN, MODEL_ROW, Record, RunRecord, ShiftRecord

__all__ = [
    "MEAN_DOMAIN",
    "MODEL_ROW",
    "RESULT_METRICS",
    "MetricGroup",
    "Record",
    "ResultMetric",
    "RunRecord",
    "ShiftRecord",
    "compute_comparison_key",
    "get_result_metric",
    "read_record",
    "write_report_files",
]
