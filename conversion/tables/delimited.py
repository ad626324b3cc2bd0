"""Reader for delimited text, plain or compressed.

The file is split into blocks of complete rows, which Arrow parses on threads. A block that Arrow rejects or could
misread is parsed by the `csv` module, which can report the row and the cause of an error.
"""

import csv
import io
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from conversion.tables.cells import MISSING_VALUE_TOKENS, infer_decimal_mark
from conversion.tables.columns import HEADER_SEARCH_ROWS, contains_any_column, find_header_index
from conversion.tables.table import ReadOptions, Table
from hub_datasets.errors import InvalidInputError

_DELIMITERS = "\t;|,"  # the first wins a tie; the comma is last because it is the likeliest to be part of a cell
_HEAD_BYTES = 1 << 20
_MAX_HEAD_BYTES = 4 << 20  # a longer row is truncated while the format is inferred
_BUFFER_BYTES = 1 << 13
_TYPICAL_CELL_BYTES = 6
_ARROW_BLOCK_BYTES = 1 << 20  # Arrow scans a block once for each column, so it should fit in the CPU cache
_MAX_ROW_BYTES = 64 << 20
_MAX_BLANK_BYTES = 4 << 20  # of consecutive blank lines; more than a full spreadsheet of them
_DEFAULT_DECIMALS = {";": ",", "\t": ".", "|": ".", ",": None}  # by delimiter
_MAX_THREADS = 6
# Tokens that start like a number would slow down the parsing of every number. A block with one is read as text.
_ARROW_NULL_VALUES = [token for token in MISSING_VALUE_TOKENS if not token.startswith(("-", "1"))]
_FIELD_SIZE_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Head:
    """The first rows of a file, as parsed with one delimiter."""

    rows: list[list[str]]
    end_line_numbers: list[int]  # of each row; a quoted cell can span lines


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """The inferred format of a file."""

    path: Path
    encoding: str
    delimiter: str
    has_padding: bool  # whether a space follows each delimiter
    default_decimal: str | None
    data_offset: int  # of the first data row, in bytes of UTF-8
    first_row_number: int
    column_count: int
    first_rows: list[list[str]]  # of the data


def open_delimited(path: Path, expected_columns: Sequence[str], encoding: str) -> Table:
    """Infer the delimiter and the header row of a file."""
    first_block = next(_iter_blocks(path, encoding, _HEAD_BYTES), b"")
    if not _decode_block(first_block, path).removeprefix("\ufeff"):
        raise InvalidInputError(f"{path} is empty")

    heads = {delimiter: _parse_head(first_block, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(delimiter, heads[delimiter], expected_columns))
    head = heads[delimiter]
    header_index = find_header_index(head.rows, expected_columns)
    if header_index is None:
        raise InvalidInputError(f"{path} has no row of column names in its first {HEADER_SEARCH_ROWS} rows")

    header = head.rows[header_index]
    has_padding = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    if has_padding:
        head = _parse_head(first_block, delimiter, has_padding=True)
        header = head.rows[header_index]
    lines_before_data = first_block[:_MAX_HEAD_BYTES].splitlines(keepends=True)[: head.end_line_numbers[header_index]]
    layout = _Layout(
        path=path,
        encoding=encoding,
        delimiter=delimiter,
        has_padding=has_padding,
        default_decimal=_DEFAULT_DECIMALS[delimiter],
        data_offset=sum(map(len, lines_before_data)),
        first_row_number=header_index + 2,
        column_count=len(header),
        first_rows=head.rows[header_index + 1 :],
    )
    return Table(
        name=str(path),
        columns=[name.strip() for name in header],
        read_batches=partial(_read_batches, layout),
        first_row_number=layout.first_row_number,
        default_decimal=layout.default_decimal,
    )


def _score_delimiter(delimiter: str, head: _Head, expected_columns: Sequence[str]) -> tuple[bool, int]:
    """Return whether the header has an expected column, and the number of rows that are as wide as the header."""
    header_index = find_header_index(head.rows, expected_columns)
    if header_index is None or len(head.rows[header_index]) == 1:
        return False, 0 if delimiter == "," else -1  # a file with one column is read as CSV
    header = head.rows[header_index]
    complete_row_count = sum(len(row) >= len(header) for row in head.rows[header_index:])
    return contains_any_column(header, expected_columns), complete_row_count


@contextmanager
def _allow_large_fields() -> Iterator[None]:
    """Raise the process-wide `csv.field_size_limit` temporarily."""
    with _FIELD_SIZE_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(_MAX_ROW_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _parse_head(block: bytes, delimiter: str, *, has_padding: bool = False) -> _Head:
    lines = io.TextIOWrapper(io.BytesIO(block[:_MAX_HEAD_BYTES]), "utf-8-sig", errors="ignore", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=has_padding)
    head = _Head(rows=[], end_line_numbers=[])
    with _allow_large_fields():
        for row in islice(reader, HEADER_SEARCH_ROWS):
            head.rows.append(row)
            head.end_line_numbers.append(reader.line_num)
    return head


def _decode_block(block: bytes, path: Path) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text: save it as CSV UTF-8, or pass its --encoding") from None


def _count_byte(block: bytes, byte: bytes) -> int:
    """Compute `block.count(byte)`, which is several times slower for large blocks."""
    if byte not in block:
        return 0
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte)))


