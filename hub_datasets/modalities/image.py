"""Image storage. A row is an image file in its original bytes.

A mask is a PNG file with values 0 and 255, in the size that the image has after EXIF rotation.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

lazy import numpy as np
lazy import pyarrow as pa
lazy from datasets import Dataset
lazy from numpy.typing import NDArray
lazy from PIL import ExifTags, Image, ImageOps

from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.base import (
    ORIGINAL_INPUT_NOTE,
    PUBLISHER_SPLIT_NOTE,
    CardText,
    DisplaySample,
    FeatureCounts,
    Modality,
    validate_rows,
)
from hub_datasets.storage.manifest import Manifest
lazy from hub_datasets.modalities.pixel_range import get_pixel_range
lazy from hub_datasets.modalities.pixels import decode_8bit_image

IMAGE_COLUMNS = ("x", "explanation")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def decode_image(content: bytes) -> Image.Image:
    """Decode an image file and apply its EXIF orientation, as `datasets` does."""
    image = Image.open(io.BytesIO(content))
    ImageOps.exif_transpose(image, in_place=True)
    return image


def read_rgb_image(dataset: Dataset, index: int) -> NDArray[np.uint8]:
    """Return the image of row `index` with shape (height, width, 3), not resized but scaled as in the loaders."""
    content = dataset.select_columns("x").with_format("arrow")[index]["x"][0]["bytes"].as_py()
    return np.asarray(decode_8bit_image(content, partial(get_pixel_range, dataset)).convert("RGB"))


def get_display_size(content: bytes) -> tuple[int, int]:
    """Return the width and height of an image file after EXIF rotation. Pillow raises if the file is corrupt."""
    image = Image.open(io.BytesIO(content))
    if image.format == "PNG" and b"eXIf" not in content and b"Orientation" not in content:
        image.verify()  # the chunk checksums detect corruption without decoding
        return image.size
    if image.format == "JPEG":
        width, height = image.size
        image.draft("L", (1, 1))  # decoding at 1/8 scale is faster, and still reads the entire file
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
            return height, width
        return width, height
    return decode_image(content).size


@contextmanager
def _wrap_decoding_errors(table: pa.Table, row_index: int) -> Iterator[None]:
    """Convert Pillow's errors for a corrupt file to an InvalidInputError that names the row."""
    try:
        yield
    except (OSError, SyntaxError, ValueError) as error:
        raise InvalidInputError(f"row {table['id'][row_index]}: cannot decode its image or mask: {error}") from error


def _get_columns(manifest: Manifest) -> dict[str, pa.DataType]:
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return {"x": image_type, "explanation": image_type, "defect": pa.string()}


def _count_features(table: pa.Table) -> FeatureCounts:
    marked_counts = np.zeros(len(table), np.int64)
    pixel_counts = np.zeros(len(table), np.int64)
    counts_by_content: dict[bytes, tuple[int, int]] = {}  # negatives of the same size have identical masks
    for row_index, mask in enumerate(table["explanation"].to_pylist()):
        if mask is None:
            continue
        content = mask["bytes"]
        if content not in counts_by_content:
            with _wrap_decoding_errors(table, row_index):
                pixels = np.asarray(decode_image(content))
            counts_by_content[content] = (int(np.count_nonzero(pixels)), pixels.size)
        marked_counts[row_index], pixel_counts[row_index] = counts_by_content[content]
    return FeatureCounts(marked=marked_counts, total=pixel_counts)


def _validate_inputs(table: pa.Table, manifest: Manifest) -> None:
    has_equal_size = np.ones(len(table), bool)
    rows = zip(table["x"].to_pylist(), table["explanation"].to_pylist(), strict=True)
    for row_index, (image, mask) in enumerate(rows):
        if mask is not None:
            with _wrap_decoding_errors(table, row_index):
                has_equal_size[row_index] = get_display_size(image["bytes"]) == get_display_size(mask["bytes"])
    validate_rows(table, has_equal_size, "its mask and its image differ in size")


def _get_display_sample(dataset: Dataset, index: int) -> DisplaySample:
    return DisplaySample(x=read_rgb_image(dataset, index), explanation=dataset[index]["explanation"])


MODALITY = Modality(
    unit="pixels",
    card=CardText(
        row="An image",
        x="Its original bytes",
        published_x="Its original pixel data, with no metadata but orientation and colour profile",
        explanation="An image of the same size, 255 where marked",
        other_columns="`defect`",
        processing_notes=(
            PUBLISHER_SPLIT_NOTE,
            ORIGINAL_INPUT_NOTE,
        ),
        hub_tag="image",
        hub_task_categories={"detection": "image-segmentation", "classification": "image-classification"},
    ),
    get_columns=_get_columns,
    count_features=_count_features,
    column_metadata={name: {"_type": "Image"} for name in IMAGE_COLUMNS},
    validate_inputs=_validate_inputs,
    get_display_sample=_get_display_sample,
)
