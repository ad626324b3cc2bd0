"""The search for identical inputs in different splits."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hub_datasets.modalities import get_modality, has_inputs
from hub_datasets.storage.loading import read_shard
from hub_datasets.storage.manifest import SPLITS, Manifest
from hub_datasets.storage.store import Store


def describe_duplicates(store: Store, manifest: Manifest) -> list[str]:
    """Describe, for each pair of splits, the rows of the later one whose input also occurs in the earlier one.

    It takes linear time, and holds one hash for each row. The shards must have passed verification.
    """
    if not has_inputs(manifest) or not get_modality(manifest.config.modality).has_distinct_inputs:
        return []
    first_rows: dict[int, tuple[str, str]] = {}  # the split and the id, by the input's hash
    id_pairs_by_splits = defaultdict(list)
    for shard in sorted(manifest.shards, key=lambda shard: SPLITS.index(shard.split)):
        for row_group in read_shard(store, shard):
            for row_id, input_hash in zip(row_group["id"].to_pylist(), _hash_inputs(row_group["x"]), strict=True):
                first_split, first_id = first_rows.setdefault(input_hash, (shard.split, row_id))
                if first_split != shard.split:
                    id_pairs_by_splits[first_split, shard.split].append((first_id, row_id))
    return [
        f"{len(id_pairs):,} of the {split} rows duplicate an input of {first_split}, "
        f"such as {id_pairs[0][1]} and {id_pairs[0][0]}"
        for (first_split, split), id_pairs in id_pairs_by_splits.items()
    ]


def _hash_inputs(inputs: pa.ChunkedArray) -> Iterator[int]:
    """Hash each input's content. An image's file name is no part of it."""
    if pa.types.is_struct(inputs.type) and "bytes" in inputs.type.names:
        return map(xxhash.xxh3_128_intdigest, pc.struct_field(inputs, "bytes").to_pylist())
    return (xxhash.xxh3_128_intdigest(repr(value.as_py()).encode()) for value in inputs)
