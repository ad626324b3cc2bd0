import base64
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import format_with_details
from tests.conversion.add.images.sources import BOX, CASES, MASK, write_coco, write_source, write_text, write_voc
from tests.conversion.own_rows import decode_mask

YOLO_BOX = f"{21.5 / 60} {12.5 / 40} {23 / 60} {15 / 40}"
CORNERS = [[10, 5], [33, 5], [33, 20], [10, 20]]
YOLO_POLYGON = " ".join(f"{x / 60} {y / 40}" for x, y in CORNERS)


def write_labelme(path, shapes, **fields):
    shapes = [{"label": "cat"} | shape for shape in shapes]
    write_text(path, json.dumps({"shapes": shapes, "imageWidth": 60, "imageHeight": 40, "imagePath": "a.png"} | fields))


def encode_bitmap(shape):
    buffer = io.BytesIO()
    Image.fromarray(np.ones(shape, np.uint8)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize("tool", ["yolo", "labelme", "voc"])
def test_add_images_reads_annotation_sidecars_case(tool, add_and_read):
    _, rows = add_and_read(CASES / "annotation-sidecars" / tool)
    assert [decode_mask(row).sum() for row in rows.values()] == [16, 16, 16]


def test_add_images_rasterizes_coco_boxes_polygons_and_runs(add_and_read, source):
    run_lengths = [10 * 40 + 5, *[15, 25] * 22, 15, 20 + 27 * 40]
    shapes = {
        "a.png": [{"bbox": [20, 10, 46, 30], "segmentation": []}],
        "C:\\old\\b.png": [{"bbox": [0, 0, 9, 9], "segmentation": [[20, 10, 66, 10, 66, 40, 20, 40]]}],
        "c.png": [
            {"segmentation": {"size": [40, 60], "counts": run_lengths}},
            {"category_id": 5, "bbox": [0, 70, 8, 99]},
        ],
        "d.png": [],
        "missing.png": [],
    }
    write_coco(write_source(source, [f"images/{name}.png" for name in "abcde"]), shapes, size=(120, 80))
    manifest, rows = add_and_read(source, domain="camera")
    assert (manifest.class_names, manifest.domains) == (("cat", "dog", "none"), ("0", "1"))
    assert all(np.array_equal(decode_mask(rows[f"images/{name}"]), MASK) for name in ("a", "b", "c#cat"))
    assert (decode_mask(rows["images/c#dog"]).sum(), rows["images/d"]["annotated"]) == (20, False)
    assert all(name in " ".join(map(format_with_details, manifest.notes)) for name in ("missing.png", "images/e"))
    _, rows = add_and_read(source, task="detection")
    assert [(row["y"], row["defect"]) for row in rows.values()] == [(1, "cat"), (1, "cat"), (1, "cat; dog"), (0, None)]
    assert decode_mask(rows["images/c"]).sum() == MASK.sum() + 20


def test_add_images_does_not_take_missing_coco_image_from_another_directory(add_and_read, source):
    write_source(source, ["north/a.png", "south/b.png"])
    write_coco(source, {"north/a.png": [{"bbox": BOX}], "north/b.png": [{"bbox": BOX}]})
    assert list(add_and_read(source)[1]) == ["north/a"]


def test_add_images_uses_only_the_shapes_of_the_labeled_class(add_and_read, source):
    write_source(source, ["a.png", "b.png"])
    write_coco(source, {"a.png": [{"bbox": BOX}], "b.png": [{"bbox": BOX, "category_id": 5}]})
    labels = pd.DataFrame({"image": ["a", "b"], "label": ["dog", "Dog"]})
    _, rows = add_and_read(source, labels, class_names=["cat", "dog"])
    assert [(row["y"], row["annotated"]) for row in rows.values()] == [(1, False), (1, True)]


def test_add_images_matches_coco_file_of_each_split_when_names_are_equal(add_and_read, source):
    write_source(source, ["train/a.png", "valid/a.png"])
    write_coco(source / "train", {"a.png": [{"bbox": BOX}]}, name="_annotations.coco.json")
    write_coco(source / "valid", {"a.png": []}, name="_annotations.coco.json")
    assert [(row["y"], row["source_split"]) for row in add_and_read(source)[1].values()] == [(1, "train"), (0, "valid")]


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ({"bbox": [1, 2, -3, 4]}, (60, 40), "of a.png: .* is not a box"),
        ({"segmentation": [[1, 2, 3]]}, (60, 40), "three or more pairs"),
        ({"segmentation": {"size": [40, 60], "counts": [5]}}, (60, 40), "do not add up"),
        ({"category_id": 9}, (60, 40), "unlisted category_id 9"),
        ({"bbox": BOX}, (40, 60), r"the size \(40, 60\)"),
    ],
)
def test_add_images_rejects_invalid_coco(shape, size, message, add_and_read, source):
    write_coco(write_source(source, ["a.png"]), {"a.png": [shape]}, size)
    with pytest.raises(InvalidInputError, match=rf"annotations\.json.*{message}"):
        add_and_read(source)


