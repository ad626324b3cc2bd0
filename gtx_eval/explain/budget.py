"""Limits on the computation of an attribution method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AttributionBudget:
    """The number of model evaluations that a method may use for one sample.

    Attributes:
        steps: Gradient evaluations along the path from the baseline to the input.
        max_steps: Integrated gradients adds steps, up to this total, while its completeness error exceeds 5%.
        perturbations: The maximum number of model calls per feature group, for LIME and SHAP.
    """

    steps: int = 20
    max_steps: int = 20
    perturbations: int = 512
