"""Normalization of the labels, ids, domains and groups that users pass with their samples."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from conversion.tables import Table
from conversion.tables.cells import format_cell
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import Note


def to_numpy(values: object) -> NDArray[np.generic]:
    """Convert an array-like, or a torch tensor on any device, to a NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    return np.asarray(values)


def normalize_label(label: str) -> str:
    """Undo what saving to a file changes in a label, id, domain or group: padding, Unicode form and "1.0" for "1"."""
    label = unicodedata.normalize("NFC", label.strip())
    integer_part = label.removesuffix(".0")
    return integer_part if _is_integer(integer_part) else label


def validate_per_sample_values(values: object, expected_count: int, parameter: str) -> list[str]:
    """Convert the argument `parameter` to `expected_count` normalized, non-empty strings, or None to an empty list."""
    if values is None:
        return []
    if isinstance(values, str) or not (isinstance(values, Sized) and isinstance(values, Iterable)):
        raise InvalidInputError(f"{parameter} must hold {expected_count:,} values, got one {type(values).__name__}")
    if len(values) != expected_count:
        raise InvalidInputError(f"{parameter} must hold {expected_count:,} values, got {len(values):,}")

    labels = []
    for index, element in enumerate(values.tolist() if hasattr(values, "tolist") else values):
        value = element.item() if hasattr(element, "item") else element
        label = normalize_label(value.decode() if isinstance(value, bytes) else format_cell(value))
        if label in ("", "<NA>") or value != value:  # NaN and NaT differ from themselves
            raise InvalidInputError(f"{parameter} has no value at position {index}")
        labels.append(label)
    return labels


def validate_required_column(table: Table, cells: Sequence[str], row_numbers: Sequence[int], column: str) -> list[str]:
    """Return the normalized `cells` of `column`, none of which may be empty."""
    labels = [normalize_label(cell) for cell in cells]
    if "" in labels:
        location = table.format_location(row_numbers[labels.index("")])
        raise InvalidInputError(f"{location}: {column!r} is empty")
    return labels


def encode_labels(
    labels: Iterable[str], class_names: Sequence[str] | None, notes: list[str]
) -> tuple[list[str], dict[str, int]]:
    """Map labels to class indices. Labels that differ only in case or a final period are one class.

    Args:
        labels: The label of each sample.
        class_names: The classes in order; a label is then a class name or index. If None, the classes are the distinct
            labels, sorted numerically if all are integers and otherwise alphabetically.
        notes: A list that receives a note for each merged spelling.

    Returns:
        The class names, and the class index of each distinct label.
    """
    label_counts = Counter(labels)
    if class_names is None:
        names = _infer_class_names(label_counts, notes)
        indices = {}
    else:
        names = [str(name) for name in class_names]
        indices = {str(index): index for index in range(len(names))}
    indices.update((_make_class_key(name), index) for index, name in enumerate(names))
    for label in label_counts:
        if _make_class_key(label) not in indices:
            raise InvalidInputError(f"the label {label!r} is not among the classes {', '.join(names)}")
    return names, {label: indices[_make_class_key(label)] for label in label_counts}


def _infer_class_names(label_counts: Counter[str], notes: list[str]) -> list[str]:
    """Return the most frequent spelling of each class, in sorted order. Lower case wins a tie."""
    names_by_key: dict[str, str] = {}
    for label in sorted(label_counts, key=lambda label: (-label_counts[label], label.swapcase())):
        class_name = names_by_key.setdefault(_make_class_key(label), label)
        if class_name != label:
            notes.append(Note("Two spellings of a label were read as one.", f"{label!r} as {class_name!r}"))
    keys = sorted(names_by_key, key=int) if all(map(_is_integer, names_by_key)) else sorted(names_by_key)
    return [names_by_key[key] for key in keys]


def _make_class_key(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()
