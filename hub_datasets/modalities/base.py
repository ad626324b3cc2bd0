"""The storage record of a modality."""

from __future__ import annotations  # a dataclass would evaluate its annotations, and so import `datasets`

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

lazy import numpy as np
lazy import pyarrow as pa
lazy from datasets import Dataset
lazy from numpy.typing import ArrayLike, NDArray

from hub_datasets.catalog import Task
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest

# Card text that several modalities share.
PUBLISHER_SPLIT_NOTE = (
    "Where the publisher of text, graphs or `oxford_pets` has an evaluation set, that is `test`. `validation` is the "
    "publisher's too, or else comes from its training set."
)
ORIGINAL_INPUT_NOTE = "Images and text are stored in their original form: nothing is resized or tokenised."


class FeatureCounts(NamedTuple):
    """The number of marked features and of all features in every row of a table."""

    marked: NDArray[np.int64]
    total: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class DisplaySample:
    """The arguments with which `gtx show` plots one row."""

    x: object
    explanation: object
    extra_feature_names: tuple[str, ...] = ()  # of entries of `x` that precede the config's own features


@dataclass(frozen=True, kw_only=True)
class CardText:
    """What the dataset card says about a modality. Descriptions are Markdown.

    Attributes:
        row: What one row is.
        x: The form of `x`.
        explanation: The form of `explanation`.
        other_columns: The columns that only this modality has.
        published_x: The form of `x` on the Hub, if it differs.
        processing_notes: List items for the section "Splits and processing".
        hub_tag: The modality's tag in the Hub's search.
        hub_task_tags: Additional tags, by task.
        hub_task_categories: The Hub's task category, by task.
    """

    row: str
    x: str
    explanation: str
    other_columns: str
    published_x: str = ""
    processing_notes: tuple[str, ...] = ()
    hub_tag: str
    hub_task_tags: Mapping[Task, str] = field(default_factory=lambda: {"detection": "anomaly-detection"})
    hub_task_categories: Mapping[Task, str] = field(default_factory=dict)


def _accept_inputs(table: pa.Table, manifest: Manifest) -> None:
    pass


def _get_row_sample(dataset: Dataset, index: int) -> DisplaySample:
    row = dataset[index]
    return DisplaySample(x=row["x"], explanation=row["explanation"])


def _keep_candidates(table: pa.Table, is_candidate: NDArray[np.bool_], manifest: Manifest) -> NDArray[np.bool_]:
    return is_candidate


@dataclass(frozen=True, kw_only=True)
class Modality:
    """How one type of input is stored, validated and described.

    Attributes:
        unit: The plural noun for its features, such as "pixels".
        card: Its text in the dataset card.
        get_columns: Returns the Arrow types of `x`, `explanation`, and any column that the modality adds or changes.
        count_features: Counts every row's features. Raises InvalidInputError if a mask does not match its input.
        has_distinct_inputs: Whether equal inputs in two rows mean that one sample was stored twice.
        column_metadata: The `datasets` feature types that the Arrow types do not imply, by column.
        validate_inputs: Raises InvalidInputError for an invalid input. Only verification calls it.
        get_display_sample: Returns a row of a dataset as `gtx show` plots it.
        filter_display_rows: Narrows the rows among which `gtx show` chooses.
    """

    unit: str
    card: CardText
    get_columns: Callable[[Manifest], dict[str, pa.DataType]]
    count_features: Callable[[pa.Table], FeatureCounts]
    has_distinct_inputs: bool = True
    column_metadata: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    validate_inputs: Callable[[pa.Table, Manifest], None] = _accept_inputs
    get_display_sample: Callable[[Dataset, int], DisplaySample] = _get_row_sample
    filter_display_rows: Callable[[pa.Table, NDArray[np.bool_], Manifest], NDArray[np.bool_]] = _keep_candidates


def validate_rows(table: pa.Table, is_valid: ArrayLike, message: str) -> None:
    """Raise InvalidInputError with `message` and the id of the first row for which `is_valid` is false."""
    if not np.all(is_valid):
        row_id = table["id"][int(np.argmin(is_valid))]
        raise InvalidInputError(f"row {row_id}: {message}")
