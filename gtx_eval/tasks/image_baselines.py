"""The model-free methods for images."""

import functools

import numpy as np
import torch
from torch import Tensor

from gtx_eval.explain.patch_search import find_nearest_patches, find_nearest_samples
from gtx_eval.models.resnet import IMAGENET_MEAN, IMAGENET_STD, Backbone
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.image import MAX_TRAINING_IMAGES, ImagePreprocessor, ImageSamples, ImageSplit
from gtx_eval.tasks.sampling import select_evenly_spaced, split_into_batches

_BACKBONE_DEPTH = 2
_BACKBONE_BATCH_SIZE = 8
_SEARCHED_IMAGE_COUNT = 32


def _select_normal_indices(train: ImageSplit) -> Indices:
    return select_evenly_spaced(train.samples.get_normal_indices(), MAX_TRAINING_IMAGES)


def compute_deviation(split: ImageSplit, indices: Indices) -> list[FloatArray]:
    """Compute each pixel's distance from the nearest normal training image."""
    normal_images = split.train.inputs(_select_normal_indices(split.train))
    images = split.inputs(indices)
    nearest_indices = find_nearest_samples(images, normal_images, 1)[:, 0]
    return list((images - normal_images[nearest_indices]).abs().sum(1).numpy())


@functools.cache
def _load_backbone() -> Backbone:
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(depth=_BACKBONE_DEPTH)
    backbone.freeze()
    return backbone


def _compute_feature_maps(samples: ImageSamples, indices: Indices) -> Tensor:
    """Run the pretrained backbone, with its own normalisation whatever the explained model's."""
    preprocessor = ImagePreprocessor(IMAGENET_MEAN, IMAGENET_STD)
    batches = split_into_batches(indices, _BACKBONE_BATCH_SIZE)
    return torch.cat([_load_backbone()(preprocessor.transform(samples, batch))[-1] for batch in batches])


def compute_patch_distance(split: ImageSplit, indices: Indices) -> list[FloatArray]:
    """Compute each patch's distance to the nearest normal training patch, in the second stage of a ResNet-18.

    The search covers every position of the `_SEARCHED_IMAGE_COUNT` nearest normal images, as in SPADE (Cohen and
    Hoshen, 2020).
    """
    normal_maps = _compute_feature_maps(split.train.samples, _select_normal_indices(split.train))
    feature_maps = _compute_feature_maps(split.samples, indices)
    neighbor_indices = find_nearest_samples(feature_maps, normal_maps, _SEARCHED_IMAGE_COUNT)
    return [
        (feature_map - find_nearest_patches(feature_map, normal_maps[neighbors])).norm(dim=0).numpy()
        for feature_map, neighbors in zip(feature_maps, neighbor_indices, strict=True)
    ]


def compute_center_prior(split: ImageSplit, indices: Indices) -> list[FloatArray]:
    """Return a Gaussian around the centre of each image, whose standard deviation is a quarter of each side."""
    rows, columns = (4 * ((np.arange(side) + 0.5) / side - 0.5) for side in split.samples.input_shape)
    prior: FloatArray = np.exp(-0.5 * (rows[:, None] ** 2 + columns**2)).astype(np.float32)
    return [prior] * len(indices)
