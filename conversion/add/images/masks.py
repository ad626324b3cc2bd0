"""Decoding of each image's mask files or shapes into the masks that are stored."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from conversion.add.images.arrays import to_mask_image
from conversion.add.images.records import ImageCollection, ImageContent, ImageRecord
from conversion.encoders.image import encode_mask
from conversion.formats import mask_images
from conversion.formats.annotations import AnnotatedImage
from conversion.formats.image_files import map_in_threads, wrap_image_errors
from conversion.formats.mask_images import MaskPolarity
from conversion.formats.orientation import TRANSPOSING_ORIENTATIONS, UPRIGHT, apply_orientation, get_orientation
from conversion.messages import format_truncated_list, prefix_errors
from hub_datasets.errors import InvalidInputError

type IgnoreValue = int | Literal["none"]
type _ClassMasks = dict[str, NDArray[np.bool_]]  # "" is a class without a name

_MAX_ASPECT_CHANGE = 1.02  # rounding changes the aspect ratio of a resized image
_IGNORE_PROBE_COUNT = 16

# Each note completes a sentence that starts with a count of masks.
_ROTATED_NOTE = "fitted only the unrotated image, and were rotated by its EXIF orientation"
_AS_DISPLAYED_NOTE = "belong to an image with an EXIF orientation, and are taken as drawn on the rotated image"
_MAJORITY_NOTE = "mark over half of their image"


@dataclass(frozen=True, kw_only=True)
class MaskOptions:
    """How the values of a mask file are read. A `polarity` or `ignore_value` of None is the default, and is checked."""

    polarity: MaskPolarity | None
    ignore_value: IgnoreValue | None
    mask_values: Mapping[int | str, str]


@dataclass
class StoredMasks:
    """The masks of one image.

    Attributes:
        paths: A PNG file for each class that is marked. The key "" is a class without a name.
        notes: The rules that changed them.
        white_borders: For each mask file that is mostly but not completely marked, the white fraction of its border.
        is_completely_marked: Whether a mask file marks every pixel, which says nothing about its polarity.
    """

    paths: dict[str, Path] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    white_borders: dict[str, float] = field(default_factory=dict)
    is_completely_marked: bool = False


class _Geometry(NamedTuple):
    display_size: tuple[int, int]  # width and height, after the orientation is applied
    orientation: int


def infer_ignore_value(collection: ImageCollection) -> int | None:
    """Return 255 if evenly spaced masks use it as Pascal VOC does, and have VOC's directories or palette."""
    masks = [(record, mask) for record in collection.records for mask in record.masks]
    is_ignored = mask_images.has_ignore_value if collection.is_voc_layout else mask_images.has_ignore_color
    for record, mask in masks[:: len(masks) // _IGNORE_PROBE_COUNT + 1]:
        location = _get_mask_location(record, mask)
        with wrap_image_errors(location):
            if is_ignored(to_mask_image(mask, location)):
                return mask_images.VOC_IGNORE_VALUE
    return None


def store_masks(
    records: Sequence[ImageRecord], options: MaskOptions, directory: Path, notes: list[str], *, merge_classes: bool
) -> list[StoredMasks]:
    """Write each record's masks to `directory`. This precedes the splits, because a label can depend on a mask.

    Args:
        records: The images.
        options: How mask files are read.
        directory: A temporary directory.
        notes: A list that receives a note for each rule that changed a mask.
        merge_classes: Whether all classes of an image share one mask.
    """
    class_names = {name for record in records if record.shapes for name in record.shapes.annotations}
    class_keys = {name.casefold() for name in (*class_names, *options.mask_values.values())}

    def store_record(index: int) -> StoredMasks:
        record = records[index]
        stored = StoredMasks()
        masks = _read_class_masks(record, options, stored)
        if merge_classes:
            masks = _merge_classes(masks)
        elif record.label:
            masks = _select_label_mask(masks, record.label, class_keys)
        for class_index, (name, mask) in enumerate(sorted(masks.items())):
            stored.paths[name] = directory / f"{index}-{class_index}.png"
            stored.paths[name].write_bytes(encode_mask(mask))
        return stored

    stored_masks = list(map_in_threads(store_record, range(len(records))))
    has_mask_files = any(record.masks for record in records)
    if options.mask_values and has_mask_files and not any(stored.paths for stored in stored_masks):
        values = format_truncated_list(map(str, options.mask_values))
        raise InvalidInputError(f"no mask has any of the values {values}: name the marked ones with --mask-value")
    if options.polarity is None:
        _validate_default_polarity(stored_masks)
    for note, count in sorted(Counter(note for stored in stored_masks for note in stored.notes).items()):
        notes.append(f"{count:,} of the masks {note}.")
    return stored_masks


def _validate_default_polarity(stored_masks: Sequence[StoredMasks]) -> None:
    """Raise if a mask has a white frame, or most masks have a mostly white border: white could be the background."""
    white_borders = {name: fraction for stored in stored_masks for name, fraction in stored.white_borders.items()}
    suspects = [name for name, fraction in white_borders.items() if fraction > 0.5]
    mask_count = sum(bool(stored.paths) and not stored.is_completely_marked for stored in stored_masks)
    if suspects and (2 * len(suspects) > mask_count or 1 in white_borders.values()):
        example = max(suspects, key=white_borders.__getitem__)
        raise InvalidInputError(
            f"{example} is mostly white, including its border. Pass --mask-polarity black-on-white if white is the "
            "background, or --mask-polarity white-on-black if it is marked"
        )


def _merge_classes(masks: _ClassMasks) -> _ClassMasks:
    if len(masks) < 2:
        return masks
    return {"; ".join(sorted(masks)): np.logical_or.reduce(list(masks.values()))}


def _select_label_mask(masks: _ClassMasks, label: str, class_keys: Collection[str]) -> _ClassMasks:
    """Return the mask of `label` if that is a class of the annotations, or else the union of all."""
    if label.casefold() not in class_keys:
        return _merge_classes(masks)
    return {name: mask for name, mask in masks.items() if name.casefold() == label.casefold()}


def _read_class_masks(record: ImageRecord, options: MaskOptions, stored: StoredMasks) -> _ClassMasks:
    """Return the non-empty masks of `record`, in its display orientation."""
    if record.shapes is not None:
        return _rasterize_shapes(record, record.shapes, stored.notes)
    union: _ClassMasks = {}
    for content in record.masks:
        for name, mask in _decode_mask_file(record, content, options, stored).items():
            if name in union and union[name].shape != mask.shape:
                raise InvalidInputError(f"the masks of {record.id} differ in size")
            union[name] = union[name] | mask if name in union else mask
    return union


def _read_geometry(path: Path) -> _Geometry:
    with wrap_image_errors(path), Image.open(path) as image:
        orientation = get_orientation(image)
        # Pillow has already applied the orientation to the size of a TIFF file.
        is_transposed = orientation in TRANSPOSING_ORIENTATIONS and image.format != "TIFF"
        return _Geometry(image.size[::-1] if is_transposed else image.size, orientation)


def _has_same_aspect(first_size: tuple[int, int], second_size: tuple[int, int]) -> bool:
    aspect_change = abs(first_size[0] * second_size[1] / (first_size[1] * second_size[0]))
    return abs(math.log(aspect_change)) < math.log(_MAX_ASPECT_CHANGE)


def _rasterize_shapes(record: ImageRecord, shapes: AnnotatedImage, notes: set[str]) -> _ClassMasks:
    if not (shapes.annotations and isinstance(record.image, Path)):
        return {}
    size, orientation = _read_geometry(record.image)
    needs_rotation = False
    if shapes.size is not None and not _has_same_aspect(shapes.size, size):
        needs_rotation = orientation in TRANSPOSING_ORIENTATIONS and _has_same_aspect(shapes.size, size[::-1])
        if not needs_rotation:
            raise InvalidInputError(
                f"{shapes.annotation_path} gives {shapes.name} the size {shapes.size}, but the image's is {size}"
            )
    if orientation != UPRIGHT:
        notes.add(_ROTATED_NOTE if needs_rotation else _AS_DISPLAYED_NOTE)

    masks = {}
    for name, annotations in shapes.annotations.items():
        mask = shapes.rasterize(annotations, size[::-1] if needs_rotation else size)
        if mask.any():
            masks[name] = apply_orientation(mask, orientation) if needs_rotation else mask
    return masks


def _get_mask_location(record: ImageRecord, content: ImageContent) -> str:
    return str(content) if isinstance(content, Path) else f"the mask of image {record.id}"


def _decode_mask_file(
    record: ImageRecord, content: ImageContent, options: MaskOptions, stored: StoredMasks
) -> _ClassMasks:
    location = _get_mask_location(record, content)
    with wrap_image_errors(location):
        image = to_mask_image(content, location)
    with prefix_errors(location):
        if options.mask_values:
            masks = mask_images.decode_class_masks(image, options.mask_values)
        else:
            mask = mask_images.decode_binary_mask(
                image, stored.notes, polarity=options.polarity or "white-on-black", ignore_value=options.ignore_value
            )
            marked_count = np.count_nonzero(mask)
            masks = {"": mask} if marked_count else {}
            stored.is_completely_marked |= marked_count == mask.size
            if 2 * marked_count > mask.size:
                stored.notes.add(_MAJORITY_NOTE)
                is_boolean_array = image.mode == "1" and not isinstance(content, Path | bytes | Image.Image)
                if marked_count < mask.size and not is_boolean_array:
                    stored.white_borders[location] = mask_images.measure_white_border(image)
    if not masks or not isinstance(record.image, Path):
        return masks  # the encoder compares the size with that of an image in memory

    size, orientation = _read_geometry(record.image)
    if image.size == size:
        if orientation != UPRIGHT:
            stored.notes.add(_AS_DISPLAYED_NOTE)
        return masks
    if orientation not in TRANSPOSING_ORIENTATIONS or image.size != size[::-1]:
        raise InvalidInputError(
            f"{location} is {image.width}x{image.height}, and its image {record.image} is {size[0]}x{size[1]}"
        )
    stored.notes.add(_ROTATED_NOTE)
    return {name: apply_orientation(mask, orientation) for name, mask in masks.items()}
