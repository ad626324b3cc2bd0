"""Grouping of the copies of one image, so that they go to one split."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image

from conversion.add.images.records import ImageContent, ImageRecord
from conversion.add.values import to_numpy
from conversion.formats.image_files import wrap_image_errors
from conversion.messages import format_count, format_truncated_list
from hub_datasets.storage.notes import Note

_ROBOFLOW_STEM = re.compile(r"(?P<original>.+?)\.rf\.\w+")


def assign_groups(records: Sequence[ImageRecord], notes: list[str]) -> dict[str, str]:
    """Return the group of each record's id: the user's group or the id, merged with the groups of its copies."""
    groups = {record.id: record.group or record.id for record in records}
    keys_by_relation: dict[str, Sequence[Hashable | None]] = {
        "identical to another": _compute_content_keys(records),
        "named as a Roboflow copy of another": [_get_roboflow_original(record) for record in records],
    }
    copy_sets: list[list[str]] = []
    for relation, keys in keys_by_relation.items():
        ids_by_key = defaultdict(list)
        for record, key in zip(records, keys, strict=True):
            if key is not None:
                ids_by_key[key].append(record.id)
        copy_ids = [image_id for ids in ids_by_key.values() for image_id in ids[1:]]
        if copy_ids:
            message = f"{format_count(len(copy_ids), 'image')} {relation}: copies are one group."
            notes.append(Note(message, format_truncated_list(copy_ids, 3)))
            copy_sets.extend(ids_by_key.values())
    return _merge_groups(groups, copy_sets)


def _merge_groups(groups: Mapping[str, str], copy_sets: Iterable[Sequence[str]]) -> dict[str, str]:
    """Merge the groups of the ids in each of `copy_sets` by union-find. A merged group has the smallest name."""
    parents = {group: group for group in groups.values()}

    def find_root(group: str) -> str:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    for ids in copy_sets:
        roots = {find_root(groups[image_id]) for image_id in ids}
        parents.update(dict.fromkeys(roots, min(roots)))
    return {image_id: find_root(group) for image_id, group in groups.items()}


def _get_roboflow_original(record: ImageRecord) -> str | None:
    """Return the name of the image that Roboflow augmented, which precedes ".rf." in the names of its copies."""
    match = _ROBOFLOW_STEM.match(record.image.name) if isinstance(record.image, Path) else None
    return match["original"] if match else None


def _compute_content_keys(records: Sequence[ImageRecord]) -> list[Hashable | None]:
    """Return keys that are equal for identical images. A file of a unique size is not read, and has the key None."""
    file_sizes = {}
    for record in records:
        if isinstance(record.image, Path):
            with wrap_image_errors(record.image):
                file_sizes[record.id] = record.image.stat().st_size
        elif isinstance(record.image, bytes):
            file_sizes[record.id] = len(record.image)
    size_counts = Counter(file_sizes.values())
    unique_ids = {image_id for image_id, size in file_sizes.items() if size_counts[size] == 1}
    return [None if record.id in unique_ids else _hash_content(record.image) for record in records]


def _hash_content(content: ImageContent) -> Hashable:
    if isinstance(content, Path):
        with wrap_image_errors(content), content.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).digest()
    if isinstance(content, bytes):
        return xxhash.xxh3_128_digest(content)
    if isinstance(content, Image.Image) and content.mode == "P":
        content = content.convert("RGBA")
    pixels = to_numpy(content)
    return pixels.shape, pixels.dtype.str, xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).tobytes())
