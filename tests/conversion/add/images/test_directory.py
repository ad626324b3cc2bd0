import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from conversion import convert
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import format_with_details
from tests.conversion.add.images.sources import CASES, MASK, write_source
from tests.conversion.own_rows import decode_mask, save_image


def test_add_images_reads_mvtec_layout_from_directory_and_archive(add_and_read, source, tmp_path):
    images = ["train/good/0.png", "test/good/0.png", "test/cut/0.png", "test/cut/1.png"]
    write_source(source / "nut", images, ["ground_truth/cut/0_mask.png"])
    manifest, rows = add_and_read(source)
    assert [(row["y"], row["defect"], row["source_split"], row["annotated"]) for row in rows.values()] == [
        (1, "cut", "test", True),
        (1, "cut", "test", False),
        (0, "good", "test", True),
        (0, "good", "train", True),
    ]
    assert add_and_read(shutil.make_archive(tmp_path / "archive", "zip", source))[0].shards == manifest.shards


def test_add_images_matches_builtin_counts_for_real_mvtec(add_and_read, raw_dir, tmp_path):
    directory = raw_dir / "mvtec_ad" / "screw"
    assert add_and_read(directory)[0].total == convert("mvtec_screw", directory, tmp_path / "built-in")[0].total


def test_add_images_reads_mask_directory_per_image_case(add_and_read):
    _, rows = add_and_read(CASES / "mask-directory-per-image/kit")
    assert [(row["y"], decode_mask(row).sum()) for row in rows.values()] == [(1, 32)] * 3 + [(0, 0)] * 3


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{name}.png", "masks/{name}/{index}.png"),
        ("{name}.png", "{name}_masks/{index}.png"),
        ("{name}/images/{name}.png", "{name}/masks/nucleus{index}.png"),
        ("{name}/scan.png", "{name}/masks/{index}.png"),
        ("train_images/{name}.png", "train_masks/{name}_mask_{index}.png"),
    ],
)
def test_add_images_joins_the_masks_of_each_image(image, mask, add_and_read, source):
    expected_masks = {"0": MASK, "1": MASK[::-1]}
    for name, expected_mask in expected_masks.items():
        write_source(source, [image.format(name=name)])
        for index in range(2):
            save_image(expected_mask & (np.arange(60) % 2 == index), source / mask.format(name=name, index=index))
    manifest, rows = add_and_read(source)
    assert manifest.config.task == "detection"
    assert np.array_equal([decode_mask(row) for row in rows.values()], list(expected_masks.values()))


def test_add_images_takes_class_from_above_the_directory_of_each_image(add_and_read, source):
    cases = ["cat/1", "cat/2", "dog/3"]
    write_source(source, [f"{case}/image.png" for case in cases], [f"{case}/mask.png" for case in cases])
    manifest, _ = add_and_read(source)
    assert (manifest.class_names, manifest.total.marked) == (("cat", "dog"), 3 * MASK.sum())


def test_add_images_takes_domains_and_classes_from_directories(add_and_read, source):
    names = [f"{site}/{animal}/1.png" for site in ("north", "south") for animal in ("cat", "dog", "owl")]
    write_source(source, [f"images/{name}" for name in names], [f"masks/{name}" for name in names])
    manifest, _ = add_and_read(source)
    assert (manifest.class_names, manifest.domains) == (("cat", "dog", "owl"), ("north", "south"))
    assert manifest.total.marked == 6 * MASK.sum()
    manifest, _ = add_and_read(source / "images/north", masks=source / "masks/north", domain="folder")
    assert (manifest.config.task, manifest.domains) == ("detection", ("cat", "dog", "owl"))


def test_add_images_takes_labels_domains_and_groups_from_table(add_and_read, source):
    write_source(source, ["a.png", "b.png", "c.png"], ["a_mask.png"])
    (source / "labels.csv").write_text("\ufeffMy photos\n\nFile Name;LABEL;Site;group\nA;cat;x;1\n\nb.png;dog;y;1\n")
    manifest, rows = add_and_read(source, domain="site")
    assert [(row["y"], row["domain"], row["group"], row["annotated"]) for row in rows.values()] == [
        (0, "x", "1", True),
        (1, "y", "1", False),
    ]
    assert "1 image not listed in the table: left out (c)." in map(format_with_details, manifest.notes)


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (["images/a.png", "images/b.png"], ["masks/a.png"], "--maskless-normal"),
        (["images/a.png"], ["masks/z.png"], "no mask is named after an image"),
        (["cat/a.png", "dog/a.png"], ["masks/a.png"], "could be the mask of"),
        (["good/a.png", "cut/b.png"], ["masks/a.png"], "is 'good', but its mask marks something"),
        (["cat/a.png", "b.png"], [], "b.png is in no class's directory"),
        (["a.png"], [], "nothing labels the images"),
    ],
)
def test_add_images_rejects_ambiguous_directory(images, masks, message, add_and_read, source, tmp_path):
    with pytest.raises(InvalidInputError, match=message):
        add_and_read(write_source(source, images, masks))
    assert not (tmp_path / "gtx").exists()


def test_add_images_accepts_marked_normal_class_in_classification(add_and_read, source):
    write_source(source, ["good/a.png", "cut/b.png"], ["masks/a.png"])
    assert add_and_read(source, task="classification")[0].class_names == ("cut", "good")


def test_add_images_names_truncated_image(add_and_read, source):
    path = write_source(source, ["cat/a.jpg", "dog/b.jpg"]) / "dog/b.jpg"
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InvalidInputError, match=r"dog/b\.jpg: cannot read the image"):
        add_and_read(source)


def test_add_images_rejects_archive_without_images_before_extraction(add_and_read, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("readings.csv", "1,2\n")
        archive.writestr("zeros.png", bytes(1_000))
    monkeypatch.delattr("conversion.archives._extract_members")
    with pytest.raises(InvalidInputError, match=r"other\.zip holds no images"):
        add_and_read(tmp_path / "other.zip")


def test_add_images_stops_searching_compressed_tar_at_size_limit(add_and_read, source, tmp_path, monkeypatch):
    monkeypatch.setattr("conversion.add.images.listing._MAX_SKIPPED_BYTES", 999)
    with tarfile.open(tmp_path / "late.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("video.bin")
        member.size = 1_000
        archive.addfile(member, io.BytesIO(bytes(member.size)))
        archive.add(write_source(source, ["cat/a.png", "dog/b.png"]), "photos")
    with pytest.raises(InvalidInputError, match="extract it and pass the directory"):
        add_and_read(tmp_path / "late.tar.gz")
    shutil.unpack_archive(tmp_path / "late.tar.gz", tmp_path / "extracted")
    assert add_and_read(tmp_path / "extracted")[0].total.rows == 2


def test_add_images_treats_words_for_splits_and_masks_as_ordinary_names(add_and_read, source):
    images = ["test_tube/a.png", "bullet_train/a.png", "bullet_train/b.png", "bullet_train/mask.png"]
    manifest, _ = add_and_read(write_source(source, images))
    assert (manifest.class_names, manifest.total.rows) == (("bullet_train", "test_tube"), 4)
