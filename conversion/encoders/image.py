"""The encoder of images. An image is stored with its original bytes, and a mask as a PNG file."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from conversion.encoders.rows import plan_row_shards
from conversion.formats.image_files import wrap_image_errors
from conversion.parsed import ImageSample, Parsed
from conversion.writer import ShardPlan
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image, get_display_size
from hub_datasets.storage import image_layout
from hub_datasets.storage.manifest import Manifest

_MAX_ROW_GROUP_ROWS = 32
_MAX_SHARD_ROWS = 2_048  # so that small images are still encoded on several threads
_SIZE_PROBE_COUNT = 8


def plan_image_shards(parsed: Parsed[ImageSample], draft: Manifest, temporary_directory: Path) -> ShardPlan:
    """Plan shards and row groups from the estimated image size, and split those whose actual size is too large."""
    parsed.samples = list(parsed.samples)
    image_bytes = _estimate_image_bytes(parsed.samples)
    row_group_rows = min(max(image_layout.MAX_ROW_GROUP_BYTES // image_bytes, 1), _MAX_ROW_GROUP_ROWS)
    # The margin of a quarter covers masks and estimation errors, which would otherwise leave small remainder shards.
    shard_rows = min(max(image_layout.MAX_SHARD_BYTES * 3 // 4 // image_bytes, 1), _MAX_SHARD_ROWS)
    encode_sample = partial(_encode_sample, has_negatives=parsed.config.has_negatives)
    plan = plan_row_shards(parsed, draft, encode_sample, row_group_rows=row_group_rows, shard_rows=shard_rows)
    return replace(
        plan,
        shards={split: [_split_row_groups(shard) for shard in shards] for split, shards in plan.shards.items()},
        max_shard_bytes=image_layout.MAX_SHARD_BYTES,
        parquet_options=image_layout.PAGE_OPTIONS,
    )


def _estimate_image_bytes(samples: Sequence[ImageSample]) -> int:
    """Return the mean file size of evenly spaced samples, rounded up to a positive integer."""
    sizes = []
    for sample in samples[:: len(samples) // _SIZE_PROBE_COUNT + 1]:
        image = sample["x"]() if callable(sample["x"]) else sample["x"]
        if isinstance(image, Path):
            with wrap_image_errors(image):
                sizes.append(image.stat().st_size)
        else:
            sizes.append(len(image))
    return sum(sizes) // max(len(sizes), 1) + 1


def _split_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        yield from image_layout.split_row_group(table)


def _encode_sample(sample: ImageSample, *, has_negatives: bool) -> dict[str, object]:
    """Read the image and its mask, and validate that they decode and have equal sizes."""
    image = sample["x"]() if callable(sample["x"]) else sample["x"]
    mask_source = sample.get("explanation")
    mask = mask_source() if callable(mask_source) else mask_source
    location = image if isinstance(image, Path) else sample["id"]
    with wrap_image_errors(location):
        image_bytes = image.read_bytes() if isinstance(image, Path) else image
        width, height = get_display_size(image_bytes)
    is_negative = has_negatives and not sample["y"]
    if mask is None:
        explanation = {"bytes": _encode_empty_mask(width, height)} if is_negative else None
        return {"x": {"bytes": image_bytes}, "explanation": explanation}

    if isinstance(mask, Path):
        location = mask
        mask = _read_binary_mask(mask)
    mask_bytes = mask if isinstance(mask, bytes) else encode_mask(mask)
    mask_width, mask_height = Image.open(io.BytesIO(mask_bytes)).size
    if (mask_width, mask_height) != (width, height):
        raise InvalidInputError(f"{location}: the mask is {mask_width}x{mask_height}, and its image {width}x{height}")
    if isinstance(mask, np.ndarray) and not is_negative and not mask.any():
        raise InvalidInputError(f"{location}: the mask marks nothing, but its image is not a negative")
    return {"x": {"bytes": image_bytes}, "explanation": {"bytes": mask_bytes}}


def _read_binary_mask(path: Path) -> NDArray[np.bool_]:
    with wrap_image_errors(path):
        pixels = np.asarray(decode_image(path.read_bytes()).convert("L"))
    mask = pixels > 0
    if np.any(pixels[mask] != pixels.max()):
        raise InvalidInputError(f"{path}: the mask has grey values; expected only 0 and one other value")
    return mask


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """Encode a mask of shape (height, width) as a PNG file with the values 0 and 255."""
    buffer = io.BytesIO()
    Image.fromarray(mask.astype(bool, copy=False) * np.uint8(255)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@lru_cache(maxsize=64)
def _encode_empty_mask(width: int, height: int) -> bytes:
    return encode_mask(np.zeros((height, width), bool))
