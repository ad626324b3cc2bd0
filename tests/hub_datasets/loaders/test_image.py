import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from conversion import Parsed, build, convert
from hub_datasets import Config, load
from hub_datasets.loaders.image import image_array, mask_array, resize_mask
from tests.small_configs import write_mvtec


def test_resize_mask_preserves_thin_defect_when_downscaling():
    mask = np.zeros((1_024, 1_024), np.uint8)
    mask[400:404, 200:500] = 255
    assert resize_mask(mask, 256).sum() == 75


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=13), fill=st.nothing()),
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
)
def test_resize_mask_marks_pixel_when_half_its_area_is_marked(mask, size):
    upscaled = np.kron(mask, np.ones(size)).reshape(size[0], mask.shape[0], size[1], mask.shape[1])
    assert np.array_equal(resize_mask(mask, size), 2 * upscaled.sum((1, 3)) >= mask.size)


def test_image_and_mask_arrays_accept_height_and_width(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(8, 3)
    Image.fromarray(pixels).save(tmp_path / "tall.png")
    sample = {"id": "a", "x": tmp_path / "tall.png", "y": 1, "explanation": pixels > 19}
    build(Parsed(Config("tall", "image", "detection"), [sample]), tmp_path / "gtx")
    rows = load("tall", tmp_path / "gtx")["test"]
    assert np.array_equal(image_array(rows, (8, 3))[0, 0], pixels)
    assert np.array_equal(mask_array(rows, (8, 3))[0, 0], pixels > 19)


def test_image_and_mask_arrays_follow_selected_rows(tmp_path):
    convert("mvtec", write_mvtec(tmp_path / "raw"), tmp_path / "gtx")
    train = load("mvtec", tmp_path / "gtx")["train"]
    for rows in (train, train.select([5, 0, 5]), train.with_format("torch").select([4])):
        images = image_array(rows, 24)
        masks = mask_array(rows, 24)
        for image, mask, row in zip(images, masks, rows.with_format(None), strict=True):
            assert np.array_equal(image.transpose(1, 2, 0), row["x"])
            assert np.array_equal(mask[0], np.array(row["explanation"]) > 0)


def test_image_array_rescales_16_bit_values(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    build(
        Parsed(Config("deep", "image", "detection"), [{"id": "a", "x": tmp_path / "deep.png", "y": 1}]),
        tmp_path / "gtx",
    )
    rows = load("deep", tmp_path / "gtx")["test"]
    assert (image_array(rows, 2) == 128).all()
    assert not mask_array(rows, 2).any()
