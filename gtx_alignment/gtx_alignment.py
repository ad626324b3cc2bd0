"""The script that `evaluate.load` looks for. The metric is implemented in the package gtx-eval."""

try:  # Indented, because evaluate would parse a top-level import and advise `pip install gtx_eval`.
    from gtx_eval.evaluate_metric import GtxAlignment
except ImportError as error:
    raise ImportError("gtx_alignment needs the package gtx-eval: run `pip install .` in a clone of GTX") from error

__all__ = ["GtxAlignment"]
