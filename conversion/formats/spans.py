"""Spans as annotation tools and people write them. `offsets` converts their numbers to characters."""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from conversion.tables.cells import MISSING_VALUE_TOKENS
from hub_datasets.errors import InvalidInputError

type SpanFormat = Literal["spans", "positions"]

START_KEYS = ("start", "start_offset", "answer_start", "begin", "start_char")
END_KEYS = ("end", "end_offset", "answer_end", "stop", "end_char")
_MAX_CELL_CHARACTERS = 1_000_000
_RANGE = re.compile(r"\(?(\d+)\s*[-:,\N{EN DASH}]\s*(\d+)\)?")
_RANGES = re.compile(rf"{_RANGE.pattern}([\s;,|]+{_RANGE.pattern})*[\s;,|]*")
_INTEGER_LIST = re.compile(r"[\[(]\s*\d+(?:[\s,]+\d+)*[\s,]*[\])]")
_NESTED_LIST_START = re.compile(r"\[\s*(?:[\[(]\s*\d|\{)")
_OFFSET = re.compile(r"\s*(\d{1,12})([.,]0+)?\s*")


class WrittenSpan(NamedTuple):
    """A span as its file gives it: offsets in an unknown unit, a quotation, or both."""

    start: int | None = None
    end: int | None = None
    quote: str | None = None


def is_blank(cell: object) -> bool:
    """Return whether a cell is None, NaN or white space."""
    return cell is None or (isinstance(cell, str) and not cell.strip()) or (isinstance(cell, float) and cell != cell)


def contains_span_records(cells: Iterable[object]) -> bool:
    """Return whether a column holds lists of pairs or records, as the `label` of doccano and Label Studio does."""
    for cell in map(_to_python, cells):
        if isinstance(cell, str) and cell.strip() not in ("", "[]"):
            return bool(_NESTED_LIST_START.match(cell.lstrip()))
        if isinstance(cell, list | tuple) and cell:
            return isinstance(_to_python(cell[0]), list | tuple | dict)
        if not is_blank(cell) and not isinstance(cell, str | list | tuple):
            return False
    return False


def infer_span_format(cells: Iterable[object]) -> SpanFormat:
    """Return "positions" if a column's cells list every marked position, and otherwise "spans".

    A list of two numbers can be either, so the longer lists decide. They must be increasing, and mostly consecutive.
    """
    steps: list[int] = []
    for cell in cells:
        if type(cell) is list and len(cell) <= 2:
            continue
        numbers = _read_integer_list(cell)
        if numbers is not None and len(numbers) > 2:
            steps += [second - first for first, second in pairwise(numbers)]
    return "positions" if steps and min(steps) > 0 and 2 * steps.count(1) > len(steps) else "spans"


def parse_positions(cell: object) -> list[WrittenSpan]:
    """Convert a list of marked positions to one span for each run of consecutive positions."""
    cell = _to_python(cell)
    if is_blank(cell) or cell in ([], (), "[]"):
        return []
    positions = _read_integer_list(cell)
    if positions is None:
        raise InvalidInputError(f"expected a list of positions such as [7, 8, 9], got {str(cell)[:60]}")
    marked = set(positions)
    starts = sorted(position for position in marked if position - 1 not in marked)
    ends = sorted(position + 1 for position in marked if position + 1 not in marked)
    return [WrittenSpan(start, end) for start, end in zip(starts, ends, strict=True)]


def parse_spans(cell: object, text: str = "") -> list[WrittenSpan]:
    """Parse a cell's spans. `text` settles whether a cell such as 1939-1945 is a range or a quotation."""
    if type(cell) is list and all(map(_is_offset_pair, cell)):  # the usual form, without the cost of recursion
        return [WrittenSpan(*pair) for pair in cell]
    cell = _to_python(cell)
    if is_blank(cell):
        return []
    if isinstance(cell, str):
        return _parse_string(cell.strip(), text)
    if isinstance(cell, dict):
        return _parse_record(cell)
    if not isinstance(cell, list | tuple):
        raise InvalidInputError(f"{cell!r} is not a span: write one as [start, end]")
    if cell and not hasattr(cell[0], "__len__"):
        return [_parse_pair(cell)]
    spans = []
    for element in cell:
        spans += [WrittenSpan(quote=element)] if isinstance(element, str) else parse_spans(element)
    return spans


