"""Text storage. A row is a question and its context.

A mask is a list of half-open spans, in code points of the context.
"""

from __future__ import annotations  # a named tuple would evaluate its annotations, and so import NumPy

from typing import NamedTuple

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from numpy.typing import NDArray

from hub_datasets.modalities.base import (
    ORIGINAL_INPUT_NOTE,
    PUBLISHER_SPLIT_NOTE,
    CardText,
    FeatureCounts,
    Modality,
    validate_rows,
)
from hub_datasets.storage.manifest import Manifest


class _Spans(NamedTuple):
    row_indices: NDArray[np.int64]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]


def _get_columns(manifest: Manifest) -> dict[str, pa.DataType]:
    text_type = pa.struct({"question": pa.string(), "context": pa.string()})
    mask_type = pa.list_(pa.struct({"start": pa.int32(), "end": pa.int32()}))
    return {"x": text_type, "explanation": mask_type, "alternatives": pa.list_(mask_type)}


def _count_features(table: pa.Table) -> FeatureCounts:
    context_lengths = pc.utf8_length(pc.struct_field(table["x"], "context")).to_numpy()
    spans = _flatten_spans(table["explanation"])
    is_valid = np.ones(len(table), bool)
    for row_indices, starts, ends in (spans, _flatten_spans(table["alternatives"])):
        is_inside_context = (starts >= 0) & (starts < ends) & (ends <= context_lengths[row_indices])
        is_valid[row_indices[~is_inside_context]] = False
    validate_rows(table, is_valid, "a span is empty or lies outside its context")
    marked_counts = np.bincount(spans.row_indices, spans.ends - spans.starts, minlength=len(table))
    return FeatureCounts(marked=marked_counts.astype(np.int64), total=context_lengths)


def _flatten_spans(column: pa.ChunkedArray) -> _Spans:
    """Return all spans of a column of masks, or of lists of masks."""
    values = column.combine_chunks()
    row_indices = np.arange(len(column))
    while pa.types.is_list(values.type):
        row_indices = np.repeat(row_indices, values.value_lengths().fill_null(0))
        values = values.flatten()
    starts, ends = (pc.struct_field(values, name).to_numpy(zero_copy_only=False) for name in ("start", "end"))
    return _Spans(row_indices, starts, ends)


MODALITY = Modality(
    unit="characters",
    card=CardText(
        row="A question or document",
        x="`question` and `context`",
        explanation="Spans of the context, from `start` to before `end`, in code points",
        other_columns="`alternatives`, the other valid masks",
        processing_notes=(PUBLISHER_SPLIT_NOTE, ORIGINAL_INPUT_NOTE),
        hub_tag="text",
        hub_task_categories={"answering": "question-answering", "classification": "text-classification"},
    ),
    get_columns=_get_columns,
    count_features=_count_features,
)
