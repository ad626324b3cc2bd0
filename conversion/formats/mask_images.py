"""Decoding of mask files, in the forms in which annotation tools save them."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageFilter, ImageOps

from hub_datasets.errors import InvalidInputError

type MaskPolarity = Literal["white-on-black", "black-on-white"]
type _PixelValues = NDArray[np.uint8 | np.uint16 | np.int32 | np.float32]

VOC_IGNORE_VALUE = 255
_VOC_IGNORE_COLOR = 0xE0E0C0  # entry 255 of VOC's palette
_WHITE = 0xFFFFFF
_GRAY_STEP = 0x010101  # a packed colour is grey if it is a multiple of this
_MIN_BRIGHT_LEVEL = 64  # a mask whose values are all lower holds indices, not brightness
_MAX_SMALL_INDEX = 31  # beside 255, a lower value is a class index; evenly spaced grey levels are higher
_MIN_WHITE_LEVEL = 240  # allows for JPEG noise
_MAX_PALETTE_CLASSES = 16  # a palette with more grey levels in use is a greyscale image

# Each note completes a sentence that starts with a count of masks.
_MERGED_NOTE = "had several values, and all but the background are marked; --mask-value chooses among them"
_THRESHOLDED_NOTE = "had soft edges or JPEG noise, and were cut at half their brightest value"
_IGNORED_NOTE = "had pixels with the ignore value, which are not marked"


def parse_mask_value(value: int | str) -> int:
    """Convert a grey level, a palette index or a colour such as "#ff0000" to the integer that a pixel has."""
    if not _is_color(value):
        return int(value)
    try:
        return int.from_bytes(bytes(ImageColor.getrgb(str(value).strip())[:3]))
    except ValueError:
        raise InvalidInputError(
            f"`mask_values` (--mask-value) takes a number or a colour such as #ff0000, got {value!r}"
        ) from None


def decode_binary_mask(
    image: Image.Image,
    notes: set[str],
    *,
    polarity: MaskPolarity = "white-on-black",
    ignore_value: int | Literal["none"] | None = None,
) -> NDArray[np.bool_]:
    """Return the pixels that are not background.

    Args:
        image: The mask file.
        notes: A set that receives a note for each rule that changed the mask.
        polarity: Whether the background is black or white.
        ignore_value: The value of unlabelled pixels, which are not marked, or "none".

    Raises:
        InvalidInputError: The background is ambiguous, or `ignore_value` is None and 255 occurs beside class indices.
    """
    is_lossy = _is_lossy(image)
    if polarity == "black-on-white":
        image = _invert(image)
    if is_lossy:
        return _threshold_at_half(_get_brightness(image), notes)
    if image.mode == "P" and _is_grayscale_palette(image):
        image = image.convert("L")

    values = _get_pixel_values(image)
    is_ignored = None
    if isinstance(ignore_value, int):
        is_ignored = _find_ignored_pixels(image, values, ignore_value)
        if is_ignored.any():
            notes.add(_IGNORED_NOTE)
    elif ignore_value is None and has_ignore_value(image, values):
        raise InvalidInputError(
            "the mask has the value 255 beside class indices. Pass --ignore-value 255 if those pixels are "
            "unlabelled, as in Pascal VOC, or --ignore-value none if they are marked"
        )
    if image.mode == "P":
        mask = _decode_palette_mask(image, values)
        if is_ignored is not None:
            mask &= ~is_ignored
        if np.count_nonzero(image.histogram(Image.fromarray(mask))) > 1:
            notes.add(_MERGED_NOTE)
        return mask
    return _decode_value_mask(image, values if is_ignored is None else values * ~is_ignored, notes)


def decode_class_masks(image: Image.Image, mask_values: Mapping[int | str, str]) -> dict[str, NDArray[np.bool_]]:
    """Return a mask for each class of `mask_values` whose value or colour occurs in `image`."""
    if _is_lossy(image):
        raise InvalidInputError(
            "JPEG compression has changed the mask's values, so --mask-value cannot apply: export it as PNG"
        )
    values = _get_pixel_values(image)
    colors = _pack_colors(np.asarray(image.convert("RGB"))) if any(map(_is_color, mask_values)) else values
    masks: dict[str, NDArray[np.bool_]] = {}
    for value, class_name in mask_values.items():
        mask = (colors if _is_color(value) else values) == parse_mask_value(value)
        if mask.any():
            masks[class_name] = masks.get(class_name, False) | mask
    return masks


def has_ignore_value(image: Image.Image, values: _PixelValues | None = None) -> bool:
    """Return whether the mask has VOC's ignore colour, or 255 beside small class indices that are not soft edges."""
    if _is_lossy(image):
        return False
    if values is None:
        values = _get_pixel_values(image)
    if has_ignore_color(image, values):
        return True
    if values.max() != VOC_IGNORE_VALUE:
        return False
    is_other = (values != 0) & (values != VOC_IGNORE_VALUE)
    if not is_other.any() or values[is_other].min() > _MAX_SMALL_INDEX:
        return False
    return bool(values[is_other].max() <= _MAX_SMALL_INDEX) or not _has_soft_edges(values, is_other)


