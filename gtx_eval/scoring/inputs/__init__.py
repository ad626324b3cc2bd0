"""Conversion of the caller's attributions and masks to validated chunks of scores."""

lazy from gtx_eval.scoring.inputs.batch import as_one_sample

__all__ = ["as_one_sample"]
