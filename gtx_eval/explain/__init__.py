"""Attribution methods and faithfulness metrics. Importing this package loads neither torch nor Captum."""

lazy from gtx_eval.explain.ablation import evaluate_coalitions
lazy from gtx_eval.explain.budget import AttributionBudget
lazy from gtx_eval.explain.built_in import BuiltInMethod, to_built_in_method
lazy from gtx_eval.explain.completeness import compute_output_change
lazy from gtx_eval.explain.dispatch import MethodChoice, attribute
lazy from gtx_eval.explain.explanation import Explanation
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from gtx_eval.explain.problem import Problem
lazy from gtx_eval.explain.registry import METHODS, Method
lazy from gtx_eval.explain.user_methods import validate_user_method

__all__ = [
    "METHODS",
    "AttributionBudget",
    "BuiltInMethod",
    "Explanation",
    "Method",
    "MethodChoice",
    "Problem",
    "attribute",
    "compute_output_change",
    "evaluate_coalitions",
    "to_built_in_method",
    "use_eval_mode",
    "validate_user_method",
]
