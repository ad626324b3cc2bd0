from dataclasses import replace
from functools import partial

import captum.attr
import pytest
import torch
from torch import nn

from gtx_eval.explain import AttributionBudget, attribute, validate_user_method
from gtx_eval.explain.tensors import normalize_attributions
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import (
    compute_attributions,
    compute_nonlinear_logits,
    make_image_problem,
    make_series_problem,
    make_transformer_problem,
)


@pytest.mark.parametrize(
    ("class_name", "expected_shape"),
    [("Occlusion", (3, 3, 8, 8)), ("GradientShap", (3, 3, 8, 8)), ("LayerGradCam", (3, 1, 4, 4))],
)
def test_user_method_accepts_captum_class(class_name, expected_shape):
    attributions = compute_attributions(getattr(captum.attr, class_name), make_image_problem())
    assert attributions.shape == expected_shape
    assert attributions.any()


def test_user_method_receives_copies_of_declared_arguments():
    problem = make_series_problem()
    original_inputs = problem.inputs.clone()
    original_baselines = problem.baselines.clone()

    def modify_arguments(model, inputs, target, baselines, train, layer=None):
        assert len(train[0]) == len(train[1]) == 20
        assert layer is None
        return inputs.data.sub_(baselines.add_(1)).numpy()

    torch.testing.assert_close(compute_attributions(modify_arguments, problem), original_inputs - 1.3)
    assert torch.equal(problem.inputs, original_inputs)
    assert torch.equal(problem.baselines, original_baselines)


def test_user_method_raises_when_required_layer_is_missing():
    with pytest.raises(InvalidInputError, match="needs a `layer`"):
        compute_attributions(captum.attr.LayerGradCam, make_series_problem())


def test_user_method_passes_bound_keywords_to_constructor_or_attribute():
    problem = make_image_problem()
    method = partial(captum.attr.LayerIntegratedGradients, layer="0", multiply_by_inputs=False, n_steps=3)
    validate_user_method(method)
    explanation = attribute(method, replace(problem, layer=None), AttributionBudget())
    expected = captum.attr.LayerIntegratedGradients(
        problem.model, problem.model[0], multiply_by_inputs=False
    ).attribute(problem.inputs, target=problem.target, n_steps=3)
    torch.testing.assert_close(explanation.attributions, expected)
    # A forward and a backward pass for each step, and a forward pass for the input and for the baseline.
    assert explanation.diagnostics["model_calls"].tolist() == [8, 8, 8]
    with pytest.raises(InvalidInputError, match=r"Saliency takes only forward_func, inputs, .* got 'n_steps'"):
        validate_user_method(partial(captum.attr.Saliency, n_steps=3))


@pytest.mark.parametrize(
    ("keywords", "equivalent"),
    [({"abs": False}, "grad"), ({"attribution_method": "IntegratedGradients", "n_steps": 20}, "intg")],
)
def test_user_method_wraps_inner_method_in_noise_tunnel(keywords, equivalent):
    problem = make_series_problem(compute_nonlinear_logits)
    actual = compute_attributions(partial(captum.attr.NoiseTunnel, stdevs=0.0, nt_samples=3, **keywords), problem)
    torch.testing.assert_close(actual.float(), compute_attributions(equivalent, problem))


def test_user_method_receives_transformer_arguments_and_counts_its_passes():
    problem = replace(make_transformer_problem("bert"), tokenizer="tokenizer")

    def check_arguments(model, inputs, target, network, tokenizer, input_ids, attention_mask, attentions):
        assert tokenizer == "tokenizer"
        assert [layer.shape for layer in attentions] == [(3, 2, 5, 5)] * 2
        torch.testing.assert_close(network(input_ids, attention_mask).logits, model(inputs))
        return torch.autograd.grad(network(inputs_embeds=inputs).logits[:, 0].sum(), inputs)[0]

    explanation = attribute(check_arguments, problem, AttributionBudget())
    torch.testing.assert_close(explanation.attributions, compute_attributions("grad", problem))
    assert explanation.diagnostics["model_calls"].tolist() == [5, 5, 5]
    with pytest.raises(InvalidInputError, match="needs a `network`, but this series model has none"):
        compute_attributions(check_arguments, make_series_problem())


def test_user_method_counts_passes_under_vmap():
    def compute_gradients(model, inputs, target):
        return torch.vmap(torch.func.grad(lambda sample: model(sample[None])[0, 1]))(inputs)

    explanation = attribute(compute_gradients, make_series_problem(), AttributionBudget())
    assert explanation.diagnostics["model_calls"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(("class_name", "equivalent"), [("GradCAM", "grad_cam"), ("LayerCAM", "layer_cam")])
def test_user_method_accepts_class_of_pytorch_grad_cam(class_name, equivalent):
    pytorch_grad_cam = pytest.importorskip("pytorch_grad_cam")
    problem = make_image_problem()
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Tanh(), nn.Flatten(), nn.Linear(256, 2)).requires_grad_(False)
    problem = replace(problem, model=model, layer=model[0])
    expected = normalize_attributions(compute_attributions(equivalent, problem)[:, 0], signed=False)
    method = partial(getattr(pytorch_grad_cam, class_name), eigen_smooth=False)
    validate_user_method(method)
    actual = compute_attributions(method, problem)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert not model[0]._forward_hooks
