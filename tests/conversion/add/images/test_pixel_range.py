import pickle
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

import hub_datasets
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.image import image_array
from hub_datasets.modalities import get_modality
from hub_datasets.storage.loading import load_splits
from hub_datasets.storage.store import open_store
from tests.conversion.add.images.sources import MASK, make_color_mask, make_palette_image, make_photo
from tests.conversion.own_rows import save_image

RAMP = np.arange(256).reshape(16, 16)
# The levels of each file. Those of the test split are dim, so they would change if it were scaled on its own.
LEVELS = {"train/cat/a": RAMP, "train/dog/b": RAMP.T, "test/cat/c": RAMP // 4, "test/dog/d": RAMP.T // 4}


def save_16_bit_rgb_png(values, path):
    def encode_chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    scanlines = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    chunks = {b"IHDR": struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(scanlines), b"IEND": b""}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks.items()))


def assert_levels(splits):
    for dataset in splits.values():
        for index, row_id in enumerate(dataset["id"]):
            expected = np.stack([LEVELS[row_id]] * 3)
            selection = pickle.loads(pickle.dumps(dataset.select([index])))
            assert np.array_equal(image_array(selection, 16)[0], expected)
            assert np.array_equal(
                get_modality("image").get_display_sample(dataset, index).x, expected.transpose(1, 2, 0)
            )


@pytest.mark.parametrize(
    ("suffix", "dtype", "offset", "step", "save_file"),
    [
        (".png", np.uint16, 0, 4, save_image),
        (".png", np.uint16, 0, 16, save_image),
        (".png", np.uint16, 0, 257, save_image),
        (".tif", np.uint16, 29_000, 2, save_image),
        (".tif", np.int32, -1_000, 70_000, save_image),
        (".tif", np.float32, 0, 2**-8, save_image),
        (".png", np.uint16, 0, 16, save_16_bit_rgb_png),
    ],
)
def test_image_array_restores_contrast_at_any_depth(
    suffix, dtype, offset, step, save_file, add_and_read, source, tmp_path
):
    for name, levels in LEVELS.items():
        save_file((offset + step * levels).astype(dtype), source / f"{name}{suffix}")
    manifest, _ = add_and_read(source)
    store = open_store(tmp_path / "gtx")
    assert store.read_manifest("own").pixel_range == (offset, offset + 255 * step)
    assert_levels(hub_datasets.load("own", tmp_path / "gtx"))
    assert_levels(load_splits(store, replace(manifest, pixel_range=None)))  # as release 0.1.0 stored it


def test_add_images_stores_no_pixel_range_for_8_bit_images(add_and_read):
    manifest, _ = add_and_read([make_photo(0), make_photo(1)], ["cat", "dog"])
    assert b"pixel_range" not in manifest.to_json()


def test_image_array_clips_to_requested_pixel_range(add_and_read, tmp_path):
    values = RAMP.astype(np.float32)
    values[0, :3] = np.nan, -np.inf, 9_999
    images = [Image.fromarray(values)]
    assert add_and_read(images, masks=[RAMP > 200])[0].pixel_range == (3, 9_999)
    assert image_array(hub_datasets.load("own", tmp_path / "gtx")["test"], 16)[0, 0, -1, -1] == 6
    add_and_read(images, masks=[RAMP > 200], pixel_range=(0, 255))
    pixels = image_array(hub_datasets.load("own", tmp_path / "gtx")["test"], 16)[0, 0]
    assert pixels.ravel().tolist() == [0, 0, 255, *range(3, 256)]


def test_add_images_requires_pixel_range_when_scales_differ(add_and_read):
    images = [RAMP.astype(np.uint16) * 16, Image.fromarray(RAMP.astype(np.float32) / 255)]
    with pytest.raises(InvalidInputError, match=r"uint16 from 0 to 4080, float32 from 0 to 1.*--pixel-range"):
        add_and_read(images, ["cat", "dog"])
    assert add_and_read(images, ["cat", "dog"], pixel_range=(0, 4095))[0].pixel_range == (0, 4095)
    with pytest.raises(InvalidInputError, match="a higher maximum"):
        add_and_read(images, ["cat", "dog"], pixel_range=(1, 1))


@pytest.mark.parametrize(
    ("image", "expected_white"),
    [
        (make_color_mask([0, 0, 0, 255], [0, 0, 0, 0]), ~MASK),
        (make_color_mask([255, 255, 255, 255], [255, 255, 255, 0]), MASK),
        (make_color_mask([0, 255], [0, 0]), ~MASK),
        (make_palette_image(MASK, [(0, 0, 0), (0, 0, 0)], transparency=0), ~MASK),
    ],
)
def test_loaders_give_transparent_image_a_contrasting_background(image, expected_white, add_and_read, tmp_path):
    add_and_read([save_image(image, tmp_path / "drawing.png")], masks=[MASK])
    dataset = hub_datasets.load("own", tmp_path / "gtx")["test"]
    assert np.array_equal(get_modality("image").get_display_sample(dataset, 0).x[..., 0], 255 * expected_white)
    assert np.ptp(image_array(dataset, 20)) == 255


def test_add_images_reads_uint32_tiff_beyond_the_signed_range(add_and_read, tmp_path):
    path = save_image((RAMP << 24).astype(np.uint32).view(np.int32), tmp_path / "a.tif")
    signed_format = struct.pack("<HHII", ExifTags.Base.SampleFormat, 3, 1, 2)
    path.write_bytes(path.read_bytes().replace(signed_format, signed_format[:8] + struct.pack("<I", 1)))
    assert add_and_read([path], masks=[RAMP > 200])[0].pixel_range == (0, 255 << 24)
