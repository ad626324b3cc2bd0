"""Conversion of table cells to text and to numbers."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

MISSING_VALUE_TOKENS = (
    *("", "-", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "NULL", "null", "None", "<NA>"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),  # spreadsheet errors
    *("1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND"),  # NaN, as old Windows programs print it
)
_NUMBER_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_FRACTION_PATTERN = r"^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$"
_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # the mark in 1,234 or 1.234 may be a thousands separator
_SMALL_INTEGER_PATTERN = r"^[-+]?[1-9]\d{0,2}$"


class CellError(InvalidInputError):
    """A cell is not a number. The indices refer to the arrays that were passed to `parse_matrix`."""

    def __init__(self, message: str, row_index: int, column_index: int) -> None:
        super().__init__(message)
        self.row_index = row_index
        self.column_index = column_index


def format_cell(value: object) -> str:
    """Format a cell of a workbook or DataFrame as it would appear in a CSV file."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, set):
        value = list(value)
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def cast_to_text(cells: pa.Array) -> pa.Array:
    """Convert an array of any type to strings, with "" for null."""
    if pa.types.is_nested(cells.type) or pa.types.is_floating(cells.type):
        return pa.array(map(format_cell, cells.to_pylist()), pa.string())
    text = cells.cast(pa.string())
    return text.fill_null("") if text.null_count else text


def is_numeric_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def infer_decimal_mark(columns: Sequence[pa.Array], default_decimal: str | None) -> str | None:
    """Infer the decimal mark of text columns, by majority among the numbers that have no other interpretation.

    Args:
        columns: The cells, without padding.
        default_decimal: The mark that the file's delimiter suggests, which decides if every mark could be a thousands
            separator. None if the format implies a decimal point.

    Returns:
        "." or ",", or None if no cell has either.
    """
    cells = pa.chunked_array(columns, pa.string())
    fractions = cells.filter(pc.match_substring_regex(cells, _FRACTION_PATTERN))
    if not len(fractions):
        return None
    unambiguous = fractions.filter(pc.invert(pc.match_substring_regex(fractions, _AMBIGUOUS_PATTERN)))
    if len(unambiguous):
        comma_count = pc.sum(pc.match_substring(unambiguous, ",")).as_py()
        return "," if 2 * comma_count > len(unambiguous) else "."
    if default_decimal is None or _has_match(fractions, ","):
        return default_decimal or "."
    # 998 next to 1.002 suggests a thousands separator, and 998.000 does not.
    suggests_thousands = any(
        _has_match(column, _AMBIGUOUS_PATTERN) and _has_match(column, _SMALL_INTEGER_PATTERN) for column in columns
    )
    return "," if suggests_thousands else "."


def _has_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def parse_matrix(
    columns: Sequence[pa.Array], float_type: pa.DataType, decimal: str | None, default_decimal: str | None
) -> NDArray[np.floating]:
    """Convert `columns` to a column-major array of shape (rows, columns), with NaN for a missing value.

    Raises:
        CellError: A cell is neither a number nor a missing value.
    """
    text_columns = {
        index: pc.utf8_trim_whitespace(cast_to_text(column))
        for index, column in enumerate(columns)
        if not (is_numeric_type(column.type) or pa.types.is_boolean(column.type))
    }
    if text_columns and not decimal:
        decimal = infer_decimal_mark([text.unique() for text in text_columns.values()], default_decimal)

    float_columns = []
    for index, column in enumerate(columns):
        if index in text_columns:
            float_columns.append(_parse_numbers(text_columns[index], float_type, decimal or ".", index))
        elif column.type == float_type:
            float_columns.append(column)
        else:
            float_columns.append(column.cast(float_type, safe=False))
    batch = pa.record_batch(float_columns, names=[""] * len(float_columns))
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())  # Arrow is slow to transpose


def _parse_numbers(text: pa.Array, float_type: pa.DataType, decimal: str, column_index: int) -> pa.Array:
    """Parse strings to `float_type`. Each distinct string is parsed once."""
    encoded = text.dictionary_encode()
    values = pc.replace_substring(pc.utf8_lower(encoded.dictionary), "\N{MINUS SIGN}", "-")
    is_missing = pc.is_in(values, pa.array([token.lower() for token in MISSING_VALUE_TOKENS]))
    values = pc.if_else(pc.equal(values, "false"), "0", values)
    values = pc.if_else(pc.equal(values, "true"), "1", values)
    has_other_mark = pc.match_substring(values, "." if decimal == "," else ",")
    values = pc.replace_substring(values, ",", ".")
    is_number = pc.and_not(pc.match_substring_regex(values, _NUMBER_PATTERN), has_other_mark)
    is_valid = pc.or_(is_missing, is_number)
    if not pc.all(is_valid).as_py():
        row_index = pc.index(is_valid.take(encoded.indices), False).as_py()
        cell = text[row_index].as_py()
        message = f"{cell[:40]!r} is not a number"
        if not cell.strip("0123456789.,+- \N{NO-BREAK SPACE}") and not cell.isdigit():
            message += f" with the decimal mark {decimal!r} and no thousands separator"
            other_mark = "." if decimal == "," else ","
            if cell.count(other_mark) == 1 and decimal not in cell:
                message += f" (if it is a fraction, pass --decimal {other_mark})"
        raise CellError(message, row_index, column_index)
    return pc.if_else(is_missing, None, values).cast(float_type).take(encoded.indices)