def _iter_blocks(path: Path, encoding: str, block_bytes: int, offset: int = 0) -> Iterator[bytes]:
    """Yield the file from `offset` as UTF-8 blocks, each extended to the next line ending outside quotes."""
    compression = "gzip" if path.suffix.lower() == ".gz" else "detect"
    try:
        stream = pa.transcoding_input_stream(pa.input_stream(path, compression), encoding, "utf-8")
        with io.BufferedReader(stream, _BUFFER_BYTES) as file:
            file.read(offset)
            blank_bytes = 0
            while block := file.read(block_bytes):
                blank_bytes = blank_bytes + len(block) if _is_blank(block) else 0
                if blank_bytes > _MAX_BLANK_BYTES:
                    raise InvalidInputError(f"{path} has more than {_MAX_BLANK_BYTES >> 20} MB of blank lines in a row")
                yield _complete_last_row(block, file, path)
    except (UnicodeError, LookupError) as error:
        raise InvalidInputError(f"{path} cannot be read as {encoding}: {error}") from None
    except OSError as error:
        raise OSError(f"{path} is truncated or corrupt: {error}") from None


def _is_blank(block: bytes) -> bool:
    return block.isspace() and b"\t" not in block


def _complete_last_row(block: bytes, file: io.BufferedReader, path: Path) -> bytes:
    """Extend `block` to the next line ending outside quotes. An unclosed quote is left for the parser to report."""
    parts = [block]
    quote_count = _count_byte(block, b'"')
    extension_bytes = 0
    while line := file.readline(_MAX_ROW_BYTES):
        if len(line) == _MAX_ROW_BYTES:
            raise InvalidInputError(f"{path} has more than {_MAX_ROW_BYTES >> 20} MB without a line feed")
        parts.append(line)
        quote_count += line.count(b'"')
        extension_bytes += len(line)
        if quote_count % 2 == 0 or extension_bytes > _MAX_ROW_BYTES:
            break
        # Skip the buffers without a quote, because reading them line by line is slow.
        while extension_bytes <= _MAX_ROW_BYTES and (buffered := file.peek()) and b'"' not in buffered:
            parts.append(file.read(len(buffered)))
            extension_bytes += len(buffered)
    return b"".join(parts)


def _read_batches(layout: _Layout, options: ReadOptions) -> Iterator[Sequence[pa.Array]]:
    row_number = layout.first_row_number
    for block, arrow_result in _submit_blocks(layout, options):
        columns = arrow_result.result() or _parse_with_csv_module(block, layout, row_number)
        row_number += len(columns[0])
        yield columns


