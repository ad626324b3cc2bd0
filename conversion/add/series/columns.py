"""Inference of the role of each column of a table of readings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from conversion.add.series.options import FROM_FILE, NO_COLUMN, ColumnOptions
from conversion.messages import format_truncated_list
from conversion.tables import RowBatch, Table, contains_any_column, match_column_name, normalize_column_name
from conversion.tables.cells import MISSING_VALUE_TOKENS, cast_to_text, is_numeric_type
from conversion.tables.times import is_date
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name

TIME_NAMES = ("timestamp", "datetime", "time", "date", "ts", "epoch")
_SPLIT_NAMES = ("split", "set", "subset", "partition")
_LABEL_NAMES = ("label", "labels", "attack", "anomaly", "is_anomaly", "is_attack", "normal/attack")
_COUNTER_NAMES = ("row", "row id", "row number", "index", "idx", "id", "no", "no.", "nr", "nr.", "#", *TIME_NAMES)
_UNNAMED_COLUMN = re.compile(r"|Unnamed: \d+")  # pandas converts the first to the second
_NUMBER_PREFIX_PATTERN = r"(?i)^\s*(\W*\d|(true|false|[-+]?inf(inity)?)\s*$)"


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The columns of one table by role, in that table's spelling."""

    time: list[str]
    label: str | None
    domain: str | None  # None if there is none, or it is the file's name; likewise `group` and `split`
    group: str | None
    split: str | None
    sensors: list[str]
    unnamed: list[str]
    text: list[str]
    counters: list[str]  # row numbers, or a second copy of the time


def name_unnamed_columns(table: Table) -> tuple[Table, list[str]]:
    """Return the table with a name for every column, and the generated names."""
    names = [
        f"column {number}" if _UNNAMED_COLUMN.fullmatch(name) else name for number, name in enumerate(table.columns, 1)
    ]
    return replace(table, columns=names), [name for name in names if name not in table.columns]


def infer_roles(
    head: RowBatch, unnamed_columns: Sequence[str], options: ColumnOptions, first_roles: ColumnRoles | None
) -> ColumnRoles:
    """Infer the roles that `options` does not set.

    Args:
        head: The first rows of the table.
        unnamed_columns: The names that `name_unnamed_columns` generated.
        options: The columns that the user named.
        first_roles: The roles in the first table, whose sensors every other table must have. None for that table.
    """
    table = head.table
    time = _find_time_columns(head, options.time)
    domain = _find_key_column(table, options.domain)
    group = _find_key_column(table, options.group)
    named_sensors = [table.require_column(name) for name in options.sensors]
    ignored = [table.find_column(name) for name in options.ignore]
    assigned = {*time, domain, group, *named_sensors, *ignored}
    unassigned = [name for name in table.names if name not in assigned]

    split = _find_key_column(table, options.split) if options.split else _infer_split_column(head, unassigned)
    label = _find_label_column(table, options.label, unassigned)
    remaining = [name for name in unassigned if name not in (label, split) and name not in unnamed_columns]
    text = [name for name in remaining if _is_text(head.cells[name]) or (first_roles and name in first_roles.text)]
    if first_roles:
        counters = [name for name in remaining if contains_any_column(first_roles.counters, [name])]
    else:
        counters = [name for name in remaining if _is_counter(head, name)]

    sensor_set = {*remaining, *named_sensors}.difference(text, counters)
    sensors = [name for name in table.names if name in sensor_set]
    if not sensors:
        raise InvalidInputError(
            f"{table.name} has no column of numbers to use as a sensor among {format_truncated_list(table.names)}"
        )
    return ColumnRoles(
        time=time,
        label=label,
        domain=domain,
        group=group,
        split=split,
        sensors=_match_sensors(table, sensors, first_roles.sensors) if first_roles else sensors,
        unnamed=[name for name in unnamed_columns if name in unassigned],
        text=text,
        counters=counters,
    )


