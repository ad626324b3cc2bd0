"""Readers for tables with typed columns: Parquet files and DataFrames."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from conversion.tables.cells import format_cell
from conversion.tables.table import ReadOptions, Table
from hub_datasets.errors import InvalidInputError

_PANDAS_INDEX_NAME = re.compile(r"__index_level_\d+__")  # the column in which pandas saves an unnamed index
_PARQUET_BUFFER_BYTES = 1 << 18


def open_parquet(path: Path) -> Table:
    with _wrap_parquet_errors(path):
        schema = pq.read_schema(path)
    columns = [_get_column_name(field) for field in schema]
    return Table(str(path), columns, partial(_read_parquet_batches, path, len(columns)))


def _get_column_name(field: pa.Field) -> str:
    if _PANDAS_INDEX_NAME.fullmatch(field.name):
        return "timestamp" if pa.types.is_temporal(field.type) else ""
    return str(field.name).strip()


def _read_parquet_batches(path: Path, column_count: int, options: ReadOptions) -> Iterator[Sequence[pa.Array]]:
    with _wrap_parquet_errors(path), pq.ParquetFile(path, pre_buffer=False, buffer_size=_PARQUET_BUFFER_BYTES) as file:
        for batch in file.iter_batches(options.batch_cells // column_count + 1):
            yield batch.columns


@contextmanager
def _wrap_parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise InvalidInputError(f"{path} is truncated, corrupt or not a Parquet file: {error}") from None


def open_dataframe(source: object) -> Table:
    """Open a DataFrame, or an object that converts to one.

    Rows are numbered from 0. A named index or a `DatetimeIndex` becomes a column.
    """
    try:
        frame = source.to_pandas() if hasattr(source, "to_pandas") else pd.DataFrame(source)
    except ValueError as error:
        raise InvalidInputError(f"expected a path or a DataFrame, got {type(source).__name__}: {error}") from None
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("timestamp")
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    if frame.columns.empty:
        raise InvalidInputError("the DataFrame has no columns")
    columns = [str(name).strip() for name in frame.columns]
    return Table("the DataFrame", columns, partial(_read_dataframe_batches, frame), first_row_number=0)


def _read_dataframe_batches(frame: pd.DataFrame, options: ReadOptions) -> Iterator[Sequence[pa.Array]]:
    batch_rows = options.batch_cells // frame.shape[1] + 1
    for start in range(0, len(frame), batch_rows):
        yield [_convert_to_arrow(values) for _, values in frame.iloc[start : start + batch_rows].items()]


def _convert_to_arrow(values: pd.Series) -> pa.Array:
    if values.dtype == object:  # Arrow would reject mixed types, or cast them to the type of the first value
        return pa.array(map(format_cell, values.where(values.notna(), None)), pa.string())
    column = pa.array(values)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
