from copy import deepcopy

import pytest
import torch
from torch import nn

from gtx_eval.models.inference import freeze_model, use_fast_linear_layers
from gtx_eval.models.resnet import RESNET_18, ResNetClassifier


def compute_output_and_gradient(model, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = model(inputs)
    return outputs.detach(), torch.autograd.grad(outputs.square().sum(), inputs)[0]


def test_freeze_model_preserves_resnet_outputs_and_gradients(pretrained):
    torch.manual_seed(0)
    model = ResNetClassifier(name=pretrained(RESNET_18)).eval()
    images = torch.randn(2, 3, 64, 64)
    frozen = freeze_model(deepcopy(model))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in frozen.modules())
    for actual, expected in zip(
        compute_output_and_gradient(frozen, images), compute_output_and_gradient(model, images), strict=True
    ):
        assert (actual - expected).norm() < 1e-2 * expected.norm()


def test_use_fast_linear_layers_preserves_outputs_gradients_and_copies(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(300, 400), nn.GELU(), nn.Linear(400, 300))
    inputs = torch.randn(7, 2, 300)
    frozen = freeze_model(deepcopy(model))
    expected = compute_output_and_gradient(model, inputs.transpose(0, 1))
    with use_fast_linear_layers(frozen):
        actual = compute_output_and_gradient(frozen, inputs.transpose(0, 1))
        zeroed_copy = deepcopy(frozen)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    for parameter in zeroed_copy.parameters():
        parameter.zero_()
    assert not zeroed_copy(inputs).any()
    assert frozen(inputs).any()


def test_use_fast_linear_layers_replaces_forward_only_within_context(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer = freeze_model(nn.Linear(256, 256))
    assert "forward" not in vars(layer)
    with pytest.raises(KeyboardInterrupt), use_fast_linear_layers(layer), use_fast_linear_layers(layer):
        assert "forward" in vars(layer)
        raise KeyboardInterrupt
    assert "forward" not in vars(layer)


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.hessian])
def test_use_fast_linear_layers_supports_torch_func(monkeypatch, transform):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 256), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 2))
    frozen = freeze_model(deepcopy(model))
    inputs = torch.randn(4, 2, 3)
    with use_fast_linear_layers(frozen):
        actual = torch.vmap(transform(frozen), in_dims=1)(inputs)
    torch.testing.assert_close(actual, torch.vmap(transform(model), in_dims=1)(inputs))

    def differentiate_parameters(network):
        def compute_output(parameters):
            return torch.func.functional_call(network, parameters, inputs).sum()

        return torch.func.grad(compute_output)(dict(model.named_parameters()))

    with use_fast_linear_layers(frozen):
        torch.testing.assert_close(differentiate_parameters(frozen), differentiate_parameters(model))
