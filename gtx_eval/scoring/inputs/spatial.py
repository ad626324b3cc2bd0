"""The `covers` argument: which part of an image an attribution spans, and its resizing to that part."""

from numbers import Real
from typing import NamedTuple, TypeGuard

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import to_array

type ParsedCovers = str | float | np.ndarray

COVERS_CHOICES = (
    "covers='full' (the attribution spans the entire image), a fraction (a centre crop; Hub image processors keep "
    "0.875) or a (left, top, right, bottom) box for each sample"
)


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def _make_covers_error(covers: object) -> ScoringError:
    return ScoringError(f"covers={covers!r:.60} is none of {COVERS_CHOICES}")


def read_covers(covers: object) -> ParsedCovers | None:
    """Convert `covers` to "full", a fraction, or an array of one box or of one box per sample."""
    if covers is None or (isinstance(covers, str) and covers == "full"):
        return covers
    if isinstance(covers, Real) and not isinstance(covers, bool) and 0 < float(covers) <= 1:
        return float(covers)
    if not isinstance(covers, str):
        try:
            boxes = to_array(covers)
        except ScoringError:
            raise _make_covers_error(covers) from None
        if boxes.ndim in (1, 2) and (boxes.shape[-1] == 4 or not boxes.size):
            if not np.isfinite(boxes).all():
                raise ScoringError(f"covers (--covers) must be finite, got {boxes[~np.isfinite(boxes)][0]}")
            return boxes
    raise _make_covers_error(covers)


def has_box_per_sample(covers: ParsedCovers | None) -> TypeGuard[np.ndarray]:
    return isinstance(covers, np.ndarray) and covers.ndim == 2


def compute_box(covers: ParsedCovers, attribution_shape: tuple[int, ...], height: int, width: int) -> Box:
    """Return the part of an image of `height` x `width` pixels that one attribution spans."""
    if isinstance(covers, str):
        return Box(0, 0, width, height)
    if not isinstance(covers, np.ndarray):
        # A centre crop has the aspect ratio of the attribution.
        scale = covers * min(height / attribution_shape[0], width / attribution_shape[1])
        crop_height, crop_width = (max(1, round(scale * size)) for size in attribution_shape)
        left = (width - crop_width) // 2
        top = (height - crop_height) // 2
        return Box(left, top, left + crop_width, top + crop_height)
    if covers.shape != (4,):
        raise _make_covers_error(covers)
    edges = tuple(map(float, covers))
    if max(edges) <= 1 < max(height, width):
        raise ScoringError(
            f"covers={edges} is a box in fractions, but it must be in the mask's pixels: "
            f"multiply it by {(width, height, width, height)}"
        )
    box = Box(*map(round, edges))
    if not (0 <= box.left < box.right <= width and 0 <= box.top < box.bottom <= height):
        raise ScoringError(f"the covers box {tuple(box)} is not inside a mask {width} wide and {height} high")
    return box


def resize_axis(scores: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Interpolate linearly between pixel centres. The form a + t * (b - a) keeps constant scores exactly constant."""
    input_size = scores.shape[axis]
    if input_size == size:
        return scores
    coordinates = np.clip((np.arange(size) + 0.5) * input_size / size - 0.5, 0, input_size - 1)
    lower_indices = coordinates.astype(np.intp)
    fractions = (coordinates - lower_indices).astype(scores.dtype)
    resized: np.ndarray = np.diff(scores, axis=axis, append=scores.take([-1], axis)).take(lower_indices, axis)
    resized *= np.expand_dims(fractions, tuple(range(1, scores.ndim - axis)))
    resized += scores.take(lower_indices, axis)
    return resized