def contains_numbers(cells: pa.Array) -> bool:
    """Return whether any cell is, or starts like, a number."""
    if pa.types.is_string(cells.type):
        return bool(pc.any(pc.match_substring_regex(cells, _NUMBER_PREFIX_PATTERN)).as_py())
    return bool(is_numeric_type(cells.type) or pa.types.is_boolean(cells.type) or pa.types.is_temporal(cells.type))


def _is_text(cells: pa.Array) -> bool:
    """Return whether the cells contain words, and nothing that starts like a number."""
    if pa.types.is_null(cells.type) or pa.types.is_nested(cells.type):
        return False
    if pa.types.is_dictionary(cells.type):
        return _is_text(cells.dictionary_decode())
    if contains_numbers(cells[:1]):  # the usual case, without a pass over the column
        return False
    values = cells.cast(pa.string()).unique().drop_null()
    missing_tokens = pa.array([token.lower() for token in MISSING_VALUE_TOKENS])
    is_missing = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(values)), missing_tokens)
    return not contains_numbers(values) and not pc.all(is_missing, min_count=0).as_py()


def _is_counter(head: RowBatch, name: str) -> bool:
    """Return whether a column has a counter's name and distinct integers. The name is not enough: NO is a gas."""
    if not contains_any_column([name], _COUNTER_NAMES):
        return False
    cells = pc.utf8_trim_whitespace(head.get_text(name))
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py()) and len(cells.unique()) == len(cells)


def _find_time_columns(head: RowBatch, names: Sequence[str]) -> list[str]:
    table = head.table
    if names:
        return [table.require_column(name) for name in names]
    date_column = table.find_column("date")
    clock_column = table.find_column("time", "hour")
    if date_column and clock_column and not table.find_column("timestamp", "datetime"):
        # An hour next to complete times is a feature.
        has_clock = ":" in str(head.cells[date_column][0])
        if not has_clock or table.find_column("time"):
            return [date_column, clock_column]
    time_column = table.find_column(*TIME_NAMES)
    if time_column:
        return [time_column]
    first_column = table.names[0]
    if is_date(cast_to_text(head.cells[first_column][:1])[0].as_py()):
        return [first_column]
    raise InvalidInputError(
        f"{table.name}: name the time column with --time. The columns are {format_truncated_list(table.names)}."
    )


def _find_key_column(table: Table, name: str | None) -> str | None:
    """Return the column of the domain, group or split. A column named "file" or "none" overrides that keyword."""
    if name in (FROM_FILE, NO_COLUMN):
        return table.find_column(name)
    return table.require_column(name) if name else None


def _infer_split_column(head: RowBatch, candidates: Sequence[str]) -> str | None:
    for name in candidates:
        if contains_any_column([name], _SPLIT_NAMES):
            values = head.get_text(name).unique().to_pylist()
            if any(map(parse_split_name, values)):
                return name
    return None


def _find_label_column(table: Table, name: str | None, candidates: Sequence[str]) -> str | None:
    """Return the label column, or None if the table has none. No other column may have a label column's name."""
    label_columns = [candidate for candidate in candidates if contains_any_column([candidate], _LABEL_NAMES)]
    label = table.find_column(name) if name else next(iter(label_columns), None)
    if name and not label and label_columns:
        table.require_column(name)
    for column in label_columns:
        if column != label:
            raise InvalidInputError(
                f"{table.name}: {column!r} has the name of a label column. Leave it out with --ignore, "
                "or use it with --sensor."
            )
    return label


def _match_sensors(table: Table, sensors: Sequence[str], expected_sensors: Sequence[str]) -> list[str]:
    """Return this table's spelling of each of `expected_sensors`."""
    mismatches = set(map(normalize_column_name, sensors)) ^ set(map(normalize_column_name, expected_sensors))
    if mismatches:
        names = [name for name in (*expected_sensors, *sensors) if normalize_column_name(name) in mismatches]
        raise InvalidInputError(
            f"{table.name} has other sensors than the first table: only one of them has "
            f"{format_truncated_list(names)}. Leave those out with --ignore."
        )
    return [match_column_name(name, sensors) for name in expected_sensors]
