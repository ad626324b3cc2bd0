"""Algorithms for training on several domains. Each is a loss function of one batch and an entry in `ALGORITHMS`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal, Protocol, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.explain.consistency import MIXING_ALPHA, compute_inconsistency
from gtx_eval.explain.tensors import EPSILON, mix_samples, normalize_attributions
from gtx_eval.tasks.augmentation import crop_images, make_center_crops, sample_crops
from gtx_eval.tasks.grid import compute_cell_weights
from hub_datasets.errors import InvalidInputError

type TrainingExplainer = Literal["grad_cam", "input_gradient"]

_CGC_CENTER_SIDE_FRACTION = 224 / 256
_CGC_MIN_AREA_FRACTION = 0.08
_CGC_TEMPERATURE = 0.5
_DRE_RELEASED_MIXTURE_LOSS_WEIGHT = 0.1


@dataclass(frozen=True, kw_only=True)
class DomainBatch:
    """The concatenation of equally many samples from each training domain.

    Attributes:
        inputs: The model inputs.
        targets: Class labels, or real values with NaN in invalid cells.
        labels: Only samples with equal labels are paired.
        domain_count: The number of domains.
        masks: For an algorithm that uses masks: the fraction of each map cell that the sample's mask covers. It is
            all 0 for a sample whose mask is unknown or withheld.
    """

    inputs: Tensor
    targets: Tensor
    labels: NDArray[np.int64]
    domain_count: int
    masks: Tensor | None = None

    @property
    def domain_indices(self) -> NDArray[np.intp]:
        """The index of each sample's domain."""
        return np.arange(self.domain_count).repeat(len(self.labels) // self.domain_count)

    def split_by_domain(self, values: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each domain's rows of `values` and of `targets`."""
        return list(zip(values.chunk(self.domain_count), self.targets.chunk(self.domain_count), strict=True))


@dataclass(kw_only=True)
class TrainingState:
    """The inputs of a loss function other than its batch.

    Attributes:
        model: The model in training.
        hyperparameters: Values by name.
        generator: The source of all random draws of the loss.
        training_explainer: The attribution method that DRE and `mask_guided` differentiate through.
        n_classes: The number of classes.
        step: The number of completed steps, which the caller increments.
        domain_log_weights: GroupDRO's weights. Storing logarithms prevents overflow.
    """

    model: nn.Module
    hyperparameters: Mapping[str, float]
    generator: np.random.Generator
    training_explainer: TrainingExplainer
    n_classes: int
    step: int = 0
    domain_log_weights: Tensor | float = 0.0


def task_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Compute the cross-entropy for class labels, or the mean squared error over the finite real-valued targets."""
    if not targets.is_floating_point():
        return nn.functional.cross_entropy(outputs, targets)
    is_valid = targets.isfinite()
    return ((outputs - targets.nan_to_num()) * is_valid).square().sum() / is_valid.sum().clamp_min(1)


def compute_output_weights(targets: Tensor, n_classes: int) -> Tensor:
    """Compute weights that reduce the outputs to the explained scalar: the true logit, or the mean of valid cells."""
    if targets.is_floating_point():
        return compute_cell_weights(targets)
    return nn.functional.one_hot(targets, n_classes).float()


class _LinearHeadClassifier(Protocol):
    """An image classifier whose `classify` applies average pooling and `head` to the last output of `backbone`."""

    head: nn.Linear

    def backbone(self, images: Tensor) -> list[Tensor]: ...

    def classify(self, activations: Tensor) -> Tensor: ...


def _is_linear_head_classifier(model: nn.Module) -> TypeGuard[_LinearHeadClassifier]:
    has_linear_head = isinstance(getattr(model, "head", None), nn.Linear)
    return has_linear_head and hasattr(model, "backbone") and hasattr(model, "classify")


def _require_linear_head_classifier(model: nn.Module) -> _LinearHeadClassifier:
    if not _is_linear_head_classifier(model):
        raise InvalidInputError(
            f"Training with Grad-CAM requires a model with `backbone`, `classify` and a linear `head`, "
            f"got {type(model).__name__}."
        )
    return model


def _compute_class_activation_maps(activations: Tensor, channel_weights: Tensor) -> Tensor:
    """Compute Grad-CAM before its ReLU, without a backward pass.

    With average pooling and a linear head, a channel's gradient is its weight divided by the number of positions.
    """
    return (activations * channel_weights[:, :, None, None]).sum(1) / activations[0, 0].numel()


def _forward_with_grad_cam(model: nn.Module, images: Tensor, output_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs and the differentiable, normalised Grad-CAM maps of one forward pass.

    The maps have no ReLU and constant channel weights. Otherwise, lowering every class's weights by one constant would
    make all maps 0, which minimises both of DRE's penalties and leaves the probabilities unchanged.
    """
    classifier = _require_linear_head_classifier(model)
    activations = classifier.backbone(images)[-1]
    maps = _compute_class_activation_maps(activations, output_weights.to(activations) @ classifier.head.weight.detach())
    return classifier.classify(activations), normalize_attributions(maps, signed=False)


def _forward_with_input_gradient(model: nn.Module, inputs: Tensor, output_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs and the differentiable, normalised input gradients."""
    inputs = inputs.detach().requires_grad_()
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
    # cuDNN's recurrent layers have no second derivative.
    with torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext():
        outputs = model(inputs)
    gradients = torch.autograd.grad((outputs * output_weights).sum(), inputs, create_graph=True)[0]
    return outputs, normalize_attributions(gradients, signed=True)


_TRAINING_EXPLAINERS = {"grad_cam": _forward_with_grad_cam, "input_gradient": _forward_with_input_gradient}


def _erm_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Compute the task loss over all domains (empirical risk minimisation)."""
    return task_loss(state.model(batch.inputs), batch.targets)


def _groupdro_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Update the domain weights by exponentiated gradient ascent, and compute the weighted loss (GroupDRO)."""
    domains = batch.split_by_domain(state.model(batch.inputs))
    losses = torch.stack([task_loss(outputs, targets) for outputs, targets in domains])
    log_weights = state.domain_log_weights + state.hyperparameters["groupdro_eta"] * losses.detach()
    state.domain_log_weights = log_weights.log_softmax(0)
    return log_weights.softmax(0) @ losses


def _irm_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Add the IRMv1 penalty: the product of two half-batches' loss gradients with respect to an output scale."""
    is_warmed_up = state.step >= state.hyperparameters["irm_warmup"]
    penalty_weight = state.hyperparameters["irm_lambda"] if is_warmed_up else 1.0
    scale = batch.inputs.new_ones((), requires_grad=True)

    def compute_scale_gradient(outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.autograd.grad(task_loss(outputs * scale, targets), scale, create_graph=True)[0]

    losses = []
    for outputs, targets in batch.split_by_domain(state.model(batch.inputs)):
        even_gradient = compute_scale_gradient(outputs[0::2], targets[0::2])
        odd_gradient = compute_scale_gradient(outputs[1::2], targets[1::2])
        losses.append(task_loss(outputs, targets) + penalty_weight * even_gradient * odd_gradient)
    return torch.stack(losses).mean()


def _mixup_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Mix each domain with the next in a random cyclic order, and weight the two targets' losses accordingly."""
    alpha = state.hyperparameters["mixup_alpha"]
    inputs = batch.inputs.chunk(batch.domain_count)
    targets = batch.targets.chunk(batch.domain_count)
    order = state.generator.permutation(batch.domain_count).tolist()
    coefficients = state.generator.beta(alpha, alpha, batch.domain_count).tolist()
    pairs = list(zip(order, order[1:] + order[:1], coefficients, strict=True))
    mixtures = [torch.lerp(inputs[second], inputs[first], coefficient) for first, second, coefficient in pairs]
    mixture_outputs = state.model(torch.cat(mixtures)).chunk(batch.domain_count)
    losses = [
        coefficient * task_loss(outputs, targets[first]) + (1 - coefficient) * task_loss(outputs, targets[second])
        for outputs, (first, second, coefficient) in zip(mixture_outputs, pairs, strict=True)
    ]
    return torch.stack(losses).mean()


def _contrastive_loss(maps_of_crops: Tensor, crops_of_maps: Tensor) -> Tensor:
    """Compute InfoNCE. A crop's positive is the crop of its image's map, and its negatives are other crops' maps."""
    anchors = nn.functional.normalize(maps_of_crops.flatten(1))
    positives = nn.functional.normalize(crops_of_maps.flatten(1))
    similarities = (anchors @ anchors.T).diagonal_scatter((anchors * positives).sum(1))
    return -(similarities / _CGC_TEMPERATURE).log_softmax(1).diagonal().mean()


def _cgc_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Add contrastive Grad-CAM consistency (CGC) to the summed task losses of three views of each image."""
    classifier = _require_linear_head_classifier(state.model)
    sample_count = len(batch.labels)
    consistency_crops = sample_crops(sample_count, _CGC_MIN_AREA_FRACTION, state.generator)
    independent_crops = sample_crops(sample_count, _CGC_MIN_AREA_FRACTION, state.generator)
    centers = crop_images(batch.inputs, make_center_crops(sample_count, _CGC_CENTER_SIDE_FRACTION))
    views = [centers, crop_images(centers, consistency_crops), crop_images(batch.inputs, independent_crops)]
    activations = classifier.backbone(torch.cat(views))[-1]
    outputs = classifier.classify(activations)

    # The maps of the first two views explain the class that is predicted for the center.
    channel_weights = classifier.head.weight[outputs[:sample_count].argmax(1).repeat(2)]
    maps = _compute_class_activation_maps(activations[: 2 * sample_count], channel_weights).relu()[:, None]
    maps = nn.functional.interpolate(maps, batch.inputs.shape[2:], mode="bilinear")
    center_maps, crop_maps = (maps / (maps.sum((2, 3), keepdim=True) + EPSILON) + EPSILON).chunk(2)
    penalty = _contrastive_loss(crop_maps, crop_images(center_maps, consistency_crops))
    classification_loss = len(views) * task_loss(outputs, batch.targets.repeat(len(views)))
    return classification_loss + state.hyperparameters["cgc_lambda"] * penalty


def sample_pairs(batch: DomainBatch, generator: np.random.Generator) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pair each sample with a random one of the same label from another domain, if there is one.

    Returns:
        The indices of the paired samples, and those of their partners.
    """
    has_same_label = batch.labels[:, None] == batch.labels
    is_candidate = has_same_label & (batch.domain_indices[:, None] != batch.domain_indices)
    first_indices = np.flatnonzero(is_candidate.any(1))
    priorities = np.where(is_candidate, generator.random(is_candidate.shape), -1)
    return first_indices, priorities.argmax(1)[first_indices]


def sample_mixing_coefficients(pair_count: int, generator: np.random.Generator) -> Tensor:
    """Sample the weight of the first sample in each of DRE's mixtures."""
    return torch.from_numpy(generator.beta(MIXING_ALPHA, MIXING_ALPHA, pair_count))


def _compute_dre_terms(
    state: TrainingState,
    batch: DomainBatch,
    first_indices: NDArray[np.intp],
    second_indices: NDArray[np.intp],
    coefficients: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the task, consistency and sparsity losses, with one forward pass for the samples and the mixtures."""

    def append_mixtures(values: Tensor) -> Tensor:
        return torch.cat([values, mix_samples(values[first_indices], values[second_indices], coefficients)])

    sample_count = len(batch.labels)
    output_weights = compute_output_weights(batch.targets, state.n_classes)
    forward = _TRAINING_EXPLAINERS[state.training_explainer]
    outputs, maps = forward(state.model, append_mixtures(batch.inputs), append_mixtures(output_weights))
    inconsistencies = compute_inconsistency(
        maps[sample_count:], maps[first_indices], maps[second_indices], coefficients
    )
    consistency_loss = inconsistencies.mean()
    prediction_loss = task_loss(outputs[:sample_count], batch.targets)
    sparsity_loss = maps[np.concatenate([first_indices, second_indices])].abs().mean()
    return prediction_loss, consistency_loss, sparsity_loss


def _dre_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Compute the loss of distributionally robust explanations (DRE), with the pairs and terms of its paper."""
    first_indices, second_indices = sample_pairs(batch, state.generator)
    if not len(first_indices):
        return _erm_loss(state, batch)
    coefficients = sample_mixing_coefficients(len(first_indices), state.generator)
    prediction_loss, consistency_loss, sparsity_loss = _compute_dre_terms(
        state, batch, first_indices, second_indices, coefficients
    )
    return (
        prediction_loss
        + state.hyperparameters["dre_lambda"] * consistency_loss
        + state.hyperparameters["dre_gamma"] * sparsity_loss
    )


def _permute_within_labels(labels: NDArray[np.int64], generator: np.random.Generator) -> list[int]:
    """Return a random permutation that maps each index to one with the same label."""
    permutation = np.empty(len(labels), int)
    permutation[labels.argsort(kind="stable")] = np.lexsort([generator.random(len(labels)), labels])
    return [int(index) for index in permutation]


def _dre_released_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Compute DRE as in its authors' code, which differs from their paper in pairs, terms and averaging."""
    sample_count = len(batch.labels)
    partner_indices = _permute_within_labels(batch.labels, state.generator)
    coefficients = sample_mixing_coefficients(sample_count, state.generator)
    mixtures = mix_samples(batch.inputs, batch.inputs[partner_indices], coefficients)
    output_weights = compute_output_weights(batch.targets.repeat(2), state.n_classes)
    all_outputs, all_maps = _forward_with_grad_cam(state.model, torch.cat([batch.inputs, mixtures]), output_weights)
    outputs, mixed_outputs = all_outputs.chunk(2)
    maps, mixed_maps = all_maps.chunk(2)
    consistency_losses = compute_inconsistency(mixed_maps, maps, maps[partner_indices], coefficients)
    sparsity_losses = all_maps.amax(1).mean(1).reshape(2, sample_count).mean(0)
    mixture_losses = nn.functional.cross_entropy(mixed_outputs, batch.targets, reduction="none")
    penalties = (
        state.hyperparameters["dre_lambda"] * consistency_losses
        + state.hyperparameters["dre_released_gamma"] * sparsity_losses
        + _DRE_RELEASED_MIXTURE_LOSS_WEIGHT * mixture_losses
    )
    class_sizes = batch.targets.bincount()[batch.targets]
    return task_loss(outputs, batch.targets) + (penalties / class_sizes).sum() / state.n_classes


def _mask_guided_loss(state: TrainingState, batch: DomainBatch) -> Tensor:
    """Add the energy loss of Rao et al. (ICCV 2023): 1 minus the fraction of attribution inside the mask.

    The attribution is the magnitude of DRE's training map. With Grad-CAM's ReLU and trainable channel weights, a
    component that all classes share can fill the mask while a shortcut decides the class.
    """
    assert batch.masks is not None
    has_mask = batch.masks.flatten(1).any(1)
    if not has_mask.any():
        return _erm_loss(state, batch)
    output_weights = compute_output_weights(batch.targets, state.n_classes)
    outputs, maps = _TRAINING_EXPLAINERS[state.training_explainer](state.model, batch.inputs, output_weights)
    energies = nn.functional.interpolate(maps.abs()[:, None], batch.masks.shape[1:], mode="bilinear")[:, 0]
    inside_fractions = (energies * batch.masks).sum((1, 2)) / energies.sum((1, 2)).clamp_min(EPSILON)
    energy_loss = 1 - inside_fractions[has_mask].mean()
    return task_loss(outputs, batch.targets) + state.hyperparameters["mask_lambda"] * energy_loss


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """A training algorithm.

    Attributes:
        compute_loss: Computes the loss of one batch.
        hyperparameter_names: The hyperparameters that the loss reads.
        required_modality: The only modality that it applies to, if any.
        min_domain_count: The minimum number of training domains.
        uses_augmentation: Whether the caller augments its images. CGC creates its own views.
        uses_grad_cam: Whether the loss always computes Grad-CAM.
        uses_training_explainer: Whether the loss computes the attributions of `TrainingState.training_explainer`.
        uses_masks: Whether the loss reads `DomainBatch.masks`.
        is_default: Whether a run that names no algorithm includes it.
    """

    compute_loss: Callable[[TrainingState, DomainBatch], Tensor]
    hyperparameter_names: tuple[str, ...] = ()
    required_modality: str | None = None
    min_domain_count: int = 1
    uses_augmentation: bool = True
    uses_grad_cam: bool = False
    uses_training_explainer: bool = False
    uses_masks: bool = False
    is_default: bool = True

    def supports_model(self, model: nn.Module, training_explainer: str) -> bool:
        """Return whether the loss can train `model`. Grad-CAM requires `backbone`, `classify` and a linear `head`."""
        computes_grad_cam = self.uses_grad_cam or (self.uses_training_explainer and training_explainer == "grad_cam")
        return not computes_grad_cam or _is_linear_head_classifier(model)


ALGORITHMS: dict[str, Algorithm] = {
    "erm": Algorithm(compute_loss=_erm_loss),
    "groupdro": Algorithm(compute_loss=_groupdro_loss, hyperparameter_names=("groupdro_eta",), min_domain_count=2),
    "irm": Algorithm(compute_loss=_irm_loss, hyperparameter_names=("irm_lambda", "irm_warmup"), min_domain_count=2),
    "mixup": Algorithm(compute_loss=_mixup_loss, hyperparameter_names=("mixup_alpha",), min_domain_count=2),
    "cgc": Algorithm(
        compute_loss=_cgc_loss,
        hyperparameter_names=("cgc_lambda",),
        required_modality="image",
        uses_augmentation=False,
        uses_grad_cam=True,
    ),
    "dre": Algorithm(
        compute_loss=_dre_loss,
        hyperparameter_names=("dre_lambda", "dre_gamma"),
        min_domain_count=2,
        uses_training_explainer=True,
    ),
    "dre_released": Algorithm(
        compute_loss=_dre_released_loss,
        hyperparameter_names=("dre_lambda", "dre_released_gamma"),
        required_modality="image",
        uses_grad_cam=True,
        is_default=False,
    ),
    "mask_guided": Algorithm(
        compute_loss=_mask_guided_loss,
        hyperparameter_names=("mask_lambda", "mask_fraction"),
        uses_training_explainer=True,
        uses_masks=True,
        is_default=False,
    ),
}
