"""Reading of the tables in one pass. The sensor values go to a temporary file, and the rest stays in memory."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conversion.add.file_names import infer_file_splits, make_file_names
from conversion.add.series.columns import TIME_NAMES, ColumnRoles, contains_numbers, infer_roles, name_unnamed_columns
from conversion.add.series.labels import LabelDecoder
from conversion.add.series.options import FROM_FILE, ColumnOptions, SeriesOptions
from conversion.messages import format_truncated_list, prefix_errors
from conversion.tables import RowBatch, contains_any_column, match_column_name, open_table
from conversion.tables.table import find_nonempty_rows
from conversion.tables.times import ParsedTimes, parse_times
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import Note
from hub_datasets.storage.split_names import parse_split_name

_INVALID_CELL_REMEDY = ". Correct it, or leave the column out with --ignore."


class SeriesKey(NamedTuple):
    """What identifies a series: rows that follow each other in time. A field is "" if the data has none."""

    domain: str = ""
    group: str = ""
    split: str = ""


@dataclass(frozen=True, kw_only=True)
class TableRows:
    """What is retained of one table."""

    name: str
    columns: list[str]
    roles: ColumnRoles
    row_numbers: NDArray[np.int64]
    times: ParsedTimes
    decimal: str


@dataclass(frozen=True, kw_only=True)
class SeriesData:
    """The rows of all tables, in the order of the source.

    Attributes:
        x_path: The file of the sensor values, in row-major order.
        dtype: The type of those values.
        tables: The tables.
        keys: The key of each series, sorted.
        series_indices: Each row's index into `keys`.
        labels: 0 or 1, and -1 in a table without the label column. None if no table has one.
        label_coding: The label of each value of that column.
        excluded_columns: The reason why each column without a role is not a sensor.
        missing_count: The number of missing or infinite values.
    """

    x_path: Path
    dtype: type[np.floating]
    tables: list[TableRows]
    keys: list[SeriesKey]
    series_indices: NDArray[np.int32]
    labels: NDArray[np.int8] | None
    label_coding: dict[str, int]
    excluded_columns: dict[str, str]
    missing_count: int

    @property
    def sensors(self) -> list[str]:
        return self.tables[0].roles.sensors

    @property
    def label_column(self) -> str | None:
        return next((table.roles.label for table in self.tables if table.roles.label), None)

    def format_location(self, row_index: int) -> str:
        for table in self.tables:
            if row_index < len(table.row_numbers):
                return f"{table.name}, row {table.row_numbers[row_index]}"
            row_index -= len(table.row_numbers)
        raise IndexError(row_index)

    def read_x(self, rows: NDArray[np.intp]) -> NDArray[np.floating]:
        """Read the sensor values of `rows`."""
        if (np.diff(rows) != 1).any():
            return np.asarray(self._mapped_x[rows])
        # A separate mapping releases its memory as soon as these rows are written.
        offset = int(rows[0]) * len(self.sensors) * np.dtype(self.dtype).itemsize
        return np.memmap(self.x_path, self.dtype, "r", offset, (len(rows), len(self.sensors)))

    @cached_property
    def _mapped_x(self) -> NDArray[np.floating]:
        return np.memmap(self.x_path, self.dtype, "r", shape=(len(self.series_indices), len(self.sensors)))

    def make_notes(self, options: ColumnOptions) -> list[str]:
        notes: list[str] = []
        if self.label_column and not options.label:
            notes.append(Note("The label column was detected by its name.", repr(self.label_column)))
        unlabeled_tables = [table.name for table in self.tables if not table.roles.label]
        if self.label_column and unlabeled_tables:
            message = "Some tables have no label column, so their rows are normal outside events."
            notes.append(Note(message, format_truncated_list(unlabeled_tables, limit=20)))
        if self.excluded_columns:
            names = (f"{name!r} ({reason})" for name, reason in self.excluded_columns.items())
            notes.append(Note("Some columns are not sensors, and are left out.", format_truncated_list(names, 50)))
        if self.missing_count:
            notes.append(f"{self.missing_count:,} values are missing or infinite.")
        return notes


def read_sources(
    sources: Sequence[object], options: SeriesOptions, x_path: Path, dtype: type[np.floating]
) -> SeriesData:
    """Read paths and DataFrames, and write their sensor values to `x_path`."""
    with x_path.open("wb") as x_file:
        reader = _RowReader(options, x_file, dtype)
        for source, file_key in zip(sources, _make_file_keys(sources, options.columns), strict=True):
            reader.read_table(source, file_key)
    _validate_named_columns(reader.tables, options.columns)
    _validate_label_columns(reader.tables, options.columns)
    reader.label_decoder.require_positive_values()

    keys = sorted(reader.key_indices)
    ranks = np.argsort([reader.key_indices[key] for key in keys]).astype(np.int32)
    return SeriesData(
        x_path=x_path,
        dtype=dtype,
        tables=reader.tables,
        keys=keys,
        series_indices=ranks[np.concatenate(reader.series_indices)],
        labels=np.concatenate(reader.labels) if reader.label_decoder.coding else None,
        label_coding=reader.label_decoder.coding,
        excluded_columns=reader.excluded_columns,
        missing_count=reader.missing_count,
    )


def _make_file_keys(sources: Sequence[object], options: ColumnOptions) -> list[SeriesKey]:
    """Return the domain, group and split that each source's path determines."""
    paths = [source for source in sources if isinstance(source, Path)]
    if len(paths) < len(sources):
        return [SeriesKey()] * len(sources)
    blanks = [""] * len(paths)
    splits = None
    if options.split in (None, FROM_FILE):
        splits = infer_file_splits(paths, is_required=options.split == FROM_FILE)
    domains = make_file_names(paths, remove_splits=bool(splits)) if options.domain == FROM_FILE else blanks
    groups = make_file_names(paths) if options.group == FROM_FILE else blanks
    return list(map(SeriesKey, domains, groups, splits or blanks, strict=True))


