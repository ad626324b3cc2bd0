"""The labels, masks and event ids of the rows, from events, from an array of masks, or from a label column alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from conversion.add.series.events import JoinedEvents
from conversion.add.series.rows import SeriesData
from conversion.formats.events import ChunkAnnotations
from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class SeriesAnnotations:
    is_positive: NDArray[np.bool_]
    target_indices: set[int]  # the sensors that some mask marks
    select_rows: Callable[[NDArray[np.intp]], ChunkAnnotations]


def annotate_by_events(data: SeriesData, events: JoinedEvents, notes: list[str]) -> SeriesAnnotations:
    labeler = events.labeler
    annotations = labeler.join_rows(events.event_rows, len(data.series_indices), data.labels)
    for event_index in range(len(labeler.events)):
        labeler.require_positive_rows(event_index, "the source")
    notes.extend(labeler.make_disagreement_notes("event"))
    return SeriesAnnotations(
        is_positive=annotations.is_positive,
        target_indices={target for event in labeler.events for target in event.targets},
        select_rows=annotations.select_rows,
    )


def annotate_by_masks(data: SeriesData, masks: NDArray[np.generic], sorted_rows: NDArray[np.intp]) -> SeriesAnnotations:
    """Use an array of shape (rows, sensors). Each run of positive rows is an event."""
    expected_shape = (len(data.series_indices), len(data.sensors))
    if masks.shape != expected_shape:
        raise InvalidInputError(
            f"`masks` must have the shape of the sensors' values, {expected_shape}, got {masks.shape}"
        )
    if masks.dtype != bool and ((masks != 0) & (masks != 1)).any():
        raise InvalidInputError(f"`masks` must hold only 0 and 1, got {masks[(masks != 0) & (masks != 1)][0]}")
    boolean_masks = masks.astype(bool, copy=False)
    is_positive = np.asarray(boolean_masks.any(axis=1))
    if data.labels is not None:
        is_positive = np.where(data.labels < 0, is_positive, data.labels > 0)

    starts_run = is_positive[sorted_rows]
    starts_run[1:] &= ~starts_run[:-1] | (np.diff(data.series_indices[sorted_rows]) != 0)
    run_numbers = np.empty(len(sorted_rows), np.int32)
    run_numbers[sorted_rows] = starts_run.cumsum()

    def select_rows(rows: NDArray[np.intp]) -> ChunkAnnotations:
        return {
            "y": is_positive[rows].astype(np.int8),
            "explanation": boolean_masks[rows],
            "event": pa.array(run_numbers[rows], mask=~is_positive[rows]),
        }

    target_indices = set(np.flatnonzero(boolean_masks.any(axis=0)).tolist())
    return SeriesAnnotations(is_positive=is_positive, target_indices=target_indices, select_rows=select_rows)
