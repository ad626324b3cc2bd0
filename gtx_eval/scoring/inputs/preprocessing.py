"""Validation of attributions against masks, and their reduction to one score per feature of the mask.

Every array here is a stack of samples of one shape, so axis 0 is the sample. Error messages give only the cause, and
the caller adds the sample's index.
"""

from typing import NoReturn

import numpy as np
lazy from scipy import ndimage

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.spatial import COVERS_CHOICES, Box, ParsedCovers, compute_box, read_covers, resize_axis
from gtx_eval.scoring.kernels.segments import Chunk, count_true_by_segment
from gtx_eval.scoring.options import Options

POOL_OPERATIONS: dict[str, np.ufunc] = {"max": np.maximum, "sum": np.add}
_MAX_CHANNEL_COUNT = 4


def _format_shape(stack: np.ndarray) -> str:
    return " x ".join(map(str, stack.shape[1:])) or "a scalar"


def to_boolean_mask(mask: np.ndarray, name: str = "the mask") -> np.ndarray:
    """Convert an array of 0 and 1, or of 0 and 255, to a new boolean array."""
    if mask.dtype == bool:
        return np.asarray(mask.view(np.uint8) != 0)  # Pillow stores True as the byte 255
    is_marked: np.ndarray = mask != 0
    marked_count = np.count_nonzero(is_marked)
    if all(np.count_nonzero(mask == value) != marked_count for value in (1, 255)):
        values = np.unique(mask)
        summary = ", ".join(f"{value:g}" for value in values[:4])
        if len(values) > 4:
            summary += f" ... {values[-1]:g}"
        raise ScoringError(
            f"{name} must contain 0 and one other value (1, True or 255), got {summary}. "
            "If it was resized, binarize it at half its maximum"
        )
    return is_marked


def check_finite(scores: np.ndarray, valid: np.ndarray | None = None) -> None:
    """Raise if a score is NaN or infinite, except where `valid` is False."""
    is_accepted = np.isfinite(scores)
    if valid is not None:
        is_accepted |= ~valid
    if not is_accepted.all():
        raise ScoringError(f"the attribution contains {'NaN' if np.isnan(scores[~is_accepted][0]) else 'infinity'}")


def apply_sign(scores: np.ndarray, sign: str) -> np.ndarray:
    """Apply the sign rule, in float32 or a wider input type. NaN and infinity are preserved for `check_finite`."""
    if scores.itemsize > 8:
        raise ScoringError(f"{scores.dtype} is wider than float64: convert the attribution first")
    scores = np.asarray(scores, np.result_type(scores.dtype, np.float32))
    if sign == "abs":
        return np.asarray(np.abs(scores))
    if sign != "positive":
        return scores
    if scores.min(initial=0) > -np.inf:
        return np.asarray(np.maximum(scores, 0))
    return np.where(scores == -np.inf, scores, scores.clip(0))


def _normalize_axis(parameter_name: str, axis: int, stack: np.ndarray) -> int:
    if not isinstance(axis, int | np.integer) or not 0 < abs(axis) < stack.ndim:
        raise ScoringError(
            f"{parameter_name}={axis} is not an axis of a {_format_shape(stack)} attribution. Axis 0 is the sample"
        )
    return axis % stack.ndim


def pool_channels(scores: np.ndarray, axis: int, reduction: str) -> np.ndarray:
    """Reduce `axis` by "sum", "max" or "l2"."""
    channels = np.moveaxis(scores, _normalize_axis("channel_axis", axis, scores), 0)
    if len(channels) <= _MAX_CHANNEL_COUNT:  # NumPy is slow to reduce a short last axis
        channels = np.ascontiguousarray(channels)
    with np.errstate(over="ignore", invalid="ignore"):
        if reduction == "l2":  # squares can overflow or underflow in float32
            return np.asarray(np.sqrt(np.square(channels, dtype=np.float64).sum(axis=0)), scores.dtype)
        pooled: np.ndarray = POOL_OPERATIONS[reduction].reduce(channels, axis=0)
        if reduction == "max":
            pooled += 0 * channels.min(axis=0)  # turns -inf into NaN, so that the maximum does not hide it
        return pooled


def _squeeze_channel_axis(stack: np.ndarray) -> np.ndarray:
    if stack.ndim == 4:
        for axis in (1, 3):
            if stack.shape[axis] == 1:
                return stack.squeeze(axis)
    return stack


