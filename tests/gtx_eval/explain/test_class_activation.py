from dataclasses import replace

import pytest
import torch
from captum.attr import LayerActivation, LayerGradCam, LayerGradientXActivation
from torch import nn

from gtx_eval.explain import BuiltInMethod
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import compute_attributions, make_image_problem, make_transformer_problem


def test_grad_cam_equals_class_activation_map_for_pooled_linear_head():
    problem = make_image_problem()
    activations = problem.model[0](problem.inputs)
    channel_weights = problem.model[3].weight[problem.target]
    expected = torch.einsum("nk,nkhw->nhw", channel_weights / 16, activations).relu()
    torch.testing.assert_close(compute_attributions("grad_cam", problem)[:, 0], expected.detach())


def test_class_activation_maps_match_captum_before_in_place_activation():
    problem = make_image_problem()
    model = nn.Sequential(problem.model[0], nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    grad_cam = LayerGradCam(model, model[0]).attribute(problem.inputs, problem.target, relu_attributions=True)
    gradients = LayerGradientXActivation(model, model[0], multiply_by_inputs=False).attribute(
        problem.inputs, problem.target
    )
    layer_cam = (gradients.relu() * model[0](problem.inputs)).sum(1, keepdim=True).relu()
    model[1].inplace = True
    torch.testing.assert_close(compute_attributions("grad_cam", replace(problem, model=model)), grad_cam)
    torch.testing.assert_close(compute_attributions("layer_cam", replace(problem, model=model)), layer_cam)


def test_layer_cam_arranges_tokens_of_named_layer_as_patch_grid():
    problem = make_transformer_problem("vit")
    layer = problem.model.network.vit.embeddings
    inputs = problem.inputs.clone().requires_grad_()
    gradients = LayerGradientXActivation(problem.model, layer, multiply_by_inputs=False).attribute(
        inputs, problem.target
    )
    expected = (gradients.relu() * LayerActivation(problem.model, layer).attribute(inputs)).sum(2).relu()
    actual = compute_attributions(BuiltInMethod("layer_cam", {"layer": "vit.embeddings"}), problem)
    torch.testing.assert_close(actual, expected[:, 1:].view(3, 1, 2, 3))


@pytest.mark.parametrize(
    ("arguments", "message"), [({}, "no layer with a spatial output"), ({"layer": "3"}, r"got shape \(2, 2\)")]
)
def test_grad_cam_rejects_model_without_spatial_layer(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        compute_attributions(BuiltInMethod("grad_cam", arguments), replace(make_image_problem(), layer=None))
