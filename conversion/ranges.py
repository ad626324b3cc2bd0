"""Vectorized operations on ranges of row indices."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def concatenate_ranges(starts: ArrayLike, lengths: ArrayLike) -> NDArray[np.int64]:
    """Return `range(start, start + length)` for each start and length, concatenated."""
    counts = np.asarray(lengths, np.int64)
    offsets = np.asarray(starts, np.int64) - (counts.cumsum() - counts)
    indices = np.repeat(offsets, counts)
    indices += np.arange(len(indices))
    return indices
