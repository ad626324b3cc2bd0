"""The images of a source, with their annotations and metadata."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from numpy.typing import ArrayLike
from PIL import Image

from conversion.formats.annotations import AnnotatedImage
from conversion.formats.voc import BoxOrigin
from conversion.messages import format_count, format_truncated_list
from conversion.tables import normalize_column_name
from hub_datasets.storage.notes import Note

type AnnotationFormat = Literal["masks", "coco", "yolo", "voc", "labelme"]
type ImageContent = Path | bytes | Image.Image | ArrayLike
type Role = Literal["label", "domain", "group"]

ROLES: tuple[Role, ...] = ("label", "domain", "group")
DEFAULT_DOMAIN = "data"
DIRECTORY_SOURCE = "folder"  # in place of a column: the name of each image's directory
_NORMAL_LABELS = ("good", "normal", "ok", "negative", "defectfree", "nodefect")


@dataclass(kw_only=True)
class ImageRecord:
    """One image.

    Attributes:
        id: The id of its row.
        image: Its file, or its content in memory.
        masks: Its mask files, or its mask in memory.
        shapes: Its entry in an annotation file.
        label: Its class, or "" if the masks or shapes determine it.
        domain: Its camera or site.
        group: Its group, or "" if the user named none.
        directory_name: The innermost directory that distinguishes it from other images.
        source_splits: The user's name of its split, by where that is stated, such as `DIRECTORY_SOURCE`.
        source_split: The one of `source_splits` that applies.
    """

    id: str
    image: ImageContent
    masks: list[ImageContent] = field(default_factory=list)
    shapes: AnnotatedImage | None = None
    label: str = ""
    domain: str = DEFAULT_DOMAIN
    group: str = ""
    directory_name: str = ""
    source_splits: dict[str, str] = field(default_factory=dict)
    source_split: str | None = None

    @property
    def is_annotated(self) -> bool:
        return bool(self.masks) or self.shapes is not None


@dataclass(kw_only=True)
class ImageCollection:
    """The images of a source, and how they were found.

    Attributes:
        records: The images.
        annotation_format: The format of the masks or shapes, or None if there are none.
        role_sources: For each role that has values, a description of where they come from.
        box_origin: The first coordinate of a Pascal VOC box, if that is the format.
        is_voc_layout: Whether the masks are in Pascal VOC's directories.
        mask_values: The class of each mask value, if a file of the source lists them.
        metadata_files: The files that were read, other than images and masks.
    """

    records: list[ImageRecord]
    annotation_format: AnnotationFormat | None = None
    role_sources: dict[Role, str] = field(default_factory=dict)
    box_origin: BoxOrigin | None = None
    is_voc_layout: bool = False
    mask_values: dict[int | str, str] = field(default_factory=dict)
    metadata_files: list[Path] = field(default_factory=list)

    def list_files(self) -> list[Path]:
        contents = (content for record in self.records for content in (record.image, *record.masks))
        return [*self.metadata_files, *(content for content in contents if isinstance(content, Path))]


def find_normal_labels(labels: Iterable[str], normal: str | None) -> set[str]:
    """Return the `labels` that equal `normal` or, if it is None, a conventional name such as "good"."""
    normal_names = _NORMAL_LABELS if normal is None else (normalize_column_name(normal),)
    return {label for label in set(labels) if normalize_column_name(label) in normal_names}


def note_omitted(notes: list[str], names: Sequence[str], noun: str, reason: str) -> None:
    """Append a note that counts `names`, if there are any. The names themselves are its private details."""
    if names:
        notes.append(Note(f"{format_count(len(names), noun)} {reason}: left out.", format_truncated_list(names, 3)))
