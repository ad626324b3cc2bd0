"""The contents of the `masks` argument other than masks: a dataset's columns, or per-sample arguments in a dict."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from datasets import Column, Dataset

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.containers import is_from_library
from gtx_eval.scoring.options import BATCH_ARGUMENT_NAMES, drop_none, split_options
from gtx_eval.scoring.types import SeriesWindows

LABEL_COLUMNS = ("id", "group", "domain", "defect", "event")
# Beside `explanation`, the key `labels` is a dataset's class labels and not the scorer's argument.
_ROW_ARGUMENT_NAMES = tuple(name for name in BATCH_ARGUMENT_NAMES if name != "labels")


def _has_masks_key(value: object) -> TypeGuard[Mapping[str, object]]:
    return isinstance(value, Mapping) and ("explanation" in value or "masks" in value)


def _is_row_list(value: object) -> TypeGuard[list[object]]:
    return isinstance(value, list) and bool(value) and _has_masks_key(value[0])


def _transpose_rows(rows: Sequence[object]) -> dict[str, list[object]]:
    """Convert a list of dicts with equal keys to a dict of lists."""
    columns: dict[str, list[object]] = {name: [] for name in rows[0]} if isinstance(rows[0], Mapping) else {}
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != columns.keys():
            raise ScoringError(f"sample {index}: expected a dict with the keys of sample 0, {list(columns)}")
        for name, column in columns.items():
            column.append(row[name])
    return columns


def read_label_columns(labels: object) -> dict[str, object]:
    """Convert the `labels` argument, which may be None or a DataFrame, to a dict of columns."""
    if labels is None:
        return {}
    if not (hasattr(labels, "keys") and hasattr(labels, "__getitem__")):
        raise ScoringError(f"labels must be a dict of columns by name, got {type(labels).__name__}")
    return {name: labels[name] for name in labels.keys()}  # noqa: SIM118


def unpack_references(masks: object, arguments: Mapping[str, object]) -> tuple[object, dict[str, object]]:
    """Move the per-sample arguments out of a dict such as `{"masks": ..., "valid": ..., "groups": ...}`.

    `evaluate.combine` forwards only `predictions` and `references`, so there this is the only way to pass them.

    Args:
        masks: A dict with the key `masks` or `explanation`, or a list of such dicts. Anything else is left unchanged.
        arguments: The per-sample arguments that were passed as keywords.

    Returns:
        The masks, and all per-sample arguments.
    """
    if _is_row_list(masks):
        columns = _transpose_rows(masks)
        masks = columns
        if "masks" in columns and "labels" in columns:
            masks = {**columns, "labels": _transpose_rows(columns["labels"])}
    if not _has_masks_key(masks):
        return masks, dict(arguments)
    if "explanation" in masks:
        embedded = {name: masks[name] for name in _ROW_ARGUMENT_NAMES if name in masks}
        return {name: masks[name] for name in masks if name not in embedded}, drop_none(embedded) | drop_none(arguments)
    embedded = drop_none({name: masks[name] for name in masks if name != "masks"})
    for name in embedded:
        if name not in BATCH_ARGUMENT_NAMES:
            raise ScoringError(f"unknown key {name!r} beside 'masks': choose from {', '.join(BATCH_ARGUMENT_NAMES)}")
        if arguments.get(name) is not None:
            raise ScoringError(f"{name} is passed both beside 'masks' and as a keyword: pass it once")
    split_options(embedded)  # validates the label names
    return unpack_references(masks["masks"], drop_none(arguments) | embedded)


def is_dataset_column(value: object) -> TypeGuard[Column]:
    """Check for a top-level column of a dataset, without importing `datasets`."""
    return is_from_library(value, "datasets") and hasattr(getattr(value, "source", None), "column_names")


def read_arrow_columns(dataset: Dataset, names: Sequence[str]) -> pa.Table:
    """Read columns undecoded, whatever the dataset's format.

    This is the scorer's only use of a private attribute of `datasets`. The public Arrow format is slow after a
    selection or shuffle.
    """
    if not hasattr(dataset, "data"):
        raise ScoringError("a streamed dataset can be read only once: pass each of its batches to Alignment.update")
    table = dataset.data.table.select(names)
    return table.take(dataset._indices.column(0)) if dataset._indices else table.slice(0, len(dataset))


def _read_column_with_labels(column: Column, is_text: bool, needs_labels: bool) -> dict[str, object]:
    """Read a column of masks, together with the columns of its dataset that describe the samples."""
    names = list(LABEL_COLUMNS) if needs_labels else ["group"]
    if is_text:
        names.append("x")
    if column.column_name == "explanation":
        names.append("annotated")
    names = [name for name in names if name in column.source.column_names and name != column.column_name]
    table = read_arrow_columns(column.source, [column.column_name, *names])
    return {"explanation": table[column.column_name]} | {name: table[name] for name in names}


def _list_column_names(masks: object) -> list[str]:
    """Return the column names of a dict, dataset, Arrow table or DataFrame of rows, and none for plain masks."""
    if isinstance(masks, Mapping):
        return list(masks)
    if is_from_library(masks, "datasets") or is_from_library(masks, "pyarrow"):
        return list(getattr(masks, "column_names", None) or [])
    names = list(getattr(masks, "columns", ()))
    return names if "explanation" in names else []


def read_stored_columns(masks: object, is_text: bool, needs_labels: bool) -> dict[str, object]:
    """Read the columns of a dataset, table or batch of rows. The result is empty if `masks` is only masks.

    Args:
        masks: The scorer's argument, after `unpack_references`.
        is_text: Whether to read `x`, which contains the contexts.
        needs_labels: Whether a single column also supplies the labels other than `group`, which take time to read.
    """
    if isinstance(masks, np.ndarray):
        return {}
    if is_dataset_column(masks) and hasattr(masks.source, "data"):
        return _read_column_with_labels(masks, is_text, needs_labels)
    if isinstance(masks, SeriesWindows):
        masks = masks[:]
    elif _is_row_list(masks):
        masks = _transpose_rows(masks)
    names = _list_column_names(masks)
    if not names:
        return {}
    if "explanation" not in names:
        raise ScoringError(f"masks has no 'explanation' among {names[:8]}. Pass one split of a dataset")
    requested_names = ["explanation", "annotated", "alternatives", "valid", *LABEL_COLUMNS]
    if is_text:
        requested_names.append("x")
    requested_names = [name for name in requested_names if name in names]
    if hasattr(masks, "with_format"):
        masks = read_arrow_columns(masks, requested_names)
    assert hasattr(masks, "__getitem__")
    return {name: masks[name] for name in requested_names}


def _read_arrow_contexts(x: pa.Array | pa.ChunkedArray) -> object | None:
    has_contexts = pa.types.is_struct(x.type) and "context" in x.type.names
    return pc.struct_field(x, "context") if has_contexts else None


def read_contexts(x: object) -> object | None:
    """Return the context of every row of a stored `x` column, or None if it has no contexts."""
    if isinstance(x, Mapping):
        return x.get("context")
    if is_from_library(x, "pyarrow"):
        return _read_arrow_contexts(x)
    rows = list(x) if hasattr(x, "__iter__") else []
    has_contexts = rows and isinstance(rows[0], Mapping) and "context" in rows[0]
    return [row["context"] for row in rows] if has_contexts else None
