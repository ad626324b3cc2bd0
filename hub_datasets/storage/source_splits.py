"""The publisher's splits, as a view of the stored rows. The column `source_split` defines them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from datasets import Dataset, DatasetDict
lazy from datasets.table import concat_tables

from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.cache import hash_text
from hub_datasets.storage.manifest import SPLITS, Manifest, Split
from hub_datasets.storage.source_series import restore_recordings
from hub_datasets.storage.split_names import parse_split_name

# Values of `source_split` that are no spelling of a split.
_OTHER_SOURCE_SPLITS: dict[str, Split] = {"trainval": "train", "normal": "train", "attack": "test"}
_VALIDATION_INDEX = SPLITS.index("validation")


def select_source_splits(manifest: Manifest, stored_splits: Mapping[str, Dataset]) -> DatasetDict:
    """Divide the rows of all stored splits as their publisher does.

    If the publisher has no validation set, `validation` comes from its training rows: the last rows of a series, and
    otherwise the rows that are stored in `validation`.

    Raises:
        InvalidInputError: If a row has no `source_split`, or one that names no split.
    """
    datasets = list(stored_splits.values())
    rows = concat_tables([dataset.data for dataset in datasets])
    source_names = rows["source_split"].fill_null("")
    distinct_names = pc.unique(source_names)
    split_indices_by_name = np.array(
        [SPLITS.index(split) for split in _parse_source_splits(distinct_names.to_pylist(), manifest.config.name)]
    )
    split_indices: NDArray[np.int64] = split_indices_by_name[pc.index_in(source_names, distinct_names).to_numpy()]
    info = datasets[0].info

    def make_fingerprint(split: str) -> str:
        return hash_text(f"source {split} {manifest.digest}")

    if manifest.config.modality == "series":
        tables = restore_recordings(rows.table, split_indices, manifest)
        return DatasetDict(
            {
                split: Dataset(table, info=info, split=split, fingerprint=make_fingerprint(split))
                for split, table in tables.items()
            }
        )

    if _VALIDATION_INDEX not in split_indices:
        is_stored_validation = np.repeat([split == "validation" for split in stored_splits], list(map(len, datasets)))
        split_indices[is_stored_validation & (split_indices == SPLITS.index("train"))] = _VALIDATION_INDEX
    splits = DatasetDict()
    for split_index in np.unique(split_indices):
        split = SPLITS[split_index]
        all_rows = Dataset(rows, info=info, split=split, fingerprint=manifest.digest)
        splits[split] = all_rows.select(
            np.flatnonzero(split_indices == split_index), new_fingerprint=make_fingerprint(split)
        )
    return splits


def _parse_source_splits(source_names: Sequence[str], config_name: str) -> list[Split]:
    """Return the split of each value of `source_split`. Without a test set, the validation set becomes `test`."""
    advice = "`splits` (--splits) must be 'stored', got 'source'"
    if not any(source_names):
        raise InvalidInputError(f"{config_name} has no publisher's splits, so {advice}")
    splits: list[Split] = []
    for name in source_names:
        split = _OTHER_SOURCE_SPLITS.get(name.lower()) or parse_split_name(name)
        if split is None:
            raise InvalidInputError(
                f"{config_name} has rows whose `source_split` is {name!r}, not train, validation or test, so {advice}"
            )
        splits.append(split)
    if "test" in splits:
        return splits
    return ["test" if split == "validation" else split for split in splits]
