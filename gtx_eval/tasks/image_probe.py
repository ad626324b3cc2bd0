"""Linear probing of an image classifier: its last linear layer is fitted, and all other weights stay as they are."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.tasks.base import get_device
from gtx_eval.tasks.image import ImageSplit, get_batch_size
from gtx_eval.tasks.linear_probe import fit_linear_head
from gtx_eval.tasks.sampling import split_into_batches
from hub_datasets.errors import InvalidInputError


@torch.no_grad()
def fit_probe(model: nn.Module, train: ImageSplit, validation: ImageSplit | None) -> None:
    """Fit the head of `model` in place, with one pass over each split."""
    head = _find_head(model, train)
    validation_data = None if validation is None else extract_features(model, head, validation)
    fitted = fit_linear_head(*extract_features(model, head, train), train.samples.n_classes, validation_data)
    # A single output `s` stands for the logits `(-s, s)`, and the fitted logits also sum to 0.
    head.weight.copy_(fitted.weight[-head.out_features :])
    head.bias.copy_(fitted.bias[-head.out_features :])


def _find_head(model: nn.Module, split: ImageSplit) -> nn.Linear:
    """Return the linear layer whose output the model returns."""
    calls: list[tuple[nn.Linear, Tensor]] = []
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, nn.Linear):
                hook = module.register_forward_hook(lambda layer, arguments, output: calls.append((layer, output)))
                stack.enter_context(hook)
        outputs = split.adapt_model(model).compute_outputs(np.array([0]))
    n_classes = split.samples.n_classes
    output_counts = (1, 2) if n_classes == 2 else (n_classes,)
    for layer, output in reversed(calls):
        if layer.bias is not None and layer.out_features in output_counts and output.flatten().equal(outputs.flatten()):
            return layer
    raise InvalidInputError(
        f"linear_probe (--linear-probe) needs a model that ends in an nn.Linear with a bias and {n_classes} outputs"
    )


def extract_features(model: nn.Module, head: nn.Linear, split: ImageSplit) -> tuple[Tensor, Tensor]:
    """Return the inputs of `head` for all samples, and their labels."""
    indices = np.arange(len(split.table))
    adapter = split.adapt_model(model)
    features: list[Tensor] = []
    # The copy frees the tensor that the input may be a view of, such as all of a transformer's tokens.
    with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].flatten(1).to("cpu", copy=True))):
        for batch in split_into_batches(indices, get_batch_size(get_device(model))):
            adapter.compute_outputs(batch)
    return torch.cat(features), split.get_training_targets(indices)
