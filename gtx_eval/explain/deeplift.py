"""DeepLIFT with the rescale rule (Shrikumar et al., 2017)."""

import torch
from torch import Tensor

from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.completeness import compute_completeness_error
from gtx_eval.explain.deeplift_rules import MultiplierMode
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.inference import run_model, split_sample_indices
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.submodules import use_eager_transformers
lazy from hub_datasets.errors import InvalidInputError

# The error of completeness may be this fraction of the change in output, plus an allowance for rounding.
_COMPLETENESS_TOLERANCE = 0.01
_ROUNDING_TOLERANCE = 1e-4


def explain_with_deeplift(problem: Problem, budget: AttributionBudget) -> Explanation:
    """Propagate the difference from the baseline's output back to the input.

    Raises:
        InvalidInputError: The attributions do not sum to that difference, because an operation has no rule.
    """
    with use_eager_transformers(problem.model):
        results = [_explain_batch(problem, indices) for indices in split_sample_indices(problem)]
    attributions, errors = map(torch.cat, zip(*results, strict=True))
    return Explanation(attributions, {"completeness_error": errors})


@torch.enable_grad()
def _explain_batch(problem: Problem, indices: Tensor) -> tuple[Tensor, Tensor]:
    baselines = problem.baselines[indices].detach().requires_grad_()
    inputs = problem.inputs[indices].detach().requires_grad_()
    with MultiplierMode() as mode:
        # The baseline's graph only marks the tensors that depend on it, so it need not save any.
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda _: baselines):
            baseline_outputs = run_model(problem, baselines, indices).detach()
        mode.is_recording = False
        outputs = run_model(problem, inputs, indices)
    (multipliers,) = torch.autograd.grad(outputs.sum(), inputs)
    attributions = multipliers * (inputs - baselines).detach()
    _check_completeness(attributions, outputs.detach(), baseline_outputs)
    return attributions, compute_completeness_error(attributions, outputs.detach() - baseline_outputs)


def _check_completeness(attributions: Tensor, outputs: Tensor, baseline_outputs: Tensor) -> None:
    totals = attributions.flatten(1).sum(1)
    changes = outputs - baseline_outputs
    magnitudes = outputs.abs() + baseline_outputs.abs() + attributions.flatten(1).norm(dim=1)
    is_complete = (totals - changes).abs() <= _COMPLETENESS_TOLERANCE * changes.abs() + _ROUNDING_TOLERANCE * magnitudes
    if not is_complete.all():
        index = int(is_complete.int().argmin())
        raise InvalidInputError(
            f"deeplift has no rule for an operation of this model: attributions sum to {totals[index]:.4g}, "
            f"but the output changes by {changes[index]:.4g}. Use intg."
        )
