"""The Parquet layout of image shards. The Hub's viewer reads whole pages or row groups, up to a limit in bytes."""

from collections.abc import Iterator

import pyarrow as pa

MAX_SHARD_BYTES = 256 << 20
MAX_ROW_GROUP_BYTES = 16 << 20
# The writer compares a page's size with its 1 MiB limit only between batches.
PAGE_OPTIONS = {"write_batch_size": 1, "write_page_index": True}


def split_row_group(table: pa.Table) -> Iterator[pa.Table]:
    """Yield consecutive slices of at most `MAX_ROW_GROUP_BYTES`. A larger row is a slice of its own."""
    start = 0
    if table.nbytes > MAX_ROW_GROUP_BYTES:
        for end in range(1, len(table)):
            if table[start : end + 1].nbytes > MAX_ROW_GROUP_BYTES:
                yield table[start:end]
                start = end
    yield table[start:]
