"""The interface of every table format: named columns, and batches of rows with their row numbers."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.messages import prefix_errors
from conversion.tables.cells import CellError, cast_to_text, infer_decimal_mark, parse_matrix
from conversion.tables.columns import HEADER_SEARCH_ROWS, MAX_COLUMNS, contains_any_column, match_column_name
from hub_datasets.errors import InvalidInputError

_FLOAT32 = pa.float32()
_HEAD_CELLS = 50_000
_DEFAULT_BATCH_CELLS = 1_300_000


@dataclass(frozen=True)
class ReadOptions:
    """The options that `Table.iter_batches` passes to a format's reader."""

    numeric_indices: Collection[int]  # the columns to parse as numbers, where possible
    decimal: str | None  # the decimal mark; None to infer it
    batch_cells: int  # the approximate number of cells in a batch
    float_type: pa.DataType  # of the numeric columns


@dataclass(frozen=True)
class Table:
    """A table whose header has been read.

    Attributes:
        name: The path or description that error messages show.
        columns: The stripped header, with "" for an unnamed column.
        read_batches: A function that yields each batch as one array for each column.
        first_row_number: The number of the first data row, as a spreadsheet shows it.
        default_decimal: The decimal mark of an ambiguous number such as 1,234, when no other cell determines it.
    """

    name: str
    columns: list[str]
    read_batches: Callable[[ReadOptions], Iterator[Sequence[pa.Array]]]
    first_row_number: int = 1
    default_decimal: str | None = None

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise InvalidInputError(f"{self.name} has {len(self.columns):,} columns, and the limit is {MAX_COLUMNS:,}")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InvalidInputError(f"{self.name}: two columns are named {name!r}")

    @classmethod
    def from_header(cls, name: str, columns: Iterable[str]) -> Self:
        """Create a table without rows, to look up the columns of a source whose cells are Python objects."""
        return cls(name, list(columns), lambda options: iter(()))

    @property
    def names(self) -> list[str]:
        """The names of the named columns."""
        return [name for name in self.columns if name]

    def require_column(self, name: str) -> str:
        """Return the table's spelling of `name`, or raise `InvalidInputError`."""
        with prefix_errors(self.name):
            return match_column_name(name, self.names)

    def find_column(self, *names: str) -> str | None:
        """Return the table's spelling of the first of `names` that it contains, or None."""
        for name in names:
            if contains_any_column(self.names, [name]):
                return self.require_column(name)
        return None

    def select_column(self, name: str | None, *default_names: str) -> str | None:
        """Return the column for a role: `name` if the user passed one, or else the first of `default_names`."""
        return self.require_column(name) if name else self.find_column(*default_names)

    def format_location(self, row_number: int) -> str:
        return f"{self.name}, row {row_number}"

    def read_text(self) -> tuple[dict[str, list[str]], list[int]]:
        """Read the named columns as unmodified text ("" for an empty cell), and each row's number in the file."""
        columns: dict[str, list[str]] = {name: [] for name in self.names}
        row_numbers: list[int] = []
        for batch in self.iter_batches():
            row_numbers.extend(batch.row_numbers.tolist())
            for name, cells in columns.items():
                cells.extend(batch.get_text(name).to_pylist())
        return columns, row_numbers

    def read_head(self) -> RowBatch | None:
        """Read the first rows, or return None if the table has none."""
        return next(self.iter_batches(batch_cells=_HEAD_CELLS), None)

    def iter_batches(
        self,
        numeric_columns: Collection[str] = (),
        decimal: str | None = None,
        batch_cells: int = _DEFAULT_BATCH_CELLS,
        float_type: pa.DataType = _FLOAT32,
    ) -> Iterator[RowBatch]:
        """Yield the non-empty rows in batches.

        Args:
            numeric_columns: The columns that will be passed to `RowBatch.to_matrix`, which are then parsed faster.
            decimal: The decimal mark. By default, it is inferred.
            batch_cells: The approximate number of cells in a batch.
            float_type: The type that numbers are parsed to.
        """
        column_indices = {name: index for index, name in enumerate(self.columns) if name}
        options = ReadOptions({column_indices[name] for name in numeric_columns}, decimal, batch_cells, float_type)
        next_row_number = self.first_row_number
        for columns in self.read_batches(options):
            row_numbers = np.arange(next_row_number, next_row_number + len(columns[0]))
            next_row_number += len(row_numbers)
            is_nonempty = find_nonempty_rows(columns)
            if not is_nonempty.all():
                columns = [column.filter(is_nonempty) for column in columns]
                row_numbers = row_numbers[is_nonempty]
            if len(row_numbers):
                cells = {name: columns[index] for name, index in column_indices.items()}
                yield RowBatch(table=self, cells=cells, row_numbers=row_numbers, options=options)


@dataclass(frozen=True)
class RowBatch:
    """Consecutive non-empty rows of a table."""

    table: Table
    cells: dict[str, pa.Array]  # by column name
    row_numbers: NDArray[np.int64]
    options: ReadOptions

    def __len__(self) -> int:
        return len(self.row_numbers)

    def format_location(self, index: int) -> str:
        """Format the file name and row number of the batch's row `index`."""
        return self.table.format_location(self.row_numbers[index])

    def get_text(self, column: str) -> pa.Array:
        return cast_to_text(self.cells[column])

    def infer_decimal_mark(self, columns: Sequence[str]) -> str:
        """Infer the decimal mark of `columns` from their first rows."""
        text_columns = [self.cells[name] for name in columns if pa.types.is_string(self.cells[name].type)]
        trimmed_columns = [pc.utf8_trim_whitespace(column[:HEADER_SEARCH_ROWS]) for column in text_columns]
        return infer_decimal_mark(trimmed_columns, self.table.default_decimal) or "."

    def to_matrix(self, columns: Sequence[str], error_suffix: str = "") -> NDArray[np.floating]:
        """Parse `columns` to an array of shape (rows, columns), with NaN for a missing value."""
        cells = [self.cells[name] for name in columns]
        try:
            return parse_matrix(cells, self.options.float_type, self.options.decimal, self.table.default_decimal)
        except CellError as error:
            location = f"{self.format_location(error.row_index)}, column {columns[error.column_index]!r}"
            raise InvalidInputError(f"{location}: {error}{error_suffix}") from None


def find_nonempty_rows(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
    """Return a mask of the rows that have a cell which is neither null nor blank."""
    is_nonempty = np.zeros(len(columns[0]), bool)
    for column in columns:
        if pa.types.is_string(column.type):
            is_nonempty |= pc.utf8_length(pc.utf8_trim_whitespace(cast_to_text(column))).to_numpy() > 0
        else:
            is_nonempty |= column.is_valid().to_numpy(zero_copy_only=False)
        if is_nonempty.all():
            break
    return is_nonempty