@pytest.mark.parametrize(
    ("image", "label_file", "names_file", "names"),
    [
        ("images/train/{}.jpg", "labels/train/{}.txt", "data.yaml", "names: [cat, dog]"),
        ("train/images/{}.1.jpg", "train/labels/{}.1.txt", "data.yaml", "names:\n  0: cat\n  1: dog"),
        ("obj_train_data/{}.jpg", "obj_train_data/{}.txt", "obj.names", "cat\r\ndog\r\n"),
        ("photos/{}.jpg", "yolo/{}.txt", "yolo/classes.txt", "cat\ndog"),
    ],
)
def test_add_images_reads_yolo_in_any_layout(image, label_file, names_file, names, add_and_read, source):
    write_source(source, map(image.format, "abc"))
    write_text(source / names_file, names)
    write_text(source / "README.txt", "Exported on 1 May")
    for name, text in {"a": f"0 {YOLO_BOX} 0.9\n\n", "b": f"\ufeff1 {YOLO_POLYGON}", "c": ""}.items():
        write_text(source / label_file.format(name), text)
    manifest, rows = add_and_read(source)
    assert [manifest.class_names[row["y"]] for row in rows.values()] == ["cat", "dog", "none"]
    assert all(np.array_equal(decode_mask(row), MASK) for row in list(rows.values())[:2])


def test_add_images_reads_box_of_yolo_pose(add_and_read, source):
    write_text(write_source(source, ["a.png"]) / "a.txt", f"0 {YOLO_BOX} 0.3 0.3 2 0.4 0.4 2")
    write_text(source / "data.yaml", "kpt_shape: [2, 3]\nnames: [person]")
    assert np.array_equal(decode_mask(add_and_read(source)[1]["a"]), MASK)


def test_add_images_requires_maskless_normal_when_sidecar_is_missing(add_and_read, source):
    write_text(write_source(source, ["batch1/a.png", "batch2/b.png"]) / "batch1/a.txt", f"0 {YOLO_BOX}")
    with pytest.raises(InvalidInputError, match=r"batch2/b.*--maskless-normal"):
        add_and_read(source)
    assert [row["y"] for row in add_and_read(source, maskless_normal=True)[1].values()] == [1, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 21 12 23 15", "fractions from 0 to 1, got 21"),
        ("0 0.5 0.5 nan 0.1", "got nan"),
        (f"2 {YOLO_BOX}", "class index 2 has no name"),
        (f"cat {YOLO_BOX}", "only numbers"),
        ("0 0.5 0.5 0.1", "got 3 values"),
    ],
)
def test_add_images_rejects_invalid_yolo(line, message, add_and_read, source):
    write_text(write_source(source, ["a.png"]) / "a.txt", f"0 {YOLO_BOX}\n{line}")
    write_text(source / "classes.txt", "cat\ndog")
    with pytest.raises(InvalidInputError, match=rf"a\.txt, line 2: .*{message}"):
        add_and_read(source)


