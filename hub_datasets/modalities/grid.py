"""Grid storage. A row is a patch of a raster, and has no mask.

`x` is unscaled, with shape (channels, height, width). `y` and `valid` have shape (height, width).
"""

lazy import numpy as np
lazy import pyarrow as pa
lazy from datasets import Dataset
lazy from numpy.typing import NDArray

from hub_datasets.modalities.base import CardText, DisplaySample, FeatureCounts, Modality, validate_rows
from hub_datasets.storage.manifest import Manifest


def to_nested_lists(array: NDArray[np.generic]) -> pa.Array:
    """Convert `array` to nested fixed-size lists, with one row per entry of its first axis."""
    lists = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        lists = pa.FixedSizeListArray.from_arrays(lists, size)
    return lists


def from_nested_lists(column: pa.ChunkedArray) -> NDArray[np.float32 | np.bool_]:
    """Convert nested fixed-size lists to an array. This is the inverse of `to_nested_lists`."""
    value_type = column.type
    shape = [len(column)]
    chunks = column.chunks
    while pa.types.is_fixed_size_list(value_type):
        shape.append(value_type.list_size)
        value_type = value_type.value_type
        chunks = [chunk.flatten() for chunk in chunks]
    values: NDArray[np.float32 | np.bool_] = pa.chunked_array(chunks, value_type).to_numpy()
    return values.reshape(shape)


def _get_columns(manifest: Manifest) -> dict[str, pa.DataType]:
    height, width = manifest.shape
    channel_type = pa.list_(pa.list_(pa.float32(), width), height)
    return {
        "x": pa.list_(channel_type, len(manifest.feature_names)),
        "y": channel_type,
        "explanation": pa.list_(pa.bool_()),
        "valid": pa.list_(pa.list_(pa.bool_(), width), height),
    }


def _count_features(table: pa.Table) -> FeatureCounts:
    zeros = np.zeros(len(table), np.int64)
    return FeatureCounts(marked=zeros, total=zeros)


def _validate_inputs(table: pa.Table, manifest: Manifest) -> None:
    for name in ("x", "y"):
        validate_rows(table, table[name].is_valid().to_numpy(), f"`{name}` is null")
        values = from_nested_lists(table[name]).reshape(len(table), -1)
        validate_rows(table, np.isfinite(values).all(axis=1), f"`{name}` is not finite")


def _get_display_sample(dataset: Dataset, index: int) -> DisplaySample:
    """Return the target followed by the input channels, with NaN in invalid cells."""
    patch = dataset[index]
    channels = np.where(patch["valid"], [patch["y"], *patch["x"]], np.nan)
    return DisplaySample(x=channels, explanation=patch["explanation"], extra_feature_names=("Target",))


def _filter_display_rows(table: pa.Table, is_candidate: NDArray[np.bool_], manifest: Manifest) -> NDArray[np.bool_]:
    """Exclude patches with fewer than half as many valid cells as the fullest patch."""
    valid_counts = np.count_nonzero(from_nested_lists(table["valid"]), axis=(1, 2))
    is_mostly_valid: NDArray[np.bool_] = 2 * valid_counts >= valid_counts.max()
    return is_candidate & is_mostly_valid


MODALITY = Modality(
    unit="cells",
    card=CardText(
        row="A patch of a raster",
        x="Channels x height x width",
        explanation="Null",
        other_columns="`valid`, the cells of `y` that have a target",
        hub_tag="geospatial",
    ),
    get_columns=_get_columns,
    count_features=_count_features,
    validate_inputs=_validate_inputs,
    get_display_sample=_get_display_sample,
    filter_display_rows=_filter_display_rows,
)
