"""The manifest: what was built for a config, and from which sources. It contains no clock time and no local path."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

from hub_datasets.catalog import CONFIGS, Config
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import FormatVersionError

Split = Literal["train", "validation", "test"]

FORMAT_VERSION = 2
SPLITS: tuple[Split, ...] = get_args(Split)
HASH_DIGITS = 16  # the length of the SHA-256 prefix in a file name
# The stored splits keep this many rows on each side of an event in its group, so all splits give the same result.
CONSTANT_MARGIN_ROWS = 100
CONSTANT_SENSOR_DEFINITION = (
    f"A marked sensor is constant if it has exactly one value from {CONSTANT_MARGIN_ROWS} rows before its event to "
    f"{CONSTANT_MARGIN_ROWS} rows after. `gtx run` also scores without the events in which all are."
)


@dataclass(frozen=True)
class Counts:
    """Row and feature counts of a shard, split or config.

    Attributes:
        rows: All rows.
        positives: Rows with something to explain. In a task without negatives, all rows.
        unannotated: Rows whose mask is unknown.
        marked: Marked features of the positives whose mask is known.
        cells: All features of those positives.
    """

    rows: int = 0
    positives: int = 0
    unannotated: int = 0
    marked: int = 0
    cells: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            rows=self.rows + other.rows,
            positives=self.positives + other.positives,
            unannotated=self.unannotated + other.unannotated,
            marked=self.marked + other.marked,
            cells=self.cells + other.cells,
        )

    @property
    def marked_share(self) -> float | None:
        """The fraction of `cells` that is marked, or None if no mask is known."""
        return self.marked / self.cells if self.cells else None

    @property
    def marked_per_positive(self) -> float | None:
        """The mean number of marked features in a positive's mask, or None if no mask is known."""
        return self.marked / (self.positives - self.unannotated) if self.cells else None

    def to_dict(self) -> dict[str, int]:
        return {
            "rows": self.rows,
            "positives": self.positives,
            "unannotated": self.unannotated,
            "marked": self.marked,
            "cells": self.cells,
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, int]) -> Self:
        return cls(
            rows=record["rows"],
            positives=record["positives"],
            unannotated=record["unannotated"],
            marked=record["marked"],
            cells=record["cells"],
        )


@dataclass(frozen=True)
class Shard:
    """One Parquet file of a split."""

    split: Split
    path: str  # relative to the dataset directory, with forward slashes
    sha256: str
    size: int  # in bytes
    counts: Counts

    def to_dict(self) -> JsonObject:
        return {
            "split": self.split,
            "path": self.path,
            "sha256": self.sha256,
            "size": self.size,
            "counts": self.counts.to_dict(),
        }

    @classmethod
    def from_dict(cls, record: JsonObject) -> Self:
        return cls(
            split=record["split"],
            path=record["path"],
            sha256=record["sha256"],
            size=record["size"],
            counts=Counts.from_dict(record["counts"]),
        )


@dataclass(frozen=True, kw_only=True)
class ConstantEvent:
    """An event of a series in which at least one marked sensor never changes.

    Attributes:
        domain: The domain of its rows.
        name: Its `event` or, if its rows have none, their `group`.
        row_count: The number of its positive rows.
        constant_sensors: The names of the marked sensors that are constant.
        marked_count: The number of all marked sensors.
    """

    domain: str
    name: str
    row_count: int
    constant_sensors: tuple[str, ...]
    marked_count: int

    @property
    def is_fully_constant(self) -> bool:
        """Whether all marked sensors are constant."""
        return len(self.constant_sensors) == self.marked_count

    def describe_extent(self) -> str:
        """Return "all" if all marked sensors are constant, and otherwise a count such as "1 of 4"."""
        return "all" if self.is_fully_constant else f"{len(self.constant_sensors)} of {self.marked_count}"

    def to_dict(self) -> JsonObject:
        return {
            "domain": self.domain,
            "name": self.name,
            "row_count": self.row_count,
            "constant_sensors": list(self.constant_sensors),
            "marked_count": self.marked_count,
        }

    @classmethod
    def from_dict(cls, record: JsonObject) -> Self:
        return cls(
            domain=record["domain"],
            name=record["name"],
            row_count=record["row_count"],
            constant_sensors=tuple(record["constant_sensors"]),
            marked_count=record["marked_count"],
        )


