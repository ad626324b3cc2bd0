"""The shape of a model's input for images that are not square."""

import math


def fit_aspect_ratio(area: int, aspect_ratio: float, multiple: int) -> tuple[int, int]:
    """Return the (height, width) with about this `area` and `aspect_ratio` (height / width), in steps of `multiple`."""
    elongation = max(aspect_ratio, 1 / aspect_ratio)
    short_side = multiple * max(1, round(math.sqrt(area / elongation) / multiple))
    long_side = multiple * round(short_side * elongation / multiple)
    return (long_side, short_side) if aspect_ratio > 1 else (short_side, long_side)