class _RowReader:
    """Accumulates the rows of several tables, one batch at a time."""

    def __init__(self, options: SeriesOptions, x_file: BinaryIO, dtype: type[np.floating]) -> None:
        self.tables: list[TableRows] = []
        self.key_indices: dict[SeriesKey, int] = {}
        self.series_indices: list[NDArray[np.int32]] = []
        self.labels: list[NDArray[np.int8]] = []
        self.label_decoder = LabelDecoder(options.cells.positive_labels)
        self.excluded_columns: dict[str, str] = {}
        self.missing_count = 0
        self._options = options
        self._x_file = x_file
        self._float_type = pa.from_numpy_dtype(dtype)

    def read_table(self, source: object, file_key: SeriesKey) -> None:
        head, roles = self._open_table(source)
        table = head.table
        self.excluded_columns |= dict.fromkeys(roles.text, "text") | dict.fromkeys(roles.counters, "a counter")
        time_batches = []
        row_number_batches = []
        for batch in table.iter_batches(roles.sensors, self._options.cells.decimal, float_type=self._float_type):
            self._read_batch(batch, roles, file_key)
            time_batches.append([batch.cells[name] for name in roles.time])
            row_number_batches.append(batch.row_numbers)

        row_numbers = np.concatenate(row_number_batches)
        time_columns = [pa.concat_arrays(cells) for cells in zip(*time_batches, strict=True)]
        times = parse_times(
            time_columns, lambda index: table.format_location(row_numbers[index]), self._options.times.time_format
        )
        rows = TableRows(
            name=table.name,
            columns=table.names,
            roles=roles,
            row_numbers=row_numbers,
            times=times,
            decimal=self._options.cells.decimal or head.infer_decimal_mark(roles.sensors),
        )
        self.tables.append(rows)

    def _open_table(self, source: object) -> tuple[RowBatch, ColumnRoles]:
        columns = self._options.columns
        cells = self._options.cells
        table = open_table(source, columns.time or TIME_NAMES, sheet=cells.sheet, encoding=cells.encoding)
        if FROM_FILE in (columns.domain, columns.group, columns.split) and not isinstance(source, Path):
            table.require_column(FROM_FILE)  # a DataFrame has no file name
        table, unnamed_columns = name_unnamed_columns(table)
        head = table.read_head()
        if head is None:
            raise InvalidInputError(f"{table.name} has no rows below its header")
        return head, infer_roles(head, unnamed_columns, columns, self.tables[0].roles if self.tables else None)

    def _read_batch(self, batch: RowBatch, roles: ColumnRoles, file_key: SeriesKey) -> None:
        x = batch.to_matrix(roles.sensors, _INVALID_CELL_REMEDY)
        self._x_file.write(np.ascontiguousarray(x).data)
        self.missing_count += x.size - int(np.count_nonzero(np.isfinite(x)))
        self.series_indices.append(self._index_series(batch, roles, file_key))
        if roles.label:
            self.labels.append(self.label_decoder.decode(batch, roles.label))
        else:
            self.labels.append(np.full(len(batch), -1, np.int8))
        for name in roles.unnamed:
            if find_nonempty_rows([batch.cells[name]]).any():
                self.excluded_columns[name] = "no name"
        for name in roles.text:
            if contains_numbers(batch.get_text(name)):
                raise InvalidInputError(
                    f"{batch.table.name}, column {name!r}: it begins with text, but holds numbers too"
                    + _INVALID_CELL_REMEDY
                )

    def _index_series(self, batch: RowBatch, roles: ColumnRoles, file_key: SeriesKey) -> NDArray[np.int32]:
        """Return each row's value in `key_indices`, to which new keys are added."""
        domains, domain_codes = _encode_key_column(batch, roles.domain, file_key.domain)
        groups, group_codes = _encode_key_column(batch, roles.group, file_key.group)
        splits, split_codes = _encode_key_column(batch, roles.split, file_key.split)
        if roles.split:
            splits = _parse_splits(batch, splits, split_codes)

        shape = (len(domains), len(groups), len(splits))
        row_codes = np.ravel_multi_index((domain_codes, group_codes, split_codes), shape)
        distinct_codes, inverse = np.unique(row_codes, return_inverse=True)
        series_indices = []
        for domain_code, group_code, split_code in np.transpose(np.unravel_index(distinct_codes, shape)).tolist():
            key = SeriesKey(domains[domain_code], groups[group_code], splits[split_code])
            series_indices.append(self.key_indices.setdefault(key, len(self.key_indices)))
        return np.array(series_indices, np.int32)[inverse]


