"""Rasterization of boxes, polygons and run-length encodings. A pixel is set if its centre is inside the shape."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

type Scale = tuple[float, float]  # mask pixels per unit of the shape's x and y coordinates

_MAX_RLE_PIXELS = 2**28


def draw_box(mask: NDArray[np.bool_], box: Sequence[float], scale: Scale) -> None:
    """Set the pixels of `box`, which is (left, top, width, height). A box thinner than a pixel sets its middle one."""
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise InvalidInputError(f"{box} is not a box of left, top, width and height")
    left, top, width, height = box
    x_scale, y_scale = scale
    mask[_to_pixel_slice(top * y_scale, height * y_scale), _to_pixel_slice(left * x_scale, width * x_scale)] = True


def _to_pixel_slice(offset: float, length: float) -> slice:
    start = math.ceil(offset - 0.5)
    stop = math.ceil(offset + length - 0.5)
    if start == stop and length > 0:
        start = math.floor(offset + length / 2)
        stop = start + 1
    return slice(max(start, 0), max(stop, 0))


def draw_polygon(mask: NDArray[np.bool_], coordinates: Sequence[float], scale: Scale) -> None:
    """Set the pixels of the polygon (x0, y0, x1, y1, ...), by a scanline fill with the even-odd rule.

    Pillow's polygon would also set the pixels just outside the right and bottom edges.
    """
    values = np.asarray(coordinates, float).ravel()
    if len(values) < 6 or len(values) % 2 or not np.isfinite(values).all():
        raise InvalidInputError(f"a polygon needs three or more pairs of finite x and y, got {len(values)} values")
    height, width = mask.shape
    x, y = (values.reshape(-1, 2) * scale - 0.5).T  # moves the pixel centres to integer coordinates
    next_x = np.roll(x, -1)
    next_y = np.roll(y, -1)

    # List every intersection of an edge with a row.
    start_rows, stop_rows = np.ceil(np.sort([y, next_y], axis=0)).clip(0, height).astype(int)
    row_counts = stop_rows - start_rows
    edges = np.repeat(np.arange(len(x)), row_counts)
    rows = np.arange(len(edges)) + (stop_rows - np.cumsum(row_counts))[edges]
    intersections = x[edges] + (rows - y[edges]) * (next_x - x)[edges] / (next_y - y)[edges]
    columns = np.ceil(intersections).clip(0, width).astype(int)

    # Within a row, each consecutive pair of intersections bounds an interior range.
    order = np.lexsort((columns, rows))
    for row, (left, right) in zip(rows[order][::2].tolist(), columns[order].reshape(-1, 2).tolist(), strict=True):
        mask[row, left:right] = True


def draw_rle(mask: NDArray[np.bool_], counts: Sequence[int] | str, size: Sequence[int]) -> None:
    """Set the pixels of a COCO run-length encoding, resized to `mask` by nearest neighbour.

    The runs are in column-major order over `size`, which is (height, width), and start with the background.
    """
    height, width = size
    run_lengths = _decompress_run_lengths(counts) if isinstance(counts, str) else list(counts)
    pixel_count = height * width
    if not 0 < pixel_count < _MAX_RLE_PIXELS or sum(run_lengths) != pixel_count or min(run_lengths) < 0:
        raise InvalidInputError(f"the run lengths do not add up to {width}x{height} pixels")
    is_foreground_run = np.arange(len(run_lengths)) % 2 == 1
    decoded = np.repeat(is_foreground_run, run_lengths).reshape(width, height).T
    if decoded.shape != mask.shape:
        rows = _compute_nearest_indices(height, mask.shape[0])
        columns = _compute_nearest_indices(width, mask.shape[1])
        decoded = decoded[rows][:, columns]
    mask |= decoded


def _compute_nearest_indices(input_length: int, output_length: int) -> NDArray[np.int64]:
    return (2 * np.arange(output_length) + 1) * input_length // (2 * output_length)


def _decompress_run_lengths(text: str) -> list[int]:
    """Decode the string format of pycocotools.

    Each character has five value bits, low bits first, and a continuation bit. From the fourth length on, the stored
    value is the difference from the length two positions earlier.
    """
    run_lengths: list[int] = []
    value = 0
    shift = 0
    for character in text:
        code = ord(character) - ord("0")
        value |= (code & 0b11111) << shift
        shift += 5
        if code & 0b100000:  # the value continues
            continue
        if code & 0b10000:  # the value is negative
            value -= 1 << shift
        if len(run_lengths) > 2:
            value += run_lengths[-2]
        run_lengths.append(value)
        value = 0
        shift = 0
    return run_lengths
