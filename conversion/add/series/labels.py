"""Decoding of a label column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from conversion.formats.events import encode_label_cells, normalize_label_value
from conversion.messages import format_truncated_list
from conversion.tables import RowBatch
from hub_datasets.errors import InvalidInputError

_DEFAULT_CODING = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "normal": 0, "attack": 1, "anomaly": 1}


class LabelDecoder:
    """Converts label cells to 0 and 1, one batch at a time.

    Attributes:
        coding: The label of each normalized value that has occurred.
    """

    def __init__(self, positive_labels: Sequence[str]) -> None:
        self.coding: dict[str, int] = {}
        self._positive_values = list(map(normalize_label_value, positive_labels))

    def decode(self, batch: RowBatch, column: str) -> NDArray[np.int8]:
        values, value_indices = encode_label_cells(batch.cells[column])
        for value_index, value in enumerate(values):
            if value not in self.coding:
                location = batch.format_location(int(np.argmax(value_indices == value_index)))
                self.coding[value] = self._decode_value(value, f"{location}, column {column!r}")
        return np.array([self.coding[value] for value in values], np.int8)[value_indices]

    def require_positive_values(self) -> None:
        """Raise `InvalidInputError` if a value of `positive_label` has not occurred."""
        for value in self._positive_values:
            if value not in self.coding:
                raise InvalidInputError(
                    "`positive_label` (--positive-label) must be a value of the label column "
                    f"({format_truncated_list(self.coding) or 'name it with --label'}), got {value!r}"
                )

    def _decode_value(self, value: str, location: str) -> int:
        if value in ("", "nan"):
            raise InvalidInputError(f"{location}: the label is empty")
        if not self._positive_values:
            if value not in _DEFAULT_CODING:
                raise InvalidInputError(
                    f"{location}: the label {value!r} is none of {', '.join(_DEFAULT_CODING)}. "
                    "Correct it, or pass each value that means an anomaly as --positive-label."
                )
            return _DEFAULT_CODING[value]
        if value in self._positive_values:
            return 1
        for other_value, label in self.coding.items():
            if label == 0:
                raise InvalidInputError(
                    f"{location}: only one label can mean normal, but neither {value!r} nor {other_value!r} is a "
                    "--positive-label. Pass each value that means an anomaly."
                )
        return 0
