import pytest
import torch
from captum.attr import LayerGradCam
from torch import nn

from gtx_eval.explain.feature_layer import expose_layer, find_feature_layer, find_middle_layer
from gtx_eval.models.hub_image import HubImageClassifier, read_preprocessing
from gtx_eval.models.inference import freeze_model
from tests.gtx_eval.models.tiny_models import save_image_model

IMAGES = torch.zeros(1, 3, 48, 48)


class PatchTransformer(nn.Module):
    """A user's vision transformer of 4 x 4 patches, with a class token."""

    def __init__(self, norm_first=True, batch_first=True, class_index=0, depth=2):
        super().__init__()
        self.batch_first = batch_first
        self.class_index = class_index
        self.embed = nn.Conv2d(3, 8, 12, stride=12)
        self.class_token = nn.Parameter(torch.randn(1, 1, 8))
        options = {"norm_first": norm_first, "batch_first": batch_first}
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 8, **options) for _ in range(depth)))
        self.head = nn.Linear(8, 2)

    def forward(self, images):
        parts = [self.class_token.expand(len(images), -1, -1), self.embed(images).flatten(2).mT]
        tokens = torch.cat(parts if self.class_index == 0 else parts[::-1], dim=1)
        tokens = self.blocks(tokens) if self.batch_first else self.blocks(tokens.transpose(0, 1)).transpose(0, 1)
        return self.head(tokens[:, self.class_index])


def assert_grad_cam_is_spatial(model, layer, side):
    images = torch.randn(3, 3, 48, 48)
    explained, module = expose_layer(freeze_model(model), layer)
    torch.testing.assert_close(explained(images), model(images))
    maps = LayerGradCam(explained, module).attribute(images, 1)
    assert maps.shape == (3, 1, side, side)
    assert (maps.flatten(1).std(1) > 0.01 * maps.abs().flatten(1).amax(1)).all()


@pytest.mark.parametrize(
    ("family", "suffix", "side", "first_patch"),
    [
        ("resnet", "encoder.stages.1", 6, None),
        ("convnext", "encoder.stages.1", 6, None),
        ("vit", ".1.layernorm_before", 4, 1),
        ("deit", ".1.layernorm_before", 4, 2),
        ("swin", "swin.layernorm", 6, 0),
        ("dinov2", "dinov2.layernorm", 4, 1),
        ("dinov2_with_registers", "registers.layernorm", 4, 9),
    ],
)
def test_find_feature_layer_selects_last_stage_or_tokens_of_hub_model(tmp_path, family, suffix, side, first_patch):
    name = save_image_model(family, tmp_path)
    model = HubImageClassifier(name, 2, read_preprocessing(name))
    layer = find_feature_layer(model, IMAGES)
    assert layer.name.endswith(suffix)
    if first_patch is not None:
        assert layer.patch_indices == tuple(range(first_patch, first_patch + side**2))
    assert_grad_cam_is_spatial(model, layer, side)


@pytest.mark.parametrize(
    ("options", "name", "first_patch"),
    [
        ({}, "blocks.1.norm1", 1),
        ({"norm_first": False}, "blocks.0.norm2", 1),
        ({"batch_first": False}, "blocks.1.norm1", 1),
        ({"class_index": -1}, "blocks.1.norm1", 0),
    ],
)
def test_find_feature_layer_selects_tokens_before_last_attention_of_user_transformer(options, name, first_patch):
    torch.manual_seed(0)
    model = PatchTransformer(**options)
    layer = find_feature_layer(model, IMAGES)
    assert (layer.name, layer.patch_indices) == (name, tuple(range(first_patch, first_patch + 16)))
    assert all(module.training for module in model.modules())
    assert_grad_cam_is_spatial(model, layer, 4)


def test_find_feature_layer_is_independent_of_zero_initialised_head():
    model = PatchTransformer()
    nn.init.zeros_(model.head.weight)
    assert find_feature_layer(model, IMAGES).name == "blocks.1.norm1"


def test_find_feature_layer_returns_none_when_only_patch_embedding_has_gradient():
    assert find_feature_layer(PatchTransformer(norm_first=False, depth=1), IMAGES) is None


def test_find_feature_layer_keeps_last_convolution_of_plain_network():
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)]
    assert find_feature_layer(nn.Sequential(*layers), IMAGES).name == "2"


def test_expose_layer_maps_patch_to_grid_position_for_declared_layer():
    torch.manual_seed(0)
    model = PatchTransformer().eval()
    model.layer = model.blocks[0].norm1
    explained, grid = expose_layer(model, find_feature_layer(model, IMAGES))
    images = torch.zeros(2, 3, 48, 48)
    images[1, :, 12:24, 36:48] = 1
    outputs = []
    grid.register_forward_hook(lambda module, arguments, output: outputs.append(output))
    explained(images)
    assert (outputs[0][1] - outputs[0][0]).abs().sum(0).gt(1e-4).nonzero().tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("family", "grid_shape"),
    [("convnext", (12, 3)), ("vit", (8, 2)), ("deit", (8, 2)), ("swin", (12, 3)), ("dinov2_with_registers", (8, 2))],
)
def test_expose_layer_gives_grid_of_tall_images_for_hub_model(tmp_path, family, grid_shape):
    name = save_image_model(family, tmp_path)
    model = freeze_model(HubImageClassifier(name, 2, read_preprocessing(name), input_shape=(192, 48)))
    images = torch.randn(1, 3, 192, 48)
    explained, module = expose_layer(model, find_feature_layer(model, images))
    assert LayerGradCam(explained, module).attribute(images, 1).shape[2:] == grid_shape


def test_expose_layer_gives_square_grid_when_model_resizes_tall_images():
    model = nn.Sequential(nn.Upsample((72, 72)), PatchTransformer())
    assert find_feature_layer(model, torch.zeros(1, 3, 96, 24)).grid_shape == (6, 6)


@pytest.mark.parametrize(
    ("family", "suffix"),
    [("resnet", "encoder.stages.1"), ("convnext", "encoder.stages.1"), ("vit", "layers.0"), ("dinov2", "layer.0")],
)
def test_find_middle_layer_selects_stride_8_stage_or_middle_block(tmp_path, family, suffix):
    name = save_image_model(family, tmp_path)
    assert find_middle_layer(HubImageClassifier(name, 2, read_preprocessing(name)), IMAGES).name.endswith(suffix)


def test_find_middle_layer_stops_before_stride_exceeds_8():
    stages = [nn.Sequential(nn.Conv2d(3, 3, 3, 2, 1), nn.ReLU()) for _ in range(5)]
    assert find_middle_layer(nn.Sequential(*stages, nn.Flatten()), IMAGES).name == "2"
    assert find_middle_layer(nn.Sequential(nn.Flatten(), nn.Linear(3 * 48 * 48, 2)), IMAGES) is None
