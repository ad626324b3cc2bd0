"""The state of an accumulator: a table of per-sample values, and the sort keys of the pooled metrics."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.alternatives import resolve_alternatives
from gtx_eval.scoring.inputs.batch import Batch
from gtx_eval.scoring.inputs.chunking import map_chunks
from gtx_eval.scoring.inputs.events import EventSample, split_events
from gtx_eval.scoring.inputs.precision import Precision, has_precision
from gtx_eval.scoring.inputs.text import TextSample, read_text_samples
from gtx_eval.scoring.kernels.arena import SLAB_BYTES, Arena
from gtx_eval.scoring.kernels.external_sort import ExternalSorter, KeyBlock
from gtx_eval.scoring.kernels.ranking import encode_chunk, encode_keys, rank_samples
from gtx_eval.scoring.kernels.segments import Chunk, count_true_by_segment
from gtx_eval.scoring.kernels.spill import SpillFile, StoredArray
from gtx_eval.scoring.metrics import METRICS, Kind
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.independence import find_mask_starts

type _PendingSample = TextSample | EventSample


class _RetainedChunk(NamedTuple):
    scores: StoredArray
    masks: StoredArray
    lengths: np.ndarray


class _RegionScores(NamedTuple):
    marked_scores: np.ndarray
    weights: np.ndarray


def _create_sorters() -> tuple[ExternalSorter, ExternalSorter]:
    return ExternalSorter(is_negative=False), ExternalSorter(is_negative=True)


def _create_arena(batch: Batch, options: Options, retains_samples: bool) -> Arena | None:
    """Return an arena if the keys of `batch` are stored, and a slab is small relative to them and to the budget."""
    if not options.needs_sweep or not isinstance(batch.masks, np.ndarray) or options.level != "feature":
        return None
    score_type = batch.attributions.dtype if isinstance(batch.attributions, np.ndarray) else np.dtype(np.float32)
    key_bytes = batch.masks.size * max(score_type.itemsize, np.dtype(np.uint32).itemsize)
    if min(key_bytes, options.memory_budget // 4) < 2 * SLAB_BYTES:
        return None
    # A slab of the entire batch could not be freed if some of its keys were spilled.
    buffered_bytes = 2 * key_bytes + batch.masks.size if retains_samples else key_bytes
    fills_one_slab = buffered_bytes <= options.memory_budget // 2 and batch.valid is None and batch.covers is None
    return Arena(key_bytes if fills_one_slab else SLAB_BYTES)


def _compute_sample_metrics(
    chunk: Chunk, keys: np.ndarray, n_marked: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """Return a column for every per-sample metric, with NaN for the samples whose mask is empty."""
    ranking = rank_samples(chunk, keys, n_marked) if options.select_metrics(Kind.SAMPLE_RANKING) else None
    columns = {}
    for name in options.select_metrics(Kind.SAMPLE_RANKING, Kind.SAMPLE):
        metric = METRICS[name]
        values = metric.formula(chunk, n_marked) if metric.kind is Kind.SAMPLE else metric.formula(ranking)
        columns[name] = np.where(n_marked > 0, values, np.nan)
    return columns


@dataclass
class AccumulatorState:
    """Everything that `Alignment` stores about its batches. Two states with equal options can be merged.

    Attributes:
        options: The options with which batches are added.
        spill_file: Receives keys and retained chunks when they exceed `options.memory_budget`.
        retains_samples: Whether to store the scores by sample too, for `Options.needs_samples`.
        tables: For every chunk, its samples' labels, feature counts and per-sample metrics.
        sorters: The sort keys of the non-negative scores, and those of the negative scores.
        retained_chunks: The scores and masks in sample order, if `retains_samples`.
        regions: For every chunk, its marked scores and their region weights, if a metric needs them.
        pending_samples: Texts and events, to which a later batch may add token windows or rows.
        mask_starts: The first marked index of every sample, to test the independence of samples without groups.
        precisions: The 16-bit types of all chunks. None stands for 32 bits or more.
        n_samples: The number of scored samples.
        n_unannotated: The number of samples with a null mask.
        n_marked_outside: The number of marked features without a score. None unless there are crops or texts.
        buffered_bytes: The size of the keys and retained chunks that are in memory.
    """

    options: Options
    spill_file: SpillFile
    retains_samples: bool = False
    tables: list[dict[str, np.ndarray]] = field(default_factory=list)
    sorters: tuple[ExternalSorter, ExternalSorter] = field(default_factory=_create_sorters)
    retained_chunks: list[_RetainedChunk] = field(default_factory=list)
    regions: list[_RegionScores] = field(default_factory=list)
    pending_samples: dict[Hashable, _PendingSample] = field(default_factory=dict)
    mask_starts: list[np.ndarray] = field(default_factory=list)
    precisions: set[Precision | None] = field(default_factory=set)
    n_samples: int = 0
    n_unannotated: int = 0
    n_marked_outside: int | None = None
    buffered_bytes: int = 0

    @property
    def precision(self) -> Precision | None:
        """The 16-bit type of the scores, if they all have the same one."""
        return next(iter(self.precisions)) if len(self.precisions) == 1 else None

    @property
    def has_all_samples(self) -> bool:
        """Whether `iterate_chunks` will yield every sample, once the state is finalized."""
        if self.pending_samples and not self.retains_samples:
            return False
        return len(self.retained_chunks) >= len(self.tables)

    def create_empty(self) -> AccumulatorState:
        """Return a state with the same settings and no samples."""
        return AccumulatorState(self.options, self.spill_file, self.retains_samples)

    def add_batch(self, batch: Batch) -> None:
        """Score `batch` and add the results. After an error, the state may contain a part of the batch."""
        if batch.encoding is not None or batch.offsets is not None:
            self.pending_samples |= self._merge_pending_samples(read_text_samples(batch, self.options))
            self.n_marked_outside = self.n_marked_outside or 0
            self.precisions.add(batch.precision)
            return
        if batch.prompts is not None:
            raise ScoringError("prompts= requires the tokens' offsets: pass encoding= or offsets=")
        if self.options.level == "word":
            raise ScoringError("level='word' requires span masks, with encoding= or offsets=")
        if self.options.level == "event" and "event" not in batch.labels:
            raise ScoringError("level='event' requires every sample's event: pass the dataset as the masks, or events=")
        batch = resolve_alternatives(batch, self.options)
        arena = _create_arena(batch, self.options, self.retains_samples)
        score_chunk = partial(self._score_chunk, batch=batch, arena=arena)
        annotated_count = 0
        for sample_count, chunk_state in map_chunks(score_chunk, batch, self.options):
            self.merge_state(chunk_state)
            annotated_count += sample_count
        self.n_unannotated += len(batch.masks) - annotated_count

    def merge_state(self, other: AccumulatorState) -> None:
        """Add the samples of `other`. The steps that can fail come first, so an error adds nothing."""
        pending_samples = self._merge_pending_samples(other.pending_samples.items())
        if self.buffered_bytes + other.buffered_bytes > self.options.memory_budget // 2:  # sorting needs a copy
            self._spill_buffers()
        self.pending_samples |= pending_samples
        for sorter, other_sorter in zip(self.sorters, other.sorters, strict=True):
            sorter.buffers += other_sorter.buffers
            sorter.spilled_runs += other_sorter.spilled_runs
        self.retains_samples |= other.retains_samples
        self.tables += other.tables
        self.retained_chunks += other.retained_chunks
        self.regions += other.regions
        self.mask_starts += other.mask_starts
        self.precisions |= other.precisions
        self.n_samples += other.n_samples
        self.n_unannotated += other.n_unannotated
        self.buffered_bytes += other.buffered_bytes
        if other.n_marked_outside is not None:
            self.n_marked_outside = (self.n_marked_outside or 0) + other.n_marked_outside

    def finalize(self) -> AccumulatorState:
        """Return a state in which the pending texts and events are scored. This state can still be updated."""
        if not self.pending_samples:
            return self
        samples = list(self.pending_samples.values())
        scores, candidate_masks, outside_counts = zip(*(sample.finalize() for sample in samples), strict=True)
        label_names = dict.fromkeys(chain.from_iterable(sample.labels for sample in samples))
        batch = Batch(
            attributions=scores,
            masks=[masks[0] if masks else None for masks in candidate_masks],
            alternatives=[masks[1:] for masks in candidate_masks],
            labels={name: np.fromiter((sample.labels.get(name) for sample in samples), object) for name in label_names},
            precision=self.precision,
        )
        # The sign, the level and the channel axis have already been applied to pending samples.
        options = replace(self.options, sign="raw", level="feature", channel_axis=None)
        finalized = AccumulatorState(options, self.spill_file, self.retains_samples)
        finalized.merge_state(replace(self, pending_samples={}))
        finalized.add_batch(batch)
        if finalized.n_marked_outside is not None:
            finalized.n_marked_outside += sum(outside_counts)
        return finalized

    def build_table(self) -> dict[str, np.ndarray]:
        """Return a column for every label, feature count and per-sample metric. A missing label is None."""
        empty_table = {"n_features": np.empty(0, int), "n_marked": np.empty(0, int)}
        empty_table |= {name: np.empty(0) for name in self.options.select_metrics(Kind.SAMPLE_RANKING, Kind.SAMPLE)}
        tables = self.tables or [empty_table]
        label_names = [name for name in dict.fromkeys(chain.from_iterable(tables)) if name not in empty_table]
        columns = {}
        for name in (*label_names, *empty_table):
            parts = [table[name] if name in table else np.full(len(table["n_marked"]), None) for table in tables]
            columns[name] = np.concatenate(parts)
        return columns

    def iterate_key_blocks(self) -> Iterator[KeyBlock]:
        """Yield all sort keys, from the highest score to the lowest."""
        for sorter in self.sorters:
            yield from sorter.iterate_blocks(self.spill_file)

    def iterate_chunks(self) -> Iterator[Chunk]:
        """Yield the retained samples. Their `sample_indices` are rows of `build_table()`."""
        start = 0
        for index, chunk in enumerate(self.retained_chunks):
            stop = start + len(chunk.lengths)
            yield Chunk(
                scores=chunk.scores[:],
                masks=chunk.masks[:],
                lengths=chunk.lengths,
                sample_indices=np.arange(start, stop),
                region_weights=self.regions[index].weights if self.regions else None,
            )
            start = stop

    def compute_region_weights(self) -> np.ndarray | None:
        """Return every marked feature's contribution to mean per-region recall, in descending order of score."""
        if not self.regions:
            return None
        scores = np.concatenate([region.marked_scores for region in self.regions])
        weights = np.concatenate([region.weights for region in self.regions])
        region_count: int = max(1, round(weights.sum()))
        return np.asarray(weights[scores.argsort()[::-1]] / region_count)

    def _spill_buffers(self) -> None:
        for sorter in self.sorters:
            sorter.spill_buffers(self.spill_file)
        for index, (scores, masks, lengths) in enumerate(self.retained_chunks):
            if isinstance(scores, np.ndarray):
                self.retained_chunks[index] = _RetainedChunk(
                    self.spill_file.append_array(scores), self.spill_file.append_array(masks[:]), lengths
                )
        self.buffered_bytes = 0

    def _merge_pending_samples(
        self, samples: Iterable[tuple[Hashable, _PendingSample]]
    ) -> dict[Hashable, _PendingSample]:
        """Return `samples` merged by key with each other and with the pending samples, which are not modified."""
        merged: dict[Hashable, _PendingSample] = {}
        for key, sample in samples:
            match merged.get(key) or self.pending_samples.get(key), sample:
                case TextSample() as previous_text, TextSample() as text:
                    merged[key] = previous_text.merge(text)
                case EventSample() as previous_event, EventSample() as event:
                    merged[key] = previous_event.merge(event, self.options.pool)
                case _:
                    merged[key] = sample
        return merged

    def _score_chunk(self, chunk: Chunk, batch: Batch, arena: Arena | None) -> tuple[int, AccumulatorState]:
        """Return the number of samples in `chunk`, and a state of these samples only. This runs in worker threads."""
        options = self.options
        state = self.create_empty()
        sample_count = len(chunk.sample_indices)
        if options.level == "event":
            chunk, events = split_events(chunk, batch, options.pool)
            state.pending_samples = dict(events.items())
        if options.normalize:
            chunk = chunk.normalize_scores()
        is_16_bit = batch.precision is not None and has_precision(chunk.scores, batch.precision)
        state.precisions = {batch.precision if is_16_bit else None}
        if batch.covers is not None:
            state.n_marked_outside = chunk.n_marked_outside
        if not len(chunk.lengths):
            return sample_count, state

        n_marked = count_true_by_segment(chunk.masks, chunk.lengths)
        if options.intervals and "group" not in batch.labels:
            state.mask_starts.append(find_mask_starts(chunk, n_marked))
        keys, has_negative_scores = encode_chunk(chunk, options.sign, arena)
        table = {name: values[chunk.sample_indices] for name, values in batch.labels.items()}
        table |= {"n_features": chunk.lengths, "n_marked": n_marked}
        state.tables.append(table | _compute_sample_metrics(chunk, keys, n_marked, options))
        state.n_samples = len(n_marked)
        if options.needs_sweep:
            state._buffer_scores(chunk, None if has_negative_scores else keys)
        if self.retains_samples and (options.needs_sweep or options.needs_samples):
            # With sign="raw", the scores may be a view of the caller's array.
            state.retained_chunks.append(_RetainedChunk(chunk.scores.copy(), chunk.masks, chunk.lengths))
            state.buffered_bytes += chunk.scores.nbytes + chunk.masks.nbytes
        return sample_count, state

    def _buffer_scores(self, chunk: Chunk, non_negative_keys: np.ndarray | None) -> None:
        """Store what the pooled metrics need. `non_negative_keys` is None if `chunk` has negative scores."""
        if non_negative_keys is None:
            for sorter in self.sorters:
                indices = np.flatnonzero((chunk.scores < 0) == sorter.is_negative)
                if len(indices):
                    keys = encode_keys(chunk.scores.take(indices), chunk.masks.take(indices), sorter.is_negative)
                    sorter.buffers.append(keys)
        elif len(non_negative_keys):
            self.sorters[0].buffers.append(non_negative_keys)
        self.buffered_bytes += chunk.scores.nbytes
        if chunk.region_weights is not None:
            self.regions.append(_RegionScores(chunk.scores[chunk.masks], chunk.region_weights))