def _encode_key_column(batch: RowBatch, column: str | None, default: str) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct values of `column`, and each row's index into them."""
    if column is None:
        return [default], np.zeros(len(batch), np.int32)
    encoded = pc.utf8_trim_whitespace(batch.get_text(column)).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    codes = np.asarray(encoded.indices)
    if "" in values:
        location = batch.format_location(int(np.argmax(codes == values.index(""))))
        raise InvalidInputError(f"{location}: {column!r} is empty")
    return values, codes


def _parse_splits(batch: RowBatch, values: Sequence[str], codes: NDArray[np.int32]) -> list[str]:
    splits: list[str] = []
    for code, value in enumerate(values):
        split = parse_split_name(value)
        if split is None:
            raise InvalidInputError(
                f"{batch.format_location(int(np.argmax(codes == code)))}: the split must be train, validation or "
                f"test, got {value!r}. Correct it, or pass --split none to have the splits assigned."
            )
        splits.append(split)
    return splits


def _validate_named_columns(tables: Sequence[TableRows], options: ColumnOptions) -> None:
    """Validate that each column which a table may lack is in at least one table."""
    columns = list(dict.fromkeys(name for table in tables for name in table.columns))
    for name in filter(None, (options.label, *options.ignore)):
        if not contains_any_column(columns, [name]):
            with prefix_errors(tables[0].name):
                match_column_name(name, columns)


def _validate_label_columns(tables: Sequence[TableRows], options: ColumnOptions) -> None:
    """Validate that a table without the label column can be read as normal."""
    labeled_tables = [table for table in tables if table.roles.label]
    if not labeled_tables:
        return
    roles = labeled_tables[0].roles
    for table in tables:
        if table.roles.label:
            continue
        message = f"{table.name} has no column {roles.label!r}, unlike {labeled_tables[0].name}."
        other_columns = [name for name in table.roles.text if not contains_any_column(roles.text, [name])]
        if other_columns:
            raise InvalidInputError(
                f"{message} If {other_columns[0]!r} holds its labels, rename it. Otherwise leave it out with --ignore."
            )
        if not options.label:
            raise InvalidInputError(f"{message} If its rows are normal, pass --label {shlex.quote(str(roles.label))}")
