"""Controls: attributions that align with the ground truth without explaining the model."""

import torch
from torch import Tensor

from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.problem import Problem


def mark_predicted_span(problem: Problem, budget: AttributionBudget) -> Tensor:
    """Return 1 for the tokens of the predicted answer and 0 for the others, as (batch, tokens).

    The indices of the answer's first and last token are the last two forward arguments. Without forward arguments, they
    are the model's attributes `first` and `last`.
    """
    bounds = problem.forward_args[-2:] or (problem.model.first, problem.model.last)
    first, last = (torch.as_tensor(bound).cpu().reshape(-1, 1) for bound in bounds)
    positions = torch.arange(problem.inputs.shape[1])
    return ((first <= positions) & (positions <= last)).float()
