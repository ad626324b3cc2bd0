"""Pillow is the oracle: it writes the metadata, and decodes each file before and after stripping."""

import io
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

import hub_datasets
from conversion.add import add_images
from hub_datasets.hub import pull, push
from hub_datasets.hub.image_metadata import strip_metadata
from hub_datasets.hub.shard_rewriting import strip_image_shard
from hub_datasets.storage import image_layout
from hub_datasets.storage.manifest import Counts, Shard
from hub_datasets.storage.verification import verify_configs
from tests.publishing import REPO, read_published_manifests

SECRET = b"secret-name"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="6">%s</a></x:xmpmeta>' % SECRET
FORMATS_WITH_EXIF = ("JPEG", "MPO", "PNG", "WEBP", "TIFF", "AVIF")


def make_image(mode="RGB", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (16, 24, 4), np.uint8)
    return Image.fromarray(pixels if mode == "RGBA" else pixels[..., :3]).convert(mode)


def encode(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def make_private_file(image_format, mode="RGB", seed=0, **options):
    """Encode an image with SECRET in every field that the format has, and after its end."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = SECRET.decode()
    if "compression" not in options:  # libtiff does not write nested directories
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 1.0), ExifTags.GPS.GPSMapDatum: "secret"}
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Author", SECRET.decode())
    chunks.add_text("Comment", SECRET.decode(), zip=True)
    chunks.add(b"tIME", b"secret!")
    chunks.add(b"prVt", SECRET, after_idat=True)
    if options.get("save_all"):
        options["append_images"] = [make_image(mode, seed + 1)]
    options = {
        "exif": exif.tobytes(),
        "xmp": XMP,
        "comment": SECRET,
        "pnginfo": chunks,
        "icc_profile": PROFILE,
    } | options
    content = encode(make_image(mode, seed), image_format, **options)
    if image_format == "JPEG":
        payloads = {0xED: b"Photoshop 3.0\0" + SECRET, 0xE0: b"JFXX\0\x10" + SECRET, 0xE2: b"FPXR\0" + SECRET}
        segments = [struct.pack(">BBH", 255, marker, len(data) + 2) + data for marker, data in payloads.items()]
        content = b"".join([content[:2], *segments, content[2:-2], segments[0], content[-2:]])
    if image_format == "PPM":
        content = content[:3] + b"# " + SECRET + b"\n" + content[3:]
    return content + (struct.pack(">I4s", 8 + len(SECRET), b"free") if image_format == "AVIF" else b"") + SECRET


def decode(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    return image.mode, image.size, image.tobytes(), image.getpalette(), image.info.get("transparency")


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "restart_marker_blocks": 1}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "L", {"exif": b""}),
        ("MPO", "RGB", {"save_all": True}),
        ("PNG", "RGBA", {}),
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "RGB", {"save_all": True}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("WEBP", "RGBA", {"save_all": True}),
        ("TIFF", "RGB", {}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("TIFF", "F", {"save_all": True}),
        ("TIFF", "P", {"compression": "tiff_lzw", "strip_size": 100}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "1", {"compression": "group4"}),
        ("AVIF", "RGB", {}),
        ("AVIF", "RGBA", {}),
        ("GIF", "P", {"transparency": 3, "save_all": True, "loop": 0}),
        ("BMP", "RGB", {}),
        ("BMP", "P", {}),
        ("BMP", "1", {}),
        ("PPM", "RGB", {}),
        ("PPM", "1", {}),
    ],
)
def test_strip_metadata_keeps_only_pixels_orientation_and_profile(image_format, mode, options, monkeypatch):
    content = make_private_file(image_format, mode, **options)
    monkeypatch.delattr(Image.Image, "save")  # re-encoding would fail
    stripped = strip_metadata(content)
    assert b"secret" in content and b"secret" not in stripped
    assert decode(stripped) == decode(content)
    image = Image.open(io.BytesIO(stripped))
    assert image.format == image_format.replace("MPO", "JPEG") and getattr(image, "n_frames", 1) == 1
    assert image.info.get("icc_profile") == (PROFILE if image_format in FORMATS_WITH_EXIF else None)
    assert not image.getexif().get_ifd(ExifTags.IFD.GPSInfo) and not getattr(image, "text", None)
    assert strip_metadata(stripped) == stripped


def test_strip_metadata_removes_comments_inside_a_plain_netpbm_raster():
    content = b"P2 # secret\n2 2 9\n1 2 # secret 7\n3 4\n5 secret"
    assert strip_metadata(content) == b"P2\n2\n2\n9\n1\n2\n3\n4\n"


def test_strip_metadata_removes_the_path_of_a_linked_bmp_profile():
    header = struct.pack("<IiiHH", 124, 1, 1, 1, 24).ljust(56, b"\0") + b"KNIL".ljust(56, b"\0")
    content = struct.pack("<2sIII", b"BM", 0, 0, 138) + header + struct.pack("<III", 128, 11, 0) + b"abc\0" + SECRET
    stripped = strip_metadata(content)
    assert stripped.startswith(b"BM") and stripped.endswith(b"abc\0") and decode(stripped) == decode(content)


@pytest.mark.parametrize(("image_format", "options"), [("JPEG2000", {}), ("TGA", {}), ("AVIF", {"save_all": True})])
def test_strip_metadata_transcodes_losslessly_without_a_filter(image_format, options):
    content = make_private_file(image_format, **options)
    stripped = strip_metadata(content)
    assert b"secret" not in stripped and decode(stripped) == decode(content)
    assert strip_metadata(stripped) == stripped


def test_strip_image_shard_clears_paths_and_strips_masks(tmp_path):
    image = {"bytes": encode(make_image(), "PNG"), "path": "secret.png"}
    mask = {"bytes": make_private_file("PNG", "L"), "path": "secret_mask.png"}
    pq.write_table(pa.table({"x": [image, image], "explanation": [mask, None]}), tmp_path / "source")
    (tmp_path / "own").mkdir()
    shard = strip_image_shard(Shard("test", "own/test-0-0.parquet", "", 0, Counts()), tmp_path / "source", tmp_path)
    rows = pq.read_table(tmp_path / shard.path).to_pylist()
    assert "secret" not in str(rows) and rows[1] == {"x": image | {"path": None}, "explanation": None}


def test_push_publishes_no_image_metadata_and_is_idempotent(hub, tmp_path):
    formats = [*FORMATS_WITH_EXIF, "GIF", "BMP", "PPM", "JPEG"]
    files = [make_private_file(image_format, seed=seed) for seed, image_format in enumerate(formats)]
    local_manifest = add_images("photos", files, ["cat", "dog"] * 5, licence="mit", out=tmp_path / "gtx")
    push(REPO, "v1", tmp_path / "gtx")
    rows = [row for body in hub.get_request_bodies("upload") for row in pq.read_table(io.BytesIO(body)).to_pylist()]
    assert "secret" not in str(rows)
    assert {int(row["id"]): decode(row["x"]["bytes"]) for row in rows} == dict(enumerate(map(decode, files)))
    assert hub_datasets.read_manifest("photos", tmp_path / "gtx") == local_manifest

    hub.requests.clear()
    hub.storage.clear()
    pull(REPO, out=tmp_path / "copy")
    assert verify_configs(tmp_path / "copy") == {"photos": []}
    for directory in ("gtx", "copy"):
        assert push(REPO, "v1", tmp_path / directory).base.tagged
    assert push(REPO, "v2", tmp_path / "gtx").edit.configs == {"photos": "unchanged"}
    assert not hub.get_request_bodies("upload", "batch")


def test_push_accepts_image_shards_of_the_release(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format_1", tmp_path / "gtx")
    push(REPO, "v1", tmp_path / "gtx", ["mvtec_bottle"])
    assert read_published_manifests()["mvtec_bottle"] == hub_datasets.read_manifest("mvtec_bottle", tmp_path / "gtx")


def test_add_images_bounds_shards_and_row_groups_by_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(image_layout, "MAX_SHARD_BYTES", 100_000)
    monkeypatch.setattr(image_layout, "MAX_ROW_GROUP_BYTES", 30_000)
    generator = np.random.default_rng(0)
    sizes = [8 if index % 6 == 0 else 64 for index in range(40)]  # the size estimate sees only the small images
    images = [generator.integers(0, 256, (size, size, 3), np.uint8) for size in sizes]
    manifest = add_images("photos", images, ["cat", "dog"] * 20, out=tmp_path / "gtx")
    assert verify_configs(tmp_path / "gtx") == {"photos": []} and manifest.total.rows == 40
    for shard in manifest.shards:
        file = pq.ParquetFile(tmp_path / "gtx" / shard.path)
        assert file.read().nbytes <= 100_000
        assert all(file.read_row_group(index).nbytes <= 30_000 for index in range(file.num_row_groups))


def test_add_images_writes_a_page_for_each_large_image(tmp_path):
    generator = np.random.default_rng(0)
    images = [encode(Image.fromarray(generator.integers(0, 256, (600, 600, 3), np.uint8)), "BMP") for _ in range(6)]
    shard = add_images("photos", images, ["cat", "dog"] * 3, out=tmp_path / "gtx").shards[0]
    zstd_frame_count = (tmp_path / "gtx" / shard.path).read_bytes().count(b"\x28\xb5\x2f\xfd")  # one for each page
    metadata = pq.read_metadata(tmp_path / "gtx" / shard.path)
    dictionary_count = sum(
        metadata.row_group(0).column(index).has_dictionary_page for index in range(metadata.num_columns)
    )
    assert metadata.num_row_groups == 1 and metadata.num_rows > 1
    assert zstd_frame_count - dictionary_count - (metadata.num_columns - 1) >= metadata.num_rows