def _is_offset_pair(value: object) -> bool:
    if type(value) is not list or len(value) != 2:
        return False
    start, end = value
    return type(start) is int and type(end) is int and start >= 0 and end >= 0


def _to_python(cell: object) -> object:
    """Convert a NumPy array or scalar."""
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _read_integer_list(cell: object) -> list[int] | None:
    cell = _to_python(cell)
    if isinstance(cell, str):
        is_list = len(cell) <= _MAX_CELL_CHARACTERS and _INTEGER_LIST.fullmatch(cell.strip())
        return [_parse_offset(digits) for digits in re.findall(r"\d+", cell)] if is_list else None
    if isinstance(cell, list | tuple) and cell and all(type(number) is int and number >= 0 for number in cell):
        return list(cell)
    return None


def _parse_pair(cell: Sequence[object]) -> WrittenSpan:
    """Parse [start, end], which the span's class and its text may follow."""
    if len(cell) < 2 or not all(isinstance(extra, str) for extra in cell[2:]):
        raise InvalidInputError(
            f"{str(cell)[:60]} is not a span: write spans as [[start, end], ...], "
            "or pass --span-format positions if it lists every marked position"
        )
    return WrittenSpan(_parse_offset(cell[0]), _parse_offset(cell[1]))


def _parse_string(cell: str, text: str) -> list[WrittenSpan]:
    if len(cell) > _MAX_CELL_CHARACTERS:
        raise InvalidInputError(f"the spans take {len(cell):,} characters, and the limit is {_MAX_CELL_CHARACTERS:,}")
    occurs_in_text = cell in text
    if cell[0] in "[{(" and not occurs_in_text:
        # pandas saves a list in Python's syntax, which is parsed and never run.
        for parse_literal in (json.loads, ast.literal_eval):
            try:
                value = parse_literal(cell)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
            return parse_spans(value)
    if _RANGES.fullmatch(cell):
        ranges = [(_parse_offset(start), _parse_offset(end)) for start, end in _RANGE.findall(cell)]
        if not occurs_in_text:
            return [WrittenSpan(start, end) for start, end in ranges]
        if all(0 <= start < end <= len(text) for start, end in ranges):
            raise InvalidInputError(f'{cell!r} could be positions or a quotation: write [[start, end]] or ["{cell}"]')
    if occurs_in_text:
        return [WrittenSpan(quote=cell)]
    if cell in (*MISSING_VALUE_TOKENS, "none"):
        return []
    return [WrittenSpan(quote=quote.strip()) for quote in re.split(r"[;|]", cell) if quote.strip()]


def _parse_record(record: Mapping[object, object]) -> list[WrittenSpan]:
    nested_record = record.get("value")  # Label Studio
    if isinstance(nested_record, dict):
        record = nested_record
    fields = {str(key).lower(): _to_python(value) for key, value in record.items()}
    values = {}
    for role, keys in (("start", START_KEYS), ("end", END_KEYS), ("text", ("text",))):
        present_keys = [key for key in keys if not is_blank(fields.get(key))]
        if present_keys:
            values[role] = fields[present_keys[0]]

    lists = {role: value for role, value in values.items() if isinstance(value, list)}
    if lists and len(lists) == len(values):  # a list for each key, as `datasets` stores a sequence of records
        if len(set(map(len, lists.values()))) > 1:
            raise InvalidInputError(f"the lists of {' and '.join(lists)} differ in length")
        rows = zip(*lists.values(), strict=True)
        return [span for row in rows for span in _parse_record(dict(zip(lists, row, strict=True)))]

    quote = str(values["text"]) if "text" in values else None
    if quote is None and len(values) < 2:
        raise InvalidInputError(f"{str(record)[:60]} is not a span: it needs start and end, or text")
    if "start" not in values:
        return [WrittenSpan(quote=quote)]
    end = _parse_offset(values["end"]) if "end" in values else None
    return [WrittenSpan(_parse_offset(values["start"]), end, quote)]


def _parse_offset(value: object) -> int:
    if type(value) is int and value >= 0:
        return value
    match = _OFFSET.fullmatch(str(value))
    if match is None:
        raise InvalidInputError(f"{str(value)[:40]!r} is not a position in the text")
    return int(match[1])
