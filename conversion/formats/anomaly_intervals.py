"""The labels of SMD and ASD: one label for each row, and lines of `start-end:feature,feature`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

_INTERVAL_LINE = re.compile(r"\d+-\d+:\d+(,\d+)*")


class AnomalyInterval(NamedTuple):
    start: int
    stop: int  # exclusive
    feature_indices: list[int]
    name: str  # the file's `start-end`


def make_feature_names(feature_count: int) -> list[str]:
    """Name the features by the publisher's numbers, which count from 1."""
    return [f"feature_{number}" for number in range(1, feature_count + 1)]


def validate_labels(labels: NDArray[np.number], row_count: int, labels_path: Path, inputs_path: Path) -> None:
    """Raise `InvalidInputError` unless `labels` has a 0 or 1 for each of the `row_count` rows of `inputs_path`."""
    if len(labels) != row_count:
        raise InvalidInputError(
            f"{inputs_path} has {row_count:,} rows and {labels_path} has {len(labels):,}: one of them is truncated"
        )
    invalid_rows = np.flatnonzero(~np.isin(labels, (0, 1)))
    if invalid_rows.size:
        row = invalid_rows[0]
        raise InvalidInputError(f"{labels_path}, row {row + 1}: a label must be 0 or 1, got {labels[row]:g}")


def read_anomaly_intervals(
    path: Path, row_count: int, feature_count: int, *, includes_end: bool
) -> Iterator[AnomalyInterval]:
    """Yield the interval of each line. In the file, rows count from 0 and features from 1."""
    try:
        lines = pa.input_stream(path).read().decode("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise InvalidInputError(f"{path} is truncated or corrupt: {error}") from error
    if not any(line.strip() for line in lines):
        raise InvalidInputError(f"{path} is empty: expected a line `start-end:feature,feature` for each anomaly")
    for line_number, padded_line in enumerate(lines, start=1):
        line = "".join(padded_line.split())
        if not line:
            continue
        if not _INTERVAL_LINE.fullmatch(line):
            raise InvalidInputError(f"{path}, line {line_number}: {line[:40]!r} is not `start-end:feature,feature`")
        start, end, *feature_numbers = map(int, re.findall(r"\d+", line))
        stop = end + 1 if includes_end else end
        if not (start <= end and stop <= row_count and all(1 <= number <= feature_count for number in feature_numbers)):
            raise InvalidInputError(
                f"{path}, line {line_number}: outside the {row_count:,} rows or the {feature_count} features"
            )
        yield AnomalyInterval(start, stop, [number - 1 for number in feature_numbers], f"{start}-{end}")


def annotate_rows(
    intervals: Iterable[AnomalyInterval], labels: NDArray[np.number], feature_count: int, domain: str
) -> tuple[NDArray[np.bool_], list[str | None]]:
    """Return the masks of shape (rows, features), and each positive row's event ids, joined by ";"."""
    masks = np.zeros((len(labels), feature_count), bool)
    joined_ids = np.full(len(labels), "", object)
    for interval in sorted(intervals):
        masks[interval.start : interval.stop, interval.feature_indices] = True
        joined_ids[interval.start : interval.stop] += f";{domain}:{interval.name}"
    event_ids = [
        ids.removeprefix(";") if ids and label else None for ids, label in zip(joined_ids, labels, strict=True)
    ]
    return masks, event_ids
