"""Reader for Oxford-IIIT Pet: `images/NAME.jpg`, `annotations/trimaps/NAME.png`, and a list of names for each split."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversion.archives import unpacked
from conversion.formats.image_files import wrap_image_errors
from conversion.messages import format_count
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image

_SOURCE_SPLITS = ("trainval", "test")
_LIST_LINE = re.compile(r"(?P<name>(?P<breed>\w+)_\d+)\s+(?P<class_id>\d+)\s+\d+\s+\d+")
_FOREGROUND = 1
_BORDER = 3  # the highest value; 2 is the background


class _ListEntry(NamedTuple):
    name: str
    breed: str
    class_id: int
    source_split: str


def read_oxford_pets(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Read the listed images. The classes are the listed breeds, in the order of the publisher's class ids."""
    annotation_directory = _find_directory("annotations", config, source, temporary_directory)
    image_directory = _find_directory("images", config, source, temporary_directory)
    list_paths = [annotation_directory / f"{source_split}.txt" for source_split in _SOURCE_SPLITS]
    entries = [entry for path in list_paths for entry in _read_list(path)]
    breeds = list(dict.fromkeys(entry.breed for entry in sorted(entries, key=lambda entry: entry.class_id)))

    samples = []
    files = list(list_paths)
    for entry in entries:
        image_path = image_directory / f"{entry.name}.jpg"
        trimap_path = annotation_directory / "trimaps" / f"{entry.name}.png"
        for path in (image_path, trimap_path):
            if not path.is_file():
                raise InvalidInputError(f"{path} is missing, but {entry.source_split}.txt lists {entry.name}")
            files.append(path)
        samples.append(
            ImageSample(
                id=entry.name,
                x=image_path,
                y=breeds.index(entry.breed),
                explanation=partial(_read_foreground, trimap_path),
                source_split=entry.source_split,
            )
        )
    unlisted_count = len(set(image_directory.glob("[!.]*.jpg")) - set(files))
    notes = [f"{format_count(unlisted_count, 'image')} in neither list: left out."] if unlisted_count else []
    return [Parsed(config, samples, class_names=breeds, test_splits=["test"], files=files, notes=notes)]


def _find_directory(name: str, config: Config, source: Path, temporary_directory: Path) -> Path:
    """Return the directory `name` of `source`, or else extract it from `name.tar.gz`."""
    archive = source / f"{name}.tar.gz"
    directory = source / name
    if not directory.is_dir() and archive.is_file():
        directory = unpacked(archive, temporary_directory, config) / name
    if not directory.is_dir():
        raise InvalidInputError(f"{source} has no directory {name}/, packed or not. {config.access}")
    return directory


def _read_list(path: Path) -> Iterator[_ListEntry]:
    if not path.is_file():
        raise InvalidInputError(f"{path} is missing: it lists the images of a split")
    text = path.read_text("utf-8-sig", "replace")
    if not text.strip():
        raise InvalidInputError(f"{path} is empty: expected a line for each image of the split")
    for line_number, padded_line in enumerate(text.splitlines(), start=1):
        line = padded_line.strip()
        if not line or line.startswith("#"):
            continue
        match = _LIST_LINE.fullmatch(line)
        if not match:
            raise InvalidInputError(
                f"{path}, line {line_number}: expected `name class species breed`, got {line[:40]!r}"
            )
        yield _ListEntry(match["name"], match["breed"], int(match["class_id"]), path.stem)


def _read_foreground(path: Path) -> NDArray[np.bool_] | None:
    """Return the animal's pixels, or None if the trimap has none."""
    with wrap_image_errors(path):
        trimap = np.asarray(decode_image(path.read_bytes()))
    if trimap.ndim != 2 or trimap.min() < _FOREGROUND or trimap.max() > _BORDER:
        raise InvalidInputError(f"{path}: expected a trimap, which has one channel of the values 1, 2 and 3")
    mask: NDArray[np.bool_] = trimap == _FOREGROUND
    return mask if mask.any() else None
