import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from transformers import ResNetModel

from conversion.add import add_images
from gtx_eval.models.resnet import RESNET_18
from gtx_eval.tasks import InputConfig
from gtx_eval.tasks.image_baselines import compute_center_prior, compute_patch_distance
from tests.gtx_eval.tasks.synthetic_data import make_spotted_images, prepare_test_split


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    add_images("spots", *make_spotted_images(30), out=directory)
    return directory


@torch.no_grad()
def test_patch_distance_matches_scipy_whatever_the_model_normalisation(data, pretrained):
    network = ResNetModel.from_pretrained(pretrained(RESNET_18))
    split = prepare_test_split("spots", data, InputConfig(image_size=48))

    def compute_patches(images):
        return network(images, output_hidden_states=True).hidden_states[2].permute(0, 2, 3, 1).flatten(0, 2)

    normal_patches = compute_patches(split.train.inputs(split.train.samples.get_normal_indices()))
    expected = cdist(compute_patches(split.inputs(np.arange(3))), normal_patches).min(1).reshape(3, 6, 6)
    other_split = prepare_test_split("spots", data, InputConfig(image_size=48, mean=(0.5,) * 3, std=(0.5,) * 3))
    np.testing.assert_allclose(compute_patch_distance(other_split, np.arange(3)), expected, atol=1e-3)


def test_center_prior_is_symmetric_and_decreases_from_centre(data):
    first, second = compute_center_prior(prepare_test_split("spots", data, InputConfig(image_size=33)), np.arange(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, first[::-1, ::-1].T)
    assert first[16, 16] == 1
    assert (np.diff(first[16, 16:]) < 0).all()
