"""Selection of the reader for a table's format."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from conversion.files import is_lfs_pointer, list_visible_files, require_file
from conversion.tables.delimited import open_delimited
from conversion.tables.table import Table
from conversion.tables.typed import open_dataframe, open_parquet
from conversion.tables.workbook import open_workbook
from hub_datasets.errors import InvalidInputError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)  # fastest first


def open_table(
    source: object, expected_columns: Sequence[str] = (), *, sheet: str | None = None, encoding: str = "utf-8"
) -> Table:
    """Open a table and read its header.

    Args:
        source: A path, a DataFrame, or an object that converts to a DataFrame.
        expected_columns: Column names that identify the header row and the sheet, if any of them occurs.
        sheet: The sheet of a workbook. By default, the only sheet that contains a table.
        encoding: The encoding of delimited text.
    """
    if not isinstance(source, str | PathLike):
        return open_dataframe(source)
    path = Path(source)
    require_file(path)
    if is_lfs_pointer(path):
        raise InvalidInputError(f"{path} is a Git LFS pointer, not the data: run `git lfs pull`, or download the file")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return open_workbook(path, expected_columns, sheet)
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return open_parquet(path)
    return open_delimited(path, expected_columns, encoding)


def read_text_columns(
    source: object, expected_columns: Sequence[str] = (), *, sheet: str | None = None, encoding: str = "utf-8"
) -> tuple[Table, dict[str, list[str]], list[int]]:
    """Read a small table into memory. The arguments are those of `open_table`.

    Returns:
        The table, its named columns as unmodified text ("" for an empty cell), and each row's number in the file.
    """
    table = open_table(source, expected_columns, sheet=sheet, encoding=encoding)
    columns, row_numbers = table.read_text()
    return table, columns, row_numbers


def list_table_files(directory: Path) -> list[Path]:
    """List the visible table files under `directory`, recursively and in sorted order."""
    paths = list_visible_files(directory)
    return sorted(path for path in paths if path.name.lower().endswith(TABLE_SUFFIXES) and path.is_file())
