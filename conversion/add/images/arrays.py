"""Reading images and masks from a DataFrame, arrays or lists."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from os import PathLike
from os.path import commonpath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy from pandas import DataFrame

from conversion.add.images.label_table import COLUMN_SOURCE, select_columns
from conversion.add.images.paths import make_ids
from conversion.add.images.records import ROLES, ImageCollection, ImageContent, ImageRecord
from conversion.add.values import to_numpy, validate_per_sample_values
from conversion.formats.orientation import UPRIGHT, get_orientation
from conversion.tables import Table
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image

_MAX_CHANNELS = 4


def read_dataframe(frame: DataFrame, arguments: Mapping[str, object]) -> ImageCollection:
    """Read a DataFrame, whose cells may be paths, bytes, arrays or PIL images.

    Args:
        frame: One row for each image.
        arguments: For each role of `select_columns`, a column's name, one value for each row, or None.
    """
    table = Table.from_header("the DataFrame", [str(name).strip() for name in frame.columns])
    columns = select_columns(table, {role: name for role, name in arguments.items() if isinstance(name, str)})
    values: dict[str, object] = {
        role: frame.iloc[:, table.columns.index(name)].tolist() for role, name in columns.items()
    }
    values.update((role, value) for role, value in arguments.items() if not isinstance(value, str | None))
    collection = read_arrays(values["image"], values)
    for role in ROLES:
        if role in columns and isinstance(arguments[role], str | None):
            collection.role_sources[role] = columns[role]
    return collection


def read_arrays(images: object, values: Mapping[str, object]) -> ImageCollection:
    """Read a sequence of images. `values` may hold a sequence for "mask", "label", "domain", "group" and "split"."""
    image_cells = _list_cells(images)
    if not image_cells:
        raise InvalidInputError(
            "`source` must be a directory, a DataFrame, or a non-empty array or list of images, "
            f"got {type(images).__name__}"
        )
    image_count = len(image_cells)
    masks = values.get("mask")
    mask_cells = [None] * image_count if masks is None else _list_cells(masks)
    if len(mask_cells) != image_count:
        raise InvalidInputError(
            f"`masks` must hold one mask, or None, for each of the {image_count:,} images, got {len(mask_cells):,}"
        )

    records = []
    for index, (image, mask) in enumerate(zip(image_cells, mask_cells, strict=True)):
        if image is None:
            raise InvalidInputError(f"the image at position {index} is missing")
        records.append(ImageRecord(id=f"{index:06d}", image=image, masks=[] if mask is None else [mask]))
    _assign_path_ids(records)

    collection = ImageCollection(records=records, annotation_format=None if masks is None else "masks")
    for role in ROLES:
        if values.get(role) is not None:
            collection.role_sources[role] = "one value for each image"
            for record, value in zip(records, validate_per_sample_values(values[role], image_count, role), strict=True):
                setattr(record, role, value)
    if values.get("split") is not None:
        _assign_source_splits(records, values["split"])
    return collection


def _assign_source_splits(records: Sequence[ImageRecord], splits: object) -> None:
    """Record each image's split. Unlike a label, it may be missing."""
    names = np.asarray(splits, object)
    if names.shape != (len(records),):
        raise InvalidInputError(f"`split` must hold {len(records):,} values, got the shape {names.shape}")
    for record, name in zip(records, names, strict=True):
        if not _is_missing(name) and str(name).strip():
            record.source_splits[COLUMN_SOURCE] = str(name).strip()


def _is_missing(cell: object) -> bool:
    """Return whether `cell` is None, NaN or pandas' NA, without importing pandas."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell)) or type(cell).__name__ == "NAType"


def _list_cells(values: object) -> list[ImageContent | None]:
    """Return the elements of `values`, or an empty list if it is not a sequence."""
    if isinstance(values, str | bytes) or not (isinstance(values, Sized) and isinstance(values, Iterable)):
        return []
    return [_parse_cell(cell) for cell in values]


def _parse_cell(cell: ImageContent | Mapping[str, bytes | str | None] | None) -> ImageContent | None:
    """Return the content of a cell, or None if it is empty."""
    if isinstance(cell, Mapping):  # as `datasets` stores an image
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | PathLike):
        return Path(cell) if cell else None
    return None if _is_missing(cell) else cell


def _assign_path_ids(records: Sequence[ImageRecord]) -> None:
    """If every image is a file, replace the ids with the paths relative to the files' common directory."""
    paths = [record.image.absolute() for record in records if isinstance(record.image, Path)]
    if len(paths) < len(records):
        return
    ((most_frequent_path, count),) = Counter(paths).most_common(1)
    if count > 1:
        raise InvalidInputError(f"{most_frequent_path} is listed twice")
    common_directory = commonpath([path.parent for path in paths])
    ids = make_ids([path.relative_to(common_directory) for path in paths])
    for record, image_id in zip(records, ids, strict=True):
        record.id = image_id


def to_mask_image(mask: ImageContent, location: object) -> Image.Image:
    """Decode a mask file, or convert an array, to a PIL image."""
    if isinstance(mask, Image.Image):
        return mask
    if isinstance(mask, Path | bytes):
        return decode_image(mask.read_bytes() if isinstance(mask, Path) else mask)
    array = to_numpy(mask)
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    elif array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_color = array.ndim == 3 and array.dtype == np.uint8
    if array.dtype.kind not in "biuf" or not (array.ndim == 2 or is_color):
        raise InvalidInputError(
            f"{location} must be numbers of shape (height, width), got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array if array.dtype in (bool, np.uint8) else array.astype(np.float32))


def encode_image(content: ImageContent, image_id: str) -> bytes:
    """Return an image's file. Pixels become a PNG file, or a TIFF file if they have 32 bits."""
    if isinstance(content, Path):
        return content.read_bytes()
    if isinstance(content, bytes):
        return content
    options = {}
    if isinstance(content, Image.Image):
        image = content.convert("RGB") if content.mode in ("CMYK", "YCbCr") else content.copy()
        if get_orientation(content) != UPRIGHT:
            options["exif"] = content.getexif()
    else:
        image = _convert_pixels(to_numpy(content), image_id)
    buffer = io.BytesIO()
    if image.mode in ("I", "F"):
        image.save(buffer, "TIFF", **options)
    else:
        image.save(buffer, "PNG", compress_level=1, **options)
    return buffer.getvalue()


def _convert_pixels(pixels: NDArray[np.generic], image_id: str) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] > _MAX_CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise InvalidInputError(
            f"image {image_id} must have a height, a width, and 1, 3 or 4 channels, got the shape {pixels.shape}"
        )
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.ndim == 2):
        return Image.fromarray(pixels)
    max_value = 255 if pixels.dtype.kind in "iu" else 1
    if pixels.dtype.kind not in "biuf" or not 0 <= pixels.min().item() <= pixels.max().item() <= max_value:
        raise InvalidInputError(
            f"image {image_id} must hold integers from 0 to 255, or floats from 0 to 1: undo any normalising, "
            "or pass one channel of uint16, or PIL images of the mode I or F"
        )
    levels = pixels.astype(np.result_type(pixels.dtype, float(max_value)), copy=False) * (255 / max_value)
    return Image.fromarray(levels.round().astype(np.uint8))
