"""Parallel writing of Arrow tables to Parquet shards, whose file names contain their checksums."""

import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hub_datasets.modalities import build_schema, count_rows
from hub_datasets.storage.manifest import (
    HASH_DIGITS,
    SPLITS,
    ConstantEvent,
    Counts,
    Manifest,
    Shard,
    Split,
    compute_file_sha256,
)
from hub_datasets.storage.transaction import sync_to_disk

type ProgressCallback = Callable[[int], object]  # takes the number of rows processed since the last call

THREAD_COUNT = min(os.process_cpu_count() or 1, 4)  # each thread buffers a row group, so this also bounds memory
_PARQUET_OPTIONS = {
    "compression": "zstd",
    "compression_level": {"x.list.element": -2},  # series: 20% faster to write, and 10% larger
    "data_page_version": "1.0",  # also compresses the list offsets
    "write_page_index": True,
    "write_batch_size": 1 << 16,
    "write_statistics": ["y", "annotated", "domain", "source_split", "timestamp", "segment"],
    "use_dictionary": ["y", "group", "domain", "source_split", "event", "segment", "defect", "x.context"],
    "dictionary_pagesize_limit": 1 << 28,  # stores a long context once, however many rows repeat it
}


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    """The output of an encoder.

    Attributes:
        shards: The shards of each split. A shard is a lazy sequence of row groups, evaluated on a writer thread.
        row_count: The total number of rows.
        domains: The sorted domain names.
        scaling: For a scaled series, each domain's statistics.
        list_constant_events: For a series, returns the manifest's `constant_events` once all shards are written.
        max_shard_bytes: A shard whose row groups exceed this size is written as several files.
        parquet_options: Overrides of the default `ParquetWriter` arguments.
    """

    shards: Mapping[str, Sequence[Iterable[pa.Table]]]
    row_count: int
    domains: Sequence[str]
    scaling: Mapping[str, Mapping[str, list[float | None]]] = field(default_factory=dict)
    list_constant_events: Callable[[], tuple[ConstantEvent, ...] | None] = lambda: None
    max_shard_bytes: float = math.inf
    parquet_options: Mapping[str, object] = field(default_factory=dict)


def write_shards(
    plan: ShardPlan, draft: Manifest, output_directory: Path, advance_progress: ProgressCallback
) -> tuple[Shard, ...]:
    """Write the shards of `plan`, and validate the masks of each row group. The first error stops every thread."""
    config_name = draft.config.name
    schema = build_schema(draft)
    parquet_options = {**_PARQUET_OPTIONS, **plan.parquet_options}
    cancelled = threading.Event()
    sync_futures: list[Future[None]] = []
    (output_directory / config_name).mkdir()

    def write_file(split: Split, temporary_path: str, row_groups: Iterable[pa.Table]) -> Shard:
        counts = Counts()
        path = output_directory / temporary_path
        with pq.ParquetWriter(path, schema, **parquet_options) as writer:
            for row_group in row_groups:
                if cancelled.is_set():
                    raise CancelledError
                counts += count_rows(row_group, draft)
                writer.write_table(row_group)
                advance_progress(len(row_group))
        sync_futures.append(sync_executor.submit(sync_to_disk, path))
        return Shard(split, temporary_path, sha256=compute_file_sha256(path), size=path.stat().st_size, counts=counts)

    def write_planned_shard(split: Split, shard_index: int, row_groups: Iterable[pa.Table]) -> list[Shard]:
        return [
            write_file(split, f"{config_name}/{split}.{shard_index}.{part_index}", part)
            for part_index, part in enumerate(_split_by_bytes(row_groups, plan.max_shard_bytes))
        ]

    with ThreadPoolExecutor(THREAD_COUNT) as sync_executor, ThreadPoolExecutor(THREAD_COUNT) as write_executor:
        write_futures = [
            write_executor.submit(write_planned_shard, split, shard_index, row_groups)
            for split in SPLITS
            for shard_index, row_groups in enumerate(plan.shards.get(split, ()))
        ]
        try:
            for future in as_completed(write_futures):
                future.result()
        finally:
            cancelled.set()
            write_executor.shutdown(cancel_futures=True)
    for sync_future in sync_futures:
        sync_future.result()  # the operating system reports a failed write only once
    shards = [shard for future in write_futures for shard in future.result()]
    return tuple(_rename_shards(shards, output_directory, config_name))


def _rename_shards(shards: Iterable[Shard], output_directory: Path, config_name: str) -> Iterator[Shard]:
    """Move each shard from its temporary path to `CONFIG/SPLIT-INDEX-CHECKSUM.parquet`."""
    shard_counts: Counter[str] = Counter()
    for shard in shards:
        path = f"{config_name}/{shard.split}-{shard_counts[shard.split]:05d}-{shard.sha256[:HASH_DIGITS]}.parquet"
        shard_counts[shard.split] += 1
        (output_directory / shard.path).rename(output_directory / path)
        yield replace(shard, path=path)


def _split_by_bytes(tables: Iterable[pa.Table], max_bytes: float) -> Iterator[Iterator[pa.Table]]:
    """Lazily group consecutive tables into parts of up to `max_bytes`. A larger table is a part of its own."""
    part_index = 0
    part_bytes = 0

    def assign_part(table: pa.Table) -> int:
        nonlocal part_index, part_bytes
        if part_bytes + table.nbytes > max_bytes:
            part_index += 1
            part_bytes = 0
        part_bytes += table.nbytes
        return part_index

    return (part for _, part in groupby(tables, assign_part))
