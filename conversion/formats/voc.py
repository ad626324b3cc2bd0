"""Reader for Pascal VOC: an XML file for each image, and the class names of its segmentation masks."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal
lazy from xml.etree import ElementTree

from conversion.formats.annotations import MALFORMED_VALUE_ERRORS, AnnotatedImage, parse_size
from conversion.formats.text_files import read_lines
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError

# With 1, the box 1..4 covers the first four pixels, as in VOC's development kit. With 0, the box 0..4 does.
type BoxOrigin = Literal[0, 1]

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
_NON_CLASS_NAMES = ("background", "ignore", "void")


def is_voc_file(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return b"<annotation>" in head or b"<annotation " in head


def read_voc(path: Path) -> AnnotatedImage:
    """Read the objects of one image. The boxes have the origin 0 until `apply_box_origin` is called."""
    try:
        root = ElementTree.parse(path).getroot()
        name = PureWindowsPath(root.findtext("filename") or path.stem).as_posix()
        size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
        image = AnnotatedImage(annotation_path=path, name=name, size=size)
        for number, element in enumerate(root.findall("object"), start=1):
            image.add_annotation(_require_text(element, "name"), {"id": number, **_parse_shape(element)})
    except (ElementTree.ParseError, *MALFORMED_VALUE_ERRORS) as error:
        raise InvalidInputError(f"{path} is not in Pascal VOC's format: {error}") from None
    return image


def _require_text(element: ElementTree.Element, tag: str) -> str:
    text = element.findtext(tag, "").strip()
    if not text:
        raise InvalidInputError(f"<{element.tag}> has no <{tag}>")
    return text


def _parse_shape(element: ElementTree.Element) -> JsonObject:
    """Parse an object's polygon (<x1>, <y1>, <x2>, ...), which some tools add, or else its box."""
    if element.find("polygon/x1") is not None:
        return {"segmentation": [[float(coordinate.text or "") for coordinate in element.findall("polygon/*")]]}
    left, top, right, bottom = (float(_require_text(element, f"bndbox/{tag}")) for tag in _BOX_TAGS)
    return {"bbox": [left, top, right - left, bottom - top]}


def _list_boxes(images: Iterable[AnnotatedImage]) -> list[list[float]]:
    annotations = (annotation for image in images for group in image.annotations.values() for annotation in group)
    return [annotation["bbox"] for annotation in annotations if "bbox" in annotation]


def infer_box_origin(images: Iterable[AnnotatedImage]) -> BoxOrigin:
    """Return 1, as VOC defines, unless a box starts at 0 or between pixels, which that convention cannot express."""
    starts = (start for box in _list_boxes(images) for start in box[:2])
    return 1 if all(start >= 1 and start.is_integer() for start in starts) else 0


def apply_box_origin(images: Iterable[AnnotatedImage], origin: BoxOrigin) -> None:
    """Move the left and top edge of every box by `origin`, in place."""
    for box in _list_boxes(images):
        left, top, width, height = box
        box[:] = [left - origin, top - origin, width + origin, height + origin]


def read_mask_classes(paths: Sequence[Path]) -> dict[int | str, str]:
    """Read the class of each mask value from LabelMe's class_names.txt or CVAT's labelmap.txt, if in `paths`."""
    classes: dict[int | str, str] = {}
    for path in paths:
        if path.name == "class_names.txt":
            names = [name for name in read_lines(path) if name and name != "__ignore__"]
            classes.update(enumerate(names[1:], start=1))  # the first is the background
        elif path.name == "labelmap.txt":
            for line in read_lines(path):
                name, _, fields = line.partition(":")  # NAME:R,G,B:PARTS:ACTIONS
                color = fields.partition(":")[0]
                if color and not name.startswith("#"):
                    classes[f"rgb({color})"] = name
    return {value: name for value, name in classes.items() if name.strip("_").lower() not in _NON_CLASS_NAMES}
