"""Helpers that reduce an attribution to one value per feature."""

import numpy as np

from gtx_eval.tasks.base import FeatureMap, FloatArray
from hub_datasets.errors import InvalidInputError


def sum_channels(attribution: FloatArray, axis: int) -> FeatureMap:
    """Sum an attribution, and its absolute values, over the channel axis."""
    return FeatureMap(magnitude=np.abs(attribution).sum(axis), signed=attribution.sum(axis))


def make_shape_error(attribution: FloatArray, *expected_shapes: object) -> InvalidInputError:
    """Create the error for an attribution that has none of `expected_shapes`."""
    expected = " or ".join(map(str, expected_shapes))
    return InvalidInputError(f"an attribution has shape {attribution.shape}; expected {expected}")
