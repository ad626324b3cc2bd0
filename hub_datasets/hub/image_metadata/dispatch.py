"""Selection of the filter for an image's format, and the check that the filter preserved the image."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress

from PIL import Image, ImageOps

from hub_datasets.hub.image_metadata.avif import filter_avif
from hub_datasets.hub.image_metadata.bitmaps import filter_bmp, filter_netpbm
from hub_datasets.hub.image_metadata.chunks import filter_gif, filter_jpeg, filter_png, filter_webp
from hub_datasets.hub.image_metadata.errors import UnsupportedLayoutError
from hub_datasets.hub.image_metadata.tiff import filter_tiff

_FILTERS: dict[str | None, Callable[[bytes, Image.Image], bytes]] = {
    "AVIF": filter_avif,
    "BMP": filter_bmp,
    "GIF": filter_gif,
    "JPEG": filter_jpeg,
    "MPO": filter_jpeg,
    "PNG": filter_png,
    "PPM": filter_netpbm,
    "TIFF": filter_tiff,
    "WEBP": filter_webp,
}
# Their filters copy every segment that a decoder reads, so their output is not decoded for comparison.
_UNCHECKED_FORMATS = ("JPEG", "MPO", "PNG")
# What a filter or Pillow raises for a malformed file.
_PARSE_ERRORS = (LookupError, ValueError, OSError, SyntaxError, RuntimeError, struct.error)
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def strip_metadata(content: bytes) -> bytes:
    """Return the first frame of an image file with no metadata except its orientation and colour profile.

    The compressed pixel data is copied. A format or layout that has no filter is decoded and stored losslessly.
    The result is deterministic, and stripping it again does not change it.
    """
    image = Image.open(io.BytesIO(content))
    if image.format in _FILTERS:
        with suppress(UnsupportedLayoutError, *_PARSE_ERRORS):
            stripped = _FILTERS[image.format](content, image)
            if stripped == content or image.format in _UNCHECKED_FORMATS or _has_equal_pixels(content, stripped):
                return stripped
    return _encode_losslessly(_decode_upright(content))


def _decode_upright(content: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(content)))


def _has_equal_pixels(first: bytes, second: bytes) -> bool:
    return _decode_pixels(first) == _decode_pixels(second)


def _decode_pixels(content: bytes) -> tuple[object, ...]:
    image = _decode_upright(content)
    return image.mode, image.size, image.getpalette(), image.tobytes()


def _encode_losslessly(image: Image.Image) -> bytes:
    image.info = {key: image.info[key] for key in ("icc_profile", "transparency") if key in image.info}
    file = io.BytesIO()
    image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF")
    encoded = Image.open(file)
    return _FILTERS[encoded.format](file.getvalue(), encoded)
