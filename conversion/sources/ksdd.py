"""Reader for KolektorSDD: `kosNN/PartK.jpg` and `PartK_label.bmp` for each surface of each item."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from conversion.archives import unpacked
from conversion.encoders.image import encode_mask
from conversion.formats.image_files import map_in_threads, wrap_image_errors
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image

_IMAGE_PATTERN = "kos[0-9][0-9]/Part[0-9].jpg"


class _Surface(NamedTuple):
    image_path: Path
    mask_path: Path
    image_hash: bytes
    mask: bytes
    is_defective: bool

    @property
    def item(self) -> str:
        return self.image_path.parent.name

    @property
    def id(self) -> str:
        return f"{self.item}/{self.image_path.stem}"


def read_ksdd(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Read the surfaces in `source`. An item is a group, together with any item that repeats one of its images."""
    root = unpacked(source, temporary_directory, config)
    image_paths = sorted(root.glob(_IMAGE_PATTERN)) or sorted(root.glob(f"*/{_IMAGE_PATTERN}"))
    if not image_paths:
        raise InvalidInputError(f"{source} has no file like kos01/Part0.jpg. {config.access}")

    notes = []
    surfaces: dict[tuple[str, bytes, bytes], _Surface] = {}
    for surface in map_in_threads(_read_surface, image_paths):
        original = surfaces.setdefault((surface.item, surface.image_hash, surface.mask), surface)
        if original is not surface:
            notes.append(f"{surface.id} is a copy of {original.id}, and was left out.")
    groups = _group_items(list(surfaces.values()))
    notes.extend(
        f"{item} repeats images of {group}, so they are one group." for item, group in groups.items() if item != group
    )
    samples = [
        ImageSample(
            id=surface.id,
            x=surface.image_path,
            y=int(surface.is_defective),
            explanation=surface.mask,
            group=groups[surface.item],
            defect="crack" if surface.is_defective else "good",
        )
        for surface in surfaces.values()
    ]
    files = [path for surface in surfaces.values() for path in (surface.image_path, surface.mask_path)]
    return [Parsed(config, samples, files=files, notes=notes)]


def _read_surface(image_path: Path) -> _Surface:
    mask_path = image_path.with_name(f"{image_path.stem}_label.bmp")
    if not mask_path.is_file():
        raise InvalidInputError(f"{image_path}: its mask {mask_path.name}, which is also its label, is missing")
    with wrap_image_errors(mask_path):
        # A defect's mask is a palette image, whose indices are not its grey levels.
        mask = np.asarray(decode_image(mask_path.read_bytes()).convert("L")) > 0
    image_hash = xxhash.xxh3_128_digest(image_path.read_bytes())
    return _Surface(image_path, mask_path, image_hash, encode_mask(mask), bool(mask.any()))


def _group_items(surfaces: list[_Surface]) -> dict[str, str]:
    """Map each item to the first of the items that are connected to it by identical images."""
    groups = {surface.item: surface.item for surface in surfaces}
    first_items: dict[bytes, str] = {}
    for surface in surfaces:
        first_item = first_items.setdefault(surface.image_hash, surface.item)
        retained_group, merged_group = sorted((groups[first_item], groups[surface.item]))
        groups = {item: retained_group if group == merged_group else group for item, group in groups.items()}
    return groups
