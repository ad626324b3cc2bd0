"""Reader for VLCS in DomainBed's layout, `DOMAIN/CLASS/*.jpg`. Some of the published files are truncated."""

from functools import partial
from pathlib import Path

from conversion.archives import unpacked
from conversion.files import list_visible_files
from conversion.formats.image_files import IMAGE_DECODING_ERRORS, is_image_file, map_in_threads
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import get_display_size

DOMAINS = {name.lower(): name for name in ("Caltech101", "LabelMe", "SUN09", "VOC2007")}
CLASSES = ("bird", "car", "chair", "dog", "person")
_JPEG_END_MARKER = b"\xff\xd9"


def read_vlcs(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Read the images. A truncated JPEG file is repaired, and an unreadable one is skipped with a note."""
    root = unpacked(source, temporary_directory, config).absolute()
    image_paths = list(filter(is_image_file, list_visible_files(root)))
    paths = [
        path
        for path in image_paths
        if path.parent.parent.name.lower() in DOMAINS and path.parent.name.lower() in CLASSES
    ]
    if not paths:
        raise InvalidInputError(f"{source} has no images in a directory like Caltech101/bird/. {config.access}")

    samples = []
    notes = []
    for path, trailer in zip(paths, map_in_threads(_find_missing_trailer, paths), strict=True):
        domain = DOMAINS[path.parent.parent.name.lower()]
        label = path.parent.name.lower()
        sample_id = f"{domain}/{label}/{path.stem}"
        if trailer is None:
            notes.append(f"{sample_id}{path.suffix} cannot be decoded, and was left out.")
            continue
        if trailer:
            notes.append(f"{sample_id}{path.suffix} is truncated, and is kept with its missing part grey.")
        read_image = partial(_repair_jpeg, path, trailer)
        samples.append(ImageSample(id=sample_id, x=read_image, y=CLASSES.index(label), explanation=None, domain=domain))
    skipped_count = len(image_paths) - len(paths)
    if skipped_count:
        notes.append(f"{skipped_count:,} pictures of other domains or classes were left out.")
    return [Parsed(config, samples, class_names=CLASSES, files=paths, notes=notes)]


def _repair_jpeg(path: Path, trailer: bytes) -> bytes:
    return path.read_bytes() + trailer


def _find_missing_trailer(path: Path) -> bytes | None:
    """Return the bytes to append so that the file decodes, which are empty for a valid file, or None if none do."""
    content = path.read_bytes()
    for trailer in (b"", _JPEG_END_MARKER):
        try:
            get_display_size(content + trailer)
        except IMAGE_DECODING_ERRORS:
            continue
        return trailer
    return None
