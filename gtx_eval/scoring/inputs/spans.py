"""Character spans: parsing of text masks, and marking of the tokens or words that overlap them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gtx_eval.scoring.errors import ScoringError

type Span = tuple[int, int]

_WHITESPACE = re.compile(r"\s")
_MAX_OFFSET = np.iinfo(np.int64).max


def parse_spans(mask: object) -> list[Span]:
    """Return the (start, end) pairs of a text mask: a list of pairs or of dicts, or a dict of two lists."""
    try:
        if isinstance(mask, Mapping) and "start" in mask:
            pairs = list(zip(np.atleast_1d(mask["start"]), np.atleast_1d(mask["end"]), strict=True))
        elif isinstance(mask, Iterable):
            pairs = [(span["start"], span["end"]) if isinstance(span, Mapping) else tuple(span) for span in mask]
        else:
            pairs = None
        if pairs is not None and all(len(pair) == 2 and 0 <= pair[0] < pair[1] < _MAX_OFFSET for pair in pairs):
            return [(int(start), int(end)) for start, end in pairs]
    except TypeError, KeyError, ValueError:
        pass  # reported below, like any other malformed mask
    raise ScoringError(
        f"with encoding= or offsets=, a mask must be a list of spans with 0 <= start < end, got {mask!r:.80}"
    )


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the union of `spans` as sorted, disjoint spans."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def find_whitespace(context: str, spans: Iterable[Span]) -> frozenset[int]:
    """Return the indices of the whitespace characters of `context` that are in `spans`."""
    return frozenset(match.start() for span in merge_spans(spans) for match in _WHITESPACE.finditer(context, *span))


def mark_overlapping(offsets: np.ndarray, spans: Iterable[Span], excluded_indices: Sequence[int]) -> np.ndarray:
    """Return whether every (start, end) in `offsets` contains a character of `spans`.

    The characters at the sorted `excluded_indices` do not count. The time is O((offsets + spans) log spans).
    """
    starts = []
    ends = []
    for start, end in merge_spans(spans):
        excluded = excluded_indices[bisect_left(excluded_indices, start) : bisect_left(excluded_indices, end)]
        for stop in (*excluded, end):
            if start < stop:
                starts.append(start)
                ends.append(stop)
            start = stop + 1
    # A token overlaps a span if and only if it overlaps the first span that ends after the token's start.
    next_span_indices = np.array(ends, np.int64).searchsorted(offsets[:, 0], "right")
    return np.asarray(np.array([*starts, _MAX_OFFSET], np.int64)[next_span_indices] < offsets[:, 1])


def count_characters_outside(spans: Iterable[Span], start: int, end: int) -> int:
    """Count the characters of `spans` that are outside [`start`, `end`)."""
    return sum(
        span_end - span_start - max(0, min(span_end, end) - max(span_start, start)) for span_start, span_end in spans
    )
