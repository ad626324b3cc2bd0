"""The encoder of grids."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from conversion.encoders.rows import plan_row_shards
from conversion.parsed import GridSample, Parsed
from conversion.writer import ShardPlan
from hub_datasets.modalities.grid import to_nested_lists
from hub_datasets.storage.manifest import Manifest

_ROW_GROUP_CELLS = 1 << 21
_ROW_GROUPS_PER_SHARD = 8


def plan_grid_shards(parsed: Parsed[GridSample], draft: Manifest, temporary_directory: Path) -> ShardPlan:
    """Plan rows of metadata, and add the arrays column by column, which is much faster than through Python lists."""
    parsed.samples = list(parsed.samples)
    readers = {sample["id"]: sample["read"] for sample in parsed.samples}

    def add_array_columns(table: pa.Table) -> pa.Table:
        sample_arrays = [readers[sample_id]() for sample_id in table["id"].to_pylist()]
        for name, arrays in zip(("x", "y", "valid"), zip(*sample_arrays, strict=True), strict=True):
            table = table.set_column(table.column_names.index(name), name, to_nested_lists(np.stack(arrays)))
        return table

    row_group_rows = _ROW_GROUP_CELLS // (len(draft.feature_names) * math.prod(draft.shape)) + 1
    plan = plan_row_shards(
        parsed,
        draft,
        encode_sample=lambda sample: {},
        row_group_rows=row_group_rows,
        shard_rows=_ROW_GROUPS_PER_SHARD * row_group_rows,
    )
    return replace(
        plan,
        shards={split: [map(add_array_columns, shard) for shard in shards] for split, shards in plan.shards.items()},
    )
