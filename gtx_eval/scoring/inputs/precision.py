"""16-bit attributions are scored as float32, but a threshold is compared with them at their own precision."""

from typing import Literal

import numpy as np

type Precision = Literal["float16", "bfloat16"]

# The low mantissa bits that are zero in a float32 which was widened from each type.
_UNUSED_BITS: dict[Precision, int] = {"float16": 0x1FFF, "bfloat16": 0xFFFF}


def tag_precision(array: np.ndarray, precision: Precision | None) -> np.ndarray:
    """Record in the dtype of a float32 array which type it was widened from. NumPy has no bfloat16."""
    if precision is None:
        return array
    return array.view(np.dtype(np.float32, metadata={"precision": precision}))


def get_precision(sample: object) -> Precision | None:
    """Return the 16-bit type of an array or tensor, or None if it has another type."""
    dtype = getattr(sample, "dtype", None)
    if isinstance(dtype, np.dtype):
        if dtype.type is np.float16:
            return "float16"
        return dtype.metadata.get("precision") if dtype.metadata else None
    return next((precision for precision in _UNUSED_BITS if str(dtype) == f"torch.{precision}"), None)


def has_precision(scores: np.ndarray, precision: Precision) -> bool:
    """Check that scores still have 16-bit values. Summing, resizing and normalizing give them more bits."""
    if scores.dtype != np.float32:
        return False
    return not np.bitwise_or.reduce(scores.view(np.uint32), axis=None) & _UNUSED_BITS[precision]


def round_threshold(threshold: float | None, precision: Precision) -> float | None:
    """Round to the nearest value of the 16-bit type, with ties to even."""
    if threshold is None:
        return None
    with np.errstate(over="ignore"):
        if precision == "float16":
            return float(np.float16(threshold))
        bits = int(np.float32(threshold).view(np.uint32))
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))
