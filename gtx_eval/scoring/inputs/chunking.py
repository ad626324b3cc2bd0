"""Division of a batch into cache-sized chunks, which are preprocessed in threads and vectorized where possible."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeGuard

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import (
    NullableMasks,
    check_sample_count,
    is_null,
    is_sample_sequence,
    to_array,
    to_attribution_array,
    to_mask_array,
)
from gtx_eval.scoring.inputs.batch import Batch
from gtx_eval.scoring.inputs.preprocessing import preprocess_samples
from gtx_eval.scoring.inputs.spatial import has_box_per_sample
from gtx_eval.scoring.kernels.parallel import THREAD_COUNT, map_in_threads
from gtx_eval.scoring.kernels.segments import CHUNK_SIZE, Chunk, concatenate_chunks
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.types import SampleSequence


class _RawChunk(NamedTuple):
    """The attributions of some annotated samples, before preprocessing."""

    sample_indices: np.ndarray
    attributions: np.ndarray | list[object]


def _is_number_list(sample: object) -> TypeGuard[list[float]]:
    return type(sample) is list and bool(sample) and type(sample[0]) in (float, int, bool)


def _is_dense_array(samples: object) -> TypeGuard[np.ndarray]:
    return isinstance(samples, np.ndarray) and samples.dtype != object


def _take_rows(array: np.ndarray, sorted_indices: np.ndarray) -> np.ndarray:
    """Return `array[sorted_indices]`, as a view if the indices are consecutive."""
    if sorted_indices[-1] - sorted_indices[0] + 1 == len(sorted_indices):
        return array[sorted_indices[0] : sorted_indices[-1] + 1]
    return np.asarray(array[sorted_indices])


def _stack_masks(masks: SampleSequence, indices: np.ndarray) -> np.ndarray:
    if isinstance(masks, NullableMasks):
        return _take_rows(masks.masks, indices)
    if _is_dense_array(masks):
        return _take_rows(masks, indices)
    selected = [masks[index] for index in indices.tolist()]
    return to_array(selected if _is_number_list(selected[0]) else [to_mask_array(mask) for mask in selected])


def _find_annotated(masks: SampleSequence) -> np.ndarray:
    """Return whether every mask is not null."""
    if isinstance(masks, NullableMasks):
        return masks.is_annotated
    if _is_dense_array(masks):
        return np.ones(len(masks), bool)
    return np.array([not is_null(mask) for mask in masks], bool)


def _split_array(attributions: np.ndarray, is_annotated: np.ndarray, chunk_size: int) -> Iterator[_RawChunk]:
    # Smaller chunks let a small batch use every thread.
    chunk_size = min(chunk_size, max(attributions.size // THREAD_COUNT, CHUNK_SIZE // 4))
    samples_per_chunk = max(1, chunk_size // max(1, attributions[:1].size))
    annotated_indices = np.flatnonzero(is_annotated)
    for start in range(0, len(annotated_indices), samples_per_chunk):
        indices = annotated_indices[start : start + samples_per_chunk]
        yield _RawChunk(indices, _take_rows(attributions, indices))


def _split_iterable(batch: Batch, is_annotated: Sequence[bool], chunk_size: int) -> Iterator[_RawChunk]:
    may_reuse_buffer = not is_sample_sequence(batch.attributions)  # true of a generator
    samples: dict[int, object] = {}
    score_count = 0
    index = -1
    for index, sample in enumerate(batch.attributions):
        if index >= len(is_annotated) or not is_annotated[index]:
            continue
        if _is_number_list(sample):
            samples[index] = sample.copy() if may_reuse_buffer else sample
            score_count += len(sample)
        else:
            try:
                array = to_attribution_array(sample)
            except ScoringError as error:
                raise batch.make_sample_error(index, error) from None
            samples[index] = array.copy() if may_reuse_buffer else array
            score_count += array.size
        if score_count >= chunk_size:
            yield _RawChunk(np.array(list(samples)), list(samples.values()))
            samples = {}
            score_count = 0
    check_sample_count("attributions", index + 1, len(is_annotated))
    if samples:
        yield _RawChunk(np.array(list(samples)), list(samples.values()))


def _split_batch(batch: Batch) -> Iterator[_RawChunk]:
    is_annotated = _find_annotated(batch.masks)
    if is_sample_sequence(batch.attributions):
        check_sample_count("attributions", len(batch.attributions), len(is_annotated))
    if batch.valid is not None:
        check_sample_count("valid masks", len(batch.valid), len(is_annotated))
    chunk_size = CHUNK_SIZE if batch.covers is None else 1  # resizing can enlarge an attribution by any factor
    if _is_dense_array(batch.attributions):
        return _split_array(batch.attributions, is_annotated, chunk_size)
    return _split_iterable(batch, is_annotated.tolist(), chunk_size)


def _flatten_samples(samples: Sequence[object]) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """Return the values of all samples in one flat array, and the samples' shapes."""
    number_lists = [sample for sample in samples if _is_number_list(sample)]
    try:
        if len(number_lists) == len(samples):
            values = np.fromiter(chain.from_iterable(number_lists), np.float64, sum(map(len, number_lists)))
            return values, [(len(sample),) for sample in number_lists]
        arrays = [sample if type(sample) is np.ndarray else to_mask_array(sample) for sample in samples]
        return to_array(np.concatenate(arrays, axis=None)), [array.shape for array in arrays]
    except (TypeError, ValueError) as error:
        raise ScoringError(f"expected real numbers: {error}") from None


