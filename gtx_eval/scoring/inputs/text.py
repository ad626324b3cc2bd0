"""Token scores against character spans, by token or by word. A text split into token windows is scored once."""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.alternatives import list_alternatives
from gtx_eval.scoring.inputs.arrays import check_sample_count, is_null, to_array, to_sample_sequence
from gtx_eval.scoring.inputs.batch import Batch
from gtx_eval.scoring.inputs.offsets import (
    check_last_sequence,
    check_text,
    find_token_whitespace,
    locate_context,
    read_encoding_offsets,
    read_offsets,
    select_context_tokens,
)
from gtx_eval.scoring.inputs.preprocessing import (
    POOL_OPERATIONS,
    apply_sign,
    check_finite,
    pool_channels,
    to_boolean_mask,
)
from gtx_eval.scoring.inputs.spans import Span, count_characters_outside, find_whitespace, mark_overlapping, parse_spans
from gtx_eval.scoring.kernels.segments import compute_segment_starts, reduce_segments
from gtx_eval.scoring.options import Options, Pool
from gtx_eval.scoring.types import SampleSequence

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)


class _TokenWindow(NamedTuple):
    """The tokens of one model input that are in the context, or their words."""

    offsets: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class TextSample:
    """The token windows of one text so far.

    Attributes:
        labels: The text's id, group and other labels.
        masks: The spans of the mask and of its alternatives. Empty if the mask is null.
        windows: The scored token windows.
        whitespace: The indices of the whitespace characters in the spans, which mark no token.
    """

    labels: dict[str, object]
    masks: list[list[Span]]
    windows: tuple[_TokenWindow, ...]
    whitespace: frozenset[int] = frozenset()

    def merge(self, other: TextSample) -> TextSample:
        if self.masks[:1] != other.masks[:1]:
            raise ScoringError(f"the token windows of one sample (id {self.labels.get('id')!r}) have different masks")
        return replace(self, windows=self.windows + other.windows, whitespace=self.whitespace | other.whitespace)

    def finalize(self) -> tuple[np.ndarray, list[np.ndarray], int]:
        """Return the scores, all valid masks, and the number of marked characters before or after all tokens."""
        if not self.masks:
            return np.empty(0), [], 0
        offsets, scores = _merge_windows(self.windows)
        whitespace = sorted(self.whitespace)
        masks = [mark_overlapping(offsets, spans, whitespace) for spans in self.masks]
        if not len(offsets):
            return scores, masks, count_characters_outside(self.masks[0], 0, 0)
        return scores, masks, count_characters_outside(self.masks[0], int(offsets[0, 0]), int(offsets[:, 1].max()))


def _merge_windows(windows: Sequence[_TokenWindow]) -> _TokenWindow:
    """Return every token once, in text order, with its highest score in any window."""
    if len(windows) == 1:
        return windows[0]
    # Byte tokens can share a character, so a token is identified by its offsets and its index among those that do.
    starts = [window.offsets[:, 0] for window in windows]
    byte_indices = np.concatenate([np.arange(len(start)) - start.searchsorted(start) for start in starts])
    offsets = np.concatenate([window.offsets for window in windows])
    scores = np.concatenate([window.scores for window in windows])
    order = np.lexsort([-scores, byte_indices, offsets[:, 1], offsets[:, 0]])
    identifiers = np.column_stack([offsets, byte_indices])[order]
    best_indices = order[np.diff(identifiers, axis=0, prepend=-1).any(axis=1)]
    return _TokenWindow(offsets[best_indices], scores[best_indices])


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    marks = "".join(character for character in map(chr, range(0x10000)) if unicodedata.category(character)[0] == "M")
    letter = f"[^\\W{_UNSPACED_SCRIPTS}]"
    return re.compile(f"{letter}+(?:[{marks}]+{letter}*)*|\\S[{marks}]*")


@lru_cache(maxsize=16)
def find_words(context: str) -> np.ndarray:
    """Return the (start, end) of every run of letters and digits, and of every other character except whitespace."""
    spans = map(re.Match.span, _compile_word_pattern().finditer(context))
    # In column-major order, `searchsorted` reads a column without copying it.
    return np.asfortranarray(np.fromiter(chain.from_iterable(spans), int).reshape(-1, 2))


def read_spans(mask: object) -> np.ndarray:
    """Return the spans of a text mask as an array of shape (spans, 2)."""
    return np.array(parse_spans(mask), int).reshape(-1, 2)


def _pool_by_word(window: _TokenWindow, context: str, pool: Pool) -> _TokenWindow:
    """Return the words that the window's tokens overlap, with the pooled scores of those tokens."""
    words = find_words(context)
    first_words = words[:, 1].searchsorted(window.offsets[:, 0], "right")
    word_counts = words[:, 0].searchsorted(window.offsets[:, 1]) - first_words
    scores = window.scores
    if pool == "sum":  # a token's score is divided equally among its words
        scores = scores / np.maximum(word_counts, 1).astype(scores.dtype)
    # One entry for every overlapping (token, word) pair.
    word_indices = np.arange(word_counts.sum()) + (first_words - compute_segment_starts(word_counts)).repeat(
        word_counts
    )
    scores = scores.repeat(word_counts)[word_indices.argsort(kind="stable")]
    distinct_indices, token_counts = np.unique(word_indices, return_counts=True)
    return _TokenWindow(words[distinct_indices], reduce_segments(POOL_OPERATIONS[pool], scores, token_counts))


