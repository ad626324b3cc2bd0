"""Reader for YOLO label files: one line for each box or polygon, in fractions of the image's width and height."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

lazy import yaml

from conversion.formats.annotations import AnnotatedImage
from conversion.formats.text_files import read_lines
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError

_LABEL_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
_NAME_FILE_NAMES = ("classes.txt", "labels.txt", "_darknet.labels")
_COORDINATE_TOLERANCE = 0.5  # a shape may extend past the image, but larger values are pixels


@dataclass(frozen=True, kw_only=True)
class YoloMetadata:
    """The description of a YOLO dataset.

    Attributes:
        path: The file that it was read from.
        class_names: The class names by index. If empty, a class is named by its index.
        has_keypoints: Whether the values after a box are keypoints, and not the vertices of a polygon.
    """

    path: Path | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    has_keypoints: bool = False


def is_yolo_file(path: Path) -> bool:
    """Return whether `path` is a text file that starts with a class index and four numbers."""
    if path.suffix.lower() != ".txt":
        return False
    with path.open("rb") as file:
        return _LABEL_LINE.match(file.read(256)) is not None


def read_yolo_metadata(paths: Sequence[Path]) -> YoloMetadata:
    """Read the first YAML file among `paths` that has the key "names", or else the first list of class names."""
    for path in paths:
        if path.suffix.lower() not in (".yaml", ".yml"):
            continue
        try:
            document = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise InvalidInputError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
        if isinstance(document, dict) and isinstance(document.get("names"), list | dict):
            names = document["names"]
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            class_names = {int(index): str(name) for index, name in pairs if str(index).isdecimal()}
            return YoloMetadata(path=path, class_names=class_names, has_keypoints="kpt_shape" in document)
    for path in paths:
        if path.name.lower() in _NAME_FILE_NAMES or path.suffix.lower() == ".names":
            return YoloMetadata(path=path, class_names=dict(enumerate(filter(None, read_lines(path)))))
    return YoloMetadata()


def read_yolo(path: Path, metadata: YoloMetadata) -> AnnotatedImage:
    """Read the label file of one image. An empty file describes an image without objects."""
    image = AnnotatedImage(annotation_path=path, name=path.stem, is_normalized=True)
    for line_number, line in enumerate(read_lines(path), start=1):
        if not line:
            continue
        location = f"{path}, line {line_number}"
        try:
            class_index, *values = map(float, line.split())
        except ValueError:
            raise InvalidInputError(f"{location}: expected only numbers, got {line[:60]!r}") from None
        if not class_index.is_integer() or class_index < 0:
            raise InvalidInputError(f"{location}: the class index must be a non-negative integer, got {class_index}")
        index = int(class_index)
        if metadata.class_names and index not in metadata.class_names:
            raise InvalidInputError(f"{location}: the class index {index} has no name in {metadata.path}")
        shape = _parse_shape(values[:4] if metadata.has_keypoints else values, location)
        image.add_annotation(metadata.class_names.get(index, str(index)), {"id": line_number, **shape})
    return image


def _parse_shape(values: Sequence[float], location: str) -> JsonObject:
    """Parse a box (centre x, centre y, width, height, and an optional confidence) or a polygon (x0, y0, x1, ...)."""
    for value in values:
        if not -_COORDINATE_TOLERANCE <= value <= 1 + _COORDINATE_TOLERANCE:
            raise InvalidInputError(f"{location}: YOLO coordinates must be fractions from 0 to 1, got {value:g}")
    if len(values) in (4, 5):
        center_x, center_y, width, height = values[:4]
        return {"bbox": [center_x - width / 2, center_y - height / 2, width, height]}
    if len(values) < 6 or len(values) % 2:
        raise InvalidInputError(f"{location}: expected a box or pairs of x and y, got {len(values)} values")
    return {"segmentation": [list(values)]}
