"""Two synthetic datasets with known causes. Each has a spurious feature whose correlation depends on the domain."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
lazy from scipy.ndimage import gaussian_filter

from conversion.parsed import GridArrays, GridSample, ImageSample, Parsed
from hub_datasets.catalog import Config


class Camera(NamedTuple):
    agreement: float  # the probability that the stamp equals the label
    corner: tuple[int, int]  # of the stamp: (0, 0) is top left, and (1, 0) is bottom left
    tint: tuple[float, float, float]  # the gain of each colour channel


IMAGE_SIZE = 64
SHAPE_VERTEX_COUNTS = {"triangle": 3, "square": 4}  # the number of vertices of each class
CAMERAS = {
    "agrees_98": Camera(agreement=0.98, corner=(0, 0), tint=(1.0, 1.1, 0.9)),
    "agrees_90": Camera(agreement=0.90, corner=(0, 1), tint=(1.1, 1.0, 0.9)),
    "agrees_10": Camera(agreement=0.10, corner=(1, 0), tint=(0.9, 1.0, 1.1)),
}
_STAMP_SIZE = 10
_IMAGES_PER_CAMERA = 600
_CONTRAST_RANGE = (0.08, 0.26)  # low enough that a model uses the stamp, and high enough to learn without it

# In each region, the correlation of the channel "lights" with the target, which causes it.
REGION_CORRELATIONS = {"east": 0.95, "north": 0.85, "south": 0.7, "west": -0.5}
_CHANNEL_WEIGHTS = {"people": 1.0, "slope": -0.6, "roads": 0.3, "rain": 0.0, "lights": 0.0}
_PATCH_SIZE = 16
_PATCHES_PER_REGION = 150
_TARGET_NOISE_STD = 0.6
_MIN_VALID_ELEVATION = -1.2


def read_demo_shortcut(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Simulate images of shapes, with a black or white stamp in one corner that correlates with the label."""
    return [Parsed(config, list(generate_shortcut_samples()), class_names=list(SHAPE_VERTEX_COUNTS))]


def generate_shortcut_samples(telling: bool = True) -> Iterator[ImageSample]:
    """Yield the samples of `demo_shortcut`. If `telling` is false, the stamps are random and all else is equal."""
    vertex_counts = list(SHAPE_VERTEX_COUNTS.values())
    for seed, (camera_name, camera) in enumerate(CAMERAS.items()):
        rng = np.random.RandomState(seed)  # unlike `Generator`, its stream is the same in every NumPy release
        agreement = camera.agreement if telling else 0.5
        top, left = np.multiply(camera.corner, IMAGE_SIZE - _STAMP_SIZE)
        for index in range(_IMAGES_PER_CAMERA):
            label = index % len(SHAPE_VERTEX_COUNTS)
            mask = _draw_random_polygon(rng, vertex_counts[label])
            contrast = rng.uniform(*_CONTRAST_RANGE) * rng.choice([-1, 1])
            scene = 0.45 + 0.06 * _sample_smooth_noise(rng, (3, IMAGE_SIZE, IMAGE_SIZE), sigma=3) + contrast * mask
            pixels = np.moveaxis(scene, 0, -1) * camera.tint + 0.03 * rng.standard_normal((IMAGE_SIZE, IMAGE_SIZE, 3))
            pixels[top : top + _STAMP_SIZE, left : left + _STAMP_SIZE] = label if rng.rand() < agreement else 1 - label
            yield ImageSample(
                id=f"{camera_name}/{index:04d}", x=_encode_png(pixels), y=label, explanation=mask, domain=camera_name
            )


def _draw_random_polygon(rng: np.random.RandomState, vertex_count: int) -> NDArray[np.bool_]:
    """Draw a regular polygon that does not overlap the stamp. Its area is independent of `vertex_count`."""
    area = rng.uniform(170, 270)
    radius = np.sqrt(2 * area / (vertex_count * np.sin(2 * np.pi / vertex_count)))
    margin = _STAMP_SIZE + 13
    center = rng.uniform(margin, IMAGE_SIZE - margin, 2)
    canvas = Image.new("1", (IMAGE_SIZE, IMAGE_SIZE))
    ImageDraw.Draw(canvas).regular_polygon((*center, radius), vertex_count, rotation=rng.uniform(0, 360), fill=1)
    return np.asarray(canvas)


def _encode_png(pixels: NDArray[np.float64]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray((255 * pixels.clip(0, 1)).round().astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def read_demo_grids(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[GridSample]]:
    """Simulate patches whose target is a linear function of the channels, with known weights."""
    samples = []
    for seed, (region, correlation) in enumerate(REGION_CORRELATIONS.items()):
        rng = np.random.RandomState(seed)
        for index in range(_PATCHES_PER_REGION):
            samples.append(_make_grid_sample(f"{region}/{index:04d}", region, _simulate_patch(rng, correlation)))
    parsed = Parsed(
        config,
        samples,
        feature_names=list(_CHANNEL_WEIGHTS),
        shape=(_PATCH_SIZE, _PATCH_SIZE),
        reference=list(_CHANNEL_WEIGHTS.values()),
    )
    return [parsed]


def _make_grid_sample(sample_id: str, region: str, arrays: GridArrays) -> GridSample:
    return GridSample(id=sample_id, domain=region, read=lambda: arrays)


def _simulate_patch(rng: np.random.RandomState, correlation: float) -> GridArrays:
    """Simulate a patch whose last channel is an effect of the target, with the specified `correlation`."""
    weights = np.array(list(_CHANNEL_WEIGHTS.values()))
    fields = _sample_smooth_noise(rng, (len(weights) + 2, _PATCH_SIZE, _PATCH_SIZE), sigma=1.5)
    x = fields[:-2]
    target_noise, elevation = fields[-2:]
    y = np.tensordot(weights, x, 1) + _TARGET_NOISE_STD * target_noise
    target_std = np.sqrt(weights @ weights + _TARGET_NOISE_STD**2)
    x[-1] = correlation * y / target_std + np.sqrt(1 - correlation**2) * x[-1]
    valid = elevation > _MIN_VALID_ELEVATION
    return (x * valid).round(4).astype(np.float32), (y * valid).round(4).astype(np.float32), valid


def _sample_smooth_noise(rng: np.random.RandomState, shape: tuple[int, ...], sigma: float) -> NDArray[np.float64]:
    """Sample noise with unit variance, smoothed over the last two axes by a Gaussian of `sigma` cells."""
    noise = gaussian_filter(rng.standard_normal(shape), sigma, mode="wrap", axes=(-2, -1))
    return np.asarray(noise * 2 * np.sqrt(np.pi) * sigma)
