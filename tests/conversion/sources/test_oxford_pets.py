import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from conversion import convert
from hub_datasets import load
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.image import image_array
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows


def write_trimap(directory, name, values):
    Image.fromarray(np.array([values], np.uint8)).save(directory / f"annotations/trimaps/{name}.png")


@pytest.fixture
def source(tmp_path):
    directory = tmp_path / "raw"
    (directory / "images").mkdir(parents=True)
    (directory / "annotations/trimaps").mkdir(parents=True)
    for name, values in {"Bengal_1": [1, 1, 3, 2], "basset_hound_1": [2, 2, 2, 2]}.items():
        Image.new("RGB", (4, 1)).save(directory / f"images/{name}.jpg")
        write_trimap(directory, name, values)
    (directory / "annotations/trainval.txt").write_text("#Image CLASS-ID SPECIES BREED ID\nBengal_1 6 1 2\n")
    (directory / "annotations/test.txt").write_text("basset_hound_1 4 2 3\n", "utf-8-sig")
    return directory


def test_convert_oxford_pets_matches_counts_of_real_images(raw_dir, tmp_path):
    (manifest,) = convert("oxford_pets", raw_dir / "oxford_pets", tmp_path)
    assert (manifest.total.rows, manifest.total.marked, manifest.total.cells) == (68, 3_395_136, 12_630_750)
    assert {split: counts.rows for split, counts in manifest.counts.items()} == {
        "train": 30,
        "validation": 4,
        "test": 34,
    }
    assert manifest.notes == ("1 image in neither list: left out.",)
    labels = read_stored_rows(tmp_path, "oxford_pets")["y"].to_pylist()
    breed_counts = Counter(manifest.class_names[label] for label in labels)
    assert breed_counts == {"Abyssinian": 21, "Bengal": 22, "american_bulldog": 25}
    test = load("oxford_pets", tmp_path)["test"]
    assert set(test["source_split"]) == {"test"}
    assert image_array(test.select([list(test["id"]).index("Abyssinian_5")]), 8).std() > 0  # an RGBA PNG file
    assert verify_configs(tmp_path) == {"oxford_pets": []}


def test_convert_oxford_pets_marks_foreground_from_archives(source, tmp_path):
    for name in ("images", "annotations"):
        shutil.make_archive(tmp_path / "download" / name, "gztar", source, name)
    (manifest,) = convert("oxford_pets", tmp_path / "download", tmp_path / "gtx")
    rows = read_stored_rows(tmp_path / "gtx", "oxford_pets").to_pylist()
    assert manifest.class_names == ("basset_hound", "Bengal")
    assert {row["id"]: (row["y"], row["annotated"]) for row in rows} == {
        "Bengal_1": (1, True),
        "basset_hound_1": (0, False),
    }
    assert manifest.total.marked == 2


@pytest.mark.parametrize(
    ("corrupt_source", "message"),
    [
        (lambda source: (source / "images/Bengal_1.jpg").unlink(), r"Bengal_1\.jpg is missing, but trainval\.txt"),
        (lambda source: write_trimap(source, "Bengal_1", [0, 255, 0, 0]), r"Bengal_1\.png: expected a trimap"),
        (lambda source: (source / "annotations/test.txt").write_text("../a_1 1 1 1"), r"test\.txt, line 1: expected"),
        (lambda source: (source / "annotations/test.txt").write_text(""), r"test\.txt is empty"),
        (lambda source: shutil.rmtree(source / "images"), "has no directory images/"),
    ],
)
def test_convert_oxford_pets_reports_invalid_source(source, tmp_path, corrupt_source, message):
    corrupt_source(source)
    with pytest.raises(InvalidInputError, match=message):
        convert("oxford_pets", source, tmp_path / "gtx")
