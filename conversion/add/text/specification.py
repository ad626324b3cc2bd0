"""The explicit specification by which texts are read, and its inference."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from conversion.add.text.columns import NO_COLUMN_CHOICE, ColumnChoice, open_text_table
from conversion.add.text.rows import TextRow, is_squad_file, read_squad_rows, read_table_rows
from conversion.files import get_file_stem
from conversion.formats.offsets import OffsetConvention, OffsetUnit, infer_offset_convention
from conversion.formats.spans import SpanFormat, infer_span_format
from conversion.messages import format_count, format_truncated_list, prefix_errors
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name

type TextTask = Literal["classification", "answering", "detection"]

_DESCRIBED_ROLES = {
    "text": "none",
    "question": "none",
    "label": "none",
    "spans": "none",
    "id": "the row's position",
    "domain": "none",
    "group": "rows with the same text",
    "split": "none: assigned by group",
}


@dataclass(frozen=True, kw_only=True)
class TextSourceSpecification:
    """How one file, DataFrame or list is read.

    Attributes:
        name: The source's name.
        format: "SQuAD", an annotation tool's name, or "table".
        columns: Where each role's values come from.
        span_format: Whether a list of numbers is a start and an end, or every marked position.
        convention: What the numbers of spans count.
    """

    name: str
    format: str
    columns: dict[str, str]
    span_format: SpanFormat
    convention: OffsetConvention


@dataclass(frozen=True, kw_only=True)
class TextSpecification:
    """How `add_text` reads its sources.

    Attributes:
        task: "classification" with labels; otherwise "answering" with questions, and "detection" without.
        sources: One entry for each source.
        keeps_splits: Whether the user's own assignment to splits is kept.
    """

    task: TextTask
    sources: Sequence[TextSourceSpecification]
    keeps_splits: bool

    def describe(self) -> dict[str, str]:
        """Return each field's value by its option. Sources that differ have their values listed."""
        values: dict[str, list[str]] = {"task": [self.task], "format": [source.format for source in self.sources]}
        for role, default in _DESCRIBED_ROLES.items():
            values[f"--{role}"] = [source.columns.get(role, default) for source in self.sources]
        if not self.keeps_splits:
            values["--split"] = [_DESCRIBED_ROLES["split"]]
        values["--span-format"] = [source.span_format for source in self.sources]
        values["--offsets"] = [source.convention.unit for source in self.sources]
        values["--end-included"] = ["yes" if source.convention.is_end_included else "no" for source in self.sources]
        return {option: format_truncated_list(dict.fromkeys(entries)) for option, entries in values.items()}


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """The fields of the specification that the user set. None leaves a field to be inferred."""

    choices: Mapping[str, ColumnChoice]
    span_format: SpanFormat | None
    offset_unit: OffsetUnit | None
    is_end_included: bool
    encoding: str
    sheet: str | None


@dataclass(frozen=True)
class SourceRows:
    """One source's rows, with its specification and the name that distinguishes its file from the others."""

    specification: TextSourceSpecification
    rows: Sequence[TextRow]
    file_name: str | None


def infer_text_specification(
    sources: Sequence[object], options: TextOptions, notes: list[str]
) -> tuple[TextSpecification, list[SourceRows]]:
    """Infer the specification. That takes every row, so the rows are returned with it."""
    paths = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    file_names = _name_files(paths)
    split_choice = options.choices.get("split")
    keeps_splits = not (isinstance(split_choice, str) and split_choice == NO_COLUMN_CHOICE)
    file_splits = _find_file_splits(paths) if len(paths) > 1 else {}
    source_rows = []
    for source in sources:
        path = Path(source) if isinstance(source, str | PathLike) else None
        if path is not None and is_squad_file(path):
            entry = _read_squad_source(path, options, file_names[path], notes)
        else:
            entry = _read_table_source(source, options, file_names[path] if path else None, notes)
        if path in file_splits:
            _apply_file_split(entry, file_splits[path])
        source_rows.append(entry)

    rows = [row for entry in source_rows for row in entry.rows]
    if keeps_splits:
        _validate_split_names(rows)
    specifications = [entry.specification for entry in source_rows]
    return TextSpecification(task=_infer_task(rows), sources=specifications, keeps_splits=keeps_splits), source_rows


