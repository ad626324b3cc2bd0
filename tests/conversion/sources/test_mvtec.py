import io
import shutil
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from datasets import load_dataset
from PIL import Image

from conversion import Parsed, build, convert
from hub_datasets import Config, read_manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import snapshot_directory, write_mvtec

MASK_PATH = "bottle/ground_truth/crack/001_mask.png"
IMAGE_PATH = "bottle/test/crack/001.png"


@pytest.fixture
def source(tmp_path):
    return write_mvtec(write_mvtec(tmp_path / "raw"), "metal_nut", mode="L")


def test_convert_mvtec_matches_counts_of_real_images(raw_dir, tmp_path):
    convert("mvtec", raw_dir / "mvtec_ad", tmp_path)
    manifest = read_manifest("mvtec", tmp_path)
    assert (manifest.total.rows, manifest.total.positives, manifest.total.marked) == (342, 89, 414_322)
    assert manifest.partial
    assert not read_manifest("mvtec_bottle", tmp_path).partial


def test_convert_mvtec_retains_image_bytes_and_lists_every_category(source, tmp_path):
    for category in ("bottle", "metal_nut"):
        convert("mvtec", source / category, tmp_path / "gtx")
    rows = load_dataset(str(tmp_path / "gtx"), "mvtec", split="all")
    assert len(rows) == 20
    assert set(rows["domain"]) == {"bottle", "metal_nut"}
    for row, stored_image in zip(rows, rows.data["x"].to_pylist(), strict=True):
        assert stored_image["bytes"] == (source / f"{row['id']}.png").read_bytes()
        assert row["explanation"].size == row["x"].size
        assert np.count_nonzero(row["explanation"]) == 12 * row["y"] == 12 * (row["defect"] == "crack")


def test_convert_mvtec_writes_equal_files_from_directory_category_or_archive(source, tmp_path):
    (source / "bottle/train/good/._000.png").write_text("a stray file")
    (tmp_path / "downloads").mkdir()
    archive = shutil.make_archive(tmp_path / "downloads/mvtec_anomaly_detection", "xztar", source)
    sources = [
        source,
        source / "bottle",
        shutil.copytree(source / "bottle", tmp_path / "mine"),
        archive,
        tmp_path / "downloads",
    ]
    for index, source_variant in enumerate(sources):
        convert("mvtec_bottle", source_variant, tmp_path / f"gtx{index}")
        assert snapshot_directory(tmp_path / f"gtx{index}") == snapshot_directory(tmp_path / "gtx0")
    with pytest.raises(InvalidInputError, match="no directory like screw/"):
        convert("mvtec_screw", source / "bottle", tmp_path / "gtx")


@pytest.mark.parametrize(
    ("file", "corrupt_file", "message"),
    [
        (MASK_PATH, lambda path: path.unlink(), "is missing"),
        (MASK_PATH, lambda path: Image.new("L", (24, 20), 255).save(path), "the mask is 24x20, and its image 24x24"),
        (MASK_PATH, lambda path: Image.linear_gradient("L").resize((24, 24)).save(path), "grey values"),
        (MASK_PATH, lambda path: Image.new("L", (24, 24)).save(path), "marks nothing"),
        (IMAGE_PATH, lambda path: path.write_bytes(path.read_bytes()[:-200]), "cannot read the image"),
        (IMAGE_PATH, lambda path: path.write_bytes(b""), "not an image"),
    ],
)
def test_convert_mvtec_reports_corrupt_file_and_changes_nothing(source, tmp_path, file, corrupt_file, message):
    convert("demo", out=tmp_path / "gtx")
    before = snapshot_directory(tmp_path / "gtx")
    file = file.replace("bottle", "metal_nut")  # read after a valid category
    corrupt_file(source / file)
    with pytest.raises(InvalidInputError, match=f"{file}.*{message}"):
        convert("mvtec", source, tmp_path / "gtx")
    assert snapshot_directory(tmp_path / "gtx") == before


@pytest.mark.parametrize(("name", "link"), [("../bottle/a.png", ""), ("{directory}/a.png", ""), ("bottle/train", "..")])
def test_convert_rejects_archive_member_outside_output_directory(tmp_path, name, link):
    member = tarfile.TarInfo(name.format(directory=tmp_path))
    member.type = tarfile.SYMTYPE if link else tarfile.REGTYPE
    member.linkname = link
    with tarfile.open(tmp_path / "bad.tar.xz", "w:xz") as tar:
        tar.addfile(member, io.BytesIO())
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("bottle/../../a.png", "")
    for archive_name in ("bad.tar.xz", "bad.zip"):
        with pytest.raises(InvalidInputError, match=f"{archive_name}: its member .* escape"):
            convert("mvtec", tmp_path / archive_name, tmp_path / "gtx")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("archive_format", ["tar", "gztar", "xztar", "zip"])
def test_convert_rejects_archive_truncated_at_any_length(source, tmp_path, archive_format):
    archive = tmp_path / shutil.make_archive(tmp_path / "truncated", archive_format, source)
    content = archive.read_bytes()
    for length in range(0, len(content.rstrip(b"\0")) - 512, 2_048):
        archive.write_bytes(content[:length])
        with pytest.raises(InvalidInputError, match="truncated or corrupt"):
            convert("mvtec", archive, tmp_path / "gtx")


def encode_image(image, **options):
    file = io.BytesIO()
    image.save(file, **options)
    return file.getvalue()


def test_build_matches_mask_to_exif_oriented_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encode_image(Image.new("RGB", (30, 20)), format="JPEG", exif=exif)
    samples = [
        {"id": "a", "x": photo, "y": 1, "explanation": np.eye(30, 20)},
        {"id": "b", "x": photo, "y": 0},
    ]
    build(Parsed(Config("photos", "image", "detection"), samples), tmp_path)
    for row in load_dataset(str(tmp_path), "photos", split="all"):
        assert row["x"].size == row["explanation"].size == (20, 30)
    assert verify_configs(tmp_path) == {"photos": []}


def test_build_does_not_load_all_images_into_memory(tmp_path):
    content = encode_image(Image.effect_noise((128, 128), 90), format="PNG")
    samples = [{"id": str(index), "x": lambda: content + b"\0", "y": 0} for index in range(2_000)]
    tracemalloc.start()
    build(Parsed(Config("many", "image", "detection"), samples), tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(samples) * len(content) / 4