def _submit_blocks(layout: _Layout, options: ReadOptions) -> Iterator[tuple[bytes, Future[list[pa.Array] | None]]]:
    """Yield each block with the future of `_parse_with_arrow`, while the next blocks are parsed on threads."""
    first_cells = [
        pa.array([row[index].strip() for row in layout.first_rows if index < len(row)], pa.string())
        for index in options.numeric_indices
    ]
    decimal = options.decimal or infer_decimal_mark(first_cells, layout.default_decimal)
    if decimal is None and layout.default_decimal:
        # The first rows have integers only. A block with a mark is read as text, because it may separate thousands.
        options = replace(options, float_type=pa.int64())
    options = replace(options, decimal=decimal or ".")
    block_bytes = options.batch_cells * _TYPICAL_CELL_BYTES
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
    prefetch_count = thread_count + 2  # so that no thread is idle while the caller processes a batch
    pending: deque[tuple[bytes, Future[list[pa.Array] | None]]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for block in _iter_blocks(layout.path, layout.encoding, block_bytes, layout.data_offset):
            pending.append((block, executor.submit(_parse_with_arrow, block, layout, options)))
            if len(pending) > prefetch_count:
                yield pending.popleft()
        while pending:
            yield pending.popleft()


def _parse_with_arrow(block: bytes, layout: _Layout, options: ReadOptions) -> list[pa.Array] | None:
    """Parse `block`, or return None if Arrow could misread it. If any number is invalid, all columns are text."""
    if _is_blank(block):
        return [pa.nulls(len(block.splitlines()), pa.string())] * layout.column_count
    numeric_indices = options.numeric_indices
    has_quotes = b'"' in block
    if has_quotes and layout.has_padding:
        return None
    # Some programs end each row, except the header, with a delimiter.
    field_count = max([layout.column_count, *map(len, layout.first_rows[:1])])
    column_types = {
        str(index): options.float_type if index in numeric_indices else pa.string() for index in range(field_count)
    }
    read_options = pyarrow.csv.ReadOptions(
        column_names=list(column_types), use_threads=False, block_size=_ARROW_BLOCK_BYTES
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter,
        quote_char='"' if has_quotes else False,
        newlines_in_values=has_quotes,
        ignore_empty_lines=False,
    )
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=column_types, null_values=_ARROW_NULL_VALUES, decimal_point=options.decimal
    )
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(block), read_options, parse_options, convert_options)
    except pa.ArrowInvalid:
        return _parse_with_arrow(block, layout, replace(options, numeric_indices=())) if numeric_indices else None

    # Arrow reads the rows after an unclosed quote as one cell, so multiline cells are left to the strict parser.
    if has_quotes and table.num_rows != _count_byte(block, b"\n") + (not block.endswith(b"\n")):
        return None
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    if any(pc.max(pc.binary_length(column)).as_py() for column in columns[layout.column_count :]):
        return None  # a row has more values than the header
    return [
        pc.utf8_ltrim(column, " ") if layout.has_padding and index not in numeric_indices else column
        for index, column in enumerate(columns[: layout.column_count])
    ]


def _parse_with_csv_module(block: bytes, layout: _Layout, first_row_number: int) -> list[pa.Array]:
    """Parse `block` to text columns, or raise `InvalidInputError` with the number of the invalid row."""
    lines = io.StringIO(_decode_block(block, layout.path), newline="")
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.has_padding, strict=True)
    column_count = layout.column_count
    rows: list[list[str]] = []

    def make_row_error(cause: str) -> InvalidInputError:
        return InvalidInputError(f"{layout.path}, row {first_row_number + len(rows)}: {cause}")

    try:
        with _allow_large_fields():
            for row in reader:
                if not "".join(row).strip():
                    row = [""] * column_count
                elif len(row) < column_count or "".join(row[column_count:]).strip():
                    cause = f"the header has {column_count} cells, and this row has {len(row)}"
                    is_unterminated = not lines.read(1) and not block.endswith((b"\n", b"\r"))
                    if len(row) < column_count and is_unterminated:
                        cause = f"the file is truncated: {cause}"
                    raise make_row_error(cause)
                rows.append(row[:column_count])
    except csv.Error as error:
        raise make_row_error(f"a quote is not closed where its cell ends ({error})") from None
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
