"""Random transformations of a batch of training images, drawn independently for each image."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_MAX_ASPECT_RATIO = 4 / 3
_CROP_ATTEMPT_COUNT = 10
_MIN_CROP_AREA = 0.7
_MAX_JITTER = 0.3
_GRAYSCALE_PROBABILITY = 0.1
_LUMINANCE_WEIGHTS = torch.tensor([0.299, 0.587, 0.114])[:, None, None]


def flip_randomly(images: Tensor) -> Tensor:
    """Flip each CPU image horizontally with probability 0.5, drawn from torch's global generator."""
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)


def sample_crops(count: int, min_area: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Sample crops, half of them flipped, that cover at least the fraction `min_area` of an image.

    Returns:
        Affine maps of shape (count, 2, 3) from a crop's coordinates to its image's. Both range from -1 to 1.
    """
    shape = (count, _CROP_ATTEMPT_COUNT, 1)
    areas = rng.uniform(min_area, 1, shape)
    aspect_ratios = np.exp(rng.uniform(-np.log(_MAX_ASPECT_RATIO), np.log(_MAX_ASPECT_RATIO), shape))
    candidate_sides = np.sqrt(areas * aspect_ratios ** np.array([1, -1]))
    first_valid_attempts = (candidate_sides <= 1).all(2).argmax(1)
    sides = np.minimum(candidate_sides[np.arange(count), first_valid_attempts], 1)
    crops = np.zeros((count, 2, 3))
    crops[:, :, 2] = rng.uniform(-1, 1, (count, 2)) * (1 - sides)
    crops[:, 0, 0] = sides[:, 0] * rng.choice([-1, 1], count)
    crops[:, 1, 1] = sides[:, 1]
    return crops


def make_center_crops(count: int, side: float) -> NDArray[np.float64]:
    """Create identical central crops whose side is the fraction `side` of an image's."""
    return np.tile(side * np.eye(2, 3), (count, 1, 1))


def crop_images(images: Tensor, crops: NDArray[np.float64]) -> Tensor:
    """Crop each image and resize it bilinearly to its original size. The result is differentiable."""
    grid = nn.functional.affine_grid(torch.from_numpy(crops).to(images), list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _crop_randomly(images: Tensor, rng: np.random.Generator) -> Tensor:
    return crop_images(images, sample_crops(len(images), _MIN_CROP_AREA, rng))


def _to_grayscale(images: Tensor) -> Tensor:
    return (images * _LUMINANCE_WEIGHTS.to(images)).sum(-3, keepdim=True)


def adjust_brightness(images: Tensor, amount: Tensor | float) -> Tensor:
    """Scale the distance from black by `1 + amount`."""
    return images * (1 + amount)


def adjust_contrast(images: Tensor, amount: Tensor | float) -> Tensor:
    """Scale the distance from each image's mean luminance by `1 + amount`."""
    return images + amount * (images - _to_grayscale(images).mean((-2, -1), keepdim=True))


def adjust_saturation(images: Tensor, amount: Tensor | float) -> Tensor:
    """Scale the distance from each pixel's luminance by `1 + amount`."""
    return images + amount * (images - _to_grayscale(images))


def adjust_hue(images: Tensor, amount: Tensor | float) -> Tensor:
    """Rotate the hue by the fraction `amount` of the colour wheel, at constant HSV saturation and value."""
    red, green, blue = torch.split(images, 1, -3)
    value = images.amax(-3, keepdim=True)
    chroma = value - images.amin(-3, keepdim=True)
    # The hue is in sixths of the colour wheel: that of the largest channel, plus an offset.
    primary_hue = torch.where(value == red, 0, torch.where(value == green, 2, 4))
    difference = torch.where(value == red, green - blue, torch.where(value == green, blue - red, red - green))
    hue = primary_hue + difference / chroma.clamp_min(1e-12)
    channel_phases = (hue + 6 * amount + images.new_tensor([5, 3, 1])[:, None, None]) % 6
    return value - chroma * torch.minimum(channel_phases, 4 - channel_phases).clamp(0, 1)


_COLOR_JITTERS: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    adjust_brightness,
    adjust_contrast,
    adjust_saturation,
    adjust_hue,
)


def augment_masks(masks: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply to (count, height, width) masks the crops and flips of `augment_images`, given `rng` in the same state."""
    return _crop_randomly(masks[:, None], rng)[:, 0]


def augment_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply DomainBed's crop, flip, colour jitter in a random order, and grayscale to images with values in [0, 1]."""
    count = len(images)
    images = _crop_randomly(images, rng)
    jitter_order = rng.random((len(_COLOR_JITTERS), count)).argsort(0)
    for jitter_indices in jitter_order:
        amounts = torch.from_numpy(rng.uniform(-_MAX_JITTER, _MAX_JITTER, (count, 1, 1, 1))).to(images)
        for jitter_index in np.unique(jitter_indices):
            indices = np.flatnonzero(jitter_indices == jitter_index).tolist()
            images[indices] = _COLOR_JITTERS[jitter_index](images[indices], amounts[indices]).clamp(0, 1)
    is_grayscale = torch.from_numpy(rng.random((count, 1, 1, 1)) < _GRAYSCALE_PROBABILITY).to(images.device)
    return torch.where(is_grayscale, _to_grayscale(images), images)
