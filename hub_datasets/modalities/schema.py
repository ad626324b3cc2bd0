"""The columns and the mask rules that all modalities share."""

import json

lazy import numpy as np
lazy import pyarrow as pa

from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.base import validate_rows
from hub_datasets.modalities.registry import get_modality
from hub_datasets.storage.manifest import Counts, Manifest


def build_schema(manifest: Manifest) -> pa.Schema:
    """Return a config's schema, with the metadata from which `datasets` reads its `Image` and `ClassLabel` types."""
    modality = get_modality(manifest.config.modality)
    # In stored order. Every modality replaces the types of `x` and `explanation`.
    common_columns = {
        "x": pa.null(),
        "y": pa.int64(),
        "explanation": pa.null(),
        "annotated": pa.bool_(),
        "id": pa.string(),
        "group": pa.string(),
        "domain": pa.string(),
        "source_split": pa.string(),
    }
    columns = common_columns | modality.get_columns(manifest)
    if not has_inputs(manifest):
        del columns["x"]

    column_metadata = dict(modality.column_metadata)
    if manifest.config.task == "classification":
        column_metadata["y"] = {"names": list(manifest.class_names), "_type": "ClassLabel"}
    return pa.schema(columns, {"huggingface": json.dumps({"info": {"features": column_metadata}})})


def has_inputs(manifest: Manifest) -> bool:
    """Return False for `NAME_masks`, the published form of a built-in config that may not be redistributed."""
    return not (manifest.config.reader and manifest.config.name.endswith("_masks"))


def require_inputs(manifest: Manifest) -> Manifest:
    """Return `manifest`, or raise InvalidInputError if its config has no `x` column."""
    if not has_inputs(manifest):
        name = manifest.config.name
        source_name = name.removesuffix("_masks")
        raise InvalidInputError(f"{name} has no inputs: run `gtx convert {source_name}` on your own copy")
    return manifest


def count_rows(table: pa.Table, manifest: Manifest) -> Counts:
    """Count stored rows. Raise InvalidInputError if a mask does not match its input or contradicts its label."""
    has_mask = table["explanation"].is_valid().to_numpy()
    validate_rows(table, has_mask == table["annotated"].to_numpy(), "`annotated` disagrees with its mask")
    marked_counts, feature_counts = get_modality(manifest.config.modality).count_features(table)

    if manifest.config.has_negatives:
        labels = table["y"].to_numpy()
        is_positive = labels == 1
        has_empty_mask = has_mask & (marked_counts == 0)
        validate_rows(table, is_positive | (labels == 0), "its label is neither 0 nor 1")
        validate_rows(table, is_positive | has_empty_mask, "it is a negative, but its mask is not all false")
    else:
        is_positive = np.ones(len(table), bool)

    is_scored = is_positive & has_mask
    validate_rows(table, ~is_scored | (marked_counts > 0), "it is a positive, but its mask is empty")
    return Counts(
        rows=len(table),
        positives=int(np.count_nonzero(is_positive)),
        unannotated=int(np.count_nonzero(~has_mask)),
        marked=int(marked_counts[is_scored].sum()),
        cells=int(feature_counts[is_scored].sum()),
    )
