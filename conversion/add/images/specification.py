"""The specification by which a source of images is read."""

from collections.abc import Mapping
from dataclasses import dataclass

from conversion.add.images.masks import IgnoreValue
from conversion.add.images.records import ROLES, AnnotationFormat, Role
from conversion.add.images.samples import ImageTask
from conversion.formats.mask_images import MaskPolarity
from conversion.formats.voc import BoxOrigin
from hub_datasets.modalities.pixels import PixelRange


@dataclass(frozen=True, kw_only=True)
class ImageSpecification:
    """How `add_images` reads a source. A field that does not apply is None.

    Attributes:
        layout: Where each of "label", "domain" and "group" comes from, if the source has it.
        task: "detection" or "classification".
        normal_labels: The labels of images with nothing to explain.
        annotation_format: The format of the masks or shapes.
        box_origin: The coordinate of the first pixel in Pascal VOC boxes.
        mask_polarity: Whether the background of the mask files is black or white.
        ignore_value: The value of unlabelled pixels in the mask files, or "none".
        mask_values: The only mask values that are marked, each with its class. If empty, all are marked.
        pixel_range: The values that become black and white in images of more than 8 bits.
        split_source: "folder", "lists", "annotations" or "column", or "none" if the splits are assigned by group.

    Example:
        >>> add_images("welds", "photos/", dry_run=True).annotation_format
        'yolo'
    """

    layout: Mapping[Role, str]
    task: ImageTask
    normal_labels: tuple[str, ...]
    annotation_format: AnnotationFormat | None
    box_origin: BoxOrigin | None
    mask_polarity: MaskPolarity | None
    ignore_value: IgnoreValue | None
    mask_values: Mapping[int | str, str]
    pixel_range: PixelRange | None
    split_source: str

    def describe(self) -> dict[str, str]:
        """Return the value of each field that applies, by the option that sets it."""
        default_sources = {"label": "from the annotations", "domain": "none", "group": "each image, with its copies"}
        mask_values = (f"{value}={name}" if name else str(value) for value, name in self.mask_values.items())
        fields: dict[str, object] = {f"--{role}": self.layout.get(role, default_sources[role]) for role in ROLES}
        fields |= {
            "--task": self.task,
            "--normal": ", ".join(self.normal_labels) or None,
            "--annotation-format": self.annotation_format,
            "--box-origin": self.box_origin,
            "--mask-polarity": self.mask_polarity,
            "--ignore-value": self.ignore_value,
            "--mask-value": ", ".join(mask_values) or None,
            "--pixel-range": "{:.10g} {:.10g}".format(*self.pixel_range) if self.pixel_range else "0 255 (8 bits)",
            "--split": self.split_source,
        }
        return {option: str(value) for option, value in fields.items() if value is not None}
