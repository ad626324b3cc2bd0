"""The encoder of graphs."""

from pathlib import Path

import numpy as np

from conversion.encoders.rows import plan_row_shards
from conversion.parsed import GraphSample, Parsed
from conversion.writer import ShardPlan
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest

_ROW_GROUP_ROWS = 2_000
_SHARD_ROWS = 200_000


def plan_graph_shards(parsed: Parsed[GraphSample], draft: Manifest, temporary_directory: Path) -> ShardPlan:
    return plan_row_shards(parsed, draft, _encode_sample, row_group_rows=_ROW_GROUP_ROWS, shard_rows=_SHARD_ROWS)


def _encode_sample(sample: GraphSample) -> dict[str, object]:
    """Convert the arrays to lists, and drop duplicate masks."""
    node_features = sample["x"]["node_features"]
    edge_index = sample["x"]["edge_index"]
    edge_features = sample["x"]["edge_features"]
    if edge_index.shape != (2, len(edge_features)) or np.any((edge_index < 0) | (edge_index >= len(node_features))):
        raise InvalidInputError(
            f"graph {sample['id']}: `edge_index` must have the shape (2, {len(edge_features)}) and values in "
            f"[0, {len(node_features)}), got the shape {edge_index.shape} and the maximum {edge_index.max(initial=0)}"
        )
    x = {
        "node_features": node_features.tolist(),
        "edge_index": edge_index.tolist(),
        "edge_features": edge_features.tolist(),
    }
    mask = sample.get("explanation")
    if mask is None:
        return {"x": x, "alternatives": []}
    masks = np.array([mask, *sample.get("alternatives", ())], bool).tolist()
    explanation, *alternatives = dict.fromkeys(map(tuple, masks))
    return {"x": x, "explanation": explanation, "alternatives": alternatives}
