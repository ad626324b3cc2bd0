"""Each loss is compared with an independent implementation, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from torch import nn

from gtx_eval.bench.training import algorithms
from gtx_eval.bench.training.algorithms import ALGORITHMS, DomainBatch, TrainingState, sample_pairs, task_loss
from gtx_eval.models.series import LSTMClassifier
from gtx_eval.models.unet import UNet
from hub_datasets.errors import InvalidInputError

# Three domains of four samples. Only the first has class 2.
LABELS = np.array([0, 1, 1, 2, 1, 0, 0, 1, 0, 1, 0, 1])
HYPERPARAMETERS = {
    "groupdro_eta": 0.7,
    "irm_lambda": 9,
    "irm_warmup": 1,
    "mixup_alpha": 0.8,
    "cgc_lambda": 0.6,
    "dre_lambda": 1.3,
    "dre_gamma": 0.4,
    "dre_released_gamma": 0.5,
    "mask_lambda": 1.7,
}


class LinearHeadClassifier(nn.Module):
    """A small network with the interface of `ResNetClassifier`."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.Conv2d(3, 5, 3, stride=2, padding=1), nn.Tanh())
        self.head = nn.Linear(5, 3)

    def backbone(self, images):
        return [self.layer(images)]

    def classify(self, activations):
        return self.head(activations.mean((2, 3)))

    def forward(self, images):
        return self.classify(self.layer(images))


def make_state_and_batch(modality="image"):
    torch.manual_seed(0)
    if modality == "image":
        model = LinearHeadClassifier()
        inputs = torch.randn(12, 3, 8, 8)
        labels = LABELS
        targets = torch.from_numpy(labels)
    elif modality == "series":
        model = LSTMClassifier(torch.randn(50, 3), 4, 2)
        inputs = torch.randn(12, 5, 3)
        labels = LABELS % 2
        targets = torch.from_numpy(labels)
    else:
        model = UNet(2, width=2)
        inputs = torch.randn(12, 2, 5, 6)
        labels = np.zeros(12, int)
        targets = torch.randn(12, 5, 6).double().masked_fill(torch.rand(12, 5, 6) < 0.3, torch.nan)
    state = TrainingState(
        model=model.double(),
        hyperparameters=HYPERPARAMETERS,
        generator=np.random.default_rng(0),
        training_explainer="grad_cam" if modality == "image" else "input_gradient",
        n_classes=int(labels.max()) + 1,
    )
    masks = (torch.rand(12, *inputs.shape[-2:]) < 0.4).double()
    masks[::3] = 0
    return state, DomainBatch(inputs=inputs.double(), targets=targets, labels=labels, domain_count=3, masks=masks)


def compute_loss(name, state, batch):
    return ALGORITHMS[name].compute_loss(state, batch)


def compute_cross_entropies(model, inputs, labels=LABELS):
    return -log_softmax(model(inputs).detach().numpy(), axis=1)[np.arange(len(labels)), labels]


def compute_grad_cam(model, image, label):
    activations = model.layer(image[None])
    gradient = torch.autograd.grad(model.classify(activations)[0, label], activations)[0]
    cam = (gradient.mean((2, 3), keepdim=True) * activations).sum(1)[0]
    return (cam - cam.min()) / (cam.max() - cam.min() + 1e-8)


def compute_mixture_map(modality, model, batch, first, second, coefficient):
    """Compute the normalised attribution of a mixture of the samples at indices `first` and `second`."""
    mixture = coefficient * batch.inputs[first] + (1 - coefficient) * batch.inputs[second]
    if modality == "image":
        return compute_grad_cam(model, mixture, batch.targets[first])
    outputs = model(mixture.requires_grad_()[None])[0]
    if modality == "series":
        explained_output = outputs[batch.targets[first]]
    else:
        first_mean = outputs[batch.targets[first].isfinite()].mean()
        second_mean = outputs[batch.targets[second].isfinite()].mean()
        explained_output = coefficient * first_mean + (1 - coefficient) * second_mean
    gradient = torch.autograd.grad(explained_output, mixture, create_graph=True)[0]
    return gradient / (gradient.abs().max() + 1e-8)


def assert_losses_and_gradients_close(actual, expected, model):
    assert actual.item() == pytest.approx(expected.item(), abs=1e-10)
    parameters = list(model.parameters())
    torch.testing.assert_close(torch.autograd.grad(actual, parameters), torch.autograd.grad(expected, parameters))


