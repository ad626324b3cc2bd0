"""Users' methods: a function `(model, inputs, target)`, or a class of Captum or pytorch-grad-cam."""

import functools
import inspect
import operator
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
lazy import captum.attr

from gtx_eval.explain.padding import crop_padding
from gtx_eval.explain.problem import Problem
from gtx_eval.explain.submodules import find_layer
from gtx_eval.explain.user_arguments import ARGUMENT_FACTORIES
lazy from hub_datasets.errors import InvalidInputError

type _Keywords = dict[str, Any]

# The first parameter of a Captum class that wraps another explainer instead of a model, as `NoiseTunnel` does.
_INNER_METHOD_PARAMETER = "attribution_method"
_DEFAULT_INNER_METHOD = "Saliency"


def _get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _takes_any_keyword(function: Callable[..., object]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in _get_parameters(function).values())


def _split_partial(method: Callable[..., object]) -> tuple[Any, _Keywords]:
    """Separate a `functools.partial` into a callable and the keywords that it binds."""
    if not isinstance(method, functools.partial):
        return method, {}
    return functools.partial(method.func, *method.args) if method.args else method.func, dict(method.keywords)


def _get_attribute_function(function: Callable[..., object]) -> Callable[..., object] | None:
    """Return `attribute` if `function`, which may be a `functools.partial`, has Captum's interface."""
    return getattr(getattr(function, "func", function), "attribute", None)


def _find_inner_method(name: object) -> Any:
    inner_method = getattr(captum.attr, name, None) if isinstance(name, str) else name
    if not isinstance(inner_method, type) or _get_attribute_function(inner_method) is None:
        raise InvalidInputError(f"`{_INNER_METHOD_PARAMETER}` must name a class of captum.attr, got {name!r}.")
    return inner_method


def validate_user_method(method: Callable[..., object]) -> None:
    """Raise `InvalidInputError` if `method` is a `functools.partial` that binds a keyword which it cannot take."""
    function, keywords = _split_partial(method)
    if not keywords:
        return
    receivers = [function]
    if attribute_function := _get_attribute_function(function):
        receivers.append(attribute_function)
    if _is_cam_class(function):
        receivers.append(function.__call__)
    if any(map(_takes_any_keyword, receivers)):
        return
    names = [name for receiver in receivers for name in _get_parameters(receiver) if name != "self"]
    if unknown := [name for name in keywords if name not in names]:
        method_name = getattr(function, "__name__", "the method")
        raise InvalidInputError(f"{method_name} takes only {', '.join(names)}, got {unknown[0]!r}.")


def declares_forward_args(method: Callable[..., object]) -> bool:
    """Return whether `method` opts in to padded batches, by a parameter `forward_args`."""
    function, _ = _split_partial(method)
    return "forward_args" in _get_parameters(_get_attribute_function(function) or function)


def _complete_keywords(function: Callable[..., object], problem: Problem, bound: _Keywords) -> _Keywords:
    """Add the arguments that `function` declares to the `bound` ones, and replace the names of layers by modules."""
    keywords = dict(bound)
    if "layer" in bound:
        keywords["layer"] = _resolve_layers(problem.model, bound["layer"])
    if "target_layers" in bound:
        layers = bound["target_layers"]
        keywords["target_layers"] = _resolve_layers(problem.model, [layers] if isinstance(layers, str) else layers)
    for name, parameter in _get_parameters(function).items():
        if name in ARGUMENT_FACTORIES and name not in bound:
            value = ARGUMENT_FACTORIES[name](problem)
            if value is not None:
                keywords[name] = value
            elif parameter.default is parameter.empty:
                raise InvalidInputError(f"The method needs a `{name}`, but this {problem.modality} model has none.")
    return keywords


def _resolve_layers(model: nn.Module, layers: object) -> object:
    if isinstance(layers, list | tuple):
        return [_resolve_layers(model, layer) for layer in layers]
    return find_layer(model, layers) if isinstance(layers, str) else layers


