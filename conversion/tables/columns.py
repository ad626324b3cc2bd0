"""Matching of column names, and detection of the header row."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from conversion.messages import format_truncated_list
from hub_datasets.errors import InvalidInputError
from hub_datasets.suggestions import find_closest_name

MAX_COLUMNS = 20_000
HEADER_SEARCH_ROWS = 100  # the header must be within this many rows from the top
_LETTER = re.compile(r"[^\W\d_]")
# Values that contain a letter but are not names: 1e-3, 2024-01-01T00:00 and NaN.
_VALUE_WITH_LETTER = re.compile(r"[-+]?\d[\d.,]*e[-+]?\d+|\d+[-/.]\d+[-/.]\d+[ T].*|nan", re.IGNORECASE)


@lru_cache(maxsize=2 * MAX_COLUMNS)
def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove its whitespace, dashes and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_column_name(name: str, candidates: Sequence[str], noun: str = "column") -> str:
    """Return the candidate that equals `name`, or else the only one that equals it after normalization.

    Raises:
        InvalidInputError: No candidate matches, or several do. The message calls a candidate a `noun`.
    """
    if name in candidates:
        return name
    normalized_name = normalize_column_name(name)
    matches = [candidate for candidate in candidates if normalize_column_name(candidate) == normalized_name]
    if len(matches) == 1:
        return matches[0]
    if not matches:
        closest_name = find_closest_name(name, candidates, normalize=normalize_column_name, min_similarity=0.5)
        matches = [closest_name] if closest_name else []
    if matches:
        raise InvalidInputError(f"no {noun} {name!r}; did you mean {' or '.join(map(repr, matches))}?")
    raise InvalidInputError(f"no {noun} {name!r} among {format_truncated_list(candidates)}")


def contains_any_column(columns: Iterable[str], names: Iterable[str]) -> bool:
    """Return whether any of `names` is in `columns`, after normalization."""
    return not set(map(normalize_column_name, names)).isdisjoint(map(normalize_column_name, columns))


def find_header_index(rows: Sequence[Sequence[str]], expected_columns: Sequence[str]) -> int | None:
    """Return the index of the first row with the largest number of names, or None if no row qualifies.

    A header has more than half as many non-empty cells as the widest row, which excludes titles. Rows that contain one
    of `expected_columns` take precedence.
    """
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    name_counts = [sum(map(_is_name, row)) for row in rows]
    max_cell_count = max(cell_counts, default=0)
    candidates = [index for index in range(len(rows)) if name_counts[index] and 2 * cell_counts[index] > max_cell_count]
    preferred = [index for index in candidates if contains_any_column(rows[index], expected_columns)]
    return max(preferred or candidates, key=name_counts.__getitem__, default=None)


def _is_name(cell: str) -> bool:
    return bool(_LETTER.search(cell)) and not _VALUE_WITH_LETTER.fullmatch(cell.strip())
