"""Reader for Terra Incognita: the annotations and images of Caltech Camera Traps, or DomainBed's directories."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from conversion.archives import ARCHIVE_SUFFIXES, unpacked
from conversion.files import list_visible_files
from conversion.formats.annotations import AnnotatedImage
from conversion.formats.coco import read_coco
from conversion.formats.image_files import is_image_file, wrap_image_errors
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError

LOCATIONS = ("100", "38", "43", "46")
CLASSES = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")


def read_terra(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Read the images of DomainBed's locations and classes. With the annotations, the boxes become masks."""
    paths = list_visible_files(unpacked(source, temporary_directory, config))
    archives = [path for path in paths if path.name.startswith("eccv_18") and path.name.endswith(ARCHIVE_SUFFIXES)]

    def extract_archives(keyword: str, file_names: Collection[str] = ()) -> Iterator[Path]:
        """Extract `file_names`, or all members if it is empty, from the archives with `keyword` in their name."""

        def is_requested(member_path: str) -> bool:
            return not file_names or Path(member_path).name in file_names

        for archive in archives:
            if keyword in archive.name:
                yield from list_visible_files(unpacked(archive, temporary_directory, config, include=is_requested))

    if not any(map(_is_annotation_file, paths)):
        paths.extend(extract_archives("annotations"))
    annotation_paths = list(filter(_is_annotation_file, paths))
    labeled_images = list(iter_labeled_images(annotation_paths))
    if not any(map(is_image_file, paths)):
        paths.extend(extract_archives("images", {image.name for image, _ in labeled_images}))
    image_paths = list(filter(is_image_file, paths))
    if not labeled_images:
        return [_read_class_directories(config, source, image_paths)]

    paths_by_name = {path.name: path for path in reversed(image_paths)}  # the first of several copies is used
    matches = [
        (image, label, paths_by_name[image.name]) for image, label in labeled_images if image.name in paths_by_name
    ]
    if not matches:
        boxed_count = sum(bool(_get_boxes(image, label)) for image, label in labeled_images)
        raise InvalidInputError(
            f"{source} has the annotations of {len(labeled_images):,} samples, {boxed_count:,} of them boxed, "
            f"but none of their images. {config.access}"
        )
    missing_count = len(labeled_images) - len(matches)
    notes = [f"{missing_count:,} annotated samples have no image, and were left out."] if missing_count else []
    samples = [_make_annotated_sample(image, label, path) for image, label, path in matches]
    source_paths = annotation_paths + [path for _, _, path in matches]
    return [Parsed(config, samples, class_names=CLASSES, files=source_paths, notes=notes)]


def _is_annotation_file(path: Path) -> bool:
    return path.name.endswith("annotations.json")


def iter_labeled_images(annotation_paths: Iterable[Path]) -> Iterator[tuple[AnnotatedImage, str]]:
    """Yield DomainBed's samples: each image of `LOCATIONS`, once for each of `CLASSES` that it shows."""
    for path in annotation_paths:
        for image in read_coco(path) or ():
            if str(image.record.get("location")) in LOCATIONS:
                yield from ((image, label) for label in CLASSES if label in image.annotations)


def _get_boxes(image: AnnotatedImage, label: str) -> list[JsonObject]:
    return [annotation for annotation in image.annotations[label] if annotation.get("bbox")]


def _make_sample(path: Path, location: str, label: str) -> ImageSample:
    return ImageSample(
        id=f"{location}/{label}/{path.stem}",
        x=path,
        y=CLASSES.index(label),
        explanation=None,
        domain=location,
        group=path.stem,
    )


def _make_annotated_sample(image: AnnotatedImage, label: str, path: Path) -> ImageSample:
    sample = _make_sample(path, str(image.record["location"]), label)
    sample["group"] = image.record.get("seq_id", path.stem)  # the frames of one burst are near-duplicates
    sample["source_split"] = image.annotation_path.stem.removesuffix("annotations").rstrip("_") or None
    if _get_boxes(image, label):
        sample["explanation"] = partial(_rasterize_boxes, image, label, path)
    return sample


def _rasterize_boxes(image: AnnotatedImage, label: str, path: Path) -> NDArray[np.bool_]:
    with wrap_image_errors(path), Image.open(path) as image_file:
        size = image_file.size
    return image.rasterize(_get_boxes(image, label), size)


def _read_class_directories(config: Config, source: Path, image_paths: Sequence[Path]) -> Parsed[ImageSample]:
    """Read DomainBed's layout, `location_ID/CLASS/*.jpg`, which has no boxes."""
    samples = []
    source_paths = []
    for path in image_paths:
        location = path.absolute().parents[1].name.removeprefix("location_")
        label = path.parent.name
        if location in LOCATIONS and label in CLASSES:
            samples.append(_make_sample(path, location, label))
            source_paths.append(path)
    if not samples:
        raise InvalidInputError(
            f"{source} has no annotation files, and no directory like location_38/cat/. {config.access}"
        )
    notes = [
        "Without the annotations, boxes and bursts are unknown, so near-duplicate frames can fall into different "
        "splits. Put eccv_18_annotations.tar.gz into the source directory to get both."
    ]
    skipped_count = len(image_paths) - len(samples)
    if skipped_count:
        notes.append(f"{skipped_count:,} pictures of other locations or classes were left out.")
    return Parsed(config, samples, class_names=CLASSES, files=source_paths, notes=notes)
