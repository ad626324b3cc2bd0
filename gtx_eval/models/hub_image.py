"""Image classifiers from the Hub, and the preprocessing that they were pretrained with."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
lazy from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification
lazy from transformers.models.auto.image_processing_auto import get_image_processor_config

from gtx_eval.models.image_shape import fit_aspect_ratio
from gtx_eval.models.resnet import IMAGENET_MEAN, IMAGENET_STD

_PROBE_SIZE = 256
_DEFAULT_PATCH_SIZE = 16
_STATISTICS_DECIMALS = 6


@dataclass(frozen=True)
class ImagePreprocessing:
    """How images are prepared for a Hub model.

    Attributes:
        image_size: The side of the images that the model is given. None leaves it to the run's settings.
        mean: Subtracted from the red, green and blue values in [0, 1].
        std: Divides those differences.
        network_size: The (height, width) that the network requires. None if it accepts any size.
        reverse_channels: Whether the network takes blue, green and red, in that order.
    """

    image_size: int | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    network_size: tuple[int, ...] | None = None
    reverse_channels: bool = False

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> ImagePreprocessing:
        """Read the JSON values that a run stores under `preprocessing`."""
        return cls(
            image_size=record["image_size"],
            mean=tuple(record["mean"]),
            std=tuple(record["std"]),
            network_size=tuple(record["network_size"]) if record["network_size"] else None,
            reverse_channels=record["reverse_channels"],
        )


def read_configured_size(name: str) -> tuple[int, ...] | None:
    """Read the (height, width) from the model's config. A ResNet's has none."""
    config = AutoConfig.from_pretrained(name)
    size = getattr(getattr(config, "vision_config", config), "image_size", None)
    if size is None:
        return None
    return (size, size) if isinstance(size, int) else tuple(size)


def read_preprocessing(name: str) -> ImagePreprocessing:
    """Measure the size and normalisation that the model's image processor applies.

    Processors differ in which options they have and in what those mean, so this runs one on a black and a white image.
    A model that was saved without a processor gets its config's size and ImageNet's statistics.
    """
    configured_size = read_configured_size(name)
    if not get_image_processor_config(name):
        return ImagePreprocessing(max(configured_size) if configured_size else None, network_size=configured_size)
    processor = AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
    probes = [Image.new("RGB", (_PROBE_SIZE, _PROBE_SIZE), color) for color in ("black", "white")]
    pixels = processor(probes, return_tensors="np")["pixel_values"].astype(np.float64)
    black, white = np.median(pixels, axis=(2, 3))
    reverse_channels = bool(getattr(processor, "do_flip_channel_order", False))
    if reverse_channels:
        black = black[::-1]
        white = white[::-1]
    size = pixels.shape[2:] if processor.do_resize else configured_size
    return ImagePreprocessing(
        image_size=max(size) if size else None,
        mean=tuple((black / (black - white)).round(_STATISTICS_DECIMALS).tolist()),
        std=tuple((1 / (white - black)).round(_STATISTICS_DECIMALS).tolist()),
        network_size=size if configured_size else None,
        reverse_channels=reverse_channels,
    )


class HubImageClassifier(nn.Module):
    """Any image classifier of the Hub, with a new head. Its inputs are RGB images that are already normalised.

    Args:
        name: A Hub id or a directory.
        n_classes: The number of logits.
        preprocessing: The size that the network was pretrained at, and its order of channels.
        input_shape: The (height, width) of the inputs. If they are not square, the network gets their aspect ratio at
            its own area, with interpolated position embeddings, unless it accepts no shape but its own.

    Attributes:
        network_size: The (height, width) that the network was pretrained at. None if it accepts any size.
        resized_shape: The (height, width) to which inputs are resized, or None.
    """

    def __init__(
        self, name: str, n_classes: int, preprocessing: ImagePreprocessing, input_shape: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        self.network_size = preprocessing.network_size
        self.resized_shape = preprocessing.network_size
        self.reverse_channels = preprocessing.reverse_channels
        self.network = AutoModelForImageClassification.from_pretrained(
            name, num_labels=n_classes, ignore_mismatched_sizes=True, dtype=torch.float32
        )
        self._forward_options: dict[str, bool] = {}
        if self.network_size and input_shape and input_shape[0] != input_shape[1]:
            self._adopt_aspect_ratio(math.prod(self.network_size), input_shape[0] / input_shape[1])

    @torch.no_grad()
    def _adopt_aspect_ratio(self, area: int, aspect_ratio: float) -> None:
        config = getattr(self.network.config, "vision_config", self.network.config)
        patch_size = getattr(config, "patch_size", None)
        shape = fit_aspect_ratio(area, aspect_ratio, patch_size if isinstance(patch_size, int) else _DEFAULT_PATCH_SIZE)
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        try:
            self.network(pixel_values=torch.zeros(1, 3, *shape), **options)
        except RuntimeError, ValueError:
            # A config does not say whether its network requires a fixed shape, as one with relative positions may.
            return
        self.resized_shape = shape
        self._forward_options = options

    def forward(self, images: Tensor) -> Tensor:
        if self.resized_shape not in (None, images.shape[2:]):
            images = nn.functional.interpolate(images, self.resized_shape, mode="bilinear", antialias=True)
        if self.reverse_channels:
            images = images.flip(1)
        logits: Tensor = self.network(pixel_values=images, **self._forward_options).logits
        return logits
