"""The EXIF orientation of an image, and its application to a mask."""

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

UPRIGHT = 1
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # these exchange the width and the height


def get_orientation(image: Image.Image) -> int:
    # The PNG plugin's override would decode the pixels, in case the tag follows them.
    tags = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
    return int(tags.get(ExifTags.Base.Orientation) or UPRIGHT)


def apply_orientation(mask: NDArray[np.bool_], orientation: int) -> NDArray[np.bool_]:
    image = Image.fromarray(mask)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
