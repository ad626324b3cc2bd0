import copy

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, Saliency
from sklearn.metrics import average_precision_score
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

from gtx_eval import model_calls, model_gain, randomize_weights
from gtx_eval.explain.faithfulness.randomization import RandomWeights
from hub_datasets.errors import InvalidInputError


class FittedDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("matrix", torch.randn(20, 20))
        self.register_buffer("variances", torch.rand(2, 20) + 0.1)
        self.register_buffer("mask", torch.ones(20, 20).tril())
        self.register_buffer("frequencies", torch.rand(20), persistent=False)

    def forward(self, inputs):
        return inputs @ (self.matrix * self.mask) / self.variances[0].sqrt()


def compute_gradients(model, inputs, target):
    return Saliency(model).attribute(inputs, target)


def test_randomize_weights_replaces_fitted_buffers_and_leaves_model_and_generators():
    torch.manual_seed(0)
    model = FittedDetector()
    expected_state = copy.deepcopy(model.state_dict())
    inputs = torch.randn(3, 20)
    generator_state = torch.get_rng_state()
    randomized = randomize_weights(model, inputs)
    assert torch.equal(torch.get_rng_state(), generator_state)
    torch.testing.assert_close(model.state_dict(), expected_state, rtol=0, atol=0)
    assert abs(np.corrcoef(model.matrix.flatten(), randomized.matrix.flatten())[0, 1]) < 0.2
    assert float(randomized.matrix.std()) == pytest.approx(float(model.matrix.std()), rel=0.15)
    assert not torch.equal(randomized.variances, model.variances)
    assert torch.equal(randomized.variances.flatten().sort().values, model.variances.flatten().sort().values)
    assert torch.equal(randomized.mask, model.mask)
    assert torch.equal(randomized.frequencies, model.frequencies)


def test_randomize_weights_depends_on_seed_and_not_on_memory_layout():
    model = nn.Conv2d(3, 4, 3)
    inputs = torch.randn(1, 3, 5, 5)
    expected = randomize_weights(model, inputs, seed=1).weight
    channels_last = randomize_weights(model.to(memory_format=torch.channels_last), inputs, seed=1).weight
    torch.testing.assert_close(channels_last, expected)
    assert channels_last.is_contiguous(memory_format=torch.channels_last)
    assert not torch.allclose(randomize_weights(model, inputs, seed=2).weight, expected)


def test_randomize_weights_keeps_deep_batch_norm_network_finite_and_input_dependent():
    torch.manual_seed(0)
    model = nn.Sequential()
    for _ in range(40):
        norm = nn.BatchNorm2d(8)
        norm.running_var.copy_(torch.logspace(-6, 1, 8))
        model.extend([nn.Conv2d(8, 8, 3, padding=1), norm, nn.ReLU()])
    outputs = randomize_weights(model, torch.randn(1, 8, 12, 12))(torch.randn(4, 8, 12, 12))
    assert 0.01 < outputs.std(0).mean() < 100


def test_random_weights_keep_tied_word_embeddings_and_are_restored_after_error():
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=20, n_positions=4))
    expected_state = copy.deepcopy(model.state_dict())
    changed_names = []

    def record_changes_and_fail():
        with RandomWeights(model, 0).activate():
            changed_names.extend(
                name for name, value in model.state_dict().items() if (value != expected_state[name]).any()
            )
            raise RuntimeError("the method failed")

    with pytest.raises(RuntimeError, match="the method failed"):
        record_changes_and_fail()
    assert {"transformer.wpe.weight", "transformer.h.0.attn.c_attn.weight"} < set(changed_names)
    assert not {"transformer.wte.weight", "lm_head.weight"} & set(changed_names)
    torch.testing.assert_close(model.state_dict(), expected_state, rtol=0, atol=0)


def test_model_gain_equals_closed_form_for_gradient_of_linear_model():
    masks = np.tile(np.arange(50) < 5, (3, 1))
    model = nn.Linear(50, 1)
    model.weight.data = torch.tensor(masks[:1]).float()
    inputs = torch.randn(3, 50)
    random_weights = randomize_weights(model, inputs, seed=3).weight[0].detach().abs()
    expected = 1 - average_precision_score(masks[0], random_weights)
    assert expected > 0.5
    np.testing.assert_allclose(model_gain(compute_gradients, model, inputs, 0, masks, seed=3), [expected] * 3)


def test_model_gain_is_zero_for_noise_and_nan_for_empty_mask():
    masks = np.array([np.arange(50) < 5, np.zeros(50, bool)])
    gains = model_gain(
        lambda model, inputs, target: np.random.rand(2, 50), nn.Linear(50, 1), torch.ones(2, 50), 0, masks
    )
    np.testing.assert_array_equal(gains, [0, np.nan])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Tanh(), "do not change its output"),
        (lambda inputs: inputs, "must be a torch module"),
    ],
)
def test_model_gain_rejects_model_without_weights(model, message):
    with pytest.raises(InvalidInputError, match=message):
        model_gain(compute_gradients, model, torch.ones(1, 2), 0, [[0, 1]])


def test_model_calls_counts_forward_and_backward_passes_of_captum():
    def integrate_gradients(model, inputs, target):
        return IntegratedGradients(model).attribute(inputs, target=target, n_steps=7)

    arguments = (nn.Linear(4, 2), torch.randn(3, 4), 1)
    assert model_calls(compute_gradients, *arguments) == 2
    assert model_calls(integrate_gradients, *arguments) == 14