def _preprocess_vectorized(batch: Batch, raw_chunk: _RawChunk, options: Options) -> Chunk | None:
    """Preprocess all samples in a few array operations, or return None if they need to be handled individually."""
    indices, attributions = raw_chunk
    if batch.covers is not None or len(indices) == 1:
        return None
    if isinstance(attributions, np.ndarray):
        valid = None if batch.valid is None else _stack_masks(batch.valid, indices)
        masks = _stack_masks(batch.masks, indices)
        return preprocess_samples(attributions, masks, indices, options, valid=valid, is_series=batch.is_series)
    if batch.valid is not None or options.channel_axis is not None or options.needs_regions:
        return None
    scores, shapes = _flatten_samples(attributions)
    masks, mask_shapes = _flatten_samples([batch.masks[index] for index in indices.tolist()])
    ranks = set(map(len, shapes))
    depends_on_shape = options.level != "feature" or options.needs_samples
    if shapes != mask_shapes or 0 in ranks or (ranks != {1} and depends_on_shape):
        return None
    chunk = preprocess_samples(scores[None], masks[None], indices, options)
    return replace(chunk, lengths=np.array(list(map(math.prod, shapes))))


def _preprocess_individually(batch: Batch, raw_chunk: _RawChunk, options: Options) -> Chunk:
    chunks = []
    attributions: Iterable[object] = raw_chunk.attributions
    for index, attribution in zip(raw_chunk.sample_indices.tolist(), attributions, strict=True):
        with batch.locate_errors(index):
            chunk = preprocess_samples(
                to_array(attribution)[None],
                to_mask_array(batch.masks[index])[None],
                np.array([index]),
                options,
                valid=None if batch.valid is None else to_mask_array(batch.valid[index])[None],
                covers=batch.covers[index] if has_box_per_sample(batch.covers) else batch.covers,
                is_series=batch.is_series,
            )
        chunks.append(chunk)
    return concatenate_chunks(chunks)


def map_chunks[Result](function: Callable[[Chunk], Result], batch: Batch, options: Options) -> Iterator[Result]:
    """Preprocess the annotated samples of `batch` in chunks, and apply `function` to every chunk, in threads."""

    def process_chunk(raw_chunk: _RawChunk) -> Result:
        chunk = None
        with suppress(ScoringError):  # the individual path raises it again, with the index of the invalid sample
            chunk = _preprocess_vectorized(batch, raw_chunk, options)
        return function(chunk or _preprocess_individually(batch, raw_chunk, options))

    return map_in_threads(process_chunk, _split_batch(batch))
