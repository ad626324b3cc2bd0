"""The explained output, training objective and evaluation of a classifier, for any modality."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.tasks.base import Indices, ModelAdapter, PreparedSplit, SampleSet, get_device
from gtx_eval.tasks.sampling import (
    group_indices_by_class,
    select_evenly_by_class,
    select_evenly_spaced,
    split_into_batches,
)
from gtx_eval.tasks.support import ModelPredictions, Objective, TrainingConfig
from hub_datasets.errors import InvalidInputError

_VALIDATION_BATCH_COUNT = 32


def to_two_class_logits(outputs: Tensor) -> Tensor:
    """Convert a single output `s`, the positive class's score, to the logits `(-s, s)`. Keep several as they are."""
    logits = outputs.reshape(len(outputs), -1)
    if logits.shape[1] == 1:
        return torch.cat([-logits, logits], dim=1)
    return logits


class ClassLogits(nn.Module):
    """A classifier with a logit for each class, even if `network` has a single output."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.training = network.training

    @property
    def layer(self) -> nn.Module | None:
        """The layer that `network` declares for Grad-CAM, if any."""
        return getattr(self.network, "layer", None)

    def forward(self, inputs: Tensor, *forward_args: Tensor) -> Tensor:
        return to_two_class_logits(self.network(inputs, *forward_args))


class CenteredLogits(ClassLogits):
    """Each logit minus the mean logit. Softmax ignores a common offset, so training leaves that offset arbitrary."""

    def forward(self, inputs: Tensor, *forward_args: Tensor) -> Tensor:
        logits = super().forward(inputs, *forward_args)
        return logits - logits.mean(1, keepdim=True)


def wrap_classifier(network: nn.Module, *, center_logits: bool) -> ClassLogits:
    """Return the module whose outputs an explainer attributes."""
    return CenteredLogits(network) if center_logits else ClassLogits(network)


def make_balanced_objective(
    model: nn.Module,
    train: PreparedSplit,
    validation: PreparedSplit,
    config: TrainingConfig,
    rng: np.random.Generator,
    *,
    augment: Callable[[Tensor], Tensor] | None = None,
) -> Objective:
    """Create a cross-entropy objective with class-balanced batches.

    The groups within a class are also sampled equally often; otherwise one long event would dominate its class.

    Args:
        model: The classifier to train.
        train: The training split.
        validation: The split that selects the checkpoint.
        config: Supplies the batch size.
        rng: Samples the batches.
        augment: Transforms the inputs of each training batch. Validation inputs are not transformed.

    Raises:
        InvalidInputError: `train` has only one class.
    """
    groups_by_class = [_split_by_group(train.samples, indices) for indices in group_indices_by_class(train.samples)]
    if len(groups_by_class) < 2:
        raise InvalidInputError("a supervised model needs two classes in the training split, which has one")
    if validation.table["y"].nunique() < 2:
        # A validation split with one class would select a checkpoint that always predicts that class.
        validation = train
    validation_indices = select_evenly_by_class(validation.samples, _VALIDATION_BATCH_COUNT * config.batch_size)
    validation_labels = validation.get_training_targets(validation_indices)

    def compute_training_loss() -> Tensor:
        indices = _sample_balanced_batch(groups_by_class, config.batch_size, rng)
        if augment is None:
            outputs = train.adapt_model(model).compute_outputs(indices)
        else:
            outputs = model(augment(train.inputs(indices)).to(get_device(model)))
        labels = train.get_training_targets(indices).to(outputs.device)
        return nn.functional.cross_entropy(to_two_class_logits(outputs), labels)

    def compute_validation_loss() -> float:
        logits = _predict_logits(validation.adapt_model(model), validation_indices, config.batch_size)
        class_weights = 1 / validation_labels.bincount(minlength=logits.shape[1]).clamp_min(1)
        return float(nn.functional.cross_entropy(logits, validation_labels, class_weights))

    return Objective(compute_training_loss, compute_validation_loss)


def predict_classes(
    model: nn.Module, split: PreparedSplit, sample_count: int, *, batch_size: int = 8, count_multiplier: int = 1
) -> list[ModelPredictions]:
    """Return the inputs of a classifier's AUROC for two classes, or of its accuracy for more.

    Args:
        model: The trained classifier.
        split: The split to evaluate on.
        sample_count: The requested number of samples, which applies to each class if there are two.
        batch_size: Samples per forward pass.
        count_multiplier: Multiplies `sample_count`, for modalities whose forward pass is cheap.
    """
    samples = split.samples
    adapter = split.adapt_model(model)
    max_count = count_multiplier * sample_count
    if samples.n_classes == 2:
        indices = select_evenly_by_class(samples, 2 * max_count)
        logits = _predict_logits(adapter, indices, batch_size)
        scores = (logits[:, 1] - logits[:, 0]).numpy()
        is_positive = samples.get_labels(indices)[:, None] == 1
        return [ModelPredictions("auroc", scores[:, None], indices, chance=0.5, ground_truth={"masks": is_positive})]
    indices = select_evenly_spaced(np.arange(len(samples.table)), max_count)
    labels = samples.get_labels(indices)
    is_correct = _predict_logits(adapter, indices, batch_size).argmax(1).numpy() == labels
    return [ModelPredictions("accuracy", is_correct, indices, chance=np.bincount(labels).max() / len(labels))]


def _split_by_group(samples: SampleSet, indices: Indices) -> list[Indices]:
    return [indices[positions] for positions in samples.table.iloc[indices].groupby("group").indices.values()]


def _sample_balanced_batch(groups_by_class: list[list[Indices]], batch_size: int, rng: np.random.Generator) -> Indices:
    """Cycle through the classes from a random one, and draw a group and then a sample of it for each."""
    first_class = int(rng.integers(len(groups_by_class)))
    indices = []
    for position in range(batch_size):
        groups = groups_by_class[(first_class + position) % len(groups_by_class)]
        indices.append(rng.choice(groups[rng.integers(len(groups))]))
    return np.array(indices)


@torch.no_grad()
def _predict_logits(adapter: ModelAdapter, indices: Indices, batch_size: int) -> Tensor:
    batches = split_into_batches(indices, batch_size)
    return torch.cat([to_two_class_logits(adapter.compute_outputs(batch)).cpu() for batch in batches])
