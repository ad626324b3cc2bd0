"""The record that describes a config. Manifests store it as JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from hub_datasets.errors import InvalidInputError

ModalityName = Literal["series", "image", "text", "graph", "grid"]
Task = Literal["detection", "answering", "classification", "regression"]
type JsonObject = dict[str, Any]

TASKS: tuple[Task, ...] = get_args(Task)
# A name becomes a directory name, so it must not contain a path separator or a dot.
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Download:
    """A public source file. `name` is its path in the directory that the reader receives."""

    url: str
    name: str
    sha256: str | None = None

    def to_dict(self) -> JsonObject:
        return {"url": self.url, "name": self.name, "sha256": self.sha256}

    @classmethod
    def from_dict(cls, record: JsonObject) -> Self:
        return cls(url=record["url"], name=record["name"], sha256=record.get("sha256"))


@dataclass(frozen=True)
class Config:
    """The description of one dataset: its content, licence, sources and published counts.

    Attributes:
        name: Up to 64 letters, digits, underscores and hyphens. It is also the name of the config's directory.
        modality: The type of the inputs.
        task: The type of the labels.
        title: The display name.
        description: A summary for the card.
        licence: The Hub's identifier of the licence, or "other". Empty if the publisher states none.
        redistributable: Whether the licence permits publishing the data.
        credit: The authors and annotators.
        citation: The publication to cite.
        homepage: The publisher's URL.
        masks: How the masks were made, and by whom.
        limits: Known limitations, one sentence per entry.
        links: URLs by title, such as that of a sensor manual.
        synthetic: Whether the data is simulated.
        reader: A key of `conversion.sources.READERS`. Empty for a user's own data.
        sources: The public files that `gtx convert` downloads.
        access: Which source files are required, and how to obtain them manually.
        expected: The published `rows`, `positives`, `marked` and `unannotated` counts of the complete dataset.
        collection: A config that also lists this config's shards, as `mvtec` does for `mvtec_bottle`.
        has_offensive_content: Whether the inputs may offend. Reports then hide each example until it is opened.

    Raises:
        InvalidInputError: If `name` or `task` is invalid.

    Example:
        >>> Config("pumps", "series", "detection", licence="cc-by-4.0").has_negatives
        True
    """

    name: str
    modality: ModalityName
    task: Task
    title: str = ""
    description: str = ""
    licence: str = ""
    redistributable: bool = False
    credit: str = ""
    citation: str = ""
    homepage: str = ""
    masks: str = ""
    limits: tuple[str, ...] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    synthetic: bool = False
    reader: str = ""
    sources: tuple[Download, ...] = ()
    access: str = ""
    expected: Mapping[str, int] = field(default_factory=dict)
    collection: str = ""
    has_offensive_content: bool = False

    def __post_init__(self) -> None:
        if not _NAME_PATTERN.fullmatch(self.name):
            raise InvalidInputError(
                f"a config's `name` must be up to 64 letters, digits, _ and -, and start with a letter or digit, "
                f"got {self.name!r}"
            )
        if self.task not in TASKS:
            raise InvalidInputError(f"`task` must be one of {', '.join(TASKS)}, got {self.task!r}")

    @property
    def has_negatives(self) -> bool:
        """Whether `y = 0` means that there is nothing to explain."""
        return self.task in ("detection", "answering")

    def to_dict(self) -> JsonObject:
        """Return the stored form. Its keys and their order are part of the file format."""
        record: JsonObject = {
            "name": self.name,
            "modality": self.modality,
            "task": self.task,
            "title": self.title,
            "description": self.description,
            "licence": self.licence,
            "redistributable": self.redistributable,
            "credit": self.credit,
            "citation": self.citation,
            "homepage": self.homepage,
            "masks": self.masks,
            "limits": list(self.limits),
            "links": dict(self.links),
            "synthetic": self.synthetic,
            "reader": self.reader,
            "sources": [source.to_dict() for source in self.sources],
            "access": self.access,
            "expected": dict(self.expected),
            "collection": self.collection,
        }
        if self.has_offensive_content:
            record["has_offensive_content"] = True
        return record

    @classmethod
    def from_dict(cls, record: JsonObject) -> Self:
        """Build a config from its stored form. A key that an earlier release did not write takes its default."""
        return cls(
            name=record["name"],
            modality=record["modality"],
            task=record["task"],
            title=record.get("title", ""),
            description=record.get("description", ""),
            licence=record.get("licence", ""),
            redistributable=record.get("redistributable", False),
            credit=record.get("credit", ""),
            citation=record.get("citation", ""),
            homepage=record.get("homepage", ""),
            masks=record.get("masks", ""),
            limits=tuple(record.get("limits", ())),
            links=record.get("links", {}),
            synthetic=record.get("synthetic", False),
            reader=record.get("reader", ""),
            sources=tuple(Download.from_dict(source) for source in record["sources"]),
            access=record.get("access", ""),
            expected=record.get("expected", {}),
            collection=record.get("collection", ""),
            has_offensive_content=record.get("has_offensive_content", False),
        )