def test_task_loss_ignores_nan_targets_in_regression():
    outputs = torch.tensor([[[1.0, 50, 3]]], requires_grad=True)
    targets = torch.tensor([[[0, torch.nan, 1]]])
    loss = task_loss(outputs, targets)
    assert loss.item() == 2.5
    assert torch.autograd.grad(loss, outputs)[0].tolist() == [[[1, 0, 2]]]
    assert task_loss(outputs, targets * torch.nan).item() == 0


def test_erm_equals_mean_cross_entropy():
    state, batch = make_state_and_batch()
    expected = compute_cross_entropies(state.model, batch.inputs).mean()
    assert compute_loss("erm", state, batch).item() == pytest.approx(expected)


def test_groupdro_accumulates_detached_weights_across_steps():
    state, batch = make_state_and_batch()
    domain_losses = compute_cross_entropies(state.model, batch.inputs).reshape(3, 4).mean(1)
    weights = np.ones(3)
    for _ in range(3):
        weights *= np.exp(0.7 * domain_losses)
        weights /= weights.sum()
        loss = compute_loss("groupdro", state, batch)
        assert loss.item() == pytest.approx(weights @ domain_losses)
    residuals = softmax(state.model(batch.inputs).detach().numpy(), axis=1) - np.eye(3)[LABELS]
    gradient = torch.autograd.grad(loss, state.model.head.bias)[0]
    np.testing.assert_allclose(gradient, weights.repeat(4) @ residuals / 4)


@pytest.mark.parametrize(("step", "penalty_weight"), [(0, 1), (1, 9)])
def test_irm_penalizes_product_of_half_batch_gradients(step, penalty_weight):
    state, batch = make_state_and_batch()
    state.step = step
    logits = state.model(batch.inputs).detach().numpy()
    scale_gradients = ((softmax(logits, axis=1) - np.eye(3)[LABELS]) * logits).sum(1).reshape(3, 2, 2).mean(1)
    penalty = scale_gradients.prod(1).mean()
    expected = compute_cross_entropies(state.model, batch.inputs).mean() + penalty_weight * penalty
    assert compute_loss("irm", state, batch).item() == pytest.approx(expected, abs=1e-12)


def test_mixup_pairs_domains_in_cyclic_order():
    state, batch = make_state_and_batch()
    generator = np.random.default_rng(0)
    order = generator.permutation(3)
    coefficients = generator.beta(0.8, 0.8, 3)
    inputs = batch.inputs.chunk(3)
    labels = LABELS.reshape(3, 4)
    losses = []
    for first, second, coefficient in zip(order, np.roll(order, -1), coefficients, strict=True):
        mixture = coefficient * inputs[first] + (1 - coefficient) * inputs[second]
        first_losses = compute_cross_entropies(state.model, mixture, labels[first])
        second_losses = compute_cross_entropies(state.model, mixture, labels[second])
        losses.append(coefficient * first_losses + (1 - coefficient) * second_losses)
    assert compute_loss("mixup", state, batch).item() == pytest.approx(np.mean(losses))


def test_cgc_matches_definition_with_flip_and_identity_crops(monkeypatch):
    # These crops, with the full image as the center, need no interpolation.
    crops = iter([np.tile([[-1.0, 0, 0], [0, 1, 0]], (12, 1, 1)), np.tile(np.eye(2, 3), (12, 1, 1))])
    monkeypatch.setattr(algorithms, "sample_crops", lambda *_: next(crops))
    monkeypatch.setattr(algorithms, "_CGC_CENTER_SIDE_FRACTION", 1)
    state, batch = make_state_and_batch()
    model = state.model
    images = batch.inputs
    predicted_classes = model(images).argmax(1)

    def compute_unit_norm_maps(inputs):
        activations = model.layer(inputs)
        gradient = torch.autograd.grad(model.classify(activations)[range(12), predicted_classes].sum(), activations)[0]
        maps = (gradient * activations).sum(1, keepdim=True).relu()
        maps = nn.functional.interpolate(maps, 8, mode="bilinear").detach().numpy()
        maps = maps / maps.sum((2, 3), keepdims=True) + 1e-8
        return maps / np.sqrt(np.square(maps).sum((2, 3), keepdims=True))

    anchors = compute_unit_norm_maps(images.flip(3))
    positives = compute_unit_norm_maps(images)[..., ::-1]
    penalties = []
    for index, anchor in enumerate(anchors):
        positive_term = np.exp((anchor * positives[index]).sum() / 0.5)
        negative_term = sum(np.exp((anchor * negative).sum() / 0.5) for negative in np.delete(anchors, index, axis=0))
        penalties.append(-np.log(positive_term / (positive_term + negative_term)))
    original_loss = compute_cross_entropies(model, images).mean()
    flipped_loss = compute_cross_entropies(model, images.flip(3)).mean()
    expected = 2 * original_loss + flipped_loss + 0.6 * np.mean(penalties)
    assert compute_loss("cgc", state, batch).item() == pytest.approx(expected)


