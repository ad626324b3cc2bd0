import numpy as np
import pytest
import transformers as hf
from PIL import Image

from gtx_eval.models.hub_image import read_preprocessing
from tests.gtx_eval.models.tiny_models import (
    IMAGE_FAMILIES,
    STATISTICS,
    save_image_model,
)


@pytest.mark.parametrize("family", IMAGE_FAMILIES)
def test_read_preprocessing_returns_processor_size_and_statistics(tmp_path, family):
    preprocessing = read_preprocessing(save_image_model(family, tmp_path))
    assert preprocessing.image_size == 48
    assert preprocessing.network_size == (None if family == "resnet" else (48, 48))
    assert preprocessing.mean == pytest.approx(STATISTICS["image_mean"])
    assert preprocessing.std == pytest.approx(STATISTICS["image_std"])


@pytest.mark.parametrize("processor_name", ["EfficientNetImageProcessorPil", "MobileViTImageProcessorPil"])
def test_read_preprocessing_matches_processor_with_unusual_options(tmp_path, processor_name):
    name = save_image_model("resnet", tmp_path)
    processor = getattr(hf, processor_name)()
    processor.save_pretrained(name)
    preprocessing = read_preprocessing(name)
    color = (200, 100, 30)
    expected = processor(Image.new("RGB", (40, 40), color), return_tensors="np")["pixel_values"][0, :, 99, 99]
    actual = (np.array(color) / 255 - preprocessing.mean) / preprocessing.std
    assert (actual[::-1] if preprocessing.reverse_channels else actual) == pytest.approx(expected, abs=1e-4)


def test_read_preprocessing_returns_config_size_and_imagenet_statistics_without_processor(tmp_path):
    name = save_image_model("vit", tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    preprocessing = read_preprocessing(name)
    assert (preprocessing.image_size, preprocessing.mean) == (48, (0.485, 0.456, 0.406))
