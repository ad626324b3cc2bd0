import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from PIL import Image, ImageEnhance

from gtx_eval.tasks.augmentation import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    augment_images,
    augment_masks,
    crop_images,
    make_center_crops,
    sample_crops,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
IMAGE = torch.tensor(PIXELS).permute(2, 0, 1).double() / 255


@given(st.floats(-0.5, 0.5))
def test_adjust_hue_matches_matplotlib_hsv(amount):
    image = IMAGE.clone()
    image[:, 0, 0] = 0.5
    image[:2, 0, 1] = 1
    hsv = rgb_to_hsv(image.permute(1, 2, 0).numpy())
    hsv[..., 0] = (hsv[..., 0] + amount + 1) % 1
    np.testing.assert_allclose(adjust_hue(image, amount).permute(1, 2, 0), hsv_to_rgb(hsv), atol=1e-9)


@pytest.mark.parametrize("amount", [-0.3, 0.3])
@pytest.mark.parametrize(
    ("adjust", "oracle"),
    [(adjust_brightness, "Brightness"), (adjust_contrast, "Contrast"), (adjust_saturation, "Color")],
)
def test_color_jitter_matches_pillow(adjust, oracle, amount):
    expected = getattr(ImageEnhance, oracle)(Image.fromarray(PIXELS)).enhance(1 + amount)
    np.testing.assert_allclose(255 * adjust(IMAGE, amount).clamp(0, 1).permute(1, 2, 0), expected, atol=1.5)


@pytest.mark.parametrize("jitter", [adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue])
def test_color_jitter_matches_single_images_for_batch(jitter):
    images = torch.stack([IMAGE, IMAGE.flip(0) / 2])
    amounts = torch.tensor([0.25, -0.125])
    expected = torch.stack([jitter(image, float(amount)) for image, amount in zip(images, amounts, strict=True)])
    torch.testing.assert_close(jitter(images, amounts[:, None, None, None]), expected)


def test_crop_images_matches_pillow():
    expected = Image.fromarray(PIXELS).resize((16, 16), Image.Resampling.BILINEAR, box=(4, 4, 12, 12))
    np.testing.assert_allclose(
        255 * crop_images(IMAGE[None], make_center_crops(1, 0.5))[0].permute(1, 2, 0), expected, atol=1.5
    )


@pytest.mark.parametrize("min_area", [0.08, 0.7])
def test_sample_crops_respects_bounds_area_and_aspect_ratio(min_area):
    crops = sample_crops(5000, min_area, np.random.default_rng(0))
    sides = np.abs(crops[:, [0, 1], [0, 1]])
    assert (sides + np.abs(crops[:, :, 2]) <= 1).all()
    assert min_area <= sides.prod(1).min() < min_area + 0.01
    assert np.abs(np.log(sides[:, 0] / sides[:, 1])).max() == pytest.approx(np.log(4 / 3), abs=0.01)
    assert (crops[:, 0, 0] < 0).mean() == pytest.approx(0.5, abs=0.03)


def test_augment_images_converts_ten_percent_to_grayscale():
    augmented = augment_images(IMAGE.expand(600, -1, -1, -1), np.random.default_rng(0))
    assert 0 <= augmented.min() < augmented.max() <= 1 + 1e-6
    assert (augmented.std(1).flatten(1).amax(1) < 1e-9).double().mean() == pytest.approx(0.1, abs=0.04)


def test_augment_masks_follows_crops_and_flips_of_augment_images():
    masks = torch.zeros(20, 16, 16)
    masks[:, 3:9, 2:6] = 1
    images = augment_images(0.5 * masks[:, None].repeat(1, 3, 1, 1), np.random.default_rng(0))
    augmented_masks = augment_masks(masks, np.random.default_rng(0))
    assert not torch.allclose(augmented_masks, masks)
    for image, mask in zip(images, augmented_masks, strict=True):
        assert np.corrcoef(image[0].flatten(), mask.flatten())[0, 1] > 0.99
