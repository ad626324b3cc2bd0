"""The cost of an attribution method, in passes through its model."""

from collections.abc import Callable

lazy from torch import Tensor, nn

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor
from gtx_eval.explain.faithfulness.arguments import expand_target
lazy from gtx_eval.explain.call_counting import count_model_calls
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from gtx_eval.explain.problem import Problem


def model_calls(
    explain: Callable[[nn.Module, Tensor, Tensor], object], model: nn.Module, inputs: Tensor, target: Tensor | int
) -> float:
    """Count the forward and backward passes that a method makes for each sample.

    Args:
        explain: The method, a function `(model, inputs, target)`.
        model: The model that it explains.
        inputs: A batch of samples.
        target: The index of the explained output, for all samples or for each.

    Returns:
        The mean over the samples. A batch of n inputs counts as n passes.

    Raises:
        InvalidInputError: If `inputs` is empty or not finite.

    Example:
        >>> import torch
        >>> model_calls(lambda model, inputs, target: model(inputs), torch.nn.Linear(3, 2), torch.ones(5, 3), 0)
        1.0
    """
    require_torch("model_calls")
    inputs = to_finite_tensor(inputs, "`inputs`")
    targets = expand_target(target, inputs)
    problem = Problem(
        modality="",
        model=model,
        inputs=inputs,
        target=targets,
        baselines=inputs,
        feature_mask=inputs,
        window=(),
        batch_size=len(inputs),
        train=lambda: (inputs, targets),
    )
    with use_eval_mode(model), count_model_calls(problem) as (counted_problem, counter):
        explain(counted_problem.model, inputs.clone().requires_grad_(inputs.is_floating_point()), targets)
    return counter.count / len(inputs)
