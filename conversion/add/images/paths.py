"""The meaning of directory and file names, and the lookup of an image by name."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from conversion.tables import normalize_column_name
from hub_datasets.errors import InvalidInputError

_IMAGE_WORD = r"images?|imgs?|jpegimages|photos|pictures|data"
_MASK_WORD = r"masks?|groundtruths?|gt|labels?|annotations?|segmentations?(?:class(?:png|aug|raw)?|object(?:png)?)?"
_SPLIT_WORD = r"(?:train(?:ing)?|val(?:id|idation)?|dev|test(?:ing)?)\d*"
_CONTENT_WORD = f"{_IMAGE_WORD}|{_MASK_WORD}"
# Names such as "masks", "val2017", "train_masks", "images_test" and CVAT's "obj_train_data", once normalized.
_STRUCTURAL_DIRECTORY = re.compile(
    f"(?P<prefix>{_CONTENT_WORD}|obj(?={_SPLIT_WORD}))?(?:(?P<split>{_SPLIT_WORD})(?:set)?)?(?P<suffix>{_CONTENT_WORD})?"
)
_WORD_SEPARATOR = re.compile(r"[ _.-]")
_MASK_NAME = re.compile(_MASK_WORD)
_IMAGE_DIRECTORY = re.compile(_IMAGE_WORD)
_MASK_SUFFIX = re.compile(r"[ _.-](masks?|gt|label|seg|segmentation)([ _-]?\d+)?$", re.IGNORECASE)


class ImagePathInfo(NamedTuple):
    """The parts of a relative path.

    Attributes:
        split: The name of the split's directory, or "".
        directories: The directories other than those of a split and those such as images/ and masks/.
        stem: The file name without its extension.
        is_in_mask_directory: Whether a directory has a name such as masks/.
    """

    split: str
    directories: tuple[str, ...]
    stem: str
    is_in_mask_directory: bool


def parse_paths(base_directories: Mapping[Path, Path]) -> dict[Path, ImagePathInfo]:
    """Parse each path, relative to its base directory."""
    directory_names = {path: path.parts[len(base.parts) : -1] for path, base in base_directories.items()}
    distinct_names = set(directory_names.values())
    compound_names = _split_compound_names({name for names in distinct_names for name in names})
    infos = {
        names: _parse_directories(part for name in names for part in compound_names.get(name, [name]))
        for names in distinct_names
    }
    return {path: infos[names]._replace(stem=path.stem) for path, names in directory_names.items()}


def _split_compound_names(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Separate names such as "scans_train" into the split and the remainder, if "scans_test" or the like exists too."""
    compound_names = {}
    for name in names:
        split = find_split_word(name)
        if split and not _STRUCTURAL_DIRECTORY.fullmatch(normalize_column_name(name)):
            compound_names[name] = (split, "_".join(word for word in _WORD_SEPARATOR.split(name) if word != split))
    remainder_counts = Counter(remainder for _, remainder in set(compound_names.values()))
    return {name: parts for name, parts in compound_names.items() if remainder_counts[parts[1]] > 1}


def _parse_directories(names: Iterable[str]) -> ImagePathInfo:
    split = ""
    directories = []
    is_in_mask_directory = False
    for name in names:
        match = _STRUCTURAL_DIRECTORY.fullmatch(normalize_column_name(name))
        if not match or not match[0]:
            directories.append(name)
            continue
        if match["split"]:
            split = name if match["split"] == match[0] else match["split"]
        is_in_mask_directory |= any(is_mask_name(word) for word in (match["prefix"], match["suffix"]) if word)
    return ImagePathInfo(split, tuple(directories), stem="", is_in_mask_directory=is_in_mask_directory)


def find_split_word(stem: str) -> str | None:
    """Return the split in a file name such as "instances_val2017", unless it names none or several."""
    words = [word for word in _WORD_SEPARATOR.split(stem) if re.fullmatch(_SPLIT_WORD, word, re.IGNORECASE)]
    return words[0] if len(words) == 1 else None


def is_mask_name(name: str) -> bool:
    """Return whether `name` is only a word such as "mask" or "ground_truth"."""
    return _MASK_NAME.fullmatch(normalize_column_name(name)) is not None


def remove_mask_suffix(name: str) -> str:
    """Remove a suffix such as "_mask" or "_mask_2"."""
    return _MASK_SUFFIX.sub("", name)


def normalize_filename(name: str) -> str:
    """Remove the differences of case and Unicode form that copying between file systems causes."""
    return unicodedata.normalize("NFC", name).casefold()


def make_ids(relative_paths: Sequence[Path]) -> list[str]:
    """Return each path without its extension, unless only the extension distinguishes it from another."""
    stems = [path.with_suffix("").as_posix() for path in relative_paths]
    stem_counts = Counter(stems)
    ids = (
        stem if stem_counts[stem] == 1 else path.as_posix() for stem, path in zip(stems, relative_paths, strict=True)
    )
    return [unicodedata.normalize("NFC", image_id) for image_id in ids]


class ImageIndex:
    """Finds an image by its path or a suffix of its path, with or without the extension."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        self.root = root
        self._paths = list(paths)

    @functools.cached_property
    def _paths_by_suffix(self) -> dict[str, list[Path]]:
        paths_by_suffix = defaultdict(list)
        for path in self._paths:
            *directories, file_name = normalize_filename(path.absolute().as_posix()).split("/")
            for start, name in product(range(len(directories) + 1), {file_name, normalize_filename(path.stem)}):
                paths_by_suffix["/".join([*directories[start:], name])].append(path)
        return dict(paths_by_suffix)

    @functools.cached_property
    def _directory_names(self) -> set[str]:
        directories = {path.parent for path in self._paths}
        return {normalize_filename(name) for path in directories for name in path.relative_to(self.root).parts}

    def find_image(self, name: str, referrer: Path) -> Path | None:
        """Return the image that the file `referrer` calls `name`. Of several, the nearest to `referrer` is chosen."""
        matches = self._find_matches(name, referrer)
        if len(matches) < 2:
            return matches[0] if matches else None
        split_hint = normalize_filename(referrer.stem).rpartition("_")[2]
        hints = {"images", split_hint, *map(normalize_filename, referrer.parent.parts)}
        hint_counts = Counter(
            {path: len(hints.intersection(map(normalize_filename, path.parent.parts))) for path in matches}
        )
        (best_path, best_count), (second_path, second_count) = hint_counts.most_common(2)
        if best_count == second_count:
            raise InvalidInputError(f"{referrer}: {name!r} could be {best_path} or {second_path}")
        return best_path

    def _find_matches(self, name: str, referrer: Path) -> list[Path]:
        parts = normalize_filename(name.strip()).replace("\\", "/").split("/")
        parts = [part for part in parts if part not in (".", "..")]
        bases = (normalize_filename(base.absolute().as_posix()) for base in (referrer.parent, self.root))
        suffixes = ["/".join([base, *parts]) for base in bases]
        suffixes.append("/".join(parts))
        # Drop the directories of the machine that wrote `name`. A directory that exists here denotes another image.
        while len(parts) > 1 and (parts[0] not in self._directory_names or _IMAGE_DIRECTORY.fullmatch(parts[0])):
            parts = parts[1:]
            suffixes.append("/".join(parts))
        return next((self._paths_by_suffix[suffix] for suffix in suffixes if suffix in self._paths_by_suffix), [])
