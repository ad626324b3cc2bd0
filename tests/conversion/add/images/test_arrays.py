import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps

import gtx_eval
import hub_datasets
from hub_datasets.errors import InvalidInputError
from tests.conversion.add.images.sources import MASK, make_photo
from tests.conversion.own_rows import decode_pixels


def test_add_images_accepts_any_axis_order_and_dataframe(add_and_read, tmp_path):
    images = np.stack([make_photo(seed) for seed in range(12)])
    labels = np.arange(12) % 2
    masks = np.stack([MASK] * 12)
    options = {"domain": np.arange(12) // 6, "group": np.arange(12) // 2, "class_names": ["low", "high"]}
    manifest, rows = add_and_read(images, labels, masks, **options)
    assert np.array_equal(decode_pixels(rows["000003"]["x"]), images[3])
    assert (rows["000003"]["y"], rows["000003"]["group"], manifest.class_names) == (1, "1", ("low", "high"))
    channels_first = images.transpose(0, 3, 1, 2) / 255
    assert add_and_read(channels_first, labels, masks[:, None], **options)[0].shards == manifest.shards
    frame = pd.DataFrame({"Image": list(map(Image.fromarray, images)), "y": labels, "mask": list(masks)})
    assert add_and_read(frame, **options)[0].shards == manifest.shards
    test = hub_datasets.load("own", tmp_path / "gtx")["test"]
    assert gtx_eval.score(masks[: len(test)] * 1.0, test)["f1"] == 1
    with pytest.raises(InvalidInputError, match="undo any normalising"):
        add_and_read(images / 255 - 0.5, labels)


def test_add_images_treats_label_zero_as_normal_only_without_mask(add_and_read):
    images = [make_photo(0), make_photo(1)]
    assert add_and_read(images, [0, 1], [None, MASK])[0].config.task == "detection"
    assert add_and_read(images, [0, 1], [MASK, MASK])[0].config.task == "classification"


def test_add_images_preserves_orientation_of_pil_image(add_and_read):
    photo = Image.fromarray(make_photo())
    photo.getexif()[ExifTags.Base.Orientation] = 8
    manifest, _ = add_and_read([photo], masks=[np.rot90(MASK)])
    assert manifest.total.cells == np.prod(ImageOps.exif_transpose(photo).size)
