"""Streaming readers for delimited text, workbooks, Parquet files and DataFrames."""

from conversion.tables.columns import contains_any_column, match_column_name, normalize_column_name
from conversion.tables.reader import TABLE_SUFFIXES, list_table_files, open_table, read_text_columns
from conversion.tables.table import RowBatch, Table

__all__ = [
    "TABLE_SUFFIXES",
    "RowBatch",
    "Table",
    "contains_any_column",
    "list_table_files",
    "match_column_name",
    "normalize_column_name",
    "open_table",
    "read_text_columns",
]
