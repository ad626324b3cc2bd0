"""Token offsets, checked and expressed in characters of the context."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import to_array
from gtx_eval.scoring.inputs.spans import Span
from gtx_eval.scoring.types import TokenSequence

_PROMPT_REMEDY = (
    "If the context is only a part of the text that was tokenized, pass that text as prompts=. "
    "In a pair, the context must be the last sequence; otherwise pass offsets=, with None outside the context"
)
_WHITESPACE_MARKERS = "ĠĊĉč▁"  # how byte-level and SentencePiece vocabularies spell whitespace
_LAST_BYTE_SYMBOL = "\u0143"  # byte-level vocabularies spell non-ASCII bytes with characters up to this one
_COMPARED_TOKEN_COUNT = 12
_SUFFICIENT_MATCH_COUNT = 3


class ContextLocation(NamedTuple):
    """The text that was tokenized, and the position of the context in it."""

    text: str | None  # None if it is unknown
    text_name: str = "context"  # for error messages
    context_span: Span | None = None  # None if the text is the context
    stripped_span: Span = (0, 0)  # the context without its outer whitespace


def read_offsets(offsets: object) -> np.ndarray:
    """Convert a (start, end) or None for each token to an array of shape (tokens, 2)."""
    if isinstance(offsets, list | tuple) and all(pair is None or type(pair) in (list, tuple) for pair in offsets):
        offsets = [pair or (0, 0) for pair in offsets]
    array = to_array(offsets)
    if array.size and array.shape[1:] != (2,):
        raise ScoringError("offsets must hold a (start, end) pair for each token")
    return array.astype(int).reshape(-1, 2)


def read_encoding_offsets(encoding: TokenSequence) -> np.ndarray:
    """Return a tokenizer's offsets, empty outside its last sequence."""
    sequence_ids = encoding.sequence_ids
    last_sequence = encoding.n_sequences - 1
    offsets = np.zeros((len(sequence_ids), 2), int)
    if last_sequence in sequence_ids:
        start = sequence_ids.index(last_sequence)
        stop = len(sequence_ids) - sequence_ids[::-1].index(last_sequence)
        offsets[start:stop].ravel()[:] = np.fromiter(chain.from_iterable(encoding.offsets[start:stop]), int)
    return offsets


