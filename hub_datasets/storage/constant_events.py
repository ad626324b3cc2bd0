"""Events of a series that mark a sensor whose readings do not change, so that the inputs do not show the cause."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from datasets import Dataset

from hub_datasets.modalities.series import find_run_starts, to_matrix
from hub_datasets.storage.loading import iter_arrow_batches
from hub_datasets.storage.manifest import CONSTANT_MARGIN_ROWS, ConstantEvent, Manifest

_COLUMNS = ["x", "y", "explanation", "id", "group", "domain", "event", "segment"]
_BATCH_SIZE = 50_000


@dataclass(kw_only=True)
class _EventSummary:
    """What is known of one event. The arrays have one entry per sensor."""

    is_marked: NDArray[np.bool_]
    has_changed: NDArray[np.bool_]
    row_count: int = 0


class ConstantEventFinder:
    """Accumulates batches of stored rows, in any order and from any thread."""

    def __init__(self) -> None:
        self._summaries: dict[tuple[str, str], _EventSummary] = {}
        self._batch_edges: list[pa.Table] = []
        self._lock = Lock()

    def add_rows(self, rows: pa.Table) -> None:
        """Add a batch, in which the rows of a segment are consecutive and in time order."""
        rows = rows.select(_COLUMNS)
        edges = (
            [rows]
            if len(rows) <= 2 * CONSTANT_MARGIN_ROWS
            else [rows[:CONSTANT_MARGIN_ROWS], rows[-CONSTANT_MARGIN_ROWS:]]
        )
        with self._lock:
            self._update_summaries(rows, counts_rows=True)
            # `take` copies, so the batch itself is not retained.
            self._batch_edges += [edge.take(np.arange(len(edge))) for edge in edges]

    def list_events(self, feature_names: tuple[str, ...]) -> tuple[ConstantEvent, ...]:
        """Return the events with at least one constant marked sensor, sorted by domain and name."""
        if self._batch_edges:
            # A change may lie in another batch than the event whose margin contains it.
            edges = pa.concat_tables(self._batch_edges).sort_by([("segment", "ascending"), ("id", "ascending")])
            self._update_summaries(edges, counts_rows=False)
        events = []
        for (domain, name), summary in sorted(self._summaries.items()):
            if constant_indices := np.flatnonzero(summary.is_marked & ~summary.has_changed).tolist():
                event = ConstantEvent(
                    domain=domain,
                    name=name,
                    row_count=summary.row_count,
                    constant_sensors=tuple(feature_names[index] for index in constant_indices),
                    marked_count=int(summary.is_marked.sum()),
                )
                events.append(event)
        return tuple(events)

    def _update_summaries(self, rows: pa.Table, *, counts_rows: bool) -> None:
        positive_indices = np.flatnonzero(rows["y"].to_numpy())
        if not len(positive_indices):
            return
        run_numbers = np.cumsum(find_run_starts(rows))
        positives = rows.select(["domain", "event", "group"]).take(positive_indices)
        domains = positives["domain"].to_numpy()
        names = name_events(positives).to_numpy()
        # Within a part, the margins of an event's rows form one range.
        ends_part = (
            (np.diff(positive_indices) > 2 * CONSTANT_MARGIN_ROWS)
            | (np.diff(run_numbers[positive_indices]) != 0)
            | (names[1:] != names[:-1])
        )
        for first, stop in pairwise([0, *(np.flatnonzero(ends_part) + 1), len(positive_indices)]):
            indices = positive_indices[first:stop]
            run_start, run_stop = np.searchsorted(run_numbers, run_numbers[indices[0]] + np.arange(2))
            start = max(indices[0] - CONSTANT_MARGIN_ROWS, run_start)
            surroundings = rows[start : min(indices[-1] + 1 + CONSTANT_MARGIN_ROWS, run_stop)]
            x = to_matrix(surroundings["x"].combine_chunks())
            masks = to_matrix(surroundings["explanation"].combine_chunks())
            summary = self._summaries.setdefault(
                (domains[first], names[first]),
                _EventSummary(is_marked=np.zeros(x.shape[1], bool), has_changed=np.zeros(x.shape[1], bool)),
            )
            summary.is_marked |= masks[indices - start].any(axis=0)
            summary.has_changed |= ((x != x[0]) & ~(np.isnan(x) & np.isnan(x[0]))).any(axis=0)
            if counts_rows:
                summary.row_count += len(indices)


def name_events(rows: pa.Table) -> pa.ChunkedArray:
    """Return the `event` of each positive row or, if it has none, its `group`."""
    events = rows["event"].fill_null("")
    return pc.if_else(pc.equal(events, ""), rows["group"], events)


def get_constant_events(
    manifest: Manifest, load_datasets: Callable[[], Iterable[Dataset]]
) -> tuple[ConstantEvent, ...]:
    """Return the events that `manifest` records or, if its release did not record them, find them in the rows."""
    if manifest.constant_events is not None:
        return manifest.constant_events
    finder = ConstantEventFinder()
    for dataset in load_datasets():
        for rows in iter_arrow_batches(dataset, _COLUMNS, _BATCH_SIZE):
            finder.add_rows(rows)
    return finder.list_events(manifest.feature_names)
