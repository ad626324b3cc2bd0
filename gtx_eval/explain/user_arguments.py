"""The arguments that a user's method receives if it declares them."""

from collections.abc import Callable

import torch
from torch import Tensor

from gtx_eval.explain.attention import Attentions, run_with_attentions
from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.explain.submodules import find_transformers, use_eager_transformers


def _copy_training_data(problem: Problem) -> TrainingData:
    """Copy the training inputs and labels to the device of `problem.inputs`."""
    inputs, labels = problem.train()
    device = problem.inputs.device
    labels = labels.to(device, copy=True)
    if isinstance(inputs, Tensor):
        return inputs.to(device, copy=True), labels
    return [sample.to(device, copy=True) for sample in inputs], labels


def _copy_valid_mask(problem: Problem) -> Tensor:
    if problem.valid_mask is None:
        return torch.ones(problem.inputs.shape[:2], dtype=torch.bool, device=problem.inputs.device)
    return problem.valid_mask.clone()


@torch.no_grad()
def _compute_attentions(problem: Problem) -> Attentions:
    if not find_transformers(problem.model):
        return Attentions()
    sample_indices = torch.arange(len(problem.inputs), device=problem.inputs.device)
    with use_eager_transformers(problem.model):
        return run_with_attentions(problem, problem.inputs, sample_indices)[1]


# A factory returns None if the model has no such value. Tensors are copied, because a method may modify them in place.
ARGUMENT_FACTORIES: dict[str, Callable[[Problem], object]] = {
    "baselines": lambda problem: problem.baselines.clone(),
    "feature_mask": lambda problem: problem.feature_mask.clone(),
    "layer": lambda problem: problem.layer,
    "target_layers": lambda problem: None if problem.layer is None else [problem.layer],
    "train": _copy_training_data,
    "modality": lambda problem: problem.modality,
    "sliding_window_shapes": lambda problem: problem.window,
    "strides": lambda problem: problem.window,
    "perturbations_per_eval": lambda problem: max(1, problem.batch_size // len(problem.inputs)),
    "nt_samples_batch_size": lambda problem: max(1, problem.batch_size // len(problem.inputs)),
    "internal_batch_size": lambda problem: max(problem.batch_size, len(problem.inputs)),
    "network": lambda problem: next(iter(find_transformers(problem.model)), None),
    "tokenizer": lambda problem: problem.tokenizer,
    "input_ids": lambda problem: None if problem.input_ids is None else problem.input_ids.clone(),
    "attention_mask": lambda problem: None if problem.input_ids is None else _copy_valid_mask(problem).long(),
    "attentions": lambda problem: tuple(_compute_attentions(problem).inputs) or None,
    "cross_attentions": lambda problem: tuple(_compute_attentions(problem).cross) or None,
    "forward_args": lambda problem: tuple(argument.clone() for argument in problem.forward_args),
    "valid_mask": _copy_valid_mask,
}
