"""The entry point for built-in and users' attribution methods."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from gtx_eval.explain.batching import call_with_batch_size
from gtx_eval.explain.budget import AttributionBudget
from gtx_eval.explain.built_in import BuiltInMethod, to_built_in_method
from gtx_eval.explain.call_counting import CallCounter, count_model_calls
from gtx_eval.explain.completeness import compute_completeness_error, compute_output_change
from gtx_eval.explain.explanation import Explanation
from gtx_eval.explain.inference import use_eval_mode
from gtx_eval.explain.padding import extract_sample, restore_padding, zero_padding
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.registry import Method
from gtx_eval.explain.user_methods import call_user_method, declares_forward_args
lazy from hub_datasets.errors import InvalidInputError

type MethodChoice = str | BuiltInMethod | Callable[..., object]


def _wrap_user_method(function: Callable[..., object]) -> Method:
    def explain(problem: Problem, budget: AttributionBudget) -> torch.Tensor:
        return call_user_method(function, problem)

    return Method(explain=explain, supports_forward_args=declares_forward_args(function))


def _explain_batch(method: Method, problem: Problem, budget: AttributionBudget, counter: CallCounter) -> Explanation:
    previous_count = counter.count
    result = method.explain(problem, budget)
    explanation = result if isinstance(result, Explanation) else Explanation(result)
    attributions = explanation.attributions.detach()
    if attributions.shape[:1] != problem.inputs.shape[:1]:
        raise InvalidInputError(
            "The method must return one attribution per sample, "
            f"got shape {tuple(attributions.shape)} for inputs of shape {tuple(problem.inputs.shape)}."
        )
    # A method whose cost differs between the samples of a batch reports its own counts.
    mean_count = (counter.count - previous_count) / len(attributions)
    call_counts = torch.full((len(attributions),), mean_count, dtype=torch.float64)
    diagnostics = {"model_calls": call_counts, **explanation.diagnostics}
    return Explanation(zero_padding(attributions, problem.valid_mask), diagnostics)


def _concatenate_explanations(explanations: Sequence[Explanation]) -> Explanation:
    diagnostics = {
        name: torch.cat([explanation.diagnostics[name] for explanation in explanations])
        for name in explanations[0].diagnostics
    }
    return Explanation(torch.cat([explanation.attributions for explanation in explanations]), diagnostics)


def _explain_samples_separately(explain: Callable[[Problem], Explanation], problem: Problem) -> Explanation:
    explanations = [explain(extract_sample(problem, index)) for index in range(len(problem.inputs))]
    if problem.valid_mask is not None:
        explanations = [
            replace(explanation, attributions=restore_padding(explanation.attributions, is_valid))
            for explanation, is_valid in zip(explanations, problem.valid_mask, strict=True)
        ]
    return _concatenate_explanations(explanations)


def _explain_in_length_order(explain: Callable[[Problem], Explanation], problem: Problem) -> Explanation:
    """Sort a padded batch by length, so that the samples of one forward pass have little padding."""
    assert problem.valid_mask is not None
    order = problem.valid_mask.sum(1).argsort(stable=True).cpu()
    explanation = explain(problem.select_samples(order.tolist()))
    inverse = order.argsort()
    diagnostics = {name: values[inverse] for name, values in explanation.diagnostics.items()}
    return Explanation(explanation.attributions[inverse], diagnostics)


def _explain_problem(method: Method, budget: AttributionBudget, problem: Problem) -> Explanation:
    start_time = time.perf_counter()
    with count_model_calls(problem) as (counted_problem, counter):
        explain = functools.partial(_explain_batch, method, budget=budget, counter=counter)
        if not method.supports_forward_args and (problem.forward_args or problem.valid_mask is not None):
            explanation = _explain_samples_separately(explain, counted_problem)
        elif problem.valid_mask is not None:
            explanation = _explain_in_length_order(explain, counted_problem)
        else:
            explanation = explain(counted_problem)
    if problem.inputs.device.type != "cpu":
        # Accelerator kernels run asynchronously.
        torch.accelerator.synchronize(problem.inputs.device)
    seconds = time.perf_counter() - start_time

    diagnostics = dict(explanation.diagnostics)
    if method.reports_completeness and "completeness_error" not in diagnostics:
        output_change = compute_output_change(problem)
        diagnostics["completeness_error"] = compute_completeness_error(explanation.attributions, output_change)
    return Explanation(explanation.attributions, diagnostics, seconds)


def attribute(method: MethodChoice, problem: Problem, budget: AttributionBudget) -> Explanation:
    """Compute the attributions of `problem`, with its model in evaluation mode.

    Built-in methods draw each sample's random numbers from `problem.seeds`. Without those, and in users' methods, they
    come from the global generators, which this function never seeds.

    Args:
        method: A key of `METHODS`, a `BuiltInMethod`, a function `(model, inputs, target)` or a Captum class.
        problem: The model and the samples to explain.
        budget: Limits on the computation of a built-in method. The arguments of a `BuiltInMethod` take precedence.

    Returns:
        The detached attributions, which are 0 at padded positions, with the method's duration and diagnostics. Those
        always include `model_calls`.

    Raises:
        InvalidInputError: If `method` is an unknown name, does not apply to the model, or does not return one
            attribution per sample.

    Example:
        >>> explanation = attribute("intg", problem, AttributionBudget(steps=50, max_steps=200))
        >>> explanation.diagnostics["completeness_error"]
    """
    if built_in := to_built_in_method(method):
        resolved_method = built_in.bind_arguments()
        problem = built_in.configure_problem(problem)
        budget = built_in.configure_budget(budget)
    else:
        assert callable(method)
        resolved_method = _wrap_user_method(method)
    if resolved_method.is_stochastic:
        problem = replace(problem, seeds=problem.draw_seeds())
    with use_eval_mode(problem.model):
        return call_with_batch_size(functools.partial(_explain_problem, resolved_method, budget), problem)