def _create_explainer(explainer_class: Any, problem: Problem, keywords: _Keywords) -> tuple[Any, _Keywords]:
    """Return an instance of a Captum class, and the keywords of its `attribute`."""
    constructor_parameters = _get_parameters(explainer_class)
    attribute_parameters = _get_parameters(getattr(explainer_class, "func", explainer_class).attribute)
    if next(iter(constructor_parameters), None) == _INNER_METHOD_PARAMETER:
        inner_keywords = dict(keywords)
        inner_class = _find_inner_method(inner_keywords.pop(_INNER_METHOD_PARAMETER, _DEFAULT_INNER_METHOD))
        inner_explainer, attribute_keywords = _create_explainer(inner_class, problem, inner_keywords)
        explainer = explainer_class(inner_explainer)
    else:
        attribute_keywords = {
            name: value
            for name, value in keywords.items()
            if name not in constructor_parameters
            and (name in attribute_parameters or not _takes_any_keyword(explainer_class))
        }
        constructor_keywords = {name: value for name, value in keywords.items() if name not in attribute_keywords}
        explainer = explainer_class(problem.model, **_complete_keywords(explainer_class, problem, constructor_keywords))
    return explainer, _complete_keywords(explainer.attribute, problem, attribute_keywords)


def _call_cam_class(cam_class: Any, problem: Problem, inputs: Tensor, keywords: _Keywords) -> object:
    """Call a class of pytorch-grad-cam. Keywords that its constructor does not declare go to the call."""
    parameters = _get_parameters(cam_class)
    constructor_keywords = {name: value for name, value in keywords.items() if name in parameters}
    call_keywords = {name: value for name, value in keywords.items() if name not in parameters}
    cam = cam_class(problem.model, **_complete_keywords(cam_class, problem, constructor_keywords))
    targets = [operator.itemgetter((..., target)) for target in problem.target.tolist()]
    try:
        return cam(inputs, targets, **call_keywords)
    finally:
        # Its context manager would do this too, but it also suppresses IndexError.
        cam.activations_and_grads.release()


def _is_cam_class(function: Callable[..., object]) -> bool:
    return isinstance(function, type) and hasattr(function, "get_cam_weights")


def _call_on_batch(method: Callable[..., object], problem: Problem) -> Tensor:
    function, keywords = _split_partial(method)
    inputs = problem.inputs.clone().requires_grad_()
    if _is_cam_class(function):
        result = _call_cam_class(function, problem, inputs, keywords)
    elif _get_attribute_function(function):
        explainer, attribute_keywords = _create_explainer(function, problem, keywords)
        result = explainer.attribute(inputs, target=problem.target, **attribute_keywords)
    else:
        result = function(problem.model, inputs, problem.target, **_complete_keywords(function, problem, keywords))
    if not hasattr(result, "shape"):
        raise InvalidInputError(f"The method must return a tensor or an array, got {type(result).__name__}.")
    return torch.as_tensor(result).detach()


def call_user_method(method: Callable[..., object], problem: Problem) -> Tensor:
    """Call `method` on a copy of the inputs, and convert its result to a tensor.

    A padded problem is passed in batches of `problem.batch_size` samples, each cropped to its longest sample.
    """
    if problem.valid_mask is None:
        return _call_on_batch(method, problem)
    results = []
    for batch in map(crop_padding, problem.iterate_batches()):
        result = _call_on_batch(method, batch)
        expected = tuple(batch.inputs.shape[:2])
        if result.shape[:2] != expected:
            raise InvalidInputError(f"The attribution's shape must start with {expected}, got {tuple(result.shape)}.")
        padding = result.new_zeros(len(result), problem.inputs.shape[1] - expected[1], *result.shape[2:])
        results.append(torch.cat([result, padding], dim=1))
    return torch.cat(results)
