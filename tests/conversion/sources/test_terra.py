import json
import shutil
from collections import Counter

import numpy as np
import pytest

from conversion import convert
from conversion.sources import terra
from hub_datasets.catalog import get_config
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.conversion.own_rows import decode_mask, read_rows_by_id, save_image

PHOTO = np.zeros((20, 30, 3), np.uint8)


def test_read_terra_matches_domainbed_counts_on_official_annotations(raw_dir, tmp_path):
    with pytest.raises(InvalidInputError, match="24,788 samples, 19,749 of them boxed, but none of their images"):
        terra.read_terra(get_config("terra"), raw_dir / "cct20_annotations", tmp_path)
    labeled_images = list(terra.iter_labeled_images(tmp_path.rglob("*.json")))
    counts = Counter((str(image.record["location"]), label) for image, label in labeled_images)
    location_counts = [sum(counts[location, label] for label in terra.CLASSES) for location in terra.LOCATIONS]
    assert location_counts == [4879, 9767, 4020, 6122]
    assert [counts["43", label] for label in terra.CLASSES] == [72, 1104, 3, 834, 195, 562, 777, 73, 390, 10]


def test_convert_terra_matches_counts_of_real_slice(raw_dir, tmp_path):
    [manifest] = convert("terra", raw_dir / "cct20_slice", tmp_path / "gtx")
    rows = read_rows_by_id(manifest, tmp_path / "gtx").values()
    assert Counter(row["domain"] for row in rows) == {"100": 208, "38": 210, "43": 73, "46": 196}
    assert (manifest.partial, manifest.total.unannotated) == (True, 0)
    assert {decode_mask(row).shape[1] for row in rows} == {320}


@pytest.fixture
def archive_directory(tmp_path):
    """The publisher's two archives, with boxes at twice the images' size."""
    locations = {"a": 38, "b": 38, "c": 43, "elsewhere": 7}
    images = [
        {
            "id": name,
            "file_name": f"{name}.jpg",
            "location": location,
            "seq_id": f"burst {location}",
            "width": 60,
            "height": 40,
        }
        for name, location in locations.items()
    ]
    boxes = [
        ("a", 16, [4, 2, 8, 6]),
        ("a", 16, [50, 30, 99, 99]),
        ("a", 8, [0, 0, 2, 2]),
        ("b", 16, None),
        ("c", 30, None),
        ("elsewhere", 16, None),
    ]
    annotations = [
        {"image_id": name, "category_id": category_id} | ({"bbox": box} if box else {})
        for name, category_id, box in boxes
    ]
    categories = [{"id": 16, "name": "cat"}, {"id": 8, "name": "dog"}, {"id": 30, "name": "empty"}]
    for name in locations:
        save_image(PHOTO, tmp_path / "images" / f"{name}.jpg")
    (tmp_path / "files").mkdir()
    (tmp_path / "files/train_annotations.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    for archive, directory_name in ("eccv_18_annotations", "files"), ("eccv_18_all_images_sm", "images"):
        shutil.make_archive(tmp_path / "source" / archive, "gztar", tmp_path, directory_name)
    return tmp_path / "source"


def test_convert_terra_rescales_clips_and_merges_boxes_by_class(archive_directory, tmp_path):
    [manifest] = convert("terra", archive_directory, tmp_path / "gtx")
    rows = read_rows_by_id(manifest, tmp_path / "gtx")
    expected = np.zeros((20, 30), bool)
    expected[1:4, 2:6] = True
    expected[15:, 25:] = True
    assert np.array_equal(decode_mask(rows["38/cat/a"]), expected)
    assert [(name, row["y"], row["group"], row["annotated"]) for name, row in rows.items()] == [
        ("38/cat/a", 2, "burst 38", True),
        ("38/cat/b", 2, "burst 38", False),
        ("38/dog/a", 4, "burst 38", True),
        ("43/empty/c", 5, "burst 43", False),
    ]
    assert verify_configs(tmp_path / "gtx") == {"terra": []}


def test_convert_terra_reads_domainbed_layout_with_and_without_annotations(archive_directory, tmp_path):
    source = tmp_path / "terra_incognita"
    for name in "38/cat/a", "38/dog/a", "43/empty/c":
        save_image(PHOTO, source / f"location_{name}.jpg")
    [manifest] = convert("terra", source, tmp_path / "gtx")
    assert [(row["y"], row["group"]) for row in read_rows_by_id(manifest, tmp_path / "gtx").values()] == [
        (2, "a"),
        (4, "a"),
        (5, "c"),
    ]
    assert not manifest.has_masks
    shutil.copy(archive_directory / "eccv_18_annotations.tar.gz", source)
    assert convert("terra", source, tmp_path / "gtx")[0].total.marked == 12 + 25 + 1
