"""Inference of the task, and conversion of records to the samples of that task."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from conversion.add.images.arrays import encode_image
from conversion.add.images.masks import StoredMasks
from conversion.add.images.records import ImageCollection, ImageRecord, find_normal_labels
from conversion.add.values import encode_labels
from conversion.messages import format_count, format_truncated_list
from conversion.parsed import ImageSample
from conversion.tables import normalize_column_name
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import Note

type ImageTask = Literal["detection", "classification"]

_EMPTY_CLASS = "none"  # of an image in which nothing is marked
_UNNAMED_CLASS = "marked"


class MaskedImage(NamedTuple):
    """A record with its stored masks and its final group."""

    record: ImageRecord
    masks: StoredMasks
    group: str

    @property
    def marked_classes(self) -> list[str]:
        """The classes of the annotations. An annotation without a shape counts too."""
        shapes = self.record.shapes
        return sorted(shapes.annotations if shapes and shapes.annotations else self.masks.paths)

    @property
    def first_mask(self) -> Path | None:
        return next(iter(self.masks.paths.values()), None)


def validate_labels(collection: ImageCollection, *, maskless_normal: bool) -> None:
    """Raise `InvalidInputError` unless a label or an annotation determines the class of every image."""
    unlabeled_records = [record for record in collection.records if not record.label]
    if 0 < len(unlabeled_records) < len(collection.records):
        raise InvalidInputError(
            f"{unlabeled_records[0].image!s} is in no class's directory, and other images are: move it into one"
        )
    if unlabeled_records and collection.annotation_format is None:
        raise InvalidInputError(
            "nothing labels the images: give masks, annotations (COCO, YOLO, Pascal VOC or LabelMe), labels, "
            "or a directory for each class"
        )
    unannotated_ids = [record.id for record in unlabeled_records if not record.is_annotated]
    if unannotated_ids and not maskless_normal:
        raise InvalidInputError(
            f"{format_count(len(unannotated_ids), 'image')} with neither a mask nor a label "
            f"({format_truncated_list(unannotated_ids, 3)}). "
            "If they are normal, pass --maskless-normal; otherwise add their masks, or give labels."
        )


def infer_normal_labels(images: Sequence[MaskedImage], normal: str | None, *, has_masks: bool) -> set[str]:
    """Return the labels that mean normal. Of the labels 0 and 1, that is 0, unless such an image has a mask."""
    labels = {image.record.label for image in images} - {""}
    normal_labels = find_normal_labels(labels, normal)
    if normal is not None and not normal_labels:
        raise InvalidInputError(
            f"`normal` (--normal): no image has the label {normal!r}; "
            f"the labels are {format_truncated_list(sorted(labels)) or 'missing'}"
        )
    is_binary = set(map(normalize_column_name, labels)) in ({"0", "1"}, {"false", "true"})
    if normal_labels or not (has_masks and is_binary):
        return normal_labels
    zero_labels = {label for label in labels if normalize_column_name(label) in ("0", "false")}
    is_zero_marked = any(image.masks.paths for image in images if image.record.label in zero_labels)
    return set() if is_zero_marked else zero_labels


def infer_task(images: Sequence[MaskedImage], normal_labels: Collection[str]) -> ImageTask:
    """Return "detection" if a class is normal or there is only one, and otherwise "classification"."""
    classes = {image.record.label.casefold() for image in images} - {""}
    if not classes:
        classes = {name for image in images for name in image.marked_classes}
    return "detection" if normal_labels or len(classes) < 2 else "classification"


def make_detection_samples(
    images: Sequence[MaskedImage], normal_labels: Collection[str], notes: list[str]
) -> list[ImageSample]:
    """Make one sample for each image, with the label 1 unless it is normal."""
    has_labels = any(image.record.label for image in images)
    if has_labels and not normal_labels and not any(image.record.is_annotated for image in images):
        raise InvalidInputError("detection needs masks or a normal class: name that with --normal")
    samples = []
    for image in images:
        record = image.record
        if record.label in normal_labels and image.first_mask:
            raise InvalidInputError(
                f"image {record.id} is {record.label!r}, but its mask marks something: "
                "if that is a class like the others, pass --task classification"
            )
        if normal_labels:
            is_positive = record.label not in normal_labels
        else:
            is_positive = bool(image.marked_classes) or (has_labels and not record.is_annotated)
        sample = _make_sample(image, image.first_mask, int(is_positive))
        sample["defect"] = record.label or "; ".join(image.marked_classes) or None
        samples.append(sample)
    condition = f"it is {' or '.join(sorted(normal_labels))}" if normal_labels else "nothing in it is marked"
    notes.append(f"Detection: an image is normal if {condition}.")
    _note_unannotated([sample for sample in samples if sample["y"]], notes)
    return samples


def make_classification_samples(
    images: Sequence[MaskedImage], class_names: Sequence[str] | None, notes: list[str], *, has_masks: bool
) -> tuple[list[ImageSample], list[str]]:
    """Make one sample for each labelled image, and one for each class that is marked in an unlabelled image.

    Returns:
        The samples, and the class names.
    """
    classes_by_image = [_list_classes(image) for image in images]
    labels = (name or _UNNAMED_CLASS for classes in classes_by_image for name in classes)
    names, class_indices = encode_labels(labels, class_names, notes)
    if len(names) < 2:
        raise InvalidInputError(f"classification needs two classes or more, and every image is {names[0]!r}")

    samples = []
    for image, classes in zip(images, classes_by_image, strict=True):
        for name in classes:
            mask_path = image.first_mask if image.record.label else image.masks.paths.get(name)
            sample = _make_sample(image, mask_path, class_indices[name or _UNNAMED_CLASS])
            if len(classes) > 1:
                sample["id"] = f"{image.record.id}#{name}"
            samples.append(sample)
    notes.append(f"Classification into {format_truncated_list(names)}.")
    if len(samples) > len(images):
        notes.append(
            f"An image of several classes is a row for each: {len(images):,} images gave {len(samples):,} rows."
        )
    if has_masks:
        _note_unannotated(samples, notes)
    return samples, names


def _list_classes(image: MaskedImage) -> list[str]:
    if image.record.label:
        return [image.record.label]
    return image.marked_classes or [_EMPTY_CLASS]


def _make_sample(image: MaskedImage, mask_path: Path | None, label: int) -> ImageSample:
    record = image.record
    return ImageSample(
        id=record.id,
        x=record.image if isinstance(record.image, Path) else partial(encode_image, record.image, record.id),
        y=label,
        explanation=mask_path.read_bytes if mask_path else None,
        domain=record.domain,
        group=image.group,
        source_split=record.source_split,
    )


def _note_unannotated(samples: Sequence[ImageSample], notes: list[str]) -> None:
    ids = [sample["id"] for sample in samples if sample["explanation"] is None]
    if ids:
        message = f"{format_count(len(ids), 'image')} with a missing or empty mask: unannotated."
        notes.append(Note(message, format_truncated_list(ids, 3)))
