"""Selection of one mask for a sample that has several valid ones, according to the option `match`."""

from dataclasses import replace
from itertools import chain

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import check_sample_count, is_null, to_mask_array, to_sample_sequence
from gtx_eval.scoring.inputs.batch import Batch
from gtx_eval.scoring.inputs.chunking import map_chunks
from gtx_eval.scoring.inputs.preprocessing import to_boolean_mask
from gtx_eval.scoring.inputs.spatial import has_box_per_sample
from gtx_eval.scoring.kernels.ranking import encode_chunk, rank_samples
from gtx_eval.scoring.kernels.segments import Chunk, count_true_by_segment
from gtx_eval.scoring.metrics import average_precision
from gtx_eval.scoring.options import Options

type _Candidates = dict[int, list[object]]


def list_alternatives(batch: Batch, index: int) -> list[object]:
    """Return the further valid masks of the sample at `index`."""
    alternatives = None if batch.alternatives is None else batch.alternatives[index]
    if is_null(alternatives):
        return []
    if not hasattr(alternatives, "__iter__"):
        raise ScoringError(f"alternatives must have a list of masks for every sample, got {alternatives!r:.60}")
    return list(alternatives)


def _collect_candidates(batch: Batch) -> _Candidates:
    """Return all valid masks of the annotated samples that have several, by sample index."""
    candidates = {}
    for index in range(len(batch.masks)):
        alternatives = list_alternatives(batch, index)
        if alternatives and not is_null(batch.masks[index]):
            candidates[index] = [batch.masks[index], *alternatives]
    return candidates


def _compute_unions(batch: Batch, candidates: _Candidates) -> dict[int, object]:
    unions: dict[int, object] = {}
    for index, masks in candidates.items():
        with batch.locate_errors(index):
            boolean_masks = [to_boolean_mask(to_mask_array(mask)) for mask in masks]
            if len({mask.shape for mask in boolean_masks}) > 1:
                raise ScoringError("its alternatives differ in shape from its mask")
        unions[index] = np.logical_or.reduce(boolean_masks)
    return unions


def _select_best_masks(batch: Batch, candidates: _Candidates, options: Options) -> dict[int, object]:
    """Return the candidate with the highest average precision. The first wins a tie, and an empty mask ranks last."""

    def compute_average_precision(chunk: Chunk) -> np.ndarray:
        keys, _ = encode_chunk(chunk, options.sign)
        return average_precision(rank_samples(chunk, keys, count_true_by_segment(chunk.masks, chunk.lengths)))

    attributions = to_sample_sequence(batch.attributions)
    check_sample_count("attributions", len(attributions), len(batch.masks))
    indices = [index for index, masks in candidates.items() for _ in masks]
    candidate_masks = list(chain.from_iterable(candidates.values()))
    for index, mask in zip(indices, candidate_masks, strict=True):
        if is_null(mask):
            raise batch.make_sample_error(index, "one of its alternatives is null")
    candidate_batch = replace(
        batch,
        attributions=[attributions[index] for index in indices],
        masks=candidate_masks,
        valid=None if batch.valid is None else [batch.valid[index] for index in indices],
        covers=batch.covers[indices] if has_box_per_sample(batch.covers) else batch.covers,
        source_indices=indices,
    )
    chunk_values = map_chunks(compute_average_precision, candidate_batch, replace(options, metrics=()))
    values = np.nan_to_num(np.concatenate(list(chunk_values)), nan=-1)
    best_masks = {}
    start = 0
    for index, masks in candidates.items():
        best_masks[index] = masks[values[start : start + len(masks)].argmax()]
        start += len(masks)
    return best_masks


def resolve_alternatives(batch: Batch, options: Options) -> Batch:
    """Return `batch` with exactly one mask per sample."""
    if batch.alternatives is None or options.match == "first":
        return batch
    candidates = _collect_candidates(batch)
    if not candidates:
        return batch
    if options.match == "union":
        selected = _compute_unions(batch, candidates)
    else:
        batch = replace(batch, attributions=to_sample_sequence(batch.attributions))  # an iterator is read twice
        selected = _select_best_masks(batch, candidates, options)
    return replace(
        batch, masks=[selected.get(index, mask) for index, mask in enumerate(batch.masks)], alternatives=None
    )