def has_ignore_color(image: Image.Image, values: _PixelValues | None = None) -> bool:
    """Return whether the mask uses the colour that VOC's palette has for unlabelled pixels."""
    if image.mode == "P":
        is_voc_palette = _get_palette_colors(image)[VOC_IGNORE_VALUE] == _VOC_IGNORE_COLOR
        return bool(is_voc_palette and image.histogram()[VOC_IGNORE_VALUE])
    if image.mode not in ("RGB", "RGBA") or _is_lossy(image):
        return False
    return _VOC_IGNORE_COLOR in (_get_pixel_values(image) if values is None else values)


def measure_white_border(image: Image.Image) -> float:
    """Return the fraction of the outermost pixels that are white."""
    is_white = np.asarray(image.convert("L")) >= _MIN_WHITE_LEVEL
    return float(np.concatenate([is_white[0], is_white[-1], is_white[:, 0], is_white[:, -1]]).mean())


def _is_color(value: int | str) -> bool:
    return isinstance(value, str) and not value.strip().isdecimal()


def _is_lossy(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO", "AVIF")


def _invert(image: Image.Image) -> Image.Image:
    """Exchange black and white. Transparent pixels count as white."""
    if len(image.getbands()) == 1 and image.mode not in ("1", "P") and not _is_lossy(image):
        values = np.asarray(image)
        return Image.fromarray(max(values.max(), 1) - values)
    white_image = Image.new("RGBA", image.size, "white")
    return ImageOps.invert(Image.alpha_composite(white_image, image.convert("RGBA")).convert("RGB"))


def _pack_colors(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Convert the RGB channels in the last axis to integers 0xRRGGBB."""
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _get_brightness(image: Image.Image) -> _PixelValues:
    if image.mode == "L":
        return np.asarray(image)
    return np.asarray(np.asarray(image.convert("RGB")).max(axis=2))


def _get_pixel_values(image: Image.Image) -> _PixelValues:
    """Return each pixel's palette index, grey level or packed colour. A transparent pixel is 0."""
    if len(image.getbands()) == 1:
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))
    red, green, blue = (pixels[..., channel] for channel in range(3))
    is_gray = np.array_equal(red, green) and np.array_equal(red, blue)
    values = red if is_gray else _pack_colors(pixels)
    if image.mode == "RGB" or pixels[..., 3].min() == 255:
        return values

    # One colour on a transparent background is marked, even if it is black.
    alpha = pixels[..., 3]
    visible_values = values[alpha > 0]
    if not alpha.all() and np.all(visible_values == visible_values[:1]):
        return alpha
    return np.where(alpha > 0, values, 0)


def _find_ignored_pixels(image: Image.Image, values: _PixelValues, ignore_value: int) -> NDArray[np.bool_]:
    is_ignored: NDArray[np.bool_] = values == ignore_value
    if ignore_value == VOC_IGNORE_VALUE and len(image.getbands()) > 1 and values.dtype == np.int32:
        # In a colour mask, 255 would be pure blue.
        is_ignored = np.isin(values, (_VOC_IGNORE_COLOR, _WHITE))
    return is_ignored


