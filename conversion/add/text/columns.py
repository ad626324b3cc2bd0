"""Opening a source of texts, and inferring the role of each of its columns."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from conversion.formats.annotation_exports import ALTERNATIVES_KEY, flatten_export
from conversion.formats.spans import END_KEYS, START_KEYS, contains_span_records, is_blank
from conversion.tables import Table, read_text_columns
from conversion.tables.json import is_json_file, read_json_records, transpose_records
from hub_datasets.errors import InvalidInputError

# A column's name, one value for each text, or None for the default.
type ColumnChoice = str | Iterable[object] | None

FILE_NAME_CHOICE = "file"
NO_COLUMN_CHOICE = "none"
_DEFAULT_COLUMNS = {
    "text": ("text", "context", "sentence", "review", "document", "passage", "content", "data"),
    "question": ("question",),
    "label": ("label", "class", "category", "sentiment", "y", "labels", "cats"),
    "spans": (
        *("spans", "span", "rationales", "rationale", "evidence", "explanation", "answers", "answer"),
        *("entities", "highlights"),
    ),
    "start": START_KEYS,
    "end": END_KEYS,
    "alternatives": (ALTERNATIVES_KEY,),
    "id": ("id",),
    "domain": ("domain",),
    "group": ("group",),
    "split": ("split", "source_split"),
}
# These hold a class in some files, and spans in the exports of doccano and Label Studio.
_LABEL_OR_SPAN_COLUMNS = ("label", "labels", "annotations")


@dataclass(frozen=True, kw_only=True)
class TextTable:
    """The cells of one file, DataFrame or list, by role.

    Attributes:
        name: The source's name in messages.
        cells: The cells of each role that the source has.
        column_names: Where each role's cells come from.
        row_numbers: Each row's location in the source.
        row_unit: What `row_numbers` counts.
        tool: The annotation tool that exported the source, if its format identifies one.
        omitted_count: The records that the tool marks as skipped or rejected.
    """

    name: str
    cells: Mapping[str, Sequence[object]]
    column_names: Mapping[str, str]
    row_numbers: Sequence[int]
    row_unit: str
    tool: str | None
    omitted_count: int

    def format_location(self, row_index: int) -> str:
        """Return the source's name and the number of a row, for an error message."""
        return f"{self.name}, {self.row_unit} {self.row_numbers[row_index]}"


def open_text_table(
    source: object, choices: Mapping[str, ColumnChoice], *, file_name: str | None, encoding: str, sheet: str | None
) -> TextTable:
    """Read a source, and assign its columns to roles.

    Args:
        source: A path, a DataFrame, or a list of dicts or of texts.
        choices: The user's choice for each role.
        file_name: The value of a role whose choice is "file".
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook.
    """
    row_unit = "row"
    tool = None
    omitted_count = 0
    columns: Mapping[str, Sequence[object]]
    row_numbers: Sequence[int]
    if not isinstance(source, str | PathLike):
        table, columns = _read_python_object(source)
        row_numbers = range(len(next(iter(columns.values()), ())))
    elif is_json_file(Path(source)):
        (records, row_numbers, row_unit), tool, omitted_count = flatten_export(
            read_json_records(Path(source), encoding), str(source)
        )
        table, columns = transpose_records(records, row_numbers, str(source), row_unit)
    else:
        text_choice = choices.get("text")
        expected_names = [text_choice] if isinstance(text_choice, str) else _DEFAULT_COLUMNS["text"]
        table, columns, row_numbers = read_text_columns(source, expected_names, encoding=encoding, sheet=sheet)
    if not row_numbers:
        raise InvalidInputError(f"{table.name} holds no rows")

    cells: dict[str, Sequence[object]] = {}
    column_names = {}
    for role, default_names in _list_default_columns(table, columns).items():
        choice = choices.get(role)
        if choice is not None and not isinstance(choice, str):
            if not isinstance(choice, Sized) or len(choice) != len(row_numbers):
                raise InvalidInputError(f"{role} must hold one value for each of the {len(row_numbers):,} texts")
            cells[role] = _to_list(choice)
            column_names[role] = "the values passed"
        elif choice == FILE_NAME_CHOICE and file_name and not table.find_column(FILE_NAME_CHOICE):
            cells[role] = [file_name] * len(row_numbers)
            column_names[role] = "the file's name"
        elif choice != NO_COLUMN_CHOICE or table.find_column(NO_COLUMN_CHOICE):
            # A column that the user named for one role is no default for another.
            unnamed_defaults = [name for name in default_names if not _is_named(table, name, choices)]
            column_name = table.select_column(choice, *unnamed_defaults)
            if column_name and not (role == "question" and all(map(is_blank, columns[column_name]))):
                cells[role] = columns[column_name]
                column_names[role] = column_name
    _validate_roles(table, cells.keys())
    return TextTable(
        name=table.name,
        cells=cells,
        column_names=column_names,
        row_numbers=row_numbers,
        row_unit=row_unit,
        tool=tool,
        omitted_count=omitted_count,
    )


def _list_default_columns(table: Table, columns: Mapping[str, Sequence[object]]) -> dict[str, Sequence[str]]:
    """Return each role's default names, with the columns whose content shows that they hold spans."""
    span_names = []
    for name in _LABEL_OR_SPAN_COLUMNS:
        column_name = table.find_column(name)
        if column_name and contains_span_records(columns[column_name]):
            span_names.append(name)
    label_names = [name for name in _DEFAULT_COLUMNS["label"] if name not in span_names]
    return {**_DEFAULT_COLUMNS, "label": label_names, "spans": (*_DEFAULT_COLUMNS["spans"], *span_names)}


def _is_named(table: Table, default_name: str, choices: Mapping[str, ColumnChoice]) -> bool:
    """Return whether the user chose this column for the text, the label or the spans."""
    chosen_names = [choices.get(role) for role in ("text", "label", "spans")]
    column_name = table.find_column(default_name)
    return any(isinstance(name, str) and table.find_column(name) == column_name for name in chosen_names)


def _validate_roles(table: Table, roles: Iterable[str]) -> None:
    roles = set(roles)
    column_list = ", ".join(table.names)
    has_spans = not roles.isdisjoint({"spans", "start"})
    if "text" not in roles:
        raise InvalidInputError(f"{table.name} has no column of text: name one of {column_list} with --text")
    if "label" in roles or has_spans:
        return
    if "question" in roles:
        raise InvalidInputError(f"{table.name} has questions but no answers: name their column with --spans")
    raise InvalidInputError(f"{table.name} has no labels or spans: name one of {column_list} with --label or --spans")


def _to_list(values: Iterable[object]) -> list[object]:
    """Convert a column, with None for what pandas counts as missing."""
    if hasattr(values, "notna") and hasattr(values, "astype"):
        values = values.astype(object).where(values.notna(), None)
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _read_python_object(source: object) -> tuple[Table, Mapping[str, Sequence[object]]]:
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if hasattr(source, "items") and getattr(source, "ndim", 2) == 2:
        columns = {str(name).strip(): _to_list(values) for name, values in source.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise InvalidInputError("the columns of source differ in length")
        return Table.from_header("the DataFrame", columns), columns
    if not isinstance(source, Iterable):
        raise InvalidInputError(f"source must be a path, a DataFrame or a list, got {type(source).__name__}")
    records = [row if isinstance(row, dict) else {"text": row} for row in _to_list(source)]
    return transpose_records(records, range(len(records)), "the list", "row")
