"""Attributions in other libraries' containers: Captum's tuples, shap's `Explanation` and pandas' labelled axes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeGuard

import numpy as np
lazy import pandas as pd

from gtx_eval.scoring.errors import ScoringError

type _Labeled = pd.DataFrame | pd.Series


@lru_cache(maxsize=64)
def _list_libraries(value_type: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in value_type.__mro__)


def is_from_library(value: object, library: str) -> bool:
    """Check where the type of `value` is defined, without importing that library."""
    value_type: type = type(value)
    return library in _list_libraries(value_type)


def unwrap_explanation(value: object, masks: object = None) -> object:
    """Return the values of a `shap.Explanation` of one model output, and any other object unchanged.

    If `masks` is a DataFrame, the values are ordered as its columns, by the explanation's `feature_names`.
    """
    if not (hasattr(value, "base_values") and hasattr(value, "values")):
        return value
    values = value.values
    base_shape = np.shape(value.base_values)
    if isinstance(values, np.ndarray) and values.dtype != object and values.ndim > 1:
        # A batch has one base value for each sample and output, and a single sample has one for each output.
        has_output_axis = base_shape == (len(values), values.shape[-1]) and values.ndim > 2
        has_output_axis |= base_shape == values.shape[-1:] != values.shape[:1]
        if has_output_axis and values.shape[-1] > 1:
            raise ScoringError(
                f"the shap.Explanation has {values.shape[-1]} outputs on its last axis: "
                "select one, as in explanation[..., class_index]"
            )
        if has_output_axis:
            values = values[..., 0]
        feature_names = getattr(value, "feature_names", None)
        if _is_labeled(masks) and masks.ndim == 2 and feature_names is not None:
            return values[..., _match_labels(pd.Index(feature_names), masks.columns, "attributions")]
    return values


def unwrap_tuple(attributions: object, sample_count: int, mask_shape: tuple[int, ...] | None) -> object:
    """Return the batch in Captum's tuple of one batch per model input, and a tuple of samples unchanged.

    Args:
        attributions: The caller's attributions, of any type.
        sample_count: The expected number of attributions.
        mask_shape: The shape of one sample's mask, or None if it is unknown.
    """
    if not isinstance(attributions, tuple) or not attributions:
        return attributions
    shape = tuple(getattr(attributions[0], "shape", ()))
    if len(shape) < 2 or shape[0] != sample_count:
        return attributions
    has_equal_ranks = all(getattr(item, "ndim", None) == len(shape) for item in attributions)
    if len(attributions) == sample_count and has_equal_ranks and shape[1:] != mask_shape and len(shape) < 4:
        return attributions
    if len(attributions) > 1:
        raise ScoringError(
            f"attributions is a tuple of {len(attributions)} items, as Captum returns for several inputs or with "
            "return_convergence_delta: pass the item of the input that the masks describe, such as attributions[0]"
        )
    return attributions[0]


def _match_labels(labels: pd.Index, mask_labels: pd.Index, name: str) -> np.ndarray | slice:
    """Return the indices that put `labels` in the order of `mask_labels`. Unrelated labels are matched by position."""
    actual = set(labels)
    expected = set(mask_labels)
    if labels.equals(mask_labels) or actual.isdisjoint(expected):
        return slice(None)
    if actual != expected or not (labels.is_unique and mask_labels.is_unique):
        raise ScoringError(
            f"the columns of {name} must be those of the masks, each once, but are {list(labels)!r:.120} where the "
            f"masks have {list(mask_labels)!r:.120}. To match them by position, pass .to_numpy()"
        )
    return np.asarray(labels.get_indexer(mask_labels))


def _is_labeled(value: object) -> TypeGuard[_Labeled]:
    """Check for a DataFrame or Series, without importing pandas."""
    return hasattr(value, "iloc")


def _align_sample(value: object, mask: object, name: str) -> object:
    if not (_is_labeled(value) and _is_labeled(mask)):
        return value
    if value.ndim == mask.ndim == 1:
        return value.iloc[_match_labels(value.index, mask.index, name)]
    return align_frames(value, mask, name)


def align_frames(values: object, masks: object, name: str) -> object:
    """Order the columns of a DataFrame, or of a DataFrame or Series for each sample, as those of the masks."""
    if _is_labeled(values) and _is_labeled(masks) and values.ndim == masks.ndim == 2:
        if not values.index.equals(masks.index) and values.index.sort_values().equals(masks.index.sort_values()):
            raise ScoringError(
                f"the rows of {name} and of the masks have the same index in different orders: "
                "pass .loc[masks.index] to match them by index, or .to_numpy() to match them by position"
            )
        return values.iloc[:, _match_labels(values.columns, masks.columns, name)]
    if not (isinstance(values, list | tuple) and isinstance(masks, Sequence)):
        return values
    if values and len(values) == len(masks) and _is_labeled(values[0]):
        return [_align_sample(value, mask, name) for value, mask in zip(values, masks, strict=True)]
    return values
