"""The one EXIF tag that is published."""

import struct

from PIL import ExifTags, Image


def get_orientation(image: Image.Image) -> int:
    """Return the orientation that Pillow reads from EXIF or XMP, or 1 if it is absent or invalid."""
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def encode_orientation(image: Image.Image) -> bytes:
    """Return an EXIF block with the orientation as its only tag, or no bytes if the image is upright."""
    orientation = get_orientation(image)
    if orientation == 1:
        return b""
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, ExifTags.Base.Orientation, 3, 1, orientation, 0, 0)
