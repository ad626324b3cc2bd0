"""Events, such as attacks and faults, and the labels and masks that they assign to the rows of a series."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.messages import format_truncated_list
from conversion.tables import RowBatch, match_column_name, normalize_column_name
from hub_datasets.errors import InvalidInputError

type RowSelection = slice | NDArray[np.intp]

_TARGET_SEPARATORS = (r"[;|\n]", ",")  # in order of precedence
_BRACKETED = re.compile(r"^\s*[\[{(](.*)[\]})]\s*$")


@dataclass(frozen=True)
class Event:
    id: str
    start: np.datetime64
    end: np.datetime64  # inclusive
    targets: tuple[int, ...]  # feature indices; empty if the cause is unknown
    location: str  # identifies the event in error messages


class ChunkAnnotations(TypedDict):
    """The arguments of `Chunk` that depend on the events."""

    y: NDArray[np.int8]
    explanation: NotRequired[NDArray[np.bool_]]
    event: NotRequired[pa.Array]


def parse_targets(cell: str, feature_names: Sequence[str], location: str) -> tuple[int, ...]:
    """Return the sorted indices of the features that `cell` lists.

    A feature name may contain a separator or a space, so text that matches a feature name is not split further.
    """
    known_names = set(map(normalize_column_name, feature_names))
    if normalize_column_name(cell) not in known_names:
        cell = _BRACKETED.sub(r"\1", cell)
    names = _split_targets(cell, _TARGET_SEPARATORS, known_names)
    try:
        targets = {match_column_name(name, feature_names) for name in names if name}
    except InvalidInputError as error:
        raise InvalidInputError(f"{location}: a target must be a sensor, and there is {error}") from None
    return tuple(sorted(map(feature_names.index, targets)))


def _split_targets(text: str, separators: Sequence[str], known_names: Collection[str]) -> list[str]:
    """Split `text` by each of `separators` in turn, and last by whitespace if every word is then a known name."""
    if normalize_column_name(text) in known_names:
        return [text.strip()]
    if separators:
        parts = re.split(separators[0], text)
        return [name for part in parts for name in _split_targets(part, separators[1:], known_names)]
    name = text.strip(" '\"")
    words = name.split()
    is_word_list = all(normalize_column_name(word) in known_names for word in words)
    return words if is_word_list and normalize_column_name(name) not in known_names else [name]


def encode_label_cells(cells: pa.Array) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct cells, after `normalize_label_value`, and each row's index into them."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return list(map(normalize_label_value, encoded.dictionary.to_pylist())), np.asarray(encoded.indices)


def normalize_label_value(value: object) -> str:
    """Format a label in lower case, without whitespace or a zero fraction."""
    return "" if value is None else re.sub(r"\s|[.,]0+$", "", str(value).lower())


def read_labels(batch: RowBatch, column: str, label_values: Mapping[str, int]) -> NDArray[np.int8]:
    """Convert `column` to 0 and 1 by `label_values`, whose keys are in lower case and have no whitespace."""
    values, value_indices = encode_label_cells(batch.cells[column])
    labels = np.array([label_values.get(value, -1) for value in values], np.int8)[value_indices]
    invalid_indices = np.flatnonzero(labels < 0)
    if invalid_indices.size:
        index = int(invalid_indices[0])
        cell = batch.get_text(column)[index].as_py()
        raise InvalidInputError(
            f"{batch.format_location(index)}: the label {cell!r} in {column!r} is none of {', '.join(label_values)}"
        )
    return labels


@dataclass(frozen=True, kw_only=True)
class RowAnnotations:
    """The labels of rows, and the set of events that explains each. Set 0 is empty."""

    is_positive: NDArray[np.bool_]
    set_indices: NDArray[np.int32]  # for each row
    set_ids: pa.Array  # for each set, its events' ids joined by ";"
    set_masks: NDArray[np.bool_]  # (sets, features)

    def select_rows(self, rows: RowSelection) -> ChunkAnnotations:
        labels = self.is_positive[rows].astype(np.int8)
        set_indices = self.set_indices[rows]
        if not set_indices.any():  # most chunks have no event and need no masks
            return {"y": labels}
        return {"y": labels, "explanation": self.set_masks[set_indices], "event": self.set_ids.take(set_indices)}


class EventLabeler:
    """Joins events to rows, one chunk at a time, and counts the rows where a label column disagrees with them.

    Attributes:
        events: The events.
        starts: The start time of each event.
        ends: The inclusive end time of each event.
        row_counts: The number of rows that each event has covered so far.
        positive_counts: The number of those rows that are labelled positive.
    """

    def __init__(self, events: Sequence[Event], feature_count: int) -> None:
        self.events = events
        self.starts = np.array([event.start for event in events], "datetime64[us]")
        self.ends = np.array([event.end for event in events], "datetime64[us]")
        self.row_counts = np.zeros(len(events), int)
        self.positive_counts = np.zeros(len(events), int)
        self._feature_count = feature_count
        self._uncovered_positive_count = 0
        self._covered_negative_count = 0

    def annotate_rows(self, timestamps: NDArray[np.datetime64], labels: NDArray[np.int8] | None) -> ChunkAnnotations:
        """Compute the labels, masks and event ids of a chunk whose `timestamps` are in ascending order."""
        start_rows = np.searchsorted(timestamps, self.starts)
        stop_rows = np.searchsorted(timestamps, self.ends, side="right")
        event_indices = np.flatnonzero(stop_rows > start_rows).tolist()
        event_rows = {index: slice(start_rows[index], stop_rows[index]) for index in event_indices}
        return self.join_rows(event_rows, len(timestamps), labels).select_rows(slice(None))

    def join_rows(
        self, event_rows: Mapping[int, RowSelection], row_count: int, labels: NDArray[np.int8] | None
    ) -> RowAnnotations:
        """Annotate `row_count` rows with the events that cover them.

        Args:
            event_rows: The rows of each event, by its index. No selection is empty.
            row_count: The number of rows.
            labels: The label column. Where it is None or negative, a row is positive if an event covers it.
        """
        set_indices = np.zeros(row_count, np.int32)
        event_sets: list[tuple[Event, ...]] = [()]
        for event_index, rows in event_rows.items():
            previous_sets = set_indices[rows]
            event = self.events[event_index]
            if np.count_nonzero(previous_sets):  # it overlaps other events
                distinct_sets, inverse = np.unique(previous_sets, return_inverse=True)
                set_indices[rows] = len(event_sets) + inverse
                event_sets.extend([(*event_sets[index], event) for index in distinct_sets.tolist()])
            else:
                set_indices[rows] = len(event_sets)
                event_sets.append((event,))
            self.row_counts[event_index] += len(previous_sets)
            self.positive_counts[event_index] += (
                len(previous_sets) if labels is None else np.count_nonzero(labels[rows])
            )

        is_covered = set_indices > 0
        is_positive = is_covered if labels is None else np.where(labels < 0, is_covered, labels > 0)
        self._uncovered_positive_count += int((is_positive & ~is_covered).sum())
        self._covered_negative_count += int((is_covered & ~is_positive).sum())
        set_indices[~is_positive] = 0

        set_masks = np.zeros((len(event_sets), self._feature_count), bool)
        for set_index, events in enumerate(event_sets):
            for target in chain.from_iterable(event.targets for event in events):
                set_masks[set_index, target] = True
        set_ids = pa.array([";".join(event.id for event in events) or None for events in event_sets], pa.string())
        return RowAnnotations(is_positive=is_positive, set_indices=set_indices, set_ids=set_ids, set_masks=set_masks)

    def require_positive_rows(self, event_index: int, source_name: str) -> None:
        """Raise `InvalidInputError` if the event has covered no positive row, which indicates a wrong time."""
        if self.positive_counts[event_index]:
            return
        event = self.events[event_index]
        noun = "labelled row" if self.row_counts[event_index] else "row"
        raise InvalidInputError(
            f"{event.location} ({event.start.item()} to {event.end.item()}) covers no {noun} of {source_name}"
        )

    def make_disagreement_notes(self, noun: str) -> list[str]:
        """Describe the rows where the labels and the events disagree. `noun` is the word for an event."""
        notes = []
        if self._uncovered_positive_count:
            notes.append(
                f"{self._uncovered_positive_count:,} rows labelled positive lie in no listed {noun}, "
                "so they have no mask."
            )
        if self._covered_negative_count:
            event_indices = np.flatnonzero(self.positive_counts < self.row_counts).tolist()
            event_ids = format_truncated_list((self.events[index].id for index in event_indices), limit=20)
            notes.append(
                f"{self._covered_negative_count:,} rows of listed {noun}s ({event_ids}) are labelled normal, "
                "and stay so."
            )
        return notes
