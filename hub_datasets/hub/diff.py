"""The differences between two versions of a config."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
lazy from huggingface_hub import HfFileSystem

from hub_datasets.hub.client import call_hub
from hub_datasets.storage.manifest import Manifest, Shard
from hub_datasets.storage.store import Store

# Row counts by (old split, new split). None denotes a row's absence from that version.
type RowMoves = dict[tuple[str | None, str | None], int]

_READ_THREADS = 8


def describe_change(old: Manifest | None, new: Manifest) -> str:
    """Return the status of a config for a push's output and commit message."""
    if old == new:
        return "unchanged"
    if old is None:
        parts = ["new", f"{new.total.rows:,} rows"]
    else:
        parts = [f"changed in {len(set(new.shards) - set(old.shards))} of {len(new.shards)} shards"]
        old_counts = old.total.to_dict()
        for key, count in new.total.to_dict().items():
            if key != "cells" and count != old_counts[key]:
                parts.append(f"{key} {old_counts[key]:,} -> {count:,}")
    if new.partial:
        parts.append("partial")
    if new.config.synthetic:
        parts.append("synthetic")
    return ", ".join(parts)


def count_row_moves(remote_store: Store, old: Manifest, new: Manifest, local_files: Mapping[str, Path]) -> RowMoves:
    """Count the rows whose split differs between `old`, on the Hub, and `new`, whose shards are `local_files`."""

    def open_remote_shard(path: str) -> BinaryIO:
        # Without read-ahead, only the byte ranges of the id column are downloaded.
        url = f"datasets/{remote_store.root}@{remote_store.commit}/{path}"
        file: BinaryIO = HfFileSystem().open(url, cache_type="none")
        return file

    removed_shards = [shard for shard in old.shards if shard not in new.shards]
    added_shards = [shard for shard in new.shards if shard not in old.shards]
    old_rows = call_hub(
        f"cannot read the ids of {old.config.name} in {remote_store.root}",
        lambda: _read_row_splits(removed_shards, open_remote_shard, "old_split"),
    )
    new_rows = _read_row_splits(added_shards, lambda path: local_files[path].open("rb"), "new_split")
    joined_rows = old_rows.join(new_rows, "id", join_type="full outer")
    groups = joined_rows.group_by(["old_split", "new_split"]).aggregate([([], "count_all")])
    moves = {
        (group["old_split"], group["new_split"]): group["count_all"]
        for group in groups.to_pylist()
        if group["old_split"] != group["new_split"]
    }
    return {splits: moves[splits] for splits in sorted(moves, key=str)}


def _read_row_splits(shards: Sequence[Shard], open_shard: Callable[[str], BinaryIO], split_column: str) -> pa.Table:
    """Return a table of each row's `id`, with its split in `split_column`."""

    def read_ids(shard: Shard) -> pa.Table:
        with open_shard(shard.path) as file:
            ids = pq.ParquetFile(file, pre_buffer=False).read(["id"], use_threads=False)["id"]
        return pa.table({"id": ids, split_column: pa.repeat(shard.split, len(ids))})

    empty_table = pa.schema({"id": pa.string(), split_column: pa.string()}).empty_table()
    with ThreadPoolExecutor(_READ_THREADS) as executor:
        return pa.concat_tables([empty_table, *executor.map(read_ids, shards)])
