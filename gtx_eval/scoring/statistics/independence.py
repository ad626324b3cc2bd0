"""A test of independence for samples without groups, such as a slice of a dataset column, which is a plain list."""

from collections.abc import Mapping, Sequence

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.kernels.segments import Chunk, compute_segment_starts
from gtx_eval.scoring.metrics import METRICS

UNGROUPED_NOTE = (
    "No groups were given, so the intervals assume that all samples are independent. "
    "Pass the dataset as the masks, or groups=."
)
# Both must be exceeded. The autocorrelation of n independent values has a standard error of 1 / sqrt(n).
_MAX_AUTOCORRELATION = 0.3
_MAX_STANDARD_ERRORS = 4
_TRIMMED_PAIR_COUNT = 2  # otherwise two outliers that are adjacent by chance give an autocorrelation of 0.5


def has_groups(table: Mapping[str, np.ndarray]) -> bool:
    """Check whether the samples have groups. Without a `group` column, samples that share an id are a group."""
    return "group" in table or ("id" in table and len(set(table["id"].tolist())) < len(table["id"]))


def find_mask_starts(chunk: Chunk, marked_counts: np.ndarray) -> np.ndarray:
    """Return the index of the first marked feature of every sample whose mask is not empty."""
    is_nonempty = marked_counts > 0
    first_indices = np.flatnonzero(chunk.masks)[compute_segment_starts(marked_counts)[is_nonempty]]
    return np.asarray(first_indices - compute_segment_starts(chunk.lengths)[is_nonempty])


def check_independence(table: Mapping[str, np.ndarray], mask_starts: Sequence[np.ndarray]) -> None:
    """Raise if the masks or a per-sample metric are correlated between consecutive samples with a non-empty mask."""
    is_nonempty = table["n_marked"] > 0
    series = {"the mask's position": np.concatenate([np.empty(0), *mask_starts])}
    series |= {name: table[name][is_nonempty] for name in table if name == "n_marked" or name in METRICS}
    for name, values in series.items():
        values = values[np.isfinite(values)]
        if len(values) < 2 or np.ptp(values) < 1e-9:
            continue
        deviations = values - values.mean()
        products = np.sort(deviations[1:] * deviations[:-1])[:-_TRIMMED_PAIR_COUNT]
        autocorrelation = products.sum() / (deviations @ deviations)
        if autocorrelation > max(_MAX_AUTOCORRELATION, _MAX_STANDARD_ERRORS / np.sqrt(len(values))):
            raise ScoringError(
                f"intervals need groups: {name} has an autocorrelation of {autocorrelation:.2f} between consecutive "
                "samples, so resampling single samples would give intervals that are too narrow. Pass the dataset or "
                "its rows (dataset[start:stop]) as the masks, or groups=. For independent samples, pass groups=range(n)"
            )
