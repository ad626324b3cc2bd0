"""The rows that one model sees: the stored or the publisher's splits, a domain, a fold, or a held-out domain."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from datasets import Dataset, concatenate_datasets
from numpy.typing import NDArray

import hub_datasets
from gtx_eval.bench.sampling import assign_folds
from hub_datasets import Manifest
from hub_datasets.modalities import require_inputs
from hub_datasets.storage.loading import SplitScheme, read_arrow_columns
from hub_datasets.storage.source_splits import select_source_splits

_HELD_OUT_SPLIT_TITLES = {"train": "training", "id": "validation", "ood": "held-out"}


@dataclass(frozen=True)
class DatasetReference:
    """A config's location, and the digest that it must have wherever it is opened.

    Its `repr` enters cache keys, so it leaves out the location.
    """

    name: str
    root: str = field(repr=False)
    revision: str | None = field(repr=False)
    digest: str


def locate_dataset(name: str, root: str | Path, revision: str | None) -> DatasetReference:
    """Find a config that has inputs, in a dataset directory or on the Hub."""
    location = str(Path(root).resolve()) if Path(root).is_dir() else str(root)
    manifest = require_inputs(hub_datasets.read_manifest(name, root, revision))
    return DatasetReference(name, location, revision, manifest.digest)


def list_domains(splits: Mapping[str, Dataset]) -> list[str]:
    """Return the sorted domains that occur in any split."""
    return sorted({domain for split in splits.values() for domain in split.unique("domain")})


@dataclass(frozen=True)
class DataPartition(ABC):
    """A division of a config's rows into the splits of one model. The training split is named "train"."""

    dataset: DatasetReference

    @abstractmethod
    def select_splits(self, manifest: Manifest, stored_splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
        """Return the splits that are not empty, by name."""

    @abstractmethod
    def describe_missing_split(self, split_name: str) -> str:
        """Return the error message for a split that is empty."""


@dataclass(frozen=True)
class StoredPartition(DataPartition):
    """The stored splits, the publisher's, or those of one cross-validation fold, of all domains or of one."""

    domain: str | None = None
    fold: int | None = None
    fold_count: int | None = None
    splits: SplitScheme = "stored"

    @property
    def title(self) -> str:
        """The domain and the fold, as messages name them. Empty for the stored splits of all domains."""
        names = [self.domain] if self.domain else []
        if self.fold is not None:
            names.append(f"fold {self.fold + 1}")
        return ", ".join(names)

    def select_splits(self, manifest: Manifest, stored_splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
        splits = dict(select_source_splits(manifest, stored_splits) if self.splits == "source" else stored_splits)
        if self.domain is not None:
            splits = {
                name: split.select(np.flatnonzero(_read_column(split, "domain") == self.domain))
                for name, split in splits.items()
            }
        if self.fold is not None and self.fold_count is not None:
            all_rows = concatenate_datasets([split for split in splits.values() if len(split)])
            table = read_arrow_columns(all_rows, ["domain", "group", "y"]).to_pandas()
            table["is_positive"] = (table["y"] != 0) & manifest.config.has_negatives
            row_splits = assign_folds(table, self.fold_count, self.fold)
            splits = {
                name: all_rows.select(np.flatnonzero(row_splits == name)) for name in ("train", "validation", "test")
            }
        return {name: split for name, split in splits.items() if len(split)}

    def describe_missing_split(self, split_name: str) -> str:
        title = f"{self.dataset.name} ({self.title})" if self.title else self.dataset.name
        scheme = " among the publisher's splits" if self.splits == "source" else ""
        return f"{title} has no {split_name} split{scheme}"


@dataclass(frozen=True)
class HeldOutPartition(DataPartition):
    """One domain is "ood", and the others are "train" and "id". Nothing that training sees depends on that domain.

    The stored splits are 70/10/20 by group, so the first two make the protocol's 80%. A group that reaches into the
    held-out domain is used nowhere else.
    """

    domain: str

    def select_splits(self, manifest: Manifest, stored_splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
        all_rows = concatenate_datasets(list(stored_splits.values()))
        is_stored_test = np.concatenate([np.full(len(split), name == "test") for name, split in stored_splits.items()])
        is_held_out = _read_column(all_rows, "domain") == self.domain
        groups = _read_column(all_rows, "group")
        held_out_groups = set(groups[is_held_out])
        is_usable = np.array([group not in held_out_groups for group in groups])
        selections = {"train": is_usable & ~is_stored_test, "id": is_usable & is_stored_test, "ood": is_held_out}
        return {
            name: all_rows.select(np.flatnonzero(is_selected))
            for name, is_selected in selections.items()
            if is_selected.any()
        }

    def describe_missing_split(self, split_name: str) -> str:
        return f"with {self.domain} held out, no {_HELD_OUT_SPLIT_TITLES[split_name]} sample is left: too few groups"


def _read_column(dataset: Dataset, name: str) -> NDArray[np.object_]:
    values: NDArray[np.object_] = read_arrow_columns(dataset, [name])[name].to_numpy()
    return values
