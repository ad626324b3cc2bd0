"""Inference of the annotation format of a directory, and assignment of its masks or shapes to the images."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from conversion.add.images.listing import DirectoryListing
from conversion.add.images.paths import ImageIndex, find_split_word, parse_paths
from conversion.add.images.records import AnnotationFormat, ImageRecord, note_omitted
from conversion.add.images.sidecars import SidecarMatcher, match_by_directory
from conversion.files import list_visible_files, require_file
from conversion.formats.annotations import AnnotatedImage
from conversion.formats.coco import is_coco_file, read_coco
from conversion.formats.labelme import is_labelme_file, read_labelme
from conversion.formats.voc import is_voc_file, read_voc
from conversion.formats.yolo import is_yolo_file, read_yolo, read_yolo_metadata
from hub_datasets.errors import InvalidInputError

ANNOTATION_SOURCE = "annotations"  # in place of a column of splits: the names of the COCO files

_SIDECAR_SUFFIXES = {"labelme": ".json", "voc": ".xml", "yolo": ".txt"}
_FORMAT_PREDICATES: dict[AnnotationFormat, Callable[[Path], bool]] = {
    "coco": is_coco_file,
    "labelme": is_labelme_file,
    "voc": is_voc_file,
    "yolo": is_yolo_file,
}


def list_annotation_files(annotations: Sequence[Path]) -> dict[Path, Path]:
    """Expand the argument `annotations` to files, each with the directory that its path is relative to."""
    base_directories = {}
    for path in annotations:
        if path.is_dir():
            base_directories.update(dict.fromkeys(list_visible_files(path), path))
        else:
            require_file(path)
            base_directories[path] = path.parent
    return base_directories


def infer_annotation_format(files: Sequence[Path], mask_files: Sequence[Path]) -> AnnotationFormat | None:
    """Return the only format among `files` and `mask_files`, or None if there is no annotation."""
    examples: dict[AnnotationFormat, Path] = {"masks": mask_files[0]} if mask_files else {}
    for annotation_format, has_format in _FORMAT_PREDICATES.items():
        example = next(filter(has_format, files), None)
        if example is not None:
            examples[annotation_format] = example
    if len(examples) > 1:
        choices = " or ".join(f"--annotation-format {name} (for {path})" for name, path in examples.items())
        raise InvalidInputError(f"the source has annotations in several formats: pass {choices}")
    return next(iter(examples), None)


def attach_masks(listing: DirectoryListing, records: Mapping[Path, ImageRecord], notes: list[str]) -> bool:
    """Add each mask file to the record of its image.

    Returns:
        Whether the masks were matched by directory, because every image has one of its own.
    """
    if not listing.masks:
        raise InvalidInputError(f"{listing.root} has no mask files: name their directory with --masks")
    matcher = SidecarMatcher(listing.images)
    matches = {path: matcher.match_mask(path, info) for path, info in listing.masks.items()}
    directory_matches = None if all(matches.values()) else match_by_directory(listing.images, listing.masks)
    matches.update(directory_matches or {})
    _require_any_match(matches, listing, "mask")
    for mask_path, image_path in matches.items():
        if image_path is not None:
            records[image_path].masks.append(mask_path)
    note_omitted(notes, [path.name for path in matches if matches[path] is None], "mask", "with no image")
    return directory_matches is not None


def attach_sidecar_shapes(
    listing: DirectoryListing,
    records: Mapping[Path, ImageRecord],
    base_directories: Mapping[Path, Path],
    annotation_format: AnnotationFormat,
    notes: list[str],
) -> list[Path]:
    """Add each YOLO, Pascal VOC or LabelMe file to the record of its image, and return the files that were read."""
    matcher = SidecarMatcher(listing.images)
    index = ImageIndex(listing.root, listing.images)
    has_format = _FORMAT_PREDICATES[annotation_format]

    files_read = []
    read_file: Callable[[Path], AnnotatedImage] = read_voc if annotation_format == "voc" else read_labelme
    if annotation_format == "yolo":
        metadata = read_yolo_metadata([*base_directories, *listing.other_files])
        read_file = partial(read_yolo, metadata=metadata)
        if metadata.path is not None:
            files_read.append(metadata.path)

    matches: dict[Path, Path | None] = {}
    for path, info in parse_paths(base_directories).items():
        if path.suffix.lower() != _SIDECAR_SUFFIXES[annotation_format]:
            continue
        # A file that is named after an image is read even without the format's signature: it is empty or invalid.
        image_path = matcher.match_annotation(path, info)
        if image_path is None and not has_format(path):
            continue
        shapes = read_file(path)
        if image_path is None and annotation_format != "yolo":
            image_path = index.find_image(shapes.name, path)
        matches[path] = image_path
        if image_path is not None:
            _set_shapes(records[image_path], shapes)
            files_read.append(path)
    if not matches:
        raise InvalidInputError(f"{listing.root} has no {annotation_format} files: name them with --annotations")
    _require_any_match(matches, listing, "annotation file")
    note_omitted(notes, [path.name for path in matches if matches[path] is None], "annotation file", "with no image")
    return files_read


def attach_coco_shapes(
    index: ImageIndex, records: Mapping[Path, ImageRecord], coco_files: Sequence[Path], notes: list[str]
) -> None:
    """Add each image of `coco_files` to its record."""
    if not coco_files:
        raise InvalidInputError(f"{index.root} has no COCO files: name them with --annotations")
    missing_names = []
    for path in coco_files:
        images = read_coco(path)
        if images is None:
            raise InvalidInputError(f"{path} is not in COCO's format: it lacks the keys images and annotations")
        split = find_split_word(path.stem)
        for shapes in images:
            image_path = index.find_image(shapes.name, path)
            if image_path is None:
                missing_names.append(shapes.name)
                continue
            _set_shapes(records[image_path], shapes)
            if split:
                records[image_path].source_splits[ANNOTATION_SOURCE] = split
    if not any(record.shapes for record in records.values()):
        example = f", such as {missing_names[0]}" if missing_names else ""
        raise InvalidInputError(f"{index.root} has none of the images of {coco_files[0]}{example}")
    note_omitted(notes, missing_names, "annotated image", "with no file")


def _set_shapes(record: ImageRecord, shapes: AnnotatedImage) -> None:
    if record.shapes is not None:
        raise InvalidInputError(
            f"{record.id} is listed in {record.shapes.annotation_path} and again in {shapes.annotation_path}: "
            "choose with --annotations"
        )
    record.shapes = shapes


def _require_any_match(matches: Mapping[Path, Path | None], listing: DirectoryListing, noun: str) -> None:
    if not any(matches.values()):
        raise InvalidInputError(
            f"no {noun} is named after an image: compare {next(iter(matches))} with {next(iter(listing.images))}"
        )
