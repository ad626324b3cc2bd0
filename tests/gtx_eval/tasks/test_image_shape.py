"""Runs on images that are not square."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from conversion.add import add_images
from gtx_eval.explain import METHODS, AttributionBudget, attribute
from gtx_eval.models.image_shape import fit_aspect_ratio
from gtx_eval.models.resnet import RESNET_18
from gtx_eval.tasks import InputConfig, ModelOptions, get_modality_adapter
from tests.gtx_eval.models.tiny_models import save_image_model
from tests.gtx_eval.tasks.synthetic_data import make_spotted_images, prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    images, labels, masks = make_spotted_images(40)
    tall_images = np.pad(images, ((0, 0), (144, 0), (0, 0), (0, 0)), constant_values=100)
    add_images("tall", tall_images, labels, np.pad(masks, ((0, 0), (144, 0), (0, 0))), out=directory)
    mixed_images = [image if index % 3 else image.transpose(1, 0, 2) for index, image in enumerate(tall_images)]
    add_images("mixed", mixed_images, labels, task="classification", out=directory)
    return directory


def build_linear_model(input_shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(input_shape), n_classes))


@pytest.mark.parametrize(
    ("aspect_ratio", "expected"), [(1, (160, 160)), (2.52, (240, 96)), (0.75, (144, 192)), (400, (6400, 16))]
)
def test_fit_aspect_ratio_keeps_area_and_ratio(aspect_ratio, expected):
    assert fit_aspect_ratio(160**2, aspect_ratio, 16) == expected


@pytest.mark.parametrize(("name", "expected"), [("tall", (128, 32)), ("mixed", (64, 64))])
def test_input_shape_follows_training_images_unless_orientations_differ(data, name, expected):
    split = prepare_test_split(name, data, InputConfig(image_size=64, keep_aspect_ratio=True))
    assert split.inputs(np.arange(2)).shape == (2, 3, *expected)


def test_make_problems_gives_square_patches_for_tall_images(data):
    split = prepare_test_split("tall", data, InputConfig(image_size=64, keep_aspect_ratio=True))
    (problem,) = split.adapt_model(build_linear_model((3, 128, 32), 2)).make_problems(np.arange(1))
    assert problem.window == (3, 8, 8)
    assert problem.feature_mask.flatten().bincount().tolist() == [64] * 64


def test_run_localises_spots_in_tall_images_with_fastflow_and_vit(data, tmp_path, pretrained):
    pretrained(RESNET_18)
    vit = save_image_model("vit", tmp_path / "model")
    run = run_small_benchmark(
        data, tmp_path / "run", "tall", models=["fastflow", vit], methods=["grad_cam"], image_size=64, train_steps=4
    )
    assert not run.failures
    assert [run.maps("grad_cam", name)[0].shape for name in run.record.models] == [(8, 2), (8, 2)]
    assert run.results.query("metric == 'auroc' and method == 'patch_distance'")["value"].min() > 0.95
    assert get_metric_value(run, "model", "pixel_auroc") > 0.7


def test_run_gives_squares_to_trained_module_and_to_run_without_recorded_shape(data, tmp_path):
    models = {"built": build_linear_model, "trained": build_linear_model((3, 64, 64), 2)}
    run = run_small_benchmark(data, tmp_path / "run", "tall", models=models, image_size=64, train_steps=1, samples=2)
    assert [run.maps("grad", name)[0].shape for name in models] == [(128, 32), (64, 64)]
    assert next(iter(run.problems("built"))).inputs[0].shape == (3, 128, 32)
    released_models = {"built": replace(run.record.models["built"], preprocessing={"image_size": 64})}
    released_run = replace(run, record=replace(run.record, models=released_models))
    assert next(iter(released_run.problems("built"))).inputs[0].shape == (3, 64, 64)


def test_attribute_runs_every_image_method_on_vit(data, tmp_path):
    split = prepare_test_split("tall", data, InputConfig(image_size=32, keep_aspect_ratio=True))
    manifest = split.samples.manifest
    support = get_modality_adapter("image").benchmark
    model = support.resolve_model(save_image_model("vit", tmp_path), manifest, ModelOptions()).build(split)
    (problem,) = split.adapt_model(model.eval().requires_grad_(False)).make_problems(np.arange(1))
    method_names = [method_name for method_name, method in METHODS.items() if method.applies_to(manifest.config)]
    assert {"attention_rollout", "attention_gradient", "contrast", "layer_cam", "rise"} <= set(method_names)
    torch.manual_seed(0)
    for method_name in method_names:
        explanation = attribute(method_name, replace(problem, batch_size=256), AttributionBudget(2, 2, 2))
        magnitude = split.to_feature_map(0, explanation.attributions[0].numpy()).magnitude
        assert magnitude.shape[0] == 4 * magnitude.shape[1], method_name
        assert magnitude.std() > 0, method_name
