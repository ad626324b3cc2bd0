"""Loading a config as `datasets` splits, and reading their Arrow columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa
import pyarrow.parquet as pq
lazy from datasets import Dataset, DatasetDict
lazy from datasets.table import MemoryMappedTable, concat_tables

from hub_datasets.errors import CorruptFileError, InvalidInputError
from hub_datasets.modalities import build_schema
from hub_datasets.storage.cache import ensure_cached_file, hash_text
from hub_datasets.storage.dataset_state import get_dataset_state
from hub_datasets.storage.manifest import Manifest, Shard, compute_file_sha256
from hub_datasets.storage.source_splits import select_source_splits
from hub_datasets.storage.store import DatasetRoot, Store, open_store
lazy from hub_datasets.storage.split_info import SplitInfo

SplitScheme = Literal["stored", "source"]


def load(
    name: str, root: DatasetRoot = "gtx", revision: str | None = None, *, splits: SplitScheme = "stored"
) -> DatasetDict:
    """Load a config, by default with the same rows and columns as `datasets.load_dataset(root, name)`.

    A shard is checked against its hash when it is first read. Shards are cached separately, so a change to one config
    leaves the caches of the others valid.

    Args:
        name: A built config.
        root: The dataset directory, or a Hub id.
        revision: A tag, branch or commit on the Hub.
        splits: "source" selects the publisher's splits. A series is then scaled by the publisher's training rows, its
            `validation` is the end of those, and its segments end only with a recording or at a time gap.

    Returns:
        The splits that have rows.

    Raises:
        InvalidInputError: If `name` is not built in `root`, even if an earlier copy is cached, or if `splits` is
            "source" and the config has no publisher's splits.
        CorruptFileError: If the card, the manifest or a shard is corrupt.
        FormatVersionError: If a newer release wrote `root`.

    Example:
        >>> splits = hub_datasets.load("demo")
        >>> list(splits)
        ['train', 'validation', 'test']
    """
    store = open_store(root, revision)
    return load_splits(store, store.read_manifest(name), splits)


def load_splits(store: Store, manifest: Manifest, scheme: SplitScheme = "stored") -> DatasetDict:
    """Load the stored or the publisher's splits of `manifest` as memory-mapped datasets."""
    if scheme not in get_args(SplitScheme):
        raise InvalidInputError(f"`splits` (--splits) must be 'stored' or 'source', got {scheme!r}")
    schema = build_schema(manifest)
    tables = {shard: _load_cached_shard(store, shard, schema) for shard in manifest.shards}
    cache_files = [table.path for table in tables.values()]
    info = SplitInfo(pixel_range=manifest.pixel_range, config_cache_files=cache_files)
    splits = DatasetDict()
    for split in manifest.counts:
        shards = manifest.get_shards(split)
        table = concat_tables([tables[shard] for shard in shards])
        fingerprint = hash_text("".join(shard.sha256 for shard in shards))
        splits[split] = Dataset(table, info=info, split=split, fingerprint=fingerprint)
    return select_source_splits(manifest, splits) if scheme == "source" else splits


def read_split_table(store: Store, manifest: Manifest, split: str, names: Sequence[str]) -> pa.Table:
    """Read undecoded columns of a stored split into memory, without the cache or the slow import of `datasets`."""
    schema = build_schema(manifest)
    schema = pa.schema([schema.field(name) for name in names])
    tables = []
    for shard in manifest.get_shards(split):
        table = pa.concat_tables([group.cast(schema) for group in read_shard(store, shard, names)])
        _check_row_count(shard, len(table))
        tables.append(table)
    return pa.concat_tables(tables)


def matches_shard_hash(path: Path, shard: Shard) -> bool:
    """Return whether the file at `path` exists and has the SHA-256 of `shard`."""
    return path.is_file() and compute_file_sha256(path) == shard.sha256


def read_shard(store: Store, shard: Shard, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Check a shard's hash, then yield its row groups: the columns in `names`, or all of them."""
    path = store.get_file(shard.path)
    if not matches_shard_hash(path, shard):
        raise CorruptFileError(f"{store.root}/{shard.path} is missing or corrupt: build or pull that config again")
    with pq.ParquetFile(path) as file:
        for index in range(file.num_row_groups):
            yield file.read_row_group(index, names)


def read_arrow_columns(dataset: Dataset | pa.Table, names: Sequence[str]) -> pa.Table:
    """Return undecoded columns in the dataset's row order. They are copied only if rows were selected or filtered."""
    missing_names = [name for name in names if name not in dataset.column_names]
    if missing_names:
        raise InvalidInputError(f"`dataset` must have the columns {missing_names}, got {dataset.column_names}")
    if isinstance(dataset, pa.Table):
        return dataset.select(names)
    table = dataset.data.table.select(names)
    # The public `with_format("arrow")[:]` is much slower: it slices the table once per selected row.
    row_indices = get_dataset_state(dataset).row_indices
    return table if row_indices is None else table.take(row_indices)


def iter_arrow_batches(dataset: Dataset, names: Sequence[str], batch_size: int) -> Iterator[pa.Table]:
    """Yield undecoded columns in batches of `batch_size` rows, for columns that are too large to copy."""
    yield from dataset.select_columns(list(names)).with_format("arrow").iter(batch_size)


def _load_cached_shard(store: Store, shard: Shard, schema: pa.Schema) -> MemoryMappedTable:
    def write_arrow_stream(path: Path) -> None:
        with pa.ipc.new_stream(str(path), schema) as writer:
            for row_group in read_shard(store, shard):
                writer.write_table(row_group.cast(schema))

    path = ensure_cached_file(f"{hash_text(shard.sha256)}.arrow", write_arrow_stream)
    table = MemoryMappedTable.from_file(str(path))
    _check_row_count(shard, len(table))
    return table


def _check_row_count(shard: Shard, row_count: int) -> None:
    if row_count != shard.counts.rows:
        raise CorruptFileError(f"{shard.path} has {row_count:,} rows, but its manifest records {shard.counts.rows:,}")