def test_add_images_reads_voc_boxes_by_origin(add_and_read, source):
    write_source(source, ["JPEGImages/a.jpg", "JPEGImages/b.jpg"])
    write_voc(source / "Annotations/a.xml", [(11, 6, 33, 20)])
    write_voc(source / "Annotations/b.xml", [], size=(0, 0))
    _, rows = add_and_read(source)
    assert [(row["y"], row["defect"]) for row in rows.values()] == [(1, "cat"), (0, None)]
    assert np.array_equal(decode_mask(rows["JPEGImages/a"]), MASK)
    assert add_and_read(source, box_origin=0)[0].total.marked == 22 * 14
    write_voc(source / "Annotations/b.xml", [(0, 0, 2, 2)])
    assert add_and_read(source)[0].total.marked == 22 * 14 + 4


def test_add_images_requires_format_when_source_has_several(add_and_read, source):
    masks = ["SegmentationClass/a.png", "SegmentationObject/a.png", "SegmentationClassVisualization/a.jpg"]
    write_source(source, ["JPEGImages/a.jpg", "JPEGImages/b.jpg"], masks)
    write_text(source / "ImageSets/Segmentation/train.txt", "a\n")
    write_text(source / "ImageSets/Main/train.txt", "a\nb\n")
    for name in "ab":
        write_voc(source / f"Annotations/{name}.xml", [(1, 1, 4, 4)])
    with pytest.raises(InvalidInputError, match=r"--annotation-format masks .* or --annotation-format voc"):
        add_and_read(source)
    for options in ({"annotation_format": "masks"}, {"masks": "SegmentationClass"}):
        assert [decode_mask(row).sum() for row in add_and_read(source, **options)[1].values()] == [MASK.sum()]
    for options in ({"annotation_format": "voc"}, {"annotations": source / "Annotations"}):
        assert [decode_mask(row).sum() for row in add_and_read(source, **options)[1].values()] == [16, 16]


@pytest.mark.parametrize(
    "shape",
    [
        {"points": CORNERS},
        {"shape_type": "rectangle", "points": [[33, 5], [10, 20]]},
        {"shape_type": "rectangle", "points": CORNERS},
        {"shape_type": "mask", "points": [[10, 5], [32, 19]], "mask": encode_bitmap((15, 23))},
    ],
)
def test_add_images_rasterizes_labelme_areas(shape, add_and_read, source):
    write_source(source, ["dent/a.png", "good/b.png"])
    write_labelme(source / "json/renamed.json", [shape, {"label": "__ignore__"}], imagePath="..\\dent\\a.png")
    _, rows = add_and_read(source)
    assert [row["y"] for row in rows.values()] == [1, 0]
    assert np.array_equal(decode_mask(rows["dent/a"]), MASK)


@pytest.mark.parametrize(
    ("shape_type", "points", "expected_area"),
    [
        ("circle", [[30, 20], [39, 32]], np.pi * 15**2),
        ("point", [[30, 20]], np.pi * 5**2),
        ("line", [[10, 10], [34, 28]], 300),
    ],
)
def test_add_images_rasterizes_labelme_circles_and_lines(shape_type, points, expected_area, add_and_read, source):
    write_labelme(write_source(source, ["a.png"]) / "a.json", [{"shape_type": shape_type, "points": points}])
    assert add_and_read(source)[0].total.marked == pytest.approx(expected_area, rel=0.04)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"imagePath": "a.png", "shapes": [', "truncated"),
        ("a.json", '{"shapes": [{"label": "a", "points": [], "shape_type": "cuboid"}]}', "'cuboid' is unknown"),
        ("a.xml", "<annotation><object>", "no element found"),
        ("a.xml", "<annotation><object><name>cat</name></object></annotation>", "has no <bndbox/xmin>"),
    ],
)
def test_add_images_rejects_invalid_sidecar(name, text, message, add_and_read, source):
    write_text(write_source(source, ["a.png"]) / name, text)
    with pytest.raises(InvalidInputError, match=f"{name}.*{message}"):
        add_and_read(source)


def test_add_images_reads_sidecars_from_archive(add_and_read, tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "gztar", CASES / "annotation-sidecars/yolo")
    assert add_and_read(archive)[0].total.marked == 48
