"""Model specs for users' modules and builders."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.tasks.base import PreparedSplit, get_device
from gtx_eval.tasks.classifier import ClassLogits
from gtx_eval.tasks.support import ModelSpec
from hub_datasets.errors import InvalidInputError

type UserModel = nn.Module | Callable[..., nn.Module]
type BuilderArguments = Mapping[str, object]


def make_user_spec[SplitT: PreparedSplit](
    model: UserModel, template: ModelSpec[SplitT], get_arguments: Callable[[SplitT], BuilderArguments]
) -> ModelSpec[SplitT]:
    """Create the spec of a user's model for `gtx run`.

    Args:
        model: A module, which is taken as trained and gets series as they are stored, or a builder.
        template: Supplies the training and the evaluation.
        get_arguments: Returns the arguments that a builder may declare.
    """
    if isinstance(model, nn.Module):
        return make_trained_spec(template, lambda split: deepcopy(model))
    return replace(template, build=lambda split: _call_builder(model, get_arguments(split)))


def make_trained_spec[SplitT: PreparedSplit](
    template: ModelSpec[SplitT], build: Callable[[SplitT], nn.Module]
) -> ModelSpec[SplitT]:
    """Create the spec of a user's trained model, which gets series as `hub_datasets.load` returns them."""
    return replace(
        template,
        build=build,
        training_configs=None,
        configure_inputs=lambda input_config: replace(input_config, scaling="stored"),
    )


def build_trainable_model(model: UserModel, arguments: BuilderArguments) -> nn.Module:
    """Call a builder, or copy a module as the starting weights. A copy without trainable parameters is unfrozen."""
    if not isinstance(model, nn.Module):
        return _call_builder(model, arguments).float()
    module = deepcopy(model).float()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        module.requires_grad_(True)
    return module


@torch.no_grad()
def probe_output_shape(model: nn.Module, split: PreparedSplit) -> tuple[int, ...]:
    """Run an untrained model on one sample, and return its output's shape without the batch axis."""
    inputs = split.inputs(np.array([0])).to(get_device(model))
    outputs = model.eval()(inputs)
    model.train()
    if not isinstance(outputs, Tensor):
        raise InvalidInputError(f"model must return a tensor, got {type(outputs).__name__}")
    return tuple(outputs.shape[1:])


def ensure_class_logits(model: nn.Module, split: PreparedSplit) -> nn.Module:
    """Return a classifier with a logit for each class: `model`, or a wrapper if it has a single output."""
    n_classes = split.samples.n_classes
    shape = probe_output_shape(model, split)
    if shape == (n_classes,):
        return model
    if n_classes == 2 and shape in ((), (1,)):
        return ClassLogits(model)
    raise InvalidInputError(f"model must return {n_classes} logits for each sample, got shape {shape}")


def make_unknown_model_error(name: str, choices: Iterable[str]) -> InvalidInputError:
    """Create the error for a model name that is none of `choices`."""
    return InvalidInputError(f"unknown model {name!r} for this data: use {', '.join(choices)} or package.module:name")


def _call_builder(builder: Callable[..., object], arguments: BuilderArguments) -> nn.Module:
    """Call `builder` with those of `arguments` that it declares."""
    parameters = inspect.signature(builder, annotation_format=Format.FORWARDREF).parameters
    try:
        model = builder(**{name: value for name, value in arguments.items() if name in parameters})
    except TypeError as error:
        raise InvalidInputError(f"{error}; a builder may declare {', '.join(arguments)}") from error
    if not isinstance(model, nn.Module):
        raise InvalidInputError(f"the model's builder returned {type(model).__name__}, not a torch module")
    return model
