"""Conversion of an image file of any bit depth, with or without transparency, to 8 bits with its contrast."""

import io
import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image, ImageFile, ImageOps, ImageStat

type PixelRange = tuple[float, float]  # the values that become black and white
type HighDepthPixels = NDArray[np.uint16 | np.uint32 | np.int32 | np.float32]

# The raw modes of colour files with 16 bits in each channel, of which Pillow retains the high byte.
_COLOR_16_BIT_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_UINT32_RAW_MODES = ("I;32", "I;32N", "I;32B")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_MAX_LEVEL_ON_WHITE = 170  # a transparent image whose visible pixels are brighter gets a black background


def decode_high_depth_pixels(image: ImageFile.ImageFile) -> HighDepthPixels | None:
    """Return the values of a file that was just opened, or None, without decoding it, if it has 8 bits or fewer.

    The shape is (height, width) or (height, width, channels), after the EXIF orientation is applied.
    """
    if image.mode.startswith(("I", "F")):
        is_uint32 = _get_raw_mode(image) in _UINT32_RAW_MODES  # Pillow stores these bits as int32
        pixels = np.asarray(ImageOps.exif_transpose(image))
        return pixels.view(np.uint32) if is_uint32 else pixels
    match = _COLOR_16_BIT_RAW_MODE.fullmatch(_get_raw_mode(image))
    if match is None or image.fp is None:
        return None

    # Decoding with the opposite byte order gives the low bytes.
    image.fp.seek(0)
    low_image = Image.open(io.BytesIO(image.fp.read()))
    raw_mode = match[1] + _OPPOSITE_BYTE_ORDER[match[2]]
    low_image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in low_image.tile
    ]
    high_bytes = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    return high_bytes << 8 | np.asarray(ImageOps.exif_transpose(low_image))


def measure_pixel_range(pixels: HighDepthPixels) -> PixelRange | None:
    """Return the minimum and maximum of the finite values, without an alpha channel, or None if there are none."""
    values = pixels[..., :3] if pixels.ndim == 3 else pixels
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else None


def merge_pixel_ranges(pixel_ranges: Iterable[PixelRange | None]) -> PixelRange | None:
    bounds = [bound for pixel_range in pixel_ranges for bound in pixel_range or ()]
    return (min(bounds), max(bounds)) if bounds else None


def decode_8bit_image(content: bytes, get_pixel_range: Callable[[], PixelRange]) -> Image.Image:
    """Decode an image file to the mode "L" or "RGB", and apply its EXIF orientation.

    Args:
        content: The file.
        get_pixel_range: Returns the range of the config. It is called only for an image of more than 8 bits, whose
            values are then scaled linearly and clipped. NaN becomes black.
    """
    image_file = Image.open(io.BytesIO(content))
    pixels = decode_high_depth_pixels(image_file)
    image: Image.Image = image_file
    if pixels is None:
        ImageOps.exif_transpose(image, in_place=True)
    else:
        image = Image.fromarray(_scale_pixels(pixels, get_pixel_range()))
    if image.has_transparency_data:
        return _remove_transparency(image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _get_raw_mode(image: ImageFile.ImageFile) -> str:
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _scale_pixels(pixels: HighDepthPixels, pixel_range: PixelRange) -> NDArray[np.uint8]:
    minimum, maximum = pixel_range
    if minimum == maximum:  # every image is constant, so the data type's range applies
        minimum = 0
        maximum = 1 if pixels.dtype.kind == "f" else np.iinfo(np.uint16).max
    scaled = np.subtract(pixels, minimum, dtype=np.float64)
    scaled *= 255 / (maximum - minimum)
    levels: NDArray[np.uint8] = np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        levels[..., 3] = pixels[..., 3] // 256
    return levels


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite an RGBA image on white, or on black if its visible pixels are bright."""
    alpha = image.getchannel("A")
    if alpha.getextrema() in ((255, 255), (0, 0)):  # some programs write an unused alpha channel as 0
        return image.convert("RGB")
    (mean_level,) = ImageStat.Stat(image.convert("L"), alpha).mean
    background = Image.new("RGBA", image.size, "white" if mean_level <= _MAX_LEVEL_ON_WHITE else "black")
    return Image.alpha_composite(background, image).convert("RGB")
