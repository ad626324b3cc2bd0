"""What the numbers of a span count, and their conversion to characters (code points)."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from conversion.formats.spans import WrittenSpan
from conversion.parsed import Span
from hub_datasets.errors import InvalidInputError

type OffsetUnit = Literal["characters", "utf-16", "bytes", "words"]

OFFSET_UNITS: tuple[OffsetUnit, ...] = ("characters", "utf-16", "bytes", "words")
_CODE_UNIT_ENCODINGS = {"utf-16": ("utf-16-le", 2), "bytes": ("utf-8", 1)}  # with the bytes in one unit
_TWO_LETTERS = re.compile(r"[^\W_\u0e00-\U0010ffff]{2}")  # of the scripts that put spaces between words
_MIN_DISTINCT_WORD_SPANS = 5
_MIN_WORD_FIT_FRACTION = 0.9


class OffsetConvention(NamedTuple):
    """The unit of offsets, and whether a span's end is its last position."""

    unit: OffsetUnit = "characters"
    is_end_included: bool = False

    def format_options(self) -> str:
        """Return the command-line options that select this convention."""
        return f"--offsets {self.unit} --end-included" if self.is_end_included else f"--offsets {self.unit}"


DEFAULT_CONVENTION = OffsetConvention()
_OTHER_CONVENTIONS = [
    OffsetConvention(unit, is_end_included) for is_end_included in (False, True) for unit in OFFSET_UNITS
][1:]