@pytest.mark.parametrize("modality", ["image", "series", "grid"])
def test_dre_matches_per_pair_double_backpropagation(modality):
    state, batch = make_state_and_batch(modality)
    generator = np.random.default_rng(0)
    first_indices, second_indices = sample_pairs(batch, generator)
    coefficients = generator.beta(0.2, 0.2, len(first_indices))
    penalties = []
    for first, second, coefficient in zip(first_indices, second_indices, coefficients, strict=True):
        first_map = compute_mixture_map(modality, state.model, batch, first, second, 1)
        second_map = compute_mixture_map(modality, state.model, batch, first, second, 0)
        mixed_map = compute_mixture_map(modality, state.model, batch, first, second, coefficient)
        consistency_loss = (mixed_map - coefficient * first_map - (1 - coefficient) * second_map).abs().mean()
        sparsity_loss = (first_map.abs().mean() + second_map.abs().mean()) / 2
        penalties.append(1.3 * consistency_loss + 0.4 * sparsity_loss)
    expected = compute_loss("erm", state, batch) + torch.stack(penalties).mean()
    assert_losses_and_gradients_close(compute_loss("dre", state, batch), expected, state.model)


@pytest.mark.parametrize("term_index", [1, 2], ids=["consistency", "sparsity"])
@pytest.mark.parametrize("modality", ["image", "series", "grid"])
def test_dre_penalty_gradients_match_finite_differences(modality, term_index):
    state, batch = make_state_and_batch(modality)
    first_indices, second_indices = sample_pairs(batch, state.generator)
    coefficients = torch.linspace(0.2, 0.8, len(first_indices)).double()
    step_size = 1e-7
    weights = [parameter for name, parameter in state.model.named_parameters() if "weight" in name]

    def compute_penalty():
        return algorithms._compute_dre_terms(state, batch, first_indices, second_indices, coefficients)[term_index]

    # Grad-CAM's channel weights are constants, so the head of an image model gets no gradient.
    for weight in weights[:1] if modality == "image" else (weights[0], weights[1], weights[-1]):
        direction = torch.randn_like(weight)
        derivative = (torch.autograd.grad(compute_penalty(), weight)[0] * direction).sum().item()
        weight.data += step_size * direction
        forward_value = compute_penalty().item()
        weight.data -= 2 * step_size * direction
        backward_value = compute_penalty().item()
        weight.data += step_size * direction
        assert abs(derivative) > 1e-5
        assert (forward_value - backward_value) / (2 * step_size) == pytest.approx(derivative, rel=1e-4)


def test_dre_is_invariant_to_head_offset_that_makes_grad_cam_negative():
    """With equal channels, such an offset scales every map by a constant, and leaves the probabilities unchanged."""
    state, batch = make_state_and_batch()
    state.model.layer = nn.Sequential(nn.Conv2d(3, 1, 3), nn.Softplus(), nn.Conv2d(1, 5, 1, bias=False)).double()
    nn.init.ones_(state.model.layer[2].weight)
    losses = []
    for _ in range(2):
        state.model.head.weight.data -= 10
        state.generator = np.random.default_rng(0)
        losses.append(compute_loss("dre", state, batch).item())
    assert losses[0] == pytest.approx(losses[1])
    assert losses[0] > compute_loss("erm", state, batch).item() + 0.1


def test_dre_equals_erm_when_no_label_spans_two_domains():
    state, batch = make_state_and_batch()
    labels = np.arange(3).repeat(4)
    batch = DomainBatch(inputs=batch.inputs, targets=torch.from_numpy(labels), labels=labels, domain_count=3)
    assert compute_loss("dre", state, batch).item() == compute_loss("erm", state, batch).item()


