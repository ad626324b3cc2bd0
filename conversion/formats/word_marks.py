"""Masks from the words that several annotators marked."""

from collections.abc import Sequence
from itertools import compress

from conversion.parsed import Span


def combine_word_marks(
    word_spans: Sequence[Span], annotations: Sequence[Sequence[int]]
) -> tuple[list[Span] | None, list[list[Span]]]:
    """Return the mask of the words that at least half of `annotations` mark, and each annotation as an alternative.

    An annotation has a 0 or 1 for each word. A mask that would be empty is None, and has no alternatives.
    """
    is_marked = [2 * sum(votes) >= len(annotations) for votes in zip(*annotations, strict=True)]
    if not any(is_marked):
        return None, []
    alternatives = [list(compress(word_spans, marks)) for marks in annotations if any(marks)]
    return list(compress(word_spans, is_marked)), alternatives
