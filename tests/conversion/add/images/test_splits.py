import shutil
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from hub_datasets.errors import InvalidInputError
from tests.conversion.add.images.sources import BOX, CASES, make_photo, write_coco, write_source, write_text

SPLITS = {"train": "train", "Valid": "validation", "testing": "test"}
NAMES = [(split, animal, f"{split}{animal}") for split in SPLITS for animal in ("cat", "dog")]
EXPECTED_SPLITS = {stem: SPLITS[split] for split, _, stem in NAMES}


def get_splits_by_stem(rows):
    return {row_id.rpartition("/")[2]: row["split"] for row_id, row in rows.items()}


def write_split_table(source, column):
    rows = "".join(f"{stem},{animal},{split}\n" for split, animal, stem in NAMES)
    write_text(source / "labels.csv", f"image,label,{column}\n{rows}")


@pytest.mark.parametrize(
    "pattern",
    [
        "{0}/{1}/{2}.png",
        "{1}/{0}/{2}.png",
        "{0}_images/{1}/{2}.png",
        "{0}_set/{1}/{2}.png",
        "scans_{0}/{1}/{2}.png",
        "{1}-{0}/{2}.png",
    ],
)
def test_add_images_keeps_splits_of_directories(pattern, add_and_read, source):
    manifest, rows = add_and_read(write_source(source, [pattern.format(*name) for name in NAMES]))
    assert (manifest.class_names, manifest.domains) == (("cat", "dog"), ("data",))
    assert get_splits_by_stem(rows) == EXPECTED_SPLITS


@pytest.mark.parametrize(("column", "split"), [("Split", None), ("fold", "fold")])
def test_add_images_keeps_splits_of_column(column, split, add_and_read, source):
    write_split_table(write_source(source, [f"{stem}.png" for stem in EXPECTED_SPLITS]), column)
    _, rows = add_and_read(source, split=split)
    assert get_splits_by_stem(rows) == EXPECTED_SPLITS
    assert rows["Validcat"]["source_split"] == "Valid"


def test_add_images_keeps_splits_of_lists(add_and_read, source):
    write_source(source, [f"{animal}/{stem}.png" for _, animal, stem in NAMES])
    for split in SPLITS:
        write_text(source / f"{split}.txt", f"./cat/{split}cat.png\n\n/home/me/dog/{split}dog.png 1\n")
    assert get_splits_by_stem(add_and_read(source)[1]) == EXPECTED_SPLITS
    write_text(source / "train.txt", "testingcat")
    with pytest.raises(InvalidInputError, match=r"testingcat\.png is listed in .*--split none"):
        add_and_read(source)
    assert add_and_read(source, split="none")[0].total.rows == 6


def test_add_images_keeps_splits_of_coco_file_names(add_and_read, source):
    write_source(source, [f"images/{stem}.png" for stem in EXPECTED_SPLITS])
    for split in SPLITS:
        shapes = {f"{split}cat.png": [{"bbox": BOX}], f"{split}dog.png": []}
        write_coco(source, shapes, name=f"annotations/instances_{split}2017.json")
    assert get_splits_by_stem(add_and_read(source)[1]) == EXPECTED_SPLITS


def test_add_images_keeps_splits_of_argument(add_and_read):
    splits, labels, _ = zip(*NAMES, strict=True)
    images = [make_photo(seed) for seed in range(6)]
    _, rows = add_and_read(images, labels, split=splits)
    assert [row["split"] for row in rows.values()] == list(EXPECTED_SPLITS.values())
    with pytest.raises(InvalidInputError, match=r"got 'fold 1'.*--split none"):
        add_and_read(images, labels, split=["fold 1"] * 6)


def test_add_images_requires_split_source_when_two_disagree(add_and_read, source):
    write_split_table(write_source(source, [f"train/{stem}.png" for stem in EXPECTED_SPLITS]), "split")
    with pytest.raises(InvalidInputError, match=r"--split COLUMN \(Valid\) or --split folder \(train\)"):
        add_and_read(source)
    assert get_splits_by_stem(add_and_read(source, split="split")[1]) == EXPECTED_SPLITS
    assert {row["source_split"] for row in add_and_read(source, split="folder")[1].values()} == {"train"}


def test_add_images_only_fills_source_split_when_train_has_no_positive(add_and_read):
    source = CASES / "mask-directory-per-image/kit"
    manifest, rows = add_and_read(source)
    assert [row["source_split"] for row in rows.values()] == ["test"] * 3 + ["train"] * 3
    assert manifest.counts["train"].positives == 1
    assert any("are not kept" in note for note in manifest.notes)
    assert add_and_read(source, split="folder")[0].counts["test"].positives == 3


def test_add_images_rejects_users_group_in_two_splits(add_and_read):
    images = [make_photo(seed) for seed in range(4)]
    options = {"labels": list("abab"), "group": list("xyzx")}
    with pytest.raises(InvalidInputError, match=r"'x' is in your splits.*--split none"):
        add_and_read(images, split=["train", "train", "test", "test"], **options)
    _, rows = add_and_read(images, split="none", **options)
    assert rows["000000"]["split"] == rows["000003"]["split"]


@pytest.mark.parametrize("split", [None, "none"])
def test_add_images_groups_augmented_copies_case(split, add_and_read):
    _, rows = add_and_read(CASES / "augmented-copies/export", split=split)
    placements = defaultdict(set)
    for row_id, row in rows.items():
        placements[row_id.rpartition("/")[2].partition(".rf.")[0]].add((row["group"], row["split"]))
    assert [len(pairs) for pairs in placements.values()] == [1] * 12
    is_kept = [row["split"].startswith(row_id.partition("/")[0]) for row_id, row in rows.items()]
    assert all(is_kept) == (split is None)


@pytest.mark.parametrize("convert", [np.array, Image.fromarray])
def test_add_images_groups_identical_images_in_memory(convert, add_and_read):
    images = [convert(make_photo(index % 10)) for index in range(30)]
    _, rows = add_and_read(images, np.arange(30) % 2)
    assert [row["group"] for row in rows.values()] == [f"{index % 10:06d}" for index in range(30)]


def test_add_images_merges_users_groups_that_share_an_image(add_and_read):
    _, rows = add_and_read([make_photo(seed) for seed in (0, 1, 1, 2, 3)], list("ababa"), group=list("xxyyz"))
    assert [row["group"] for row in rows.values()] == list("xxxxz")


def test_add_images_moves_identical_file_to_held_out_split(add_and_read, source):
    write_source(source, ["/".join(name) + ".png" for name in NAMES])
    shutil.copy(source / "testing/cat/testingcat.png", source / "train/cat/copy.png")
    manifest, rows = add_and_read(source)
    assert get_splits_by_stem(rows) == EXPECTED_SPLITS | {"copy": "test"}
    assert "1 row with a copy in a held-out split: moved to that split." in manifest.notes


def test_add_images_treats_unassigned_images_as_training_images(add_and_read, source):
    write_source(source, [f"{animal}/{stem}.png" for _, animal, stem in NAMES])
    write_text(source / "test.txt", "Validcat")
    _, rows = add_and_read(source)
    assert (len(rows), [row_id for row_id, row in rows.items() if row["split"] == "test"]) == (6, ["cat/Validcat"])
    _, rows = add_and_read([make_photo(seed) for seed in range(3)], list("aba"), split=[None, np.nan, "test"])
    assert [row["split"] for row in rows.values()] == ["train", "train", "test"]
