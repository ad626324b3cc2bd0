"""The attributions of series that need no model."""

import numpy as np

from gtx_eval.models.series import MIN_STD
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.series import SeriesSamples, SeriesSplit

_RECENT_HISTORY = 10  # rows; selected on validation data
_MAX_SCALE_ROWS = 2000


def compute_deviation(split: SeriesSplit, indices: Indices) -> list[FloatArray]:
    """Compute each reading's absolute z-score among its sensor's normal training readings."""
    statistics = split.get_statistics(indices)
    return list(np.abs(split.preprocessor.scale_windows(split.samples, indices) - statistics.mean) / statistics.std)


def compute_recent_deviation(split: SeriesSplit, indices: Indices, history: int = _RECENT_HISTORY) -> list[FloatArray]:
    """Compute each reading's distance from the median of its sensor's previous `history` readings.

    The unit is the standard deviation of that difference in the domain's normal training rows.
    """
    samples = split.samples
    maps = np.empty((len(indices), *samples.get_map_shape(0)), np.float32)
    window_rows = samples.windows.gather(np.arange(len(samples.readings)), indices)
    for code in np.unique(samples.domain_codes[indices]):
        in_domain = samples.domain_codes[indices] == code
        rows, inverse = np.unique(window_rows[in_domain], return_inverse=True)  # windows overlap
        sensor_ranges = split.get_statistics(indices[in_domain][:1]).scale[0, 0]
        normal_std = _compute_normal_std(split.train.samples, samples.domains[code], history)
        distances = np.abs(_subtract_recent_medians(samples, rows, history))
        maps[in_domain] = np.nan_to_num(distances / np.fmax(normal_std, MIN_STD * sensor_ranges))[inverse]
    return list(maps)


def _subtract_recent_medians(samples: SeriesSamples, rows: Indices, history: int) -> FloatArray:
    differences: FloatArray = samples.readings[rows] - samples.compute_recent_medians(rows, history)
    return differences


def _compute_normal_std(train: SeriesSamples, domain: str, history: int) -> FloatArray:
    rows = select_evenly_spaced(train.select_normal_rows(train.find_domain_rows(domain)), _MAX_SCALE_ROWS)
    differences = _subtract_recent_medians(train, rows, history).astype(np.float64)
    std: FloatArray = np.ma.masked_invalid(differences).std(0).filled(0)
    return std