def _read_squad_source(path: Path, options: TextOptions, file_name: str, notes: list[str]) -> SourceRows:
    specification = TextSourceSpecification(
        name=str(path),
        format="SQuAD",
        columns={"text": "context", "question": "question", "spans": "answers", "id": "id", "group": "article"},
        span_format="spans",
        convention=OffsetConvention(),
    )
    return SourceRows(specification, read_squad_rows(path, options.choices, file_name, notes), file_name)


def _read_table_source(source: object, options: TextOptions, file_name: str | None, notes: list[str]) -> SourceRows:
    choices = dict(options.choices)
    if isinstance(choices["split"], str) and choices["split"] == NO_COLUMN_CHOICE:
        choices["split"] = None  # the default column still fills `source_split`
    table = open_text_table(source, choices, file_name=file_name, encoding=options.encoding, sheet=options.sheet)
    if table.omitted_count:
        notes.append(f"{format_count(table.omitted_count, 'skipped or rejected task')} of {table.tool}: omitted.")
    if "spans" not in table.cells and "start" not in table.cells:
        notes.append("No column of spans was found. If there is one, name it with --spans.")
    with prefix_errors(table.name):
        span_format = options.span_format or infer_span_format(table.cells.get("spans", ()))
        if span_format == "positions" and options.is_end_included:
            raise InvalidInputError("--end-included applies to spans, and this file lists every marked position")
    rows = read_table_rows(table, span_format)

    convention = OffsetConvention(options.offset_unit or "characters", options.is_end_included)
    if options.offset_unit is None and not options.is_end_included:
        spans = [(row.context, span) for row in rows for mask in row.masks for span in mask if span.start is not None]
        with prefix_errors(table.name):
            convention = infer_offset_convention(spans, may_include_end=span_format == "spans")
    columns = dict(table.column_names)
    if "start" in columns:
        columns["spans"] = ", ".join(columns[role] for role in ("start", "end", "spans") if role in columns)
    specification = TextSourceSpecification(
        name=table.name, format=table.tool or "table", columns=columns, span_format=span_format, convention=convention
    )
    return SourceRows(specification, rows, file_name)


def _infer_task(rows: Sequence[TextRow]) -> TextTask:
    unlabeled_rows = [row for row in rows if row.label is None]
    if not unlabeled_rows:
        return "classification"
    if len(unlabeled_rows) < len(rows):
        raise InvalidInputError(f"{unlabeled_rows[0].location} has no label, and the rows of other files have one")
    return "answering" if any(row.question for row in rows) else "detection"


def _name_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each file by its stem or, if two stems are equal, by its path below the common directory."""
    stems = {path: get_file_stem(path) for path in paths}
    if len(set(stems.values())) == len(stems):
        return stems
    return {path: Path(*directories, stems[path]).as_posix() for path, directories in _list_directories(paths).items()}


def _list_directories(paths: Sequence[Path]) -> dict[Path, tuple[str, ...]]:
    """Return the directories between the common directory and each file."""
    parents = {path: path.absolute().parent for path in paths}
    common_directory = os.path.commonpath(list(parents.values()))
    return {path: parent.relative_to(common_directory).parts for path, parent in parents.items()}


def _find_file_splits(paths: Sequence[Path]) -> dict[Path | None, str]:
    """Return the split that each file's name spells, or else its nearest directory below the common one."""
    file_splits: dict[Path | None, str] = {}
    for path, directories in _list_directories(paths).items():
        splits = list(filter(None, map(parse_split_name, (get_file_stem(path), *reversed(directories)))))
        if splits:
            file_splits[path] = splits[0]
    return file_splits


def _apply_file_split(source_rows: SourceRows, split: str) -> None:
    """Give the rows their file's split, unless a column gives them one."""
    source_rows.specification.columns.setdefault("split", "the file's name or directory")
    for row in source_rows.rows:
        row.source_split = row.source_split or split


def _validate_split_names(rows: Sequence[TextRow]) -> None:
    locations_by_name = {row.source_split: row.location for row in reversed(rows)}
    if len(locations_by_name) < 2:
        return
    for name, location in locations_by_name.items():
        if name is not None and parse_split_name(name) is None:
            raise InvalidInputError(
                f"{location}: expected the split train, validation or test, got {name!r}: "
                "rename it, or pass --split none to have the splits assigned by group"
            )
