"""Reader for LabelMe's JSON files, one for each image."""

import base64
import math
from itertools import pairwise
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from conversion.files import read_json
from conversion.formats.annotations import MALFORMED_VALUE_ERRORS, AnnotatedImage, parse_size
from conversion.formats.image_files import wrap_image_errors
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities.image import decode_image

_NON_CLASS_LABELS = ("__ignore__", "_background_")
_POLYGON_TYPES = ("polygon", "rotation", "oriented_rectangle")
_STROKE_RADIUS = 5  # pixels; LabelMe's own export draws points and lines 10 pixels wide
_CIRCLE_VERTEX_COUNT = 128


def is_labelme_file(path: Path) -> bool:
    """Return whether `path` has LabelMe's keys. A truncated file counts, so that `read_labelme` reports it."""
    if path.suffix.lower() != ".json":
        return False
    content = path.read_bytes()
    return b'"shapes"' in content and (b'"imagePath"' in content or b'"points"' in content)


def read_labelme(path: Path) -> AnnotatedImage:
    """Read the shapes of one image: polygons, rectangles, circles, lines, points and bitmaps."""
    document = read_json(path)
    try:
        shapes = document["shapes"]
        name = PureWindowsPath(document.get("imagePath") or path.stem).as_posix()
        size = parse_size(document.get("imageWidth"), document.get("imageHeight"))
        image = AnnotatedImage(annotation_path=path, name=name, size=size)
        for number, shape in enumerate(shapes, start=1):
            label = str(shape["label"]).strip()
            if label not in _NON_CLASS_LABELS:
                image.add_annotation(label, {"id": number, **_parse_shape(shape, size)})
    except KeyError as error:
        raise InvalidInputError(f"{path} is not in LabelMe's format: the key {error} is missing") from None
    except MALFORMED_VALUE_ERRORS as error:
        raise InvalidInputError(f"{path} is not in LabelMe's format: {error}") from None
    return image


def _parse_shape(shape: JsonObject, image_size: tuple[int, int] | None) -> JsonObject:
    points = np.asarray(shape["points"], float).reshape(-1, 2)
    shape_type = shape.get("shape_type") or "polygon"
    if shape_type == "rectangle":  # its corners are in the order in which they were drawn
        return {"bbox": [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]}
    if shape_type == "mask":
        return {"segmentation": _encode_bitmap(shape["mask"], points.min(axis=0), image_size)}

    if shape_type in _POLYGON_TYPES:
        polygons = [points]
    elif shape_type == "circle":
        center, rim_point = points
        polygons = [_make_circle(center, math.dist(center, rim_point))]
    elif shape_type in ("point", "points"):
        polygons = [_make_circle(point, _STROKE_RADIUS) for point in points]
    elif shape_type in ("line", "linestrip"):
        polygons = [_make_stroke(start, end) for start, end in pairwise(points)]
    else:
        raise InvalidInputError(f"the shape_type {shape_type!r} is unknown")
    return {"segmentation": [polygon.ravel().tolist() for polygon in polygons]}


def _make_circle(center: NDArray[np.float64], radius: float) -> NDArray[np.float64]:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _make_stroke(start: NDArray[np.float64], end: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rectangle around the line from `start` to `end`."""
    angle = math.atan2(end[1] - start[1], end[0] - start[0])
    normal = _STROKE_RADIUS * np.array([-math.sin(angle), math.cos(angle)])
    return np.array([start + normal, end + normal, end - normal, start - normal])


def _encode_bitmap(base64_png: str, corner: NDArray[np.float64], image_size: tuple[int, int] | None) -> JsonObject:
    """Convert a bitmap whose top left is at `corner` to a run-length encoding of the complete image."""
    if image_size is None:
        raise InvalidInputError("a shape of the type 'mask' requires imageWidth and imageHeight")
    width, height = image_size
    left, top = map(int, corner)
    with wrap_image_errors("the bitmap of a shape"):
        bitmap = decode_image(base64.b64decode(base64_png)).convert("L")
        mask = np.asarray(bitmap.crop((-left, -top, width - left, height - top))) > 0
    run_starts = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
    return {"size": [height, width], "counts": np.diff(run_starts, prepend=0, append=mask.size).tolist()}
