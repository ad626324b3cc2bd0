"""Images: each is resized to one shape without cropping, and normalised with its model's statistics."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.explain.feature_layer import FeatureLayer, expose_layer, find_feature_layer
from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.models.hub_image import HubImageClassifier
from gtx_eval.models.image_shape import fit_aspect_ratio
from gtx_eval.tasks.base import (
    FeatureMap,
    FloatArray,
    GroundTruth,
    Indices,
    InputConfig,
    ModelAdapter,
    PreparedSplit,
    Preprocessor,
    SampleSet,
)
from gtx_eval.tasks.classifier import wrap_classifier
from gtx_eval.tasks.feature_maps import make_shape_error, sum_channels
from gtx_eval.tasks.rows import read_masks, read_sample_table
from gtx_eval.tasks.sampling import select_evenly_by_class, select_evenly_spaced
from hub_datasets import Manifest
from hub_datasets.loaders.image import image_array
from hub_datasets.modalities.image import get_display_size, read_rgb_image
from hub_datasets.storage.loading import iter_arrow_batches

MAX_TRAINING_IMAGES = 512
_PATCH_COUNT = 64
_MAX_MEASURED_IMAGES = 64
_SIDE_MULTIPLE = 16
# Small batches keep the activations in a CPU's cache.
_CPU_BATCH_SIZE = 8
_ACCELERATOR_BATCH_SIZE = 32


def get_batch_size(device: torch.device) -> int:
    """Return the number of images in one forward pass."""
    return _CPU_BATCH_SIZE if device.type == "cpu" else _ACCELERATOR_BATCH_SIZE


class ImageSamples(SampleSet):
    """The images of one split. Masks keep their original size.

    Args:
        dataset: The split's rows.
        manifest: Their config's manifest.
        input_config: How they are resized.
        get_aspect_ratio: Returns the height / width of the training images, which all splits share.
    """

    def __init__(
        self, dataset: Dataset, manifest: Manifest, input_config: InputConfig, get_aspect_ratio: Callable[[], float]
    ) -> None:
        super().__init__(dataset, manifest, input_config)
        self.table = read_sample_table(dataset, has_negatives=self.is_detection_task)
        self._get_aspect_ratio = get_aspect_ratio

    @functools.cached_property
    def input_shape(self) -> tuple[int, int]:
        """The (height, width) of the resized images."""
        size = self.input_config.image_size
        if self.input_config.keep_aspect_ratio:
            height, width = fit_aspect_ratio(size**2, self._get_aspect_ratio(), _SIDE_MULTIPLE)
            if height != width:
                return height, width
        return size, size

    @functools.cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """The resized images, of shape (samples, 3, height, width)."""
        return image_array(self.dataset, self.input_shape)

    def get_map_shape(self, index: int) -> tuple[int, ...]:
        return self.input_shape

    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        return {"masks": [np.asarray(mask) > 0 for mask in read_masks(self.dataset, indices)], "covers": "full"}


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor[ImageSamples]):
    """Normalises each channel with the statistics that the model was pretrained with."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def transform(self, samples: ImageSamples, indices: Indices) -> Tensor:
        mean = torch.tensor(self.mean)[:, None, None]
        std = torch.tensor(self.std)[:, None, None]
        return (torch.tensor(samples.pixels[indices]) / 255 - mean) / std


class ImageSplit(PreparedSplit):
    """Normalised images. Preparing them needs a training split only to keep the aspect ratio."""

    samples: ImageSamples

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(ImageSamples(dataset, manifest, input_config, lambda: self.train.aspect_ratio), get_train)
        self.preprocessor = ImagePreprocessor(input_config.mean, input_config.std)

    @functools.cached_property
    def aspect_ratio(self) -> float:
        """The images' median height / width, or 1 for a mixture of portrait and landscape images."""
        indices = select_evenly_spaced(np.arange(len(self.table)), _MAX_MEASURED_IMAGES)
        batches = iter_arrow_batches(self.samples.dataset.select(indices), ["x"], 1)
        widths, heights = np.transpose([get_display_size(batch["x"][0]["bytes"].as_py()) for batch in batches])
        low, median, high = np.quantile(heights / widths, [0.1, 0.5, 0.9])
        return 1.0 if low <= 1 <= high else float(median)

    @functools.cached_property
    def labeled_subset(self) -> TrainingData:
        """Evenly spaced images of each class, with their labels. In detection, the limit applies to each class."""
        max_count = 2 * MAX_TRAINING_IMAGES if self.samples.is_detection_task else MAX_TRAINING_IMAGES
        indices = select_evenly_by_class(self.samples, max_count)
        return self.inputs(indices), self.get_training_targets(indices)

    def adapt_model(self, model: nn.Module) -> ModelAdapter:
        return _ImageModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        if attribution.ndim == 2:
            return FeatureMap(magnitude=np.abs(attribution), signed=attribution)
        for channel_axis in (0, 2):
            if attribution.ndim == 3 and attribution.shape[channel_axis] in (1, 3):
                return sum_channels(attribution, channel_axis)
        raise make_shape_error(attribution, "(3, height, width)", "(height, width)")

    def get_example(self, index: int) -> dict[str, object]:
        dataset = self.samples.dataset
        mask = dataset[index]["explanation"]
        return {"x": read_rgb_image(dataset, index), "explanation": None if mask is None else np.asarray(mask) > 0}


class _ImageModelAdapter(ModelAdapter[ImageSplit]):
    """The feature groups are a regular grid of patches, and the baseline is the mean colour."""

    @functools.cached_property
    def _feature_layer(self) -> FeatureLayer | None:
        return find_feature_layer(self.model, torch.empty(0, 3, *self.split.samples.input_shape, device=self.device))

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        device = self.device
        inputs = self.split.inputs(indices).to(device)
        height, width = self.split.samples.input_shape
        row_count, column_count = fit_aspect_ratio(_PATCH_COUNT, height / width, 1)
        patch_rows = torch.arange(height, device=device) * row_count // height
        patch_columns = torch.arange(width, device=device) * column_count // width
        patch_indices = patch_rows[:, None] * column_count + patch_columns
        network, layer = expose_layer(self.model, self._feature_layer)
        problem = Problem(
            modality="image",
            model=wrap_classifier(network, center_logits=center_logits),
            inputs=inputs,
            target=torch.from_numpy(self.split.samples.get_explained_classes(indices)).to(device),
            baselines=torch.zeros_like(inputs),
            feature_mask=patch_indices[None, None],
            window=(3, math.ceil(height / row_count), math.ceil(width / column_count)),
            batch_size=get_batch_size(device),
            train=lambda: self.split.train.labeled_subset,
            layer=layer,
        )
        return [problem]

    def describe_preprocessing(self) -> dict[str, object]:
        input_config = self.split.samples.input_config
        description: dict[str, object] = {
            "image_size": input_config.image_size,
            "keep_aspect_ratio": input_config.keep_aspect_ratio,
            "input_shape": list(self.split.samples.input_shape),
            "mean": list(input_config.mean),
            "std": list(input_config.std),
            "grad_cam_layer": self._feature_layer.name if self._feature_layer else None,
        }
        if isinstance(self.model, HubImageClassifier):
            description["network_size"] = list(self.model.network_size) if self.model.network_size else None
            description["resized_shape"] = list(self.model.resized_shape) if self.model.resized_shape else None
            description["reverse_channels"] = self.model.reverse_channels
        return description
