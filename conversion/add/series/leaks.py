"""Detection of sensors that are copies of the labels, from which a model would read the answer."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from conversion.add.series.rows import SeriesData
from conversion.messages import format_truncated_list
from hub_datasets.errors import InvalidInputError

_PROBED_ROWS = 100  # of each class
_MIN_PROBE_DIFFERENCE = 0.05  # between the classes' fractions of rows that differ from a column's normal value
_BATCH_CELLS = 1 << 21
# Thresholds on the Matthews correlation between the labels and "differs from the normal value".
_MIN_CORRELATION = 0.6  # for a column with two values
_MIN_PARTIAL_CORRELATION = 0.4  # for one that marks some positive rows, and almost no normal row
_MIN_PARTIAL_PRECISION = 0.95
_MIN_MULTICLASS_CORRELATION = 0.95  # for a column with more values, such as fault codes


def reject_label_copies(data: SeriesData, is_positive: NDArray[np.bool_], exempt_indices: Collection[int]) -> None:
    """Raise `InvalidInputError` if a sensor outside `exempt_indices` nearly equals the labels, in any coding."""
    if is_positive.all() or not is_positive.any():
        return
    normal_values = {
        index: value for index, value in _probe_sensors(data, is_positive).items() if index not in exempt_indices
    }
    if not normal_values:
        return

    flagged_counts = dict.fromkeys(normal_values, 0)
    true_positive_counts = dict.fromkeys(normal_values, 0)
    other_values: dict[int, set[float]] = {index: set() for index in normal_values}
    batch_rows = _BATCH_CELLS // len(data.sensors)
    for start in range(0, len(is_positive), batch_rows):
        rows = np.arange(start, min(start + batch_rows, len(is_positive)))
        x = data.read_x(rows)
        for index, normal_value in normal_values.items():
            is_flagged = _flag_rows(x[:, index], normal_value)
            flagged_counts[index] += int(np.count_nonzero(is_flagged))
            true_positive_counts[index] += int(np.count_nonzero(is_flagged & is_positive[rows]))
            other_values[index].update(np.unique(x[is_flagged, index])[:2].tolist())

    names = [
        repr(data.sensors[index])
        for index in normal_values
        if _is_label_copy(is_positive, flagged_counts[index], true_positive_counts[index], len(other_values[index]))
    ]
    if names:
        raise InvalidInputError(
            f"the columns {format_truncated_list(names, limit=50)} nearly equal the labels and are no event's target, "
            "so a model would read the labels from them. Leave each out with --ignore, or use it with --sensor."
        )


def _probe_sensors(data: SeriesData, is_positive: NDArray[np.bool_]) -> dict[int, float]:
    """Return the most frequent normal value of each sensor that, in a sample of rows, could be a copy."""
    generator = np.random.default_rng(0)
    probes = []
    for rows in (np.flatnonzero(~is_positive), np.flatnonzero(is_positive)):
        probes.append(np.array(data.read_x(generator.choice(rows, min(len(rows), _PROBED_ROWS), replace=False))))

    normal_values = {}
    for index, (normal_cells, positive_cells) in enumerate(zip(probes[0].T, probes[1].T, strict=True)):
        values, counts = np.unique(normal_cells, return_counts=True)
        normal_value = float(values[counts.argmax()])
        difference = _flag_rows(positive_cells, normal_value).mean() - _flag_rows(normal_cells, normal_value).mean()
        if 2 * counts.max() > len(normal_cells) and difference >= _MIN_PROBE_DIFFERENCE:
            normal_values[index] = normal_value
    return normal_values


def _flag_rows(cells: NDArray[np.floating], normal_value: float) -> NDArray[np.bool_]:
    """Return a mask of the cells that have a value other than `normal_value`, which may be NaN."""
    return np.asarray((cells != normal_value) & ~np.isnan(cells))


def _is_label_copy(
    is_positive: NDArray[np.bool_], flagged_count: int, true_positive_count: int, other_value_count: int
) -> bool:
    row_count = len(is_positive)
    positive_count = int(np.count_nonzero(is_positive))
    covariance = row_count * true_positive_count - flagged_count * positive_count
    variance_product = flagged_count * (row_count - flagged_count) * positive_count * (row_count - positive_count)
    correlation = covariance / math.sqrt(variance_product)
    if other_value_count > 1:
        return correlation >= _MIN_MULTICLASS_CORRELATION
    is_precise = true_positive_count >= _MIN_PARTIAL_PRECISION * flagged_count
    return correlation >= (_MIN_PARTIAL_CORRELATION if is_precise else _MIN_CORRELATION)
