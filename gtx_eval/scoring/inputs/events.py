"""Pooling of all samples of an event into one score per sensor, so that a long event counts once."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.batch import Batch
from gtx_eval.scoring.inputs.preprocessing import POOL_OPERATIONS
from gtx_eval.scoring.kernels.segments import Chunk, compute_segment_starts
from gtx_eval.scoring.options import Pool


@dataclass(frozen=True)
class EventSample:
    """The pooled scores and the union of the masks of an event's samples so far."""

    labels: dict[str, object]
    scores: np.ndarray
    mask: np.ndarray

    def merge(self, other: EventSample, pool: Pool) -> EventSample:
        if self.scores.shape != other.scores.shape:
            raise ScoringError(f"the samples of event {self.labels['event']!r} differ in their number of sensors")
        return replace(self, scores=POOL_OPERATIONS[pool](self.scores, other.scores), mask=self.mask | other.mask)

    def finalize(self) -> tuple[np.ndarray, list[np.ndarray], int]:
        """Return the scores, the only valid mask, and 0 marked features without a score."""
        return self.scores, [self.mask], 0


def _group_by_event(chunk: Chunk, batch: Batch) -> dict[Hashable, list[int]]:
    """Return the indices in `chunk` of every event's samples, by (domain, event)."""
    events = batch.labels["event"][chunk.sample_indices].tolist()
    domains = [None] * len(events)
    if "domain" in batch.labels:
        domains = batch.labels["domain"][chunk.sample_indices].tolist()
    indices_by_event: dict[Hashable, list[int]] = {}
    for index, (domain, event) in enumerate(zip(domains, events, strict=True)):
        is_nan = event != event
        if event not in (None, "") and not is_nan:
            indices_by_event.setdefault((domain, event), []).append(index)
    return indices_by_event


def split_events(chunk: Chunk, batch: Batch, pool: Pool) -> tuple[Chunk, dict[Hashable, EventSample]]:
    """Return the samples of `chunk` that belong to no event, and one pooled sample per event."""
    starts = compute_segment_starts(chunk.lengths)
    has_event = np.zeros(len(chunk.lengths), bool)
    events = {}
    for key, indices in _group_by_event(chunk, batch).items():
        first_sample_index = chunk.sample_indices[indices[0]]
        lengths = chunk.lengths[indices]
        if lengths.min() != lengths.max():
            raise batch.make_sample_error(
                first_sample_index, "the samples of its event differ in their number of sensors"
            )
        feature_indices = starts[indices, None] + np.arange(lengths[0])
        events[key] = EventSample(
            labels={name: values[first_sample_index] for name, values in batch.labels.items() if name != "id"},
            scores=POOL_OPERATIONS[pool].reduce(chunk.scores[feature_indices], dtype=float if pool == "sum" else None),
            mask=np.logical_or.reduce(chunk.masks[feature_indices]),
        )
        has_event[indices] = True
    remaining = chunk.select_samples(~has_event)
    if remaining.masks.any():
        index = remaining.sample_indices[remaining.lengths.cumsum().searchsorted(remaining.masks.argmax(), "right")]
        raise batch.make_sample_error(index, "it has a marked mask but no event, so it cannot be scored by event")
    return remaining, events