def _read_window_offsets(batch: Batch, window_index: int) -> np.ndarray:
    """Return the offsets of all tokens of a window. They are empty outside the last sequence and where not `valid`."""
    if batch.encoding is not None:
        offsets = read_encoding_offsets(batch.encoding.windows[window_index])
    else:
        assert batch.offsets is not None
        offsets = read_offsets(batch.offsets[window_index])
    if batch.valid is None or batch.valid[window_index] is None:
        return offsets
    valid = to_array(batch.valid[window_index])
    if valid.shape != (len(offsets),):
        raise ScoringError(f"valid has the shape {valid.shape} but there are {len(offsets)} tokens")
    return np.where(to_boolean_mask(valid, "valid")[:, None], offsets, 0)


def _read_token_scores(attribution: object, token_count: int, options: Options) -> np.ndarray:
    scores = apply_sign(to_array(attribution), options.sign)
    if options.channel_axis is not None:
        scores = pool_channels(scores[None], options.channel_axis, options.channels)[0]
    if scores.shape != (token_count,):
        hint = ". Select one output, or name an embedding axis with channel_axis=" if scores.ndim > 1 else ""
        raise ScoringError(f"the attribution has the shape {scores.shape} but there are {token_count} tokens{hint}")
    return scores


def _has_token_per_character(offsets: np.ndarray, context: str) -> bool:
    return len(offsets) == len(context) and bool((np.diff(offsets) == 1).all())


def _read_text_sample(
    batch: Batch, attributions: SampleSequence, row: int, window_indices: Sequence[int], options: Options
) -> TextSample:
    """Read the windows of the text whose mask is `batch.masks[row]`. Work on the entire text is done only once."""
    labels = {name: values[row] for name, values in batch.labels.items()}
    if is_null(batch.masks[row]):
        return TextSample(labels, masks=[], windows=())
    masks = [parse_spans(mask) for mask in (batch.masks[row], *list_alternatives(batch, row))]
    all_spans = list(chain.from_iterable(masks))
    marked_range = range(min(all_spans)[0], max(end for _, end in all_spans)) if all_spans else range(0)
    context = None if batch.contexts is None else check_text("contexts", batch.contexts[row])
    prompt = None if batch.prompts is None else check_text("prompts", batch.prompts[row])
    location = locate_context(context, prompt)

    windows = []
    whitespace: set[int] = set()
    has_character_scores = True  # these are compared with the mask as it is, including its whitespace
    for window_index in window_indices:
        encoding = None if batch.encoding is None else batch.encoding.windows[window_index]
        offsets = _read_window_offsets(batch, window_index)
        token_indices, token_offsets = select_context_tokens(offsets, encoding, location)
        if context is not None:
            has_character_scores &= len(offsets) == len(token_offsets) and _has_token_per_character(
                token_offsets, context
            )
        elif batch.encoding is not None and encoding is not None:
            if batch.encoding.text_indices is None:
                check_last_sequence(encoding, token_offsets, masks[0])
            whitespace.update(find_token_whitespace(encoding, offsets, marked_range))
        scores = _read_token_scores(attributions[window_index], len(offsets), options).take(token_indices)
        check_finite(scores)
        window = _TokenWindow(token_offsets, scores)
        if options.level == "word" and context is not None:
            window = _pool_by_word(window, context, options.pool)
        windows.append(window)
    if context is not None and not has_character_scores:
        whitespace.update(find_whitespace(context, all_spans))
    return TextSample(labels, masks, tuple(windows), frozenset(whitespace))


def _locate_windows(batch: Batch, window_count: int) -> tuple[list[int], list[int]]:
    """Return, for every token window, the index of its mask and the index of its text."""
    if batch.encoding is not None and batch.offsets is not None:
        raise ScoringError("pass either encoding or offsets, not both")
    text_indices = list(range(window_count))
    if batch.offsets is not None:
        check_sample_count("attributions", window_count, len(batch.offsets), "token sequences")
    if batch.encoding is not None:
        check_sample_count("attributions", window_count, len(batch.encoding.windows), "token sequences")
        if batch.encoding.text_indices is not None:
            text_indices = to_array(batch.encoding.text_indices).ravel().tolist()
    if batch.valid is not None:
        check_sample_count("attributions", window_count, len(batch.valid), "valid masks")
    if len(batch.masks) == window_count:
        return list(range(window_count)), text_indices
    check_sample_count("texts", max(text_indices, default=-1) + 1, len(batch.masks))
    return text_indices, text_indices


def read_text_samples(batch: Batch, options: Options) -> Iterator[tuple[Hashable, TextSample]]:
    """Yield (key, sample) pairs. Samples with equal keys, in this batch or another, are windows of the same text."""
    if options.level in ("sensor", "event") or batch.covers is not None:
        raise ScoringError("text is scored at level='feature' (by token) or level='word', and takes no covers")
    if options.level == "word" and batch.contexts is None:
        raise ScoringError("level='word' requires the text: pass the dataset as the masks, or contexts=")
    attributions = to_sample_sequence(batch.attributions)
    rows, text_indices = _locate_windows(batch, len(attributions))
    batch_identity = object()
    for row, indices in groupby(range(len(rows)), key=rows.__getitem__):
        window_indices = list(indices)
        try:
            sample = _read_text_sample(batch, attributions, row, window_indices, options)
        except ScoringError as error:
            raise batch.make_sample_error(row, error) from None
        yield sample.labels.get("id", (batch_identity, text_indices[window_indices[0]])), sample