def test_dre_restores_cudnn_flags_for_recurrent_model(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    compute_loss("dre", *make_state_and_batch("series"))
    assert torch.backends.cudnn.enabled
    assert torch.backends.cudnn.deterministic


def test_dre_released_averages_penalties_by_class():
    state, batch = make_state_and_batch()
    generator = np.random.default_rng(0)
    sort_keys = generator.random(12)
    coefficients = generator.beta(0.2, 0.2, 12)
    expected = compute_loss("erm", state, batch)
    for label in range(3):
        indices = np.flatnonzero(label == LABELS)
        for first, second in zip(indices, indices[sort_keys[indices].argsort()], strict=True):
            coefficient = coefficients[first]
            mixture = coefficient * batch.inputs[first] + (1 - coefficient) * batch.inputs[second]
            first_map = compute_grad_cam(state.model, batch.inputs[first], label)
            second_map = compute_grad_cam(state.model, batch.inputs[second], label)
            mixed_map = compute_grad_cam(state.model, mixture, label)
            penalty = 1.3 * (mixed_map - coefficient * first_map - (1 - coefficient) * second_map).abs().mean()
            penalty += 0.5 * (first_map.amax(0).mean() + mixed_map.amax(0).mean()) / 2
            penalty -= 0.1 * state.model(mixture[None]).log_softmax(1)[0, label]
            expected = expected + penalty / len(indices) / 3
    assert_losses_and_gradients_close(compute_loss("dre_released", state, batch), expected, state.model)


@pytest.mark.parametrize("modality", ["image", "series"])
def test_mask_guided_matches_per_sample_energy_loss(modality):
    state, batch = make_state_and_batch(modality)
    model = state.model
    energy_losses = []
    for index, mask in enumerate(batch.masks):
        if not mask.any():
            continue
        energy = compute_mixture_map(modality, model, batch, index, index, 1).abs()
        if modality == "image":
            energy = nn.functional.interpolate(energy[None, None], 8, mode="bilinear")[0, 0]
        energy_losses.append(1 - energy[mask == 1].sum() / energy.sum())
    expected = compute_loss("erm", state, batch) + 1.7 * torch.stack(energy_losses).mean()
    actual = compute_loss("mask_guided", state, batch)
    assert_losses_and_gradients_close(actual, expected, model)


def test_mask_guided_equals_erm_when_batch_has_no_mask():
    state, batch = make_state_and_batch()
    batch = replace(batch, masks=torch.zeros_like(batch.masks))
    assert compute_loss("mask_guided", state, batch).item() == compute_loss("erm", state, batch).item()


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=6), st.integers(0, 99))
def test_sample_pairs_returns_same_label_from_different_domain(label_columns, seed):
    labels_by_domain = np.array(label_columns).T
    domain_size = len(label_columns)
    batch = DomainBatch(inputs=None, targets=None, labels=labels_by_domain.ravel(), domain_count=3)
    first_indices, second_indices = sample_pairs(batch, np.random.default_rng(seed))
    assert (batch.labels[first_indices] == batch.labels[second_indices]).all()
    assert (first_indices // domain_size != second_indices // domain_size).all()
    expected_indices = [
        index
        for index, label in enumerate(batch.labels)
        if label in np.delete(labels_by_domain, index // domain_size, axis=0)
    ]
    assert first_indices.tolist() == expected_indices


@pytest.mark.parametrize("name", ALGORITHMS)
def test_algorithm_has_finite_gradients_for_constant_maps(name):
    state, batch = make_state_and_batch()
    nn.init.zeros_(state.model.head.weight)
    compute_loss(name, state, batch).backward()
    assert all(parameter.grad.isfinite().all() for parameter in state.model.parameters())


@pytest.mark.parametrize("training_explainer", ["grad_cam", "input_gradient"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_supports_model_is_false_only_when_loss_rejects_model(name, training_explainer):
    is_series = name == "mask_guided" and training_explainer == "input_gradient"  # its masks have the inputs' shape
    state, batch = make_state_and_batch("series" if is_series else "image")
    assert ALGORITHMS[name].supports_model(state.model, training_explainer)
    state.model = nn.Sequential(state.model)
    state.training_explainer = training_explainer
    if ALGORITHMS[name].supports_model(state.model, training_explainer):
        assert compute_loss(name, state, batch).isfinite()
    else:
        with pytest.raises(InvalidInputError, match="linear `head`, got Sequential"):
            compute_loss(name, state, batch)
