"""Metrics that compare an attribution with its model's behaviour. They need no ground-truth mask."""

lazy from gtx_eval.explain.faithfulness.calls import model_calls
lazy from gtx_eval.explain.faithfulness.curves import compute_curve_area, insertion_curves
lazy from gtx_eval.explain.faithfulness.deletion import deletion_gap
lazy from gtx_eval.explain.faithfulness.erasure import comprehensiveness, sufficiency
lazy from gtx_eval.explain.faithfulness.insertion import iauc
lazy from gtx_eval.explain.faithfulness.randomization import randomize_weights
lazy from gtx_eval.explain.faithfulness.scientific_consistency import compute_cosine_similarity, sc

__all__ = [
    "comprehensiveness",
    "compute_cosine_similarity",
    "compute_curve_area",
    "deletion_gap",
    "iauc",
    "insertion_curves",
    "model_calls",
    "randomize_weights",
    "sc",
    "sufficiency",
]
