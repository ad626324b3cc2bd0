"""Reader for COCO annotation files, including the COCO Camera Traps variant."""

from pathlib import Path, PureWindowsPath

from conversion.files import read_json
from conversion.formats.annotations import MALFORMED_VALUE_ERRORS, AnnotatedImage, parse_size
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError


def is_coco_file(path: Path) -> bool:
    """Return whether `path` has COCO's keys for objects. A truncated file counts, so that `read_coco` reports it."""
    if path.suffix.lower() != ".json" or path.name.startswith(("captions_", "person_keypoints_")):
        return False
    content = path.read_bytes().replace(b"\0", b"")  # so that the keys are found in UTF-16 too
    return b'"images"' in content and (b'"file_name"' in content or b'"annotations"' in content)


def read_coco(path: Path) -> list[AnnotatedImage] | None:
    """Read the images of an annotation file, or return None if it is JSON in another format."""
    document = read_json(path)
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return None
    try:
        return _parse_document(document, path)
    except KeyError as error:
        raise InvalidInputError(f"{path} is not in COCO's format: the key {error} is missing") from None
    except MALFORMED_VALUE_ERRORS as error:
        raise InvalidInputError(f"{path} is not in COCO's format: {error}") from None


def _parse_document(document: JsonObject, path: Path) -> list[AnnotatedImage]:
    category_names = {
        str(category["id"]): str(category["name"] or category["id"]).strip() for category in document["categories"]
    }
    images = {str(record["id"]): _parse_image(record, path) for record in document["images"]}
    if len(images) < len(document["images"]):
        raise InvalidInputError("two images have the same id")
    for annotation in document["annotations"]:
        for key, known_ids in (("image_id", images), ("category_id", category_names)):
            if str(annotation[key]) not in known_ids:
                raise InvalidInputError(f"annotation {annotation.get('id')} has the unlisted {key} {annotation[key]!r}")
        image = images[str(annotation["image_id"])]
        image.add_annotation(category_names[str(annotation["category_id"])], annotation)
    return list(images.values())


def _parse_image(record: JsonObject, annotation_path: Path) -> AnnotatedImage:
    name = PureWindowsPath(record["file_name"]).as_posix()  # accepts both "/" and "\"
    size = parse_size(record.get("width"), record.get("height"))
    return AnnotatedImage(annotation_path=annotation_path, record=record, name=name, size=size)