def _get_palette_colors(image: Image.Image) -> NDArray[np.int32]:
    colors = np.zeros((256, 3), np.uint8)
    entries = np.reshape(image.getpalette() or [], (-1, 3))
    colors[: len(entries)] = entries
    return _pack_colors(colors)


def _is_grayscale_palette(image: Image.Image) -> bool:
    used_colors = _get_palette_colors(image)[np.flatnonzero(image.histogram())]
    return len(used_colors) > _MAX_PALETTE_CLASSES and not np.any(used_colors % _GRAY_STEP)


def _decode_palette_mask(image: Image.Image, indices: _PixelValues) -> NDArray[np.bool_]:
    """Mark all but the background: the transparent entries, or else the first black one in use, or else entry 0."""
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA"))[..., 3]
        if not alpha.all():
            return alpha > 0
    colors = _get_palette_colors(image)
    used_indices = np.flatnonzero(image.histogram())
    black_indices = used_indices[colors[used_indices] == 0]
    if len(black_indices) and colors[0] != 0:
        return np.asarray(indices != black_indices[0])
    if colors[0] == _WHITE and len(used_indices) == 1:
        return np.ones(indices.shape, bool)
    return np.asarray(indices != 0)


def _decode_value_mask(image: Image.Image, values: _PixelValues, notes: set[str]) -> NDArray[np.bool_]:
    """Mark the non-zero values, or threshold them if they are the soft edges of one class."""
    peak = values.max()
    if values.min() < 0 or not np.isfinite(peak):
        raise InvalidInputError("the mask has negative or missing values")
    mask: NDArray[np.bool_] = values != 0
    is_intermediate = mask & (values != peak)
    if not is_intermediate.any():
        return mask
    if peak >= _MIN_BRIGHT_LEVEL and _has_soft_edges(values, is_intermediate):
        is_color = values.dtype == np.int32 and len(image.getbands()) > 1
        return _threshold_at_half(_get_brightness(image) if is_color else values, notes)
    if mask.all() or (values.dtype.kind == "f" and np.any(values % 1)):
        raise InvalidInputError(
            "the mask has several values and no clear background: name the marked ones with --mask-value, "
            "or pass --mask-polarity black-on-white if the highest is the background"
        )
    notes.add(_MERGED_NOTE)
    return mask


def _has_soft_edges(values: _PixelValues, is_intermediate: NDArray[np.bool_]) -> bool:
    """Return whether the intermediate values vary between neighbours. A class fills an area with one value."""
    equals_neighbors = (values[1:, 1:] == values[:-1, 1:]) & (values[1:, 1:] == values[1:, :-1])
    constant_count = np.count_nonzero(equals_neighbors & is_intermediate[1:, 1:])
    return bool(4 * constant_count < np.count_nonzero(is_intermediate)) and len(np.unique(values[is_intermediate])) > 2


def _threshold_at_half(levels: _PixelValues, notes: set[str]) -> NDArray[np.bool_]:
    peak = float(levels.max())
    if not peak:
        return np.zeros(levels.shape, bool)
    if peak < _MIN_BRIGHT_LEVEL:
        raise InvalidInputError(
            f"JPEG compression has blurred the mask's small values (0 to {peak:.0f}): export it as PNG"
        )
    if _contains_filled_square((levels > peak / 5) & (levels < peak * 3 / 5)):
        raise InvalidInputError(
            "the mask has grey areas as well as soft edges or JPEG noise, so its foreground is ambiguous: "
            "export it as PNG, without smoothing"
        )
    notes.add(_THRESHOLDED_NOTE)
    return levels > peak / 2


def _contains_filled_square(mask: NDArray[np.bool_]) -> bool:
    """Return whether `mask` fills a square of 7 x 7 pixels. Only there does a box blur retain the value 255."""
    image = Image.fromarray(mask)
    bounding_box = image.getbbox()
    if bounding_box is None:
        return False
    padded_image = ImageOps.expand(image.crop(bounding_box).convert("L"), 3)
    return bool(padded_image.filter(ImageFilter.BoxBlur(3)).getextrema()[1] == 255)
