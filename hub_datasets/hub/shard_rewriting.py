"""Copies of local shards with private content removed. Equal input gives equal bytes, so they upload only once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hub_datasets.modalities.image import IMAGE_COLUMNS
from hub_datasets.storage.image_layout import PAGE_OPTIONS, split_row_group
from hub_datasets.storage.manifest import HASH_DIGITS, Shard, compute_file_sha256
lazy from hub_datasets.hub.image_metadata import strip_metadata


def write_shard(
    shard: Shard, tables: Iterable[pa.Table], schema: pa.Schema, config_directory: Path, **parquet_options: object
) -> Shard:
    """Write `tables` into `config_directory` as the replacement of `shard`, which has the same rows."""
    stem = Path(shard.path).name.rpartition("-")[0]
    with pq.ParquetWriter(config_directory / stem, schema, compression="zstd", **parquet_options) as writer:
        for table in tables:
            writer.write_table(table)
    sha256 = compute_file_sha256(config_directory / stem)
    file = (config_directory / stem).rename(config_directory / f"{stem}-{sha256[:HASH_DIGITS]}.parquet")
    return replace(shard, path=f"{config_directory.name}/{file.name}", sha256=sha256, size=file.stat().st_size)


def strip_image_shard(shard: Shard, file: Path, output_directory: Path) -> Shard:
    """Return `shard` if its images and masks hold no metadata, or else a copy written under `output_directory`."""
    with pq.ParquetFile(file) as source:

        def read_row_groups() -> Iterator[pa.Table]:
            return map(source.read_row_group, range(source.num_row_groups))

        if all(_strip_table(table).equals(table) for table in read_row_groups()):
            return shard
        tables = (part for table in read_row_groups() for part in split_row_group(_strip_table(table)))
        config_directory = output_directory / Path(shard.path).parent
        options = {"use_dictionary": False, "write_statistics": False, **PAGE_OPTIONS}
        return write_shard(shard, tables, source.schema_arrow, config_directory, **options)


def _strip_table(table: pa.Table) -> pa.Table:
    """Strip each image file, and clear the `path` field beside it."""
    for name in IMAGE_COLUMNS:
        images = [{"bytes": strip_metadata(image["bytes"])} if image else None for image in table[name].to_pylist()]
        field = table.schema.field(name)
        table = table.set_column(table.schema.get_field_index(name), field, pa.array(images, field.type))
    return table
