"""Series storage. A row is a time step.

A row's id ends in its position in its recording, so a gap in the positions shows where a filter removed rows.
"""

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from datasets import Dataset
lazy from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.base import CardText, DisplaySample, FeatureCounts, Modality, validate_rows
from hub_datasets.storage.manifest import Manifest

POSITION_DIGITS = 9  # at the end of a row's id
TIME_GAP_FACTOR = 1.5  # a time step longer than this multiple of the median step is a gap
TEXT_METADATA_FORMAT = 2  # the first format version whose shards hold the output of `encode_metadata`
_METADATA_COLUMNS = ("source_split", "timestamp", "event")
_DISPLAY_RADIUS = 150  # rows on either side of the row that `gtx show` plots


def encode_metadata(table: pa.Table) -> pa.Table:
    """Convert `_METADATA_COLUMNS` to strings, with "" for null. A timestamp is formatted as `str(datetime)` does.

    The torch format of `datasets` rejects every temporal type, and torch's default collation rejects None.
    """
    for name in _METADATA_COLUMNS:
        column = table[name]
        if pa.types.is_timestamp(column.type):
            column = _format_timestamps(column)
        table = table.set_column(table.column_names.index(name), name, column.fill_null(""))
    return table


def _format_timestamps(timestamps: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return timestamps.cast(pa.timestamp("s")).cast(pa.string())
    except pa.ArrowInvalid:  # a value has a fraction of a second
        return pc.replace_substring(timestamps.cast(pa.string()), ".000000", "")


def to_matrix(lists: pa.FixedSizeListArray) -> NDArray[np.float32 | np.bool_]:
    """Convert `x` or `explanation` to shape (rows, features). Numbers are not copied, and a null mask is all false."""
    feature_count = lists.type.list_size
    values = lists.values.slice(lists.offset * feature_count, len(lists) * feature_count)
    if pa.types.is_boolean(values.type):
        if not values.true_count:
            return np.zeros((len(lists), feature_count), bool)
        values = values.fill_null(False)
    array: NDArray[np.float32 | np.bool_] = values.to_numpy(zero_copy_only=False)
    return array.reshape(-1, feature_count)


def find_run_starts(table: pa.Table) -> NDArray[np.bool_]:
    """Return whether every row starts a run: a range of rows that are consecutive in one segment."""
    position_digits = pc.binary_slice(table["id"].cast(pa.binary()), -POSITION_DIGITS)
    try:
        positions = position_digits.cast(pa.string()).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid as error:
        raise InvalidInputError(f"every `id` in `dataset` must end in {POSITION_DIGITS} digits: {error}") from error
    starts_run = np.ones(len(table), bool)
    starts_run[1:] = (np.diff(positions) != 1) | (np.diff(table["segment"].to_numpy()) != 0)
    return starts_run


def _get_columns(manifest: Manifest) -> dict[str, pa.DataType]:
    feature_count = len(manifest.feature_names)
    return {
        "x": pa.list_(pa.float32(), feature_count),
        "explanation": pa.list_(pa.bool_(), feature_count),
        "timestamp": pa.string() if manifest.format >= TEXT_METADATA_FORMAT else pa.timestamp("us"),
        "event": pa.string(),
        "segment": pa.int64(),
    }


def _count_features(table: pa.Table) -> FeatureCounts:
    masks = table["explanation"]
    marked_counts = []
    for chunk in masks.chunks:
        if chunk.flatten().true_count:
            marked_counts.append(np.count_nonzero(to_matrix(chunk), axis=1))
        else:  # the usual case, which needs no unpacking of bits
            marked_counts.append(np.zeros(len(chunk), np.int64))
    return FeatureCounts(marked=np.concatenate(marked_counts), total=np.full(len(table), masks.type.list_size))


def _validate_inputs(table: pa.Table, manifest: Manifest) -> None:
    if not manifest.raw:
        x = to_matrix(table["x"].combine_chunks())
        validate_rows(table, np.isfinite(x).all(axis=1), "`x` is not finite")


def _get_display_sample(dataset: Dataset, index: int) -> DisplaySample:
    """Return the rows within `_DISPLAY_RADIUS` of row `index` that are in its segment."""
    rows = dataset.with_format("arrow")[max(index - _DISPLAY_RADIUS, 0) : index + _DISPLAY_RADIUS]
    rows = rows.filter(pc.equal(rows["segment"], dataset[index]["segment"]))
    return DisplaySample(
        x=to_matrix(rows["x"].combine_chunks()), explanation=to_matrix(rows["explanation"].combine_chunks())
    )


def _filter_display_rows(table: pa.Table, is_candidate: NDArray[np.bool_], manifest: Manifest) -> NDArray[np.bool_]:
    """Keep only the first row of every event, if the config has events."""
    if not (manifest.config.has_negatives and manifest.total.positives):
        return is_candidate
    is_first = is_candidate.copy()
    is_first[1:] &= ~is_candidate[:-1]
    return is_first


MODALITY = Modality(
    has_distinct_inputs=False,  # a machine repeats its readings
    unit="cells",
    card=CardText(
        row="A time step, in time order",
        x="A float32 per sensor",
        explanation="A bool per sensor",
        other_columns="`timestamp`, as ISO 8601 text, or empty (a timestamp type in format 1); `event`, the attack or "
        "incident, or empty; `segment`, which changes at every time gap and group, and which no window should cross",
        processing_notes=(
            "In a series, attacks under 200 rows apart form one group, with up to 1,000 normal rows on each side. "
            "Other rows form blocks of up to 5,000.",
            "Series are mean-filled and min-max scaled per domain, by statistics of `train` alone, and are not "
            "clipped. A config whose name ends in `_raw` is unscaled and keeps its missing values.",
        ),
        hub_tag="timeseries",
        hub_task_categories={"detection": "tabular-classification"},
    ),
    get_columns=_get_columns,
    count_features=_count_features,
    validate_inputs=_validate_inputs,
    get_display_sample=_get_display_sample,
    filter_display_rows=_filter_display_rows,
)
