"""Classification of a source's files as images, masks and metadata."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from PIL import Image

from conversion.add.images.paths import (
    ImagePathInfo,
    is_mask_name,
    normalize_filename,
    parse_paths,
    remove_mask_suffix,
)
from conversion.add.images.records import note_omitted
from conversion.archives import ArchiveMember, open_archive
from conversion.files import is_hidden, list_visible_files
from conversion.formats.image_files import IMAGE_DECODING_ERRORS, is_image_file
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import format_with_details

_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".dcm", ".nii", ".dng", ".cr2", ".nef", ".exr", ".npy")
_VOC_IMAGE_DIRECTORY = "jpegimages"
# Alternative renderings of the same annotations, in order of preference.
_VOC_MASK_DIRECTORIES = (
    "segmentationclass",
    "segmentationclasspng",
    "segmentationclassraw",
    "segmentationclassaug",
    "segmentationobject",
    "segmentationobjectpng",
)
# A compressed tar file has no index, so the search for its first image decompresses all that precedes it.
_MAX_SKIPPED_BYTES = 256 * 2**20
_MAX_SKIPPED_MEMBERS = 20_000


@dataclass(frozen=True, kw_only=True)
class DirectoryListing:
    """The visible files of a source.

    Attributes:
        root: The source directory.
        images: The input images.
        masks: The mask files.
        other_files: The files that are not in an image format.
        is_voc_layout: Whether any mask is in one of Pascal VOC's directories.
    """

    root: Path
    images: dict[Path, ImagePathInfo]
    masks: dict[Path, ImagePathInfo]
    other_files: list[Path]
    is_voc_layout: bool


def list_directory(root: Path, mask_directory: Path | None, notes: list[str]) -> DirectoryListing:
    """List the files of `root`. The masks are those of `mask_directory` or, if it is None, are recognized by name."""
    files = list_visible_files(root)
    other_files = [path for path in files if not is_image_file(path)]
    images = parse_paths(dict.fromkeys(filter(is_image_file, files), root))
    renderings = _find_redundant_renderings(images, root)
    note_omitted(notes, [path.name for path in images if path in renderings], "file", "with another view of a mask")
    images = {path: info for path, info in images.items() if path not in renderings}

    if mask_directory is None:
        masks = _select_masks(images)
        images = {path: info for path, info in images.items() if path not in masks}
    else:
        if not mask_directory.is_dir():
            raise FileNotFoundError(f"`masks` (--masks): {mask_directory} is not a directory")
        masks = parse_paths(dict.fromkeys(filter(is_image_file, list_visible_files(mask_directory)), mask_directory))
        if mask_directory.resolve().is_relative_to(root.resolve()):
            nested_directory = root / mask_directory.resolve().relative_to(root.resolve())
            images = {path: info for path, info in images.items() if not path.is_relative_to(nested_directory)}
        images = {path: info for path, info in images.items() if not _is_in_voc_mask_directory(path)}

    unsupported_names = [path.name for path in other_files if path.suffix.lower() in _UNSUPPORTED_SUFFIXES]
    note_omitted(notes, unsupported_names, "file", "whose format cannot be read")
    if not images:
        mask_count = f", only {len(masks):,} masks" if masks else ""
        raise InvalidInputError(" ".join([f"{root} holds no images{mask_count}.", *map(format_with_details, notes)]))
    is_voc_layout = any(map(_is_in_voc_mask_directory, masks))
    return DirectoryListing(root=root, images=images, masks=masks, other_files=other_files, is_voc_layout=is_voc_layout)


def _is_in_voc_mask_directory(path: Path) -> bool:
    return path.parent.name.lower() in _VOC_MASK_DIRECTORIES


def _find_redundant_renderings(paths: Iterable[Path], root: Path) -> set[Path]:
    """Find the visualizations beside VOC's JPEGImages, and the masks that a preferred VOC directory has too."""
    paths = list(paths)
    directories = {
        ancestor
        for directory in {path.parent for path in paths}
        for ancestor in (directory, *directory.parents)
        if ancestor != root and ancestor.is_relative_to(root)
    }
    keys = {(directory.parent, directory.name.lower()) for directory in directories}
    redundant_directories = set()
    for directory in directories:
        name = directory.name.lower()
        if name in _VOC_MASK_DIRECTORIES:
            superseding_names = _VOC_MASK_DIRECTORIES[: _VOC_MASK_DIRECTORIES.index(name)]
        elif name.endswith("visualization"):
            superseding_names = (_VOC_IMAGE_DIRECTORY,)
        else:
            continue
        if any((directory.parent, superseding_name) in keys for superseding_name in superseding_names):
            redundant_directories.add(directory)
    if not redundant_directories:
        return set()
    return {path for path in paths if not redundant_directories.isdisjoint(path.parents)}


def _select_masks(files: dict[Path, ImagePathInfo]) -> dict[Path, ImagePathInfo]:
    """Select the files in directories like masks/, "a_mask" or "a_masks/1" beside "a", and "mask" beside one image."""
    stems = {(path.parts[:-1], normalize_filename(info.stem)) for path, info in files.items()}
    file_counts = Counter(path.parts[:-1] for path in files)

    def is_named_after_sibling(parts: tuple[str, ...], name: str) -> bool:
        image_stem = remove_mask_suffix(name)
        return image_stem != name and (parts[:-1], normalize_filename(image_stem)) in stems

    return {
        path: info
        for path, info in files.items()
        if info.is_in_mask_directory
        or (file_counts[path.parts[:-1]] == 2 and is_mask_name(info.stem))
        or is_named_after_sibling(path.parts, info.stem)
        or (info.directories and is_named_after_sibling(path.parts[:-1], info.directories[-1]))
    }


def require_image_member(archive: Path) -> None:
    """Raise `InvalidInputError` unless `archive` contains an image. Nothing is extracted."""
    is_compressed_tar = archive.suffix.lower() not in (".zip", ".tar")
    skipped_bytes = 0
    skipped_count = 0
    with open_archive(archive) as members:
        for member in members:
            if _is_image_member(member):
                return
            skipped_bytes += member.size
            skipped_count += 1
            if is_compressed_tar and (skipped_bytes > _MAX_SKIPPED_BYTES or skipped_count > _MAX_SKIPPED_MEMBERS):
                raise InvalidInputError(
                    f"{archive} holds no images in its first {_MAX_SKIPPED_BYTES >> 20} MB or "
                    f"{_MAX_SKIPPED_MEMBERS:,} files. If they come later, extract it and pass the directory"
                )
    raise InvalidInputError(f"{archive} holds no images in a format that can be read, such as JPEG, PNG or TIFF")


def _is_image_member(member: ArchiveMember) -> bool:
    parts = PureWindowsPath(member.name).parts
    if member.stream is None or any(map(is_hidden, parts)) or not is_image_file(Path(member.name)):
        return False
    try:
        Image.open(member.stream)
    except Image.UnidentifiedImageError:
        return False
    except IMAGE_DECODING_ERRORS:
        return True  # a corrupt or oversized image is reported by name when it is read
    return True
