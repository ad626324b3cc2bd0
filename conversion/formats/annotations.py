"""The shapes drawn on one image. Every annotation format is read into COCO's annotation objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from conversion.formats.rasterization import Scale, draw_box, draw_polygon, draw_rle
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError

# The exceptions that a value of the wrong type or length in an annotation file causes.
MALFORMED_VALUE_ERRORS = (TypeError, ValueError, LookupError, OverflowError)


@dataclass(frozen=True, kw_only=True)
class AnnotatedImage:
    """An image of an annotation file.

    Attributes:
        annotation_path: The annotation file.
        name: The image's file name, with forward slashes.
        size: The (width, height) that the coordinates refer to, if the file states it.
        is_normalized: Whether the coordinates are fractions of the width and height.
        record: The image's entry in a COCO file.
        annotations: Objects with an "id" and a "segmentation" or "bbox", by class name.
    """

    annotation_path: Path
    name: str
    size: tuple[int, int] | None = None
    is_normalized: bool = False
    record: JsonObject = field(default_factory=dict)
    annotations: dict[str, list[JsonObject]] = field(default_factory=dict)

    def add_annotation(self, class_name: str, annotation: JsonObject) -> None:
        self.annotations.setdefault(class_name, []).append(annotation)

    def rasterize(self, annotations: Sequence[JsonObject], size: tuple[int, int]) -> NDArray[np.bool_]:
        """Return the union of `annotations`, scaled to an image of `size`, which is (width, height)."""
        width, height = size
        annotated_width, annotated_height = (1, 1) if self.is_normalized else self.size or size
        scale = (width / annotated_width, height / annotated_height)
        mask = np.zeros((height, width), bool)
        for annotation in annotations:
            try:
                _draw_annotation(mask, annotation, scale)
            except MALFORMED_VALUE_ERRORS as error:
                location = f"{self.annotation_path}, annotation {annotation.get('id')} of {self.name}"
                raise InvalidInputError(f"{location}: {error}") from None
        return mask


def parse_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """Return (width, height), or None if either is missing or 0, as some tools write for an unknown size."""
    size = (int(float(width or 0)), int(float(height or 0)))
    return size if all(size) else None


def _draw_annotation(mask: NDArray[np.bool_], annotation: JsonObject, scale: Scale) -> None:
    """Draw the annotation's segmentation if it has one, or else its box."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        draw_rle(mask, segmentation["counts"], segmentation["size"])
    elif segmentation and any(segmentation):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        for polygon in filter(None, polygons):
            draw_polygon(mask, polygon, scale)
    elif annotation.get("bbox"):
        draw_box(mask, [float(value) for value in annotation["bbox"]], scale)
