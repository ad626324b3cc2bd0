"""What the tests of series sources share."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def read_series_rows(root, manifest):
    """A config's rows from all its splits, in the order of their recordings, with `timestamp` parsed."""
    tables = [pq.read_table(root / shard.path) for shard in manifest.shards]
    rows = pd.DataFrame(pa.concat_tables(tables).sort_by("id").to_pylist())
    return rows.assign(timestamp=pd.to_datetime(rows["timestamp"], format="ISO8601"))


def get_masked_feature_names(manifest, mask):
    return None if mask is None else {name for name, marked in zip(manifest.feature_names, mask, strict=True) if marked}