def _normalize_text(text: str) -> str:
    """Remove the differences that tokenizers' normalizers make: case, accents and compatibility forms."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def _check_token_text(encoding: TokenSequence, offsets: np.ndarray, indices: np.ndarray, text: str, name: str) -> None:
    """Raise if the majority of a sample of tokens differ from `text` at their offsets, as in a truncated prompt."""
    tokens = encoding.tokens
    mismatches = []
    compared_count = 0
    for index in indices[:: max(1, len(indices) // _COMPARED_TOKEN_COUNT)].tolist():
        token = tokens[index].lstrip(_WHITESPACE_MARKERS + "#").removesuffix("</w>")
        if not token.isalnum() or not (token.isascii() or min(token) > _LAST_BYTE_SYMBOL):
            continue
        compared_count += 1
        start, end = offsets[index].tolist()
        if _normalize_text(token) not in _normalize_text(text[start:end]):
            mismatches.append(f"the token {token!r} is at {start}:{end}, where its {name} has {text[start:end]!r}")
        elif compared_count == _SUFFICIENT_MATCH_COUNT and not mismatches:
            return
    if 2 * len(mismatches) > compared_count:
        raise ScoringError(f"{mismatches[0]}. {_PROMPT_REMEDY}")


def _check_token_order(offsets: np.ndarray) -> None:
    """Raise unless non-empty `offsets` are non-negative and ascending."""
    # Several byte tokens can start at 0 if they share one character, but not if they are longer.
    first_start = offsets.item(0)
    is_restarted = False
    if first_start <= 0 and len(offsets) > 1 and offsets[1, 0] <= 0:
        is_restarted = offsets[offsets[:, 0].searchsorted(1) - 2, 1] > 1
    if is_restarted or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise ScoringError(
            "its offsets restart, so they include the question or come from is_split_into_words=True: tokenize the "
            "context as one string and pass encoding=, or pass offsets= in its characters, with None outside it"
        )
    if first_start < 0:
        raise ScoringError(
            f"offsets must not be negative, got {first_start}. "
            "Pass the tokenizer's own offsets with prompts=, or None for the tokens outside the context"
        )


def check_last_sequence(encoding: TokenSequence, context_offsets: np.ndarray, spans: Sequence[Span]) -> None:
    """Raise if the spans fit only the first sequence of a pair. This check needs no context."""
    span_end = max((end for _, end in spans), default=0)
    context_end = context_offsets[-1, 1] if len(context_offsets) else 0
    if span_end <= context_end or encoding.n_sequences < 2 or encoding.overflowing:
        return
    if span_end <= max(end for _, end in encoding.offsets):
        raise ScoringError(f"its mask reaches {span_end:,}, past the end of the last sequence. {_PROMPT_REMEDY}")


def check_text(parameter_name: str, text: object) -> str | None:
    """Return `text` if it is a string or None."""
    if text is not None and not isinstance(text, str):
        raise ScoringError(f"{parameter_name} must contain a string for every sample, got {text!r:.60}")
    return text


def locate_context(context: str | None, prompt: str | None) -> ContextLocation:
    """Find the only occurrence of `context` in `prompt`. A chat template may have stripped its outer whitespace."""
    if prompt is None:
        return ContextLocation(context)
    if context is None:
        raise ScoringError("prompts= requires the context to locate: pass the dataset as the masks, or contexts=")
    query = context if context in prompt else context.strip()
    match_start = prompt.find(query)
    if match_start < 0:
        raise ScoringError(
            f"its context {context!r:.60} does not occur in its prompt {prompt!r:.60}: "
            "prompts= must contain every context unchanged, in the order of the masks"
        )
    second_start = prompt.find(query, match_start + 1)
    if query and second_start >= 0:
        raise ScoringError(
            f"its context occurs more than once in its prompt, at {match_start:,} and {second_start:,}: instead of "
            "prompts=, pass offsets= that count from the occurrence to score, with None for the other tokens"
        )
    start = match_start - context.find(query)
    end = start + len(context)
    stripped_span = (end - len(context.lstrip()), start + len(context.rstrip()))
    return ContextLocation(prompt, text_name="prompt", context_span=(start, end), stripped_span=stripped_span)


def select_context_tokens(
    offsets: np.ndarray, encoding: TokenSequence | None, location: ContextLocation
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `offsets`, and return the indices of the context's tokens and their offsets in the context."""
    indices = (offsets[:, 0] < offsets[:, 1]).nonzero()[0]
    selected = offsets.take(indices, axis=0)
    if not len(indices):
        return indices, selected
    _check_token_order(selected)
    text = location.text
    if text is None:
        return indices, selected
    last_end = selected.item(-1)
    if last_end > len(text):
        raise ScoringError(
            f"its offsets reach {last_end:,}, but its {location.text_name} has {len(text):,} characters. "
            + _PROMPT_REMEDY
        )
    if encoding is not None and last_end != len(text):  # offsets that end exactly with the text belong to it
        _check_token_text(encoding, offsets, indices, text, location.text_name)
    if location.context_span is None:
        return indices, selected
    # A token of the template that overlaps only the context's outer whitespace is outside the context.
    is_inside = (selected[:, 1] > location.stripped_span[0]) & (selected[:, 0] < location.stripped_span[1])
    start, end = location.context_span
    selected = selected.clip(start, end) - start
    is_inside &= selected[:, 0] < selected[:, 1]
    return indices[is_inside], selected[is_inside]


def to_context_offsets(
    offsets: np.ndarray, encoding: TokenSequence | None, context: str | None, prompt: str | None
) -> np.ndarray:
    """Validate `offsets`, and convert those of a prompt to those of its context. Tokens outside it become (0, 0)."""
    location = locate_context(check_text("contexts", context), check_text("prompts", prompt))
    indices, selected = select_context_tokens(offsets, encoding, location)
    context_offsets = np.zeros_like(offsets)
    context_offsets[indices] = selected
    return context_offsets


def find_token_whitespace(encoding: TokenSequence, offsets: np.ndarray, marked_range: range) -> Iterator[int]:
    """Yield the indices of whitespace characters in `marked_range`, as read from the tokens' spelling."""
    if not marked_range:
        return
    # If a tokenizer trims its offsets, a gap precedes the token, and its marker stands for no character in them.
    starts = offsets[1:, 0]
    adjacent_indices = (starts == offsets[:-1, 1]).nonzero()[0]
    minimum_start = max(1, marked_range.start)
    tokens = None
    for index, start in zip((adjacent_indices + 1).tolist(), starts.take(adjacent_indices).tolist(), strict=True):
        if minimum_start <= start < marked_range.stop:
            tokens = tokens or encoding.tokens  # every access copies all tokens
            marker_count = len(tokens[index]) - len(tokens[index].lstrip(_WHITESPACE_MARKERS))
            yield from range(start, min(offsets.item(index, 1), start + marker_count))
