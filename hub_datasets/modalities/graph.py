"""Graph storage. A row is a graph, and a mask has one value per node.

`edge_index` has shape (2, edges): the source nodes, then the target nodes.
"""

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from hub_datasets.modalities.base import PUBLISHER_SPLIT_NOTE, CardText, FeatureCounts, Modality, validate_rows
from hub_datasets.storage.manifest import Manifest


def _get_columns(manifest: Manifest) -> dict[str, pa.DataType]:
    matrix_type = pa.list_(pa.list_(pa.float32()))
    graph_type = pa.struct(
        {"node_features": matrix_type, "edge_index": pa.list_(pa.list_(pa.int32())), "edge_features": matrix_type}
    )
    mask_type = pa.list_(pa.bool_())
    return {"x": graph_type, "explanation": mask_type, "alternatives": pa.list_(mask_type)}


def _count_features(table: pa.Table) -> FeatureCounts:
    node_counts = pc.list_value_length(pc.struct_field(table["x"], "node_features")).to_numpy()
    masks = table["explanation"].to_pylist()
    is_valid = []
    for mask, alternatives, node_count in zip(
        masks, table["alternatives"].to_pylist(), node_counts.tolist(), strict=True
    ):
        row_masks = [mask, *(alternatives or ())]
        is_valid.append(all(row_mask is None or len(row_mask) == node_count for row_mask in row_masks))
    validate_rows(table, is_valid, "a mask does not have one value per node")
    return FeatureCounts(marked=np.array([sum(mask or ()) for mask in masks]), total=node_counts)


MODALITY = Modality(
    unit="nodes",
    card=CardText(
        row="A graph",
        x="`node_features`, `edge_index` and `edge_features`",
        explanation="A bool per node",
        other_columns="`alternatives`, the other valid masks",
        processing_notes=(PUBLISHER_SPLIT_NOTE,),
        hub_tag="graph",
        hub_task_tags={},
        hub_task_categories={"detection": "graph-ml", "classification": "graph-ml"},
    ),
    get_columns=_get_columns,
    count_features=_count_features,
)