def find_channel_axis(scores: np.ndarray, mask_shape: tuple[int, ...] | None) -> int | None:
    """Return the channel axis of a stack of images, or None if it has none.

    Without `mask_shape`, as when the attribution will be resized, any short first or last axis is a candidate.
    """
    if scores.ndim != 4:
        return None
    axes = [axis for axis in (1, 3) if scores.shape[axis] <= _MAX_CHANNEL_COUNT]
    if mask_shape is not None:
        axes = [axis for axis in axes if scores.shape[:axis] + scores.shape[axis + 1 :] == mask_shape]
    if len(axes) < 2 or 1 in (scores.shape[1], scores.shape[3]):
        return min(axes, key=lambda axis: scores.shape[axis], default=None)
    axes_leaving_square = [axis for axis in axes if scores.shape[4 - axis] == scores.shape[2]]
    if len(axes_leaving_square) != 1:
        raise ScoringError(
            f"the channel axis of a {_format_shape(scores)} attribution is ambiguous: pass channel_axis=1 or -1"
        )
    return axes_leaving_square[0]


def compute_covered_box(covers: object, attribution_shape: tuple[int, ...], height: int, width: int) -> Box:
    """Validate the caller's `covers` for one image, and return the part of the image that the attribution spans."""
    parsed_covers = read_covers(covers)
    return compute_box("full" if parsed_covers is None else parsed_covers, attribution_shape, height, width)


def _check_output_axis(scores: np.ndarray, channel_axis: int | None, is_series: bool) -> None:
    """Reject a detected channel axis that indexes the outputs of a classifier. No colour space has two channels."""
    if channel_axis is None or scores.shape[channel_axis] == 1:
        return
    if is_series or (channel_axis == 3 and scores.shape[3] == 2):
        selection = "[..., class_index]" if channel_axis == 3 else "[:, class_index]"
        raise ScoringError(
            f"the attribution is {_format_shape(scores)}, with an axis of {scores.shape[channel_axis]} that the mask "
            f"lacks. If it indexes the model's outputs, select one, as in attributions{selection}. "
            "To pool it, pass channel_axis="
        )


