"""Inference of the specification of a collection of images, and of its samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from conversion.add.images import splits
from conversion.add.images.groups import assign_groups
from conversion.add.images.masks import IgnoreValue, MaskOptions, infer_ignore_value, store_masks
from conversion.add.images.pixel_range import infer_pixel_range
from conversion.add.images.records import ImageCollection
from conversion.add.images.samples import (
    ImageTask,
    MaskedImage,
    infer_normal_labels,
    infer_task,
    make_classification_samples,
    make_detection_samples,
    validate_labels,
)
from conversion.add.images.specification import ImageSpecification
from conversion.formats.mask_images import MaskPolarity
from conversion.parsed import ImageSample
from hub_datasets.modalities.pixels import PixelRange


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """The arguments of `add_images` that apply to every type of source. None means that the value is inferred."""

    task: ImageTask | None
    normal: str | None
    class_names: Sequence[str] | None
    maskless_normal: bool
    mask_values: Mapping[int | str, str]
    mask_polarity: MaskPolarity | None
    ignore_value: IgnoreValue | None
    pixel_range: PixelRange | None
    split_source: str | None


class InferenceResult(NamedTuple):
    specification: ImageSpecification
    samples: list[ImageSample]
    class_names: list[str]


def infer_samples(
    collection: ImageCollection, options: ImageOptions, temporary_directory: Path, notes: list[str]
) -> InferenceResult:
    """Infer each field that `options` leaves open. All masks are decoded, since the task and splits depend on them."""
    records = collection.records
    has_masks = collection.annotation_format is not None
    validate_labels(collection, maskless_normal=options.maskless_normal)
    split_source = splits.select_split_source(records, options.split_source)
    pixel_range = options.pixel_range or infer_pixel_range(records)
    mask_options = _infer_mask_options(collection, options)
    stored_masks = store_masks(
        records, mask_options, temporary_directory, notes, merge_classes=options.task == "detection"
    )
    groups = assign_groups(records, notes)
    images = [
        MaskedImage(record, masks, groups[record.id]) for record, masks in zip(records, stored_masks, strict=True)
    ]

    normal_labels = infer_normal_labels(images, options.normal, has_masks=has_masks)
    task = options.task or ("classification" if options.class_names else infer_task(images, normal_labels))
    class_names: list[str] = []
    if task == "detection":
        samples = make_detection_samples(images, normal_labels, notes)
    else:
        samples, class_names = make_classification_samples(images, options.class_names, notes, has_masks=has_masks)

    if split_source is not None and (options.split_source or splits.can_train_on_source_splits(samples, task)):
        splits.keep_source_splits(samples, records, notes)
    elif split_source is not None:
        split_source = None
        requirement = "a positive" if task == "detection" else "two classes"
        notes.append(
            f"The source's splits fill source_split and are not kept, because its training images lack {requirement}."
        )

    reads_mask_values = collection.annotation_format == "masks" and not mask_options.mask_values
    ignore_value = "none" if mask_options.ignore_value is None else mask_options.ignore_value
    specification = ImageSpecification(
        layout=collection.role_sources,
        task=task,
        normal_labels=tuple(sorted(normal_labels)) if task == "detection" else (),
        annotation_format=collection.annotation_format,
        box_origin=collection.box_origin,
        mask_polarity=(options.mask_polarity or "white-on-black") if reads_mask_values else None,
        ignore_value=ignore_value if reads_mask_values else None,
        mask_values=mask_options.mask_values,
        pixel_range=pixel_range,
        split_source=split_source or splits.NO_SOURCE,
    )
    return InferenceResult(specification, samples, class_names)


def _infer_mask_options(collection: ImageCollection, options: ImageOptions) -> MaskOptions:
    mask_values = options.mask_values
    if not mask_values and options.mask_polarity is None and options.ignore_value is None:
        mask_values = collection.mask_values
    ignore_value = options.ignore_value
    if ignore_value is None and not mask_values:
        ignore_value = infer_ignore_value(collection)
    return MaskOptions(polarity=options.mask_polarity, ignore_value=ignore_value, mask_values=mask_values)
