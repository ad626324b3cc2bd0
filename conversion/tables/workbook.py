"""Reader for Excel and OpenDocument workbooks. Calamine loads a complete sheet, which the format's row limit bounds."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from conversion.messages import format_truncated_list
from conversion.tables.cells import format_cell
from conversion.tables.columns import HEADER_SEARCH_ROWS, contains_any_column, find_header_index
from conversion.tables.table import ReadOptions, Table
from conversion.tables.workbook_xml import reject_merged_numbers, require_formula_values
from hub_datasets.errors import InvalidInputError

_OFFICE_XML_SUFFIXES = (".xlsx", ".xlsm")


class _SheetHeader(NamedTuple):
    sheet: CalamineSheet
    row_index: int
    columns: list[str]


def open_workbook(path: Path, expected_columns: Sequence[str], sheet_name: str | None) -> Table:
    """Open the sheet `sheet_name`, or else the only sheet that contains a table.

    Sheets with one of `expected_columns` take precedence, and then sheets with several columns.
    """
    optional_headers = [_read_header(sheet, expected_columns) for sheet in _load_sheets(path, sheet_name)]
    headers = [header for header in optional_headers if header is not None]
    if not headers:
        raise InvalidInputError(
            f"{path} has no row of column names in the first {HEADER_SEARCH_ROWS} rows of any sheet"
        )
    candidates = (
        [header for header in headers if contains_any_column(header.columns, expected_columns)]
        or [header for header in headers if len(header.columns) > 1]
        or headers
    )
    if len(candidates) > 1:
        sheet_names = format_truncated_list(header.sheet.name for header in candidates)
        raise InvalidInputError(
            f"{path} has tables on several sheets ({sheet_names}): save one as a file of its own, or for --source "
            "name it with --sheet"
        )
    (header,) = candidates
    first_row_number = header.row_index + 2
    if path.suffix.lower() in _OFFICE_XML_SUFFIXES:
        require_formula_values(path, header.sheet.name, first_row_number)
    elif _is_open_document(path):
        reject_merged_numbers(path)
    return Table(str(path), header.columns, partial(_read_batches, path, header), first_row_number=first_row_number)


def _is_open_document(path: Path) -> bool:
    return path.suffix.lower() == ".ods"


def _load_sheets(path: Path, sheet_name: str | None) -> list[CalamineSheet]:
    """Load the worksheets that match `sheet_name`, or all of them if it is None."""
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = [entry.name for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=not _is_open_document(path))
                for name in names
                if sheet_name is None or contains_any_column([name], [sheet_name])
            ]
    except CalamineError as error:
        raise InvalidInputError(
            f"{path} is truncated, corrupt, password-protected or not a workbook: {error}"
        ) from None
    if not sheets:
        raise InvalidInputError(f"{path} has no sheet {sheet_name!r}, only {format_truncated_list(names)}")
    return sheets


def _read_header(sheet: CalamineSheet, expected_columns: Sequence[str]) -> _SheetHeader | None:
    if sheet.start is None:  # the sheet is empty
        return None
    rows = [[format_cell(cell).strip() for cell in row] for row in islice(sheet.iter_rows(), HEADER_SEARCH_ROWS)]
    row_index = find_header_index(rows, expected_columns)
    return None if row_index is None else _SheetHeader(sheet, row_index, rows[row_index])


def _iter_data_rows(path: Path, header: _SheetHeader, numeric_indices: Collection[int]) -> Iterator[Sequence[object]]:
    """Yield the rows below the header. The value of a merged cell is repeated in each row that it spans.

    Raises:
        InvalidInputError: A cell with a value is merged into a numeric column on its right.
    """
    sheet = header.sheet
    column_offset = sheet.start[1] if sheet.start else 0  # `iter_rows` omits the empty columns on the left
    merged_ranges = [] if _is_open_document(path) else sheet.merged_cell_ranges
    ranges_by_row = defaultdict(list)
    for (first_row, first_column), (last_row, last_column) in merged_ranges:
        if 0 <= first_column - column_offset < sheet.width:
            ranges_by_row[first_row].append((last_row, first_column - column_offset, last_column - column_offset))

    open_ranges = {}  # the last row index and the value, by column index
    for row_index, row in islice(enumerate(sheet.iter_rows(empty_as_none=True)), header.row_index + 1, None):
        for last_row, first_column, last_column in ranges_by_row.get(row_index, ()):
            open_ranges[first_column] = (last_row, row[first_column])
            if row[first_column] is not None and any(first_column < index <= last_column for index in numeric_indices):
                raise InvalidInputError(
                    f"{path}, row {row_index + 1}: the cell in {header.columns[first_column]!r} is merged across "
                    "several columns of numbers. Unmerge it, and fill in each column."
                )
        for column_index, (last_row, value) in open_ranges.items():
            if row_index <= last_row:
                row[column_index] = value
        yield row


def _read_batches(path: Path, header: _SheetHeader, options: ReadOptions) -> Iterator[list[pa.Array]]:
    rows = _iter_data_rows(path, header, options.numeric_indices)
    batch_rows = options.batch_cells // header.sheet.width + 1
    while batch := list(islice(rows, batch_rows)):
        columns = zip(*batch, strict=True)
        yield [_convert_to_arrow(cells, index in options.numeric_indices) for index, cells in enumerate(columns)]


def _convert_to_arrow(cells: Sequence[object], is_numeric: bool) -> pa.Array:
    if is_numeric:
        # A column with text or dates is returned as text, so that `parse_matrix` can report the invalid cell.
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
            return pa.array(cells, pa.float64())
    return pa.array(map(format_cell, cells), pa.string())
