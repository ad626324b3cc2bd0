"""Matching of images with their sidecars: the mask and annotation files that are named after them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from conversion.add.images.paths import ImagePathInfo, normalize_filename, remove_mask_suffix
from conversion.tables import normalize_column_name
from hub_datasets.errors import InvalidInputError

_MASK_PREFIX = re.compile(r"^(mask|gt)[ _-]?", re.IGNORECASE)

type _Key = tuple[str, tuple[str, ...]]  # a normalized stem and directories


class SidecarMatcher:
    """Finds the one image that has a sidecar's name and agrees with all of the sidecar's directories."""

    def __init__(self, images: Mapping[Path, ImagePathInfo]) -> None:
        self._images = images
        self._paths_by_key: dict[_Key, list[Path]] = defaultdict(list)
        for path, info in images.items():
            for directories in {info.directories, info.directories[-1:], ()}:
                self._paths_by_key[_make_key(info.stem, directories)].append(path)
        self._directory_names = {normalize_filename(name) for info in images.values() for name in info.directories}

    def match_mask(self, path: Path, info: ImagePathInfo) -> Path | None:
        """Return the image of a mask that is named after it, or that is in a directory named after it."""
        return self._select_image(path, info, _iter_mask_keys(info))

    def match_annotation(self, path: Path, info: ImagePathInfo) -> Path | None:
        """Return the image of an annotation file. Directories without images, such as xml/, are disregarded."""
        directories = tuple(name for name in info.directories if normalize_filename(name) in self._directory_names)
        keys = (_make_key(stem, directories) for stem in (info.stem, Path(info.stem).stem))
        return self._select_image(path, info, keys)

    def _select_image(self, sidecar: Path, info: ImagePathInfo, keys: Iterator[_Key]) -> Path | None:
        matches = next((self._paths_by_key[key] for key in keys if key in self._paths_by_key), [])
        if info.split:
            splits = (normalize_column_name(info.split), "")
            matches = [path for path in matches if self._get_split(path) in splits]
        elif len(matches) > 1 and "groundtruth" in map(normalize_column_name, sidecar.parts):
            # In MVTec's layout, only the test images have masks.
            matches = [path for path in matches if self._get_split(path) == "test"] or matches
        if len(matches) > 1:
            matches = [path for path in matches if self._images[path][:2] == info[:2]] or matches
        if len(matches) > 1:
            raise InvalidInputError(
                f"{sidecar} could be the mask of {matches[0]} or of {matches[1]}: "
                "give the images and their annotations the same subdirectories"
            )
        return matches[0] if matches else None

    def _get_split(self, path: Path) -> str:
        return normalize_column_name(self._images[path].split)


def match_by_directory(
    images: Mapping[Path, ImagePathInfo], masks: Mapping[Path, ImagePathInfo]
) -> dict[Path, Path] | None:
    """Return the image of each mask, if every image has a directory of its own and every mask is in one of them."""
    directories = {path: _get_case_directory(path, info) for path, info in images.items()}
    if None in directories.values() or max(Counter(directories.values()).values()) > 1:
        return None
    images_by_directory = {directory: path for path, directory in directories.items()}
    matches = {}
    for path, info in masks.items():
        directory = _get_case_directory(path, info)
        if directory not in images_by_directory:
            return None
        matches[path] = images_by_directory[directory]
    return matches


def _get_case_directory(path: Path, info: ImagePathInfo) -> Path | None:
    """Return the innermost directory of `path` that is not one such as images/ or masks/."""
    return next((parent for parent in path.parents if info.directories[-1:] == (parent.name,)), None)


def _make_key(stem: str, directories: tuple[str, ...]) -> _Key:
    return normalize_filename(stem), tuple(map(normalize_filename, directories))


def _iter_mask_keys(info: ImagePathInfo) -> Iterator[_Key]:
    """Yield the keys that the mask's image may have, the most literal first."""
    yield _make_key(info.stem, info.directories)
    stem = remove_mask_suffix(info.stem)
    yield _make_key(stem, info.directories)
    yield _make_key(Path(stem).stem, info.directories)  # from "a.jpg.png"
    yield _make_key(_MASK_PREFIX.sub("", stem), info.directories)
    if info.directories:
        directory_name = info.directories[-1]
        for image_stem in (directory_name, remove_mask_suffix(directory_name), Path(directory_name).stem):
            yield _make_key(image_stem, info.directories[:-1])