class IndexedText:
    """A text with its tables from other units to characters. Each table is built once, on first use."""

    __slots__ = ("_code_unit_offsets", "_word_spans", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._word_spans: list[Span] | None = None
        self._code_unit_offsets: dict[str, list[int]] | None = None

    def locate(self, span: WrittenSpan, convention: OffsetConvention) -> Span:
        """Return `span` in characters.

        Raises:
            InvalidInputError: The span is empty, lies outside the text, or does not match its quotation.
        """
        if span.start is None:
            return self._find_quote(span.quote or "")
        character_span = self.convert(span, convention)
        if character_span is not None:
            return character_span
        if span.quote is None:
            raise InvalidInputError(
                f"the span [{span.start}, {span.end}] is empty or lies outside the text, "
                f"which has {len(self.text):,} characters"
            )
        actual = self.text[span.start : span.start + len(span.quote) if span.end is None else span.end]
        message = f"the span at {span.start} reads {actual[:60]!r}, not {span.quote[:60]!r}"
        for other_convention in (DEFAULT_CONVENTION, *_OTHER_CONVENTIONS):
            if self.convert(span, other_convention):
                raise InvalidInputError(f"{message}: it fits with {other_convention.format_options()}")
        raise InvalidInputError(message)

    def convert(self, span: WrittenSpan, convention: OffsetConvention) -> Span | None:
        """Return a span that has offsets in characters, or None if it is not valid under `convention`."""
        assert span.start is not None
        if convention == DEFAULT_CONVENTION and span.end is not None and span.quote is None:
            return (span.start, span.end) if span.start < span.end <= len(self.text) else None
        start = self._convert_offset(span.start, convention.unit, is_end=False)
        if start is None:
            return None
        if span.end is None:
            end: int | None = start + len(span.quote or "")
        else:
            end = self._convert_offset(span.end + convention.is_end_included, convention.unit, is_end=True)
        if end is None or not start < end <= len(self.text):
            return None
        if span.quote is not None and span.quote.strip() != self.text[start:end].strip():
            return None
        return start, end

    def covers_whole_words(self, span: WrittenSpan, convention: OffsetConvention) -> bool:
        """Return whether the span starts and ends at the edges of words under `convention`."""
        character_span = self.convert(span, convention)
        if character_span is None or self.cuts_word(character_span):
            return False
        start, end = character_span
        return not (self.text[start].isspace() or self.text[end - 1].isspace())

    def cuts_word(self, span: Span) -> bool:
        """Return whether a span of characters starts or ends between two letters."""
        start, end = span
        return bool((start and _TWO_LETTERS.match(self.text, start - 1)) or _TWO_LETTERS.match(self.text, end - 1))

    def _convert_offset(self, offset: int, unit: OffsetUnit, *, is_end: bool) -> int | None:
        if unit == "words":
            if self._word_spans is None:
                self._word_spans = [word.span() for word in re.finditer(r"\S+", self.text)]
            word_index = offset - 1 if is_end else offset
            return self._word_spans[word_index][is_end] if 0 <= word_index < len(self._word_spans) else None
        if unit == "characters" or self.text.isascii():
            return offset
        offsets = self._get_code_unit_offsets(unit)
        character_index = bisect_left(offsets, offset)
        return character_index if offsets[character_index : character_index + 1] == [offset] else None

    def _get_code_unit_offsets(self, unit: str) -> list[int]:
        """Return the offset of each character, and of the text's end, in code units."""
        if self._code_unit_offsets is None:
            self._code_unit_offsets = {}
        if unit not in self._code_unit_offsets:
            encoding, unit_size = _CODE_UNIT_ENCODINGS[unit]
            widths = {character: len(character.encode(encoding)) // unit_size for character in set(self.text)}
            self._code_unit_offsets[unit] = list(accumulate(map(widths.__getitem__, self.text), initial=0))
        return self._code_unit_offsets[unit]

    def _find_quote(self, quote: str) -> Span:
        """Return the quotation's one occurrence, preferring whole words and then the exact letter case."""
        if not quote.strip():
            raise InvalidInputError("a quotation is empty")
        for flags in (re.NOFLAG, re.IGNORECASE):
            matches = [match.span(1) for match in re.finditer(f"(?=({re.escape(quote)}))", self.text, flags)]
            matches = [match for match in matches if not self.cuts_word(match)] or matches
            if len(matches) > 1:
                raise InvalidInputError(
                    f"{quote[:60]!r} occurs {len(matches)} times in the text: give its start and end"
                )
            if matches:
                return matches[0]
        raise InvalidInputError(f"{quote[:60]!r} is neither a list of spans nor words of the text")


type _TextSpans = Sequence[tuple[IndexedText, WrittenSpan]]


def infer_offset_convention(spans: _TextSpans, *, may_include_end: bool = True) -> OffsetConvention:
    """Choose the convention of spans that have offsets.

    Quotations beside the offsets prove a convention. Without them, characters are assumed unless another convention
    fits more spans to whole words, since highlights drawn by people never all fit.

    Raises:
        InvalidInputError: Spans without quotations fit another convention better than characters.
    """
    candidates = [convention for convention in _OTHER_CONVENTIONS if may_include_end or not convention.is_end_included]
    quoted_spans = [(text, span) for text, span in spans if span.quote is not None]
    if not all(text.convert(span, DEFAULT_CONVENTION) for text, span in quoted_spans):
        for convention in candidates:
            if all(text.convert(span, convention) for text, span in quoted_spans):
                return convention
    _reject_better_convention([(text, span) for text, span in spans if span.quote is None], candidates)
    return DEFAULT_CONVENTION


def _reject_better_convention(spans: _TextSpans, conventions: Sequence[OffsetConvention]) -> None:
    fitting_spans = []
    misfitting_spans = []
    for text, span in spans:
        if text.covers_whole_words(span, DEFAULT_CONVENTION):
            fitting_spans.append((text, span))
        else:
            misfitting_spans.append((text, span))
    if not misfitting_spans:
        return
    gains = {convention: _count_gain(convention, fitting_spans, misfitting_spans) for convention in conventions}
    # Any numbers fit whole words if they count words, so that unit is the last resort.
    for candidates in ([key for key in gains if key.unit != "words"], [key for key in gains if key.unit == "words"]):
        best_convention = max(candidates, key=gains.__getitem__)
        if gains[best_convention] > 0:
            text, span = next(pair for pair in misfitting_spans if pair[0].covers_whole_words(pair[1], best_convention))
            raise InvalidInputError(
                f"{len(misfitting_spans):,} of {len(spans):,} spans cut a word or miss the text, such as "
                f"{text.text[span.start : span.end][:40]!r}, and more of them fit whole words with "
                f"{best_convention.format_options()}. Pass that, or --offsets characters if they are right as they are."
            )


def _count_gain(convention: OffsetConvention, fitting_spans: _TextSpans, misfitting_spans: _TextSpans) -> int:
    """Return how many more spans fit under `convention` than as characters, or 0 if that is too little evidence."""
    span_count = len(fitting_spans) + len(misfitting_spans)
    if convention.unit == "words":
        distinct_count = len({span for _, span in misfitting_spans})
        if distinct_count < _MIN_DISTINCT_WORD_SPANS or 2 * len(misfitting_spans) <= span_count:
            return 0
    gain = sum(text.covers_whole_words(span, convention) for text, span in misfitting_spans)
    if convention.is_end_included and gain < 2:
        return 0  # one highlight often stops a letter short
    for text, span in fitting_spans:
        if gain <= 0:
            return 0
        gain -= not text.covers_whole_words(span, convention)
    if convention.unit == "words" and gain + len(fitting_spans) < _MIN_WORD_FIT_FRACTION * span_count:
        return 0
    return gain
