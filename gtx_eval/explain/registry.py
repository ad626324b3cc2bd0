"""The registry of built-in attribution methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate

from torch import Tensor

from gtx_eval.explain.attention import explain_with_attention_gradient, explain_with_attention_rollout
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.class_activation import explain_with_grad_cam, explain_with_layer_cam
from gtx_eval.explain.contrast import explain_with_contrast
from gtx_eval.explain.controls import mark_predicted_span
from gtx_eval.explain.deeplift import explain_with_deeplift
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.gradients import (
    explain_with_gradient,
    explain_with_gradient_shap,
    explain_with_input_x_gradient,
    explain_with_smoothgrad,
)
from gtx_eval.explain.integrated_gradients import explain_with_integrated_gradients
from gtx_eval.explain.learned_mask import explain_with_learned_mask
from gtx_eval.explain.perturbation import explain_with_occlusion, explain_with_rise
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.surrogates import explain_with_context_cite, explain_with_kernel_shap, explain_with_lime
lazy from hub_datasets import Config


@dataclass(frozen=True, kw_only=True)
class Method:
    """A built-in attribution method.

    Attributes:
        explain: Computes the attributions. Call it through `gtx_eval.explain.attribute`.
        budget_fields: The fields of `AttributionBudget` that it reads, which enter the cache key.
        arguments: What a `BuiltInMethod` may set besides `budget_fields`. `baseline` changes the problem, and
            `explain` receives the others as keywords.
        required_modality_or_task: The only modality or task that it applies to, if any.
        unsupported_modalities: Modalities that it does not apply to.
        requires_attention: Whether it applies only to a model with attention layers.
        is_additive: Whether the sign of an attribution says whether the feature supports the target class.
        is_model_free: Whether it is a control, which results list with the model-free methods.
        is_stochastic: Whether it draws random numbers, which it must take from `Problem.make_generators`.
        reports_completeness: Whether its explanations include the `completeness_error` diagnostic.
        supports_forward_args: Whether `explain` passes `Problem.forward_args` to the model and is unaffected by
            padding. Otherwise it receives the samples of such a batch one at a time, without padding.
        default_modalities: The modalities for which it is a default method, or None for all that it applies to.
        slow_modalities: Modalities whose quick preset omits it from the default methods.
    """

    explain: Callable[Concatenate[Problem, AttributionBudget, ...], Tensor | Explanation]
    budget_fields: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    required_modality_or_task: str | None = None
    unsupported_modalities: tuple[str, ...] = ()
    requires_attention: bool = False
    is_additive: bool = False
    is_model_free: bool = False
    is_stochastic: bool = False
    reports_completeness: bool = False
    supports_forward_args: bool = False
    default_modalities: tuple[str, ...] | None = None
    slow_modalities: tuple[str, ...] = ()

    def applies_to(self, config: Config) -> bool:
        """Return whether this method can explain a model of this dataset config."""
        if config.modality in self.unsupported_modalities:
            return False
        return self.required_modality_or_task in (None, config.modality, config.task)

    def is_default(self, config: Config, preset: str) -> bool:
        """Return whether a run that names no method includes this one."""
        if self.default_modalities is not None and config.modality not in self.default_modalities:
            return False
        return self.applies_to(config) and not (preset == "quick" and config.modality in self.slow_modalities)


METHODS: dict[str, Method] = {
    "grad": Method(explain=explain_with_gradient, supports_forward_args=True),
    "intg": Method(
        explain=explain_with_integrated_gradients,
        budget_fields=("steps", "max_steps"),
        arguments=("baseline",),
        is_additive=True,
        reports_completeness=True,
        supports_forward_args=True,
    ),
    "lime": Method(
        explain=explain_with_lime,
        budget_fields=("perturbations",),
        arguments=("baseline",),
        is_additive=True,
        is_stochastic=True,
        slow_modalities=("series", "image", "text"),
    ),
    "shap": Method(
        explain=explain_with_kernel_shap,
        budget_fields=("perturbations",),
        arguments=("baseline",),
        is_additive=True,
        is_stochastic=True,
        slow_modalities=("series", "image", "text"),
    ),
    "gradient_shap": Method(
        explain=explain_with_gradient_shap,
        budget_fields=("steps",),
        arguments=("baseline", "noise"),
        is_additive=True,
        is_stochastic=True,
        supports_forward_args=True,
        slow_modalities=("text",),
    ),
    "grad_cam": Method(
        explain=explain_with_grad_cam,
        arguments=("layer",),
        required_modality_or_task="image",
        supports_forward_args=True,
    ),
    "contrast": Method(
        explain=explain_with_contrast,
        budget_fields=("steps",),
        unsupported_modalities=("grid",),
        # On graphs it is the positive part of `intg`.
        default_modalities=("series", "image", "text"),
    ),
    "input_x_gradient": Method(
        explain=explain_with_input_x_gradient,
        is_additive=True,
        supports_forward_args=True,
        slow_modalities=("image", "text"),
    ),
    "smoothgrad": Method(
        explain=explain_with_smoothgrad,
        budget_fields=("steps",),
        arguments=("noise",),
        is_stochastic=True,
        supports_forward_args=True,
        slow_modalities=("series", "image", "text", "graph"),
    ),
    "occlusion": Method(
        explain=explain_with_occlusion,
        arguments=("baseline",),
        is_additive=True,
        supports_forward_args=True,
        slow_modalities=("series", "image", "text"),
    ),
    # The methods from here to `learned_mask` suit only some models, or are slow, so they run only when they are named.
    "deeplift": Method(
        explain=explain_with_deeplift,
        arguments=("baseline",),
        is_additive=True,
        reports_completeness=True,
        supports_forward_args=True,
        default_modalities=(),
    ),
    "layer_cam": Method(
        explain=explain_with_layer_cam,
        arguments=("layer",),
        required_modality_or_task="image",
        supports_forward_args=True,
        default_modalities=(),
    ),
    "rise": Method(
        explain=explain_with_rise,
        arguments=("baseline", "masks", "cells"),
        required_modality_or_task="image",
        is_additive=True,
        is_stochastic=True,
        default_modalities=(),
    ),
    "attention_rollout": Method(
        explain=explain_with_attention_rollout,
        requires_attention=True,
        unsupported_modalities=("series", "graph", "grid"),
        supports_forward_args=True,
        default_modalities=(),
    ),
    "attention_gradient": Method(
        explain=explain_with_attention_gradient,
        requires_attention=True,
        unsupported_modalities=("series", "graph", "grid"),
        supports_forward_args=True,
        default_modalities=(),
    ),
    "context_cite": Method(
        explain=explain_with_context_cite,
        arguments=("baseline", "ablations", "penalty"),
        required_modality_or_task="text",
        is_additive=True,
        is_stochastic=True,
        default_modalities=(),
    ),
    "learned_mask": Method(
        explain=explain_with_learned_mask,
        arguments=("baseline", "iterations", "sparsity", "smoothness"),
        unsupported_modalities=("image", "text", "grid"),
        supports_forward_args=True,
        default_modalities=(),
    ),
    "predicted_span": Method(
        explain=mark_predicted_span,
        required_modality_or_task="answering",
        is_model_free=True,
        supports_forward_args=True,
    ),
}