def _remove_channel_axis(
    scores: np.ndarray, masks: np.ndarray, options: Options, *, will_resize: bool, is_series: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Pool the specified or detected channel axis of `scores`, and squeeze that of `masks`."""
    masks = _squeeze_channel_axis(masks)
    axis = options.channel_axis
    if axis is None:
        axis = find_channel_axis(scores, None if will_resize else masks.shape)
        _check_output_axis(scores, axis, is_series)
    if axis is None:
        return scores, masks
    scores = pool_channels(scores, axis, options.channels)
    if masks.ndim > scores.ndim and masks.shape[axis] == 1:
        masks = masks.squeeze(axis)
    return scores, masks


def _broadcast_valid(valid: np.ndarray, features: np.ndarray) -> np.ndarray:
    if valid.ndim != features.ndim or any(
        size not in (1, expected_size) for size, expected_size in zip(valid.shape, features.shape, strict=True)
    ):
        raise ScoringError(f"valid is {_format_shape(valid)} but the features are {_format_shape(features)}")
    return np.broadcast_to(valid, features.shape)


def _crop_stack(stack: np.ndarray, box: Box) -> np.ndarray:
    return stack[:, box.top : box.bottom, box.left : box.right]


def _pool_over_time(
    scores: np.ndarray, masks: np.ndarray, valid: np.ndarray | None, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Reduce windows to one score, mask value and validity flag per sensor."""
    sensor_axis = _normalize_axis("sensor_axis", options.sensor_axis, scores)
    time_axes = tuple(axis for axis in range(1, scores.ndim) if axis != sensor_axis)
    if masks.shape == scores.shape:
        masks = np.logical_or.reduce(masks if valid is None else masks & valid, axis=time_axes)
    if valid is not None:
        scores = np.where(valid, scores, -np.inf if options.pool == "max" else 0)
        valid = np.logical_or.reduce(valid, axis=time_axes)
    return POOL_OPERATIONS[options.pool].reduce(scores, axis=time_axes), masks, valid


def _compute_region_weights(masks: np.ndarray) -> np.ndarray:
    """Return 1 / the size of its connected region for every marked feature. Diagonal neighbours are connected."""
    structure = np.ones((3,) * (masks.ndim - 1))
    weights = [np.empty(0)]
    for mask in filter(np.any, masks):
        region_labels = ndimage.label(mask, structure)[0][mask]
        weights.append(1 / np.bincount(region_labels)[region_labels])
    return np.concatenate(weights)


def _raise_shape_error(shapes_text: str, scores: np.ndarray, masks: np.ndarray, is_series: bool) -> NoReturn:
    """Raise the error for shapes that differ after preprocessing, with the most likely remedy."""
    if scores.ndim > 2 and scores.shape[:-1] == masks.shape:
        raise ScoringError(
            f"{shapes_text}. If the last axis indexes the model's outputs, select one, as in "
            "attributions[..., class_index]. Name an axis to pool with channel_axis="
        )
    if not is_series and masks.ndim == 3 and (scores.ndim == 3 or find_channel_axis(scores, None)):
        raise ScoringError(f"{shapes_text}. For an image, pass {COVERS_CHOICES}")
    if scores.ndim > masks.ndim:
        raise ScoringError(f"{shapes_text}. Name an axis to pool with channel_axis=")
    raise ScoringError(shapes_text)


def _flatten_to_chunk(
    scores: np.ndarray,
    masks: np.ndarray,
    valid: np.ndarray | None,
    sample_indices: np.ndarray,
    options: Options,
    n_marked_outside: int,
) -> Chunk:
    if scores.ndim < 2:
        raise ScoringError("expected an array, as for the other samples, got a scalar")
    if scores.ndim > 2 and options.sequence_metrics:
        raise ScoringError(f"{options.sequence_metrics[0]} needs a sequence, but the sample is {_format_shape(scores)}")
    region_weights = None
    if options.needs_regions:
        region_weights = _compute_region_weights(masks if valid is None else masks & valid)
    lengths = np.full(len(scores), scores[0].size)
    if valid is not None:
        scores = scores[valid]
        masks = masks[valid]
        lengths = count_true_by_segment(valid.ravel(), lengths)
    return Chunk(
        scores=scores.ravel(),
        masks=masks.ravel(),
        lengths=lengths,
        sample_indices=sample_indices,
        region_weights=region_weights,
        n_marked_outside=n_marked_outside,
    )


def preprocess_samples(
    attributions: np.ndarray,
    masks: np.ndarray,
    sample_indices: np.ndarray,
    options: Options,
    *,
    valid: np.ndarray | None = None,
    covers: ParsedCovers | None = None,
    is_series: bool = False,
) -> Chunk:
    """Apply the sign rule, channel pooling, `covers`, pooling over time and `valid`, in this order."""
    shapes_text = f"the attribution is {_format_shape(attributions)} but the mask is {_format_shape(masks)}"
    scores = apply_sign(attributions, options.sign)
    masks = to_boolean_mask(masks)
    if valid is not None:
        valid = to_boolean_mask(valid, "valid")
    if scores.shape != masks.shape or covers is not None or options.channel_axis is not None:
        scores, masks = _remove_channel_axis(
            scores, masks, options, will_resize=covers is not None, is_series=is_series
        )
        valid = None if valid is None else _squeeze_channel_axis(valid)

    is_transposed = scores.ndim == 3 and scores.shape[1:] == masks.shape[:0:-1] != masks.shape[1:]
    if is_transposed and (covers is None or is_series):
        raise ScoringError(f"{shapes_text}: transpose the attribution, as in attributions.swapaxes(1, 2)")
    if is_series and covers is not None:
        raise ScoringError("covers is for images, but the masks are those of a series")
    pools_over_time = options.level in ("sensor", "event") and scores.ndim > 2
    if valid is not None:
        valid = _broadcast_valid(valid, scores if pools_over_time else masks)
    # Resizing spreads an invalid value to its neighbours, so `valid` excuses it only if there is no resizing.
    check_finite(scores, valid if valid is not None and valid.shape == scores.shape and covers is None else None)

    n_marked_outside = 0
    if covers is not None:
        if not scores.ndim == masks.ndim == 3:
            raise ScoringError(f"covers is for images, but {shapes_text}. Name a long channel axis with channel_axis=")
        box = compute_box(covers, scores.shape[1:], *masks.shape[1:])
        scores = resize_axis(resize_axis(scores, box.right - box.left, axis=2), box.bottom - box.top, axis=1)
        n_marked_outside = int(np.count_nonzero(masks) - np.count_nonzero(_crop_stack(masks, box)))
        masks = _crop_stack(masks, box)
        valid = None if valid is None else _crop_stack(valid, box)
    if pools_over_time:
        scores, masks, valid = _pool_over_time(scores, masks, valid, options)
    if scores.shape != masks.shape:
        _raise_shape_error(shapes_text, scores, masks, is_series)
    return _flatten_to_chunk(scores, masks, valid, sample_indices, options, n_marked_outside)
