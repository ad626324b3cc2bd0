"""Decoding of PIL images. Attributions, masks and photos differ in the meaning of colour and transparency."""

from typing import TypeGuard

import numpy as np
lazy from PIL.Image import Image

from gtx_eval.scoring.errors import ScoringError

_WHITE = (255, 255, 255)


def is_image(value: object) -> TypeGuard[Image]:
    """Check for a PIL image, without importing PIL."""
    return hasattr(value, "getbands")


def decode_pixels(image: Image) -> np.ndarray:
    """Return the pixels without alpha: (height, width) for a grey image, else (height, width, channels)."""
    if image.mode == "P" and np.asarray(image).max() > 1:  # beyond 0 and 1, palette indices are not intensities
        image = image.convert("RGB")
    if image.mode in ("RGBA", "LA"):
        image = image.convert(image.mode[:-1])
    pixels = np.asarray(image)
    return pixels[..., 0] if pixels.ndim == 3 and (pixels == pixels[..., :1]).all() else pixels


def decode_attribution(image: Image) -> np.ndarray:
    """Return the grey levels of an attribution. Reject a rendered heatmap: a colormap is not monotonic."""
    pixels = decode_pixels(image)
    if pixels.ndim > 2:
        raise ScoringError("it is a colour image, whose colours are not scores. Save it in greyscale, or as .npy")
    if image.has_transparency_data and np.ptp(np.asarray(image.convert("RGBA"))[..., 3]):
        raise ScoringError("its alpha channel varies, so its grey levels are not scores. Save it opaque, or as .npy")
    return pixels


def _decode_palette_mask(image: Image) -> np.ndarray:
    """Decode a palette image that uses at most two entries."""
    pixels = np.asarray(image.convert("RGBA"))
    if not pixels[..., 3].all():
        return np.asarray(pixels[..., 3] > 0)
    indices = np.asarray(image)
    first_color = tuple((image.getpalette() or [0, 0, 0])[:3])
    black_indices = indices[~pixels[..., :3].any(axis=2)]
    if len(black_indices) and (any(first_color) or black_indices.min() == 0):
        return np.asarray(indices != black_indices.min())
    if first_color == _WHITE and not np.ptp(indices):
        return np.ones(indices.shape, bool)
    return np.asarray(indices != 0)


def decode_mask(image: Image) -> np.ndarray:
    """Decode a two-valued mask as `gtx add` does: the background is what is transparent, or else black.

    An image with more values is returned with them, so that the scorer's check of mask values rejects it.
    """
    if image.mode == "P" and np.count_nonzero(image.histogram()) <= 2:
        return _decode_palette_mask(image)
    if len(image.getbands()) == 1:
        return np.asarray(image)
    pixels = np.asarray(image.convert("RGBA"))
    alpha = pixels[..., 3]
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    is_gray = np.array_equal(red, green) and np.array_equal(red, blue)
    values = red if is_gray else red << 16 | green << 8 | blue
    if not alpha.all():
        visible = values[alpha > 0]
        values = alpha if (visible == visible[:1]).all() else np.where(alpha > 0, values, 0)
    is_positive = values != 0
    is_binary = (values[is_positive] == values.max()).all()
    return np.asarray(is_positive if is_binary else values)