@dataclass(frozen=True)
class Manifest:
    """The record of one built config.

    Attributes:
        config: The description of the dataset.
        feature_names: The names of a series' sensors, a graph's node features or a grid's channels.
        class_names: The name of every label value, for classification.
        shape: The height and width of a grid's patches.
        domains: The values of the `domain` column.
        reference: The known importance of every feature, if the user supplied it.
        raw: Whether a series is unscaled.
        partial: Whether the source was incomplete.
        notes: The reader's public notes on the conversion.
        scaling: For every domain, the `min`, `max` and `mean` per feature over `train`. None for an empty feature.
        sources: The SHA-256 of every source file, by its path within the source.
        shards: The Parquet files.
        members: The configs that a collection joins. A collection has no manifest file of its own.
        format: The format version of the shards.
        pixel_range: The values that become black and white in images of more than 8 bits, if there are any.
        constant_events: The events of a series with a constant marked sensor. None if they were not recorded.

    Example:
        >>> manifest = hub_datasets.read_manifest("demo")
        >>> list(manifest.counts)
        ['train', 'validation', 'test']
    """

    config: Config
    feature_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    domains: tuple[str, ...] = ()
    reference: tuple[float, ...] = ()
    raw: bool = False
    partial: bool = False
    notes: tuple[str, ...] = ()
    scaling: Mapping[str, Mapping[str, list[float | None]]] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    shards: tuple[Shard, ...] = ()
    members: tuple[str, ...] = ()
    format: int = FORMAT_VERSION
    pixel_range: tuple[float, float] | None = None
    constant_events: tuple[ConstantEvent, ...] | None = None

    # Set by `from_json`. It is not a field, so a copy made by `dataclasses.replace` does not inherit it.
    _stored_json = b""

    @property
    def counts(self) -> dict[str, Counts]:
        """The counts of every split that has shards."""
        return {split: _sum_counts(self.get_shards(split)) for split in SPLITS if self.get_shards(split)}

    @property
    def total(self) -> Counts:
        """The counts of all splits together."""
        return _sum_counts(self.shards)

    @property
    def has_masks(self) -> bool:
        return self.total.marked > 0

    @property
    def digest(self) -> str:
        """The SHA-256 of the manifest file, which changes when any shard does."""
        return hashlib.sha256(self.to_json()).hexdigest()

    @property
    def path(self) -> str:
        """The path of the manifest file, relative to the dataset directory."""
        return f"{self.config.name}/manifest-{self.digest[:HASH_DIGITS]}.json"

    @property
    def remarks(self) -> list[str]:
        """The sentences that describe this build in summaries and in the card."""
        remarks = []
        if self.config.synthetic:
            remarks.append("Synthetic data.")
        if self.raw:
            remarks.append("Unscaled, with missing values as NaN.")
        if not self.has_masks:
            remarks.append("No masks, so no mask metrics.")
        if empty_splits := [split for split in SPLITS if not self.get_shards(split)]:
            remarks.append(f"Left out because empty: {', '.join(empty_splits)}.")
        if self.partial or self.config.expected:
            remarks.append(self._compare_with_published_counts())
        return [*remarks, *self.notes]

    def get_shards(self, split: str) -> list[Shard]:
        """Return the shards of `split`, in row order."""
        return [shard for shard in self.shards if shard.split == split]

    def to_dict(self) -> JsonObject:
        """Return the stored form. Its keys and their order are part of the file format."""
        record: JsonObject = {
            "config": self.config.to_dict(),
            "feature_names": list(self.feature_names),
            "class_names": list(self.class_names),
            "shape": list(self.shape),
            "domains": list(self.domains),
            "reference": list(self.reference),
            "raw": self.raw,
            "partial": self.partial,
            "notes": list(self.notes),
            "scaling": {domain: dict(statistics) for domain, statistics in self.scaling.items()},
            "sources": dict(self.sources),
            "shards": [shard.to_dict() for shard in self.shards],
            "members": list(self.members),
            "format": self.format,
        }
        if self.pixel_range is not None:
            record["pixel_range"] = list(self.pixel_range)
        if self.constant_events is not None:
            record["constant_events"] = [event.to_dict() for event in self.constant_events]
        return record

    @classmethod
    def from_dict(cls, record: JsonObject) -> Self:
        """Build a manifest from the stored form of any format version up to `FORMAT_VERSION`.

        A key that an earlier release did not write takes its default.

        Raises:
            FormatVersionError: If `record` has a newer format version, or a key that this release does not know.
        """
        format_version = record.get("format", 1)
        validate_format_version(format_version, "the manifest")
        manifest = cls(
            config=Config.from_dict(record["config"]),
            feature_names=tuple(record.get("feature_names", ())),
            class_names=tuple(record.get("class_names", ())),
            shape=tuple(record.get("shape", ())),
            domains=tuple(record.get("domains", ())),
            reference=tuple(record.get("reference", ())),
            raw=record.get("raw", False),
            partial=record.get("partial", False),
            notes=tuple(record.get("notes", ())),
            scaling=record.get("scaling", {}),
            sources=record.get("sources", {}),
            shards=tuple(Shard.from_dict(shard) for shard in record["shards"]),
            members=tuple(record.get("members", ())),
            format=format_version,
            pixel_range=tuple(record["pixel_range"]) if "pixel_range" in record else None,
            constant_events=(
                tuple(map(ConstantEvent.from_dict, record["constant_events"])) if "constant_events" in record else None
            ),
        )
        _reject_unknown_keys(record, manifest.to_dict())
        return manifest

    def to_json(self) -> bytes:
        """Return the file content. A manifest that was read keeps its bytes, so a new field cannot alter its digest."""
        return self._stored_json or _encode_json(self.to_dict())

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Parse the content of a manifest file."""
        manifest = cls.from_dict(json.loads(content))
        object.__setattr__(manifest, "_stored_json", content)
        return manifest

    def _compare_with_published_counts(self) -> str:
        expected = self.config.expected
        actual = self.total.to_dict()
        if self.partial and "rows" in expected:
            return f"Built from a partial source: {actual['rows']:,} of the publisher's {expected['rows']:,} rows."
        if self.partial:
            return f"Built from a partial source: {actual['rows']:,} rows."
        differences = [
            f"{key} {actual[key]:,}, not {expected[key]:,}" for key in expected if actual[key] != expected[key]
        ]
        if differences:
            return f"DIFFERS from the published counts: {'; '.join(differences)}."
        return f"Matches the published counts ({', '.join(expected)})."


def validate_format_version(format_version: int, location: str) -> None:
    """Raise FormatVersionError if the file at `location` is newer than this release can read."""
    if format_version > FORMAT_VERSION:
        raise FormatVersionError(
            f"{location} has format version {format_version}, newer than {FORMAT_VERSION}: upgrade gtx-eval"
        )


def add_collections(manifests: Iterable[Manifest]) -> dict[str, Manifest]:
    """Return `manifests` by name, in name order, with a manifest for every collection that has a member among them."""
    sorted_manifests = sorted(manifests, key=lambda manifest: manifest.config.name)
    manifests_by_name = {manifest.config.name: manifest for manifest in sorted_manifests}
    collection_names = {manifest.config.collection for manifest in sorted_manifests} & CONFIGS.keys()
    for name in collection_names:
        members = [manifest for manifest in manifests_by_name.values() if manifest.config.collection == name]
        manifests_by_name[name] = _join_manifests(CONFIGS[name], members)
    return dict(sorted(manifests_by_name.items()))


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _join_manifests(config: Config, members: Sequence[Manifest]) -> Manifest:
    """Derive the manifest of the collection `config` from the manifests of its members.

    Stored runs check its digest. Its keys, format and config record therefore come from a member's stored JSON, so that
    a release that adds a field or corrects the catalog leaves the digest unchanged.
    """
    newest_member = max(members, key=lambda member: member.format)
    collection = Manifest(
        config,
        domains=tuple(domain for member in members for domain in member.domains),
        partial=sum(member.total.rows for member in members) < config.expected.get("rows", 0),
        shards=tuple(shard for member in members for shard in member.shards),
        members=tuple(member.config.name for member in members),
        format=newest_member.format,
    )
    member_record = json.loads(newest_member.to_json())
    record = {key: value for key, value in collection.to_dict().items() if key in member_record}
    collection_fields = {key: record["config"][key] for key in ("name", "title", "expected", "collection")}
    record["config"] = member_record["config"] | collection_fields
    return Manifest.from_json(_encode_json(record))


def _reject_unknown_keys(stored_value: object, parsed_value: object) -> None:
    """Raise FormatVersionError if parsing dropped a key of `stored_value`, at any depth."""
    if isinstance(stored_value, dict) and isinstance(parsed_value, dict):
        for key, value in stored_value.items():
            if key not in parsed_value:
                raise FormatVersionError(f"the manifest has the unknown key {key!r}: upgrade gtx-eval")
            _reject_unknown_keys(value, parsed_value[key])
    elif isinstance(stored_value, list) and isinstance(parsed_value, list):
        for stored_item, parsed_item in zip(stored_value, parsed_value, strict=True):
            _reject_unknown_keys(stored_item, parsed_item)


def _sum_counts(shards: Iterable[Shard]) -> Counts:
    return sum((shard.counts for shard in shards), Counts())


def _encode_json(record: JsonObject) -> bytes:
    return json.dumps(record, indent=1, allow_nan=False).encode()
