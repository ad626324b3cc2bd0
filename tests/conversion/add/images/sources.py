"""Writers of small image sources."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.conversion.own_rows import save_image

CASES = Path(__file__).parents[1] / "cases"
MASK = np.zeros((40, 60), bool)
MASK[5:20, 10:33] = True
EMPTY_MASK = np.zeros_like(MASK)
GRAY_MASK = MASK * np.uint8(255)
BOX = [10, 5, 23, 15]


def make_photo(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)


def write_source(directory, images, masks=()):
    """Write a different photo to each path of `images`, and `MASK` to each of `masks`."""
    for name in images:
        save_image(make_photo(zlib.crc32(name.encode())), directory / name)
    for name in masks:
        save_image(GRAY_MASK, directory / name)
    return directory


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_coco(directory, shapes_by_file, size=(60, 40), name="annotations.json"):
    images = []
    annotations = []
    for index, (file_name, shapes) in enumerate(shapes_by_file.items()):
        images.append({"id": index, "file_name": file_name, "width": size[0], "height": size[1], "camera": index % 2})
        annotations.extend({"image_id": index, "category_id": 1} | shape for shape in shapes)
    categories = [{"id": 1, "name": "cat"}, {"id": 5, "name": "dog"}]
    write_text(directory / name, json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def write_voc(path, boxes, size=(60, 40)):
    objects = "".join(
        f"<object><name>cat</name><part><bndbox><xmin>1</xmin></bndbox></part><bndbox><xmin>{left}</xmin>"
        f"<ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for left, top, right, bottom in boxes
    )
    write_text(
        path, f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"
    )


def make_palette_image(indices, colors, **info):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for color in colors for value in color])
    image.info.update(info)
    return image


def make_color_mask(foreground, background):
    return np.where(MASK[..., None], foreground, background).astype(np.uint8)
