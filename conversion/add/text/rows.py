"""The rows of a text dataset, with their spans as they were written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from conversion.add.text.columns import FILE_NAME_CHOICE, NO_COLUMN_CHOICE, ColumnChoice, TextTable
from conversion.add.values import normalize_label
from conversion.formats.offsets import IndexedText
from conversion.formats.spans import SpanFormat, WrittenSpan, is_blank, parse_positions, parse_spans
from conversion.formats.squad import read_squad_samples
from conversion.tables.cells import format_cell
from hub_datasets.errors import InvalidInputError

_DEFAULT_DOMAIN = "data"
_MIN_ARTICLE_COUNT = 3
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(kw_only=True, slots=True)
class TextRow:
    """One row of a source.

    Attributes:
        location: The file and the row, for error messages.
        id: The user's id, or None.
        context: The text.
        question: The question, or "".
        masks: The first is the row's mask, and the others are alternatives.
        has_character_offsets: Whether the file's format fixes the offsets to characters.
        label: The class, or None.
        domain: The language or site.
        group: The user's group, or None.
        source_split: The user's name for the row's split, in lower case, or None.
    """

    location: str
    id: str | None
    context: IndexedText
    question: str
    masks: list[list[WrittenSpan]]
    has_character_offsets: bool = False
    label: str | None = None
    domain: str = _DEFAULT_DOMAIN
    group: str | None = None
    source_split: str | None = None


def is_squad_file(path: Path) -> bool:
    """Return whether a file has SQuAD's nested format, in any Unicode encoding."""
    if path.suffix.lower() != ".json":
        return False
    content = path.read_bytes().replace(b"\0", b"")
    return all(re.search(rb'"%b"\s*:\s*\[' % key, content) for key in (b"paragraphs", b"qas"))


def read_squad_rows(path: Path, choices: Mapping[str, ColumnChoice], file_name: str, notes: list[str]) -> list[TextRow]:
    """Read a file of SQuAD's format, grouped by article, or by paragraph if it has too few articles."""
    file_roles = set()
    for role, choice in choices.items():
        if isinstance(choice, str) and choice == FILE_NAME_CHOICE and role in ("domain", "group"):
            file_roles.add(role)
        elif choice is not None and not (isinstance(choice, str) and choice == NO_COLUMN_CHOICE):
            raise InvalidInputError(f"{path} is in SQuAD's format, which has no columns to name: leave out --{role}")
    rows = [
        TextRow(
            location=str(path),
            id=sample["id"],
            context=IndexedText(sample["x"]["context"]),
            question=sample["x"]["question"],
            masks=[
                [WrittenSpan(start, end) for start, end in mask]
                for mask in (sample["explanation"] or [], *sample.get("alternatives", ()))
            ],
            has_character_offsets=True,
            domain=file_name if "domain" in file_roles else _DEFAULT_DOMAIN,
            group=file_name if "group" in file_roles else sample["group"],
        )
        for sample in read_squad_samples(path)
    ]
    if "group" not in file_roles and len({row.group for row in rows}) < _MIN_ARTICLE_COUNT:
        notes.append("A file has too few articles to fill the splits, so each of its paragraphs is a group.")
        for row in rows:
            row.group = None
    return rows


def read_table_rows(table: TextTable, span_format: SpanFormat) -> list[TextRow]:
    """Parse each row of a table, and name the row in any error."""
    # In a column of SQuAD's answers, each span is a complete answer.
    has_alternative_spans = table.column_names.get("spans", "").lower() == "answers"
    rows = []
    for row_index, values in enumerate(zip(*table.cells.values(), strict=True)):
        cells = dict(zip(table.cells, values, strict=True))
        location = table.format_location(row_index)
        try:
            context = _read_text_field(cells, "text")
            spans = _read_spans(cells, context, span_format)
            masks = [[span] for span in spans] if has_alternative_spans and spans else [spans]
            alternatives = cells.get("alternatives")
            if isinstance(alternatives, list):
                masks += filter(None, map(parse_spans, alternatives))
            row = TextRow(
                location=location,
                id=_read_name_field(cells, "id"),
                context=IndexedText(context),
                question=_read_text_field(cells, "question"),
                masks=masks,
                label=_read_name_field(cells, "label"),
                domain=_read_name_field(cells, "domain") or _DEFAULT_DOMAIN,
                group=_read_name_field(cells, "group"),
                source_split=None if is_blank(cells.get("split")) else format_cell(cells["split"]).strip().lower(),
            )
        except InvalidInputError as error:
            raise InvalidInputError(f"{location}: {error}") from None
        except RecursionError:
            raise InvalidInputError(f"{location}: the spans are nested too deeply") from None
        rows.append(row)
    return rows


def _read_text_field(cells: Mapping[str, object], role: str) -> str:
    if role not in cells:
        return ""
    cell = cells[role]
    if is_blank(cell):
        raise InvalidInputError(f"the {role} is empty")
    if isinstance(cell, list | dict):
        raise InvalidInputError(f"the {role} must be one string: join its words with spaces, and pass --offsets words")
    text = cell if type(cell) is str else format_cell(cell)
    if not text.isascii() and _SURROGATE.search(text):
        raise InvalidInputError(f"the {role} holds half of a character, as when a text is cut inside an emoji")
    return text


def _read_name_field(cells: Mapping[str, object], role: str) -> str | None:
    """Read a label, id, domain or group. Annotation tools wrap a single value in a list."""
    if role not in cells:
        return None
    cell = cells[role]
    if type(cell) is int:
        return str(cell)
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | dict):
        if isinstance(cell, dict) or len(cell) != 1 or isinstance(cell[0], list | dict):
            raise InvalidInputError(f"the {role} must be one value, got {format_cell(cell)[:60]}")
        cell = cell[0]
    if is_blank(cell):
        raise InvalidInputError(f"the {role} is empty")
    return normalize_label(format_cell(cell))


def _read_spans(cells: Mapping[str, object], context: str, span_format: SpanFormat) -> list[WrittenSpan]:
    """Read the column of spans, or the columns of a start and an end, beside which it may hold a quotation."""
    cell = cells.get("spans")
    if span_format == "positions":
        return parse_positions(cell)
    if cells.keys().isdisjoint(("start", "end")) or (is_blank(cells.get("start")) and is_blank(cells.get("end"))):
        return parse_spans(cell, context)
    if is_blank(cell) and format_cell(cells.get("start")).strip() == "-1":  # a common code for "no answer"
        return []
    return parse_spans({"start": cells.get("start"), "end": cells.get("end"), "text": cell})
