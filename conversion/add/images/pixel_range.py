"""Inference of the pixel values that become black and white, for images of more than 8 bits."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from conversion.add.images.arrays import encode_image
from conversion.add.images.records import ImageRecord
from conversion.formats.image_files import map_in_threads, wrap_image_errors
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.pixels import (
    PixelRange,
    decode_high_depth_pixels,
    measure_pixel_range,
    merge_pixel_ranges,
)

_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif")
_MIN_RELATIVE_SPAN = 1 / 8  # of the common range; images of a data type that span less would lose their contrast


def validate_pixel_range(pixel_range: Sequence[float]) -> PixelRange:
    if len(pixel_range) != 2 or not all(map(math.isfinite, pixel_range)) or pixel_range[0] >= pixel_range[1]:
        raise InvalidInputError(
            f"`pixel_range` (--pixel-range) must be a finite minimum and a higher maximum, got {tuple(pixel_range)}"
        )
    return float(pixel_range[0]), float(pixel_range[1])


def infer_pixel_range(records: Sequence[ImageRecord]) -> PixelRange | None:
    """Return the minimum and maximum over all images of more than 8 bits, or None if there is no such image."""
    candidates = [record for record in records if _may_have_high_depth(record)]
    ranges_by_type = defaultdict(list)
    for type_name, pixel_range in filter(None, map_in_threads(_measure_record, candidates)):
        ranges_by_type[type_name].append(pixel_range)
    type_ranges = {name: merge_pixel_ranges(ranges) or (0, 0) for name, ranges in ranges_by_type.items()}
    common_range = merge_pixel_ranges(type_ranges.values())
    if common_range is None:
        return None
    minimum, maximum = common_range
    if any(high - low < _MIN_RELATIVE_SPAN * (maximum - minimum) for low, high in type_ranges.values()):
        descriptions = [f"{name} from {low:g} to {high:g}" for name, (low, high) in type_ranges.items()]
        raise InvalidInputError(
            f"the images have different scales ({', '.join(descriptions)}): "
            "convert them to one, or choose black and white with --pixel-range MIN MAX"
        )
    return common_range


def _may_have_high_depth(record: ImageRecord) -> bool:
    """Exclude most 8-bit images without opening or encoding them."""
    if isinstance(record.image, Path):
        return record.image.suffix.lower() not in _8_BIT_SUFFIXES
    if isinstance(record.image, Image.Image):
        return record.image.mode.startswith(("I", "F"))
    if isinstance(record.image, bytes):
        return True
    return str(getattr(record.image, "dtype", "")).endswith(np.uint16.__name__)


def _is_planar_high_depth_tiff(image: Image.Image) -> bool:
    """Return whether `image` is a TIFF file that Pillow decodes to wrong values."""
    if image.format != "TIFF" or len(image.getbands()) == 1:
        return False
    tags = image.getexif()
    return tags.get(ExifTags.Base.PlanarConfiguration) == 2 and bool(np.max(tags[ExifTags.Base.BitsPerSample]) > 8)


def _measure_record(record: ImageRecord) -> tuple[str, PixelRange] | None:
    """Return the data type and range of an image, or None if it has 8 bits."""
    location = record.image if isinstance(record.image, Path) else record.id
    with wrap_image_errors(location):
        file = record.image if isinstance(record.image, Path) else io.BytesIO(encode_image(record.image, record.id))
        with Image.open(file) as image:
            if _is_planar_high_depth_tiff(image):
                raise InvalidInputError(f"{location}: its 16-bit channels are separate planes: save them interleaved")
            pixels = decode_high_depth_pixels(image)
    if pixels is None:
        return None
    pixel_range = measure_pixel_range(pixels)
    return None if pixel_range is None else (pixels.dtype.name, pixel_range)
