"""Mean imputation and min-max scaling of a series, from statistics that are accumulated block by block."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_FLOAT32_MAX = np.finfo(np.float32).max


@dataclass(frozen=True, kw_only=True)
class FeatureStatistics:
    """Statistics of each feature's finite values. Every array has the shape (features,)."""

    minimum: NDArray[np.float64]
    maximum: NDArray[np.float64]
    total: NDArray[np.float64]
    count: NDArray[np.int64]

    @classmethod
    def make_identity(cls, feature_count: int) -> Self:
        """Create statistics that leave finite values unchanged, and impute 0."""
        return cls(
            minimum=np.zeros(feature_count),
            maximum=np.ones(feature_count),
            total=np.zeros(feature_count),
            count=np.ones(feature_count, np.int64),
        )

    @property
    def mean(self) -> NDArray[np.float64]:
        mean = self.total / self.count.clip(min=1)
        return mean.clip(self.minimum, self.maximum)  # rounding can move the mean of a constant outside its range

    def to_dict(self) -> dict[str, list[float | None]]:
        """Convert to the manifest's format, with None for a feature that has no finite value."""
        columns = {"min": self.minimum, "max": self.maximum, "mean": self.mean}
        return {name: np.where(self.count == 0, np.array(None), values).tolist() for name, values in columns.items()}


@np.errstate(invalid="ignore")
def compute_statistics(x: NDArray[np.floating]) -> FeatureStatistics:
    """Compute the statistics of a block of shape (rows, features)."""
    minimum = x.min(axis=0).astype(np.float64)
    maximum = x.max(axis=0).astype(np.float64)
    total = x.sum(axis=0, dtype=np.float64)
    count = np.full(x.shape[1], len(x))
    # Masked reductions are slow, so only the features with missing values use them.
    has_missing = ~np.isfinite(total)
    if has_missing.any():
        values = x[:, has_missing].astype(np.float64)
        is_finite = np.isfinite(values)
        minimum[has_missing] = values.min(axis=0, where=is_finite, initial=np.inf)
        maximum[has_missing] = values.max(axis=0, where=is_finite, initial=-np.inf)
        total[has_missing] = values.sum(axis=0, where=is_finite)
        count[has_missing] = is_finite.sum(axis=0)
    return FeatureStatistics(minimum=minimum, maximum=maximum, total=total, count=count)


def merge_statistics(block_statistics: Iterable[FeatureStatistics]) -> FeatureStatistics:
    blocks = list(block_statistics)
    return FeatureStatistics(
        minimum=np.min([block.minimum for block in blocks], axis=0),
        maximum=np.max([block.maximum for block in blocks], axis=0),
        total=np.sum([block.total for block in blocks], axis=0),
        count=np.sum([block.count for block in blocks], axis=0),
    )


@np.errstate(over="ignore", invalid="ignore")
def scale_features(x: NDArray[np.floating], statistics: FeatureStatistics) -> NDArray[np.float32]:
    """Scale `x` to a finite, C-contiguous array. A constant feature is only shifted, and an empty one becomes 0."""
    is_empty = statistics.count == 0
    offset = np.where(is_empty, 0, statistics.minimum)
    value_range = np.where(statistics.maximum > statistics.minimum, statistics.maximum - statistics.minimum, 1)
    shifted = x - offset
    shifted /= value_range
    scaled = np.ascontiguousarray(shifted, np.float32)
    scaled[:, is_empty] = 0
    if not np.isfinite(scaled).all():
        scaled_mean = np.where(is_empty, 0, (statistics.mean - offset) / value_range).astype(np.float32)
        np.copyto(scaled, scaled_mean, where=~np.isfinite(x))
        scaled.clip(-_FLOAT32_MAX, _FLOAT32_MAX, out=scaled)
    return scaled
