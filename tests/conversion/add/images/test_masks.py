import numpy as np
import pytest
from PIL import ExifTags, Image

import hub_datasets
from hub_datasets.errors import InvalidInputError
from tests.conversion.add.images.sources import (
    BOX,
    EMPTY_MASK,
    GRAY_MASK,
    MASK,
    make_color_mask,
    make_palette_image,
    write_coco,
    write_source,
    write_text,
)
from tests.conversion.own_rows import decode_mask, save_image

BLACK = (0, 0, 0)
WHITE = (255, 255, 255)


def make_soft_edged_mask():
    levels = GRAY_MASK.copy()
    levels[4, 10:33] = np.arange(23) * 4
    levels[5, 10:33] = 255 - np.arange(23) * 4
    return levels


def make_voc_indices():
    """Return `MASK` as class 1, with a ring of 255 around it."""
    indices = np.zeros(MASK.shape, np.uint8)
    indices[3:22, 8:35] = 255
    indices[MASK] = 1
    return indices


MASK_FILES = {
    "ones.png": MASK.astype(np.uint8),
    "1-bit.png": MASK,
    "16-bit ones.png": MASK.astype(np.uint16),
    "16-bit.tif": MASK * np.uint16(65535),
    "float.tif": MASK.astype(np.float32),
    "faint blue.png": make_color_mask([0, 0, 1], BLACK),
    "white.bmp": make_color_mask(WHITE, BLACK),
    "opaque.png": make_color_mask([200, 0, 0, 255], [0, 0, 0, 255]),
    "black on transparent.png": make_color_mask([0, 0, 0, 255], [255, 255, 255, 0]),
    "palette.png": make_palette_image(MASK, [BLACK, (128, 0, 0)]),
    "palette, white first.png": make_palette_image(~MASK, [WHITE, BLACK]),
    "palette, no black.png": make_palette_image(MASK, [(68, 1, 84), (253, 231, 37)]),
    "palette, all black.png": make_palette_image(MASK, [BLACK, BLACK]),
    "palette, transparent.png": make_palette_image(MASK, [(9, 9, 9), BLACK], transparency=0),
    "instances.png": (MASK * (1 + np.arange(60) // 6)).astype(np.uint8),
    "grey classes.png": (MASK * (1 + np.arange(60) // 8) * 50).astype(np.uint8),
    "grey classes to 255.png": (MASK * (1 + np.arange(60) // 12) * 85).astype(np.uint8),
    "soft.png": make_soft_edged_mask(),
    "lossy.jpg": GRAY_MASK,
}
BLACK_ON_WHITE_FILES = {
    "8-bit.png": ~GRAY_MASK,
    "1-bit.png": ~MASK,
    "16-bit.png": ~MASK * np.uint16(65535),
    "rgb.png": make_color_mask(BLACK, WHITE),
    "red.png": make_color_mask((255, 0, 0), WHITE),
    "palette.png": make_palette_image(MASK, [WHITE, BLACK]),
    "soft.png": ~make_soft_edged_mask(),
    "lossy.jpg": ~GRAY_MASK,
}
VOC_PALETTE_MASK = make_palette_image(make_voc_indices(), [BLACK, *[(128, 0, 0)] * 254, (224, 224, 192)])


@pytest.mark.parametrize("name", MASK_FILES)
def test_add_images_decodes_mask_in_any_mode(name, add_and_read, source):
    write_source(source, ["images/a.JPG", "images/b.jpg"])
    save_image(MASK_FILES[name], source / "Masks" / f"A_mask{name[-4:]}")
    save_image(EMPTY_MASK, source / "Masks" / "b.png")
    for unrelated_name in (".DS_Store", "images/._a.JPG", "images/Thumbs.db", "Masks/notes.txt"):
        (source / unrelated_name).write_bytes(b"unrelated")
    manifest, rows = add_and_read(source)
    assert [row["y"] for row in rows.values()] == [1, 0]
    assert np.array_equal(decode_mask(rows["images/a"]), MASK)
    assert rows["images/a"]["x"]["bytes"] == (source / "images/a.JPG").read_bytes()
    assert any("cut at half" in note for note in manifest.notes) == name.startswith(("soft", "lossy"))


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("a.jpg", MASK.astype(np.uint8) * 3, "JPEG compression has blurred"),
        ("a.jpg", GRAY_MASK // (1 + (np.arange(60) > 20)).astype(np.uint8), "grey areas"),
        ("a.png", MASK.astype(np.uint8) + 1, "no clear background"),
        ("a.png", GRAY_MASK[:20], "is 60x20, and its image .* is 60x40"),
    ],
)
def test_add_images_rejects_ambiguous_mask(name, mask, message, add_and_read, source):
    save_image(mask, write_source(source, ["images/a.png"]) / "masks" / name)
    with pytest.raises(InvalidInputError, match=f"masks/{name}.*{message}"):
        add_and_read(source)


@pytest.mark.parametrize("name", BLACK_ON_WHITE_FILES)
def test_add_images_requires_polarity_when_background_is_white(name, add_and_read, source):
    write_source(source, ["images/a.png", "images/b.png"])
    save_image(BLACK_ON_WHITE_FILES[name], source / f"masks/a{name[-4:]}")
    save_image(~EMPTY_MASK * np.uint8(255), source / "masks/b.png")
    with pytest.raises(InvalidInputError, match=r"masks/a\..*--mask-polarity black-on-white"):
        add_and_read(source)
    _, rows = add_and_read(source, mask_polarity="black-on-white")
    assert [row["y"] for row in rows.values()] == [1, 0]
    assert np.array_equal(decode_mask(rows["images/a"]), MASK)


def test_add_images_marks_white_background_when_requested(add_and_read, source):
    save_image(~GRAY_MASK, write_source(source, ["images/a.png"]) / "masks/a.png")
    assert np.array_equal(decode_mask(add_and_read(source, mask_polarity="white-on-black")[1]["images/a"]), ~MASK)
    assert np.array_equal(decode_mask(add_and_read(source, mask_values={0: ""})[1]["images/a"]), MASK)


def test_add_images_accepts_large_objects_without_polarity(add_and_read, source):
    write_source(source, [f"images/{name}.png" for name in "abcd"], ["masks/c.png", "masks/d.png"])
    save_image(np.pad(np.ones((36, 56), bool), 2), source / "masks/a.png")
    save_image(np.pad(np.ones((36, 60), bool), ((4, 0), (0, 0))), source / "masks/b.png")
    assert add_and_read(source)[0].total.marked == 36 * 56 + 36 * 60 + 2 * MASK.sum()


def test_add_images_marks_true_values_of_boolean_array(add_and_read):
    assert add_and_read([GRAY_MASK], masks=[~MASK])[0].total.marked == np.sum(~MASK)


@pytest.mark.parametrize(
    ("directory", "mask"),
    [
        ("masks", VOC_PALETTE_MASK),
        ("masks", VOC_PALETTE_MASK.convert("RGB")),
        ("SegmentationClass", make_voc_indices()),
    ],
)
def test_add_images_infers_ignore_value_from_voc_palette_or_layout(directory, mask, add_and_read, source):
    save_image(mask, write_source(source, ["JPEGImages/a.jpg"]) / directory / "a.png")
    manifest, rows = add_and_read(source)
    assert np.array_equal(decode_mask(rows["JPEGImages/a"]), MASK)
    assert any("ignore value" in note for note in manifest.notes)


def test_add_images_requires_ignore_value_when_255_is_beside_class_indices(add_and_read, source):
    save_image(make_voc_indices(), write_source(source, ["images/a.png"]) / "masks/a.png")
    with pytest.raises(InvalidInputError, match=r"masks/a\.png.*--ignore-value 255.*--ignore-value none"):
        add_and_read(source)
    assert np.array_equal(decode_mask(add_and_read(source, ignore_value=255)[1]["images/a"]), MASK)
    assert np.array_equal(decode_mask(add_and_read(source, ignore_value="none")[1]["images/a"]), make_voc_indices() > 0)


def test_add_images_marks_255_when_voc_masks_are_binary(add_and_read, source):
    _, rows = add_and_read(write_source(source, ["JPEGImages/a.jpg"], ["SegmentationClass/a.png"]))
    assert np.array_equal(decode_mask(rows["JPEGImages/a"]), MASK)


@pytest.mark.parametrize(
    ("mask_values", "file_name", "text"),
    [
        ({"#ff0000": "cat", 2: "dog"}, "notes.txt", ""),
        (None, "class_names.txt", "_background_\ncat\ndog\n"),
        (None, "labelmap.txt", "# label:color_rgb\nbackground:0,0,0::\ncat:255,0,0::\ndog:0,0,255::\n"),
    ],
)
def test_add_images_names_classes_by_mask_value(mask_values, file_name, text, add_and_read, source):
    indices = MASK.astype(np.uint8)
    indices[30:, :4] = 2
    indices[0] = 255
    save_image(
        make_palette_image(indices, [BLACK, (255, 0, 0), *[(0, 0, 255)] * 253, WHITE]),
        source / "SegmentationClass/a.png",
    )
    write_text(source / file_name, text)
    manifest, rows = add_and_read(write_source(source, ["images/a.png"]), mask_values=mask_values)
    assert manifest.class_names == ("cat", "dog")
    assert np.array_equal(decode_mask(rows["images/a#cat"]), MASK)
    assert np.array_equal(decode_mask(rows["images/a#dog"]), indices == 2)
    assert len({row["split"] for row in rows.values()}) == 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("drawn_on", ["displayed", "stored", "tagged", "coco displayed", "coco stored"])
def test_add_images_aligns_mask_when_image_has_exif_orientation(drawn_on, suffix, add_and_read, source, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(GRAY_MASK, source / f"images/a{suffix}", exif=exif)
    displayed_mask = np.rot90(MASK, -1)
    if drawn_on == "coco displayed":
        write_coco(source, {f"a{suffix}": [{"bbox": [20, 10, 15, 23]}]}, (40, 60))
    elif drawn_on == "coco stored":
        write_coco(source, {f"a{suffix}": [{"bbox": BOX}]})
    elif drawn_on == "tagged":
        save_image(MASK, source / "masks/a.png", exif=exif)
    else:
        save_image(displayed_mask if drawn_on == "displayed" else MASK, source / "masks/a.png")
    add_and_read(source)
    row = hub_datasets.load("own", tmp_path / "gtx")["test"][0]
    assert np.array_equal(np.asarray(row["x"]) > 127, displayed_mask)
    assert np.array_equal(np.asarray(row["explanation"]) > 0, displayed_mask)


def test_add_images_requires_mask_value_when_class_names_match_no_pixel(add_and_read, source):
    write_source(source, ["JPEGImages/a.jpg"], ["SegmentationClass/a.png"])
    write_text(source / "class_names.txt", "_background_\ncat")
    with pytest.raises(InvalidInputError, match=r"no mask has any of the values 1.*--mask-value"):
        add_and_read(source)
    assert add_and_read(source, mask_values={255: "cat"})[0].total.marked == MASK.sum()


def test_add_images_notes_merged_palette_classes(add_and_read, source):
    indices = MASK * (1 + (np.arange(60) > 20))
    save_image(make_palette_image(indices, [BLACK, (255, 0, 0), (0, 0, 255)]), source / "masks/a.png")
    save_image(make_palette_image(MASK, [BLACK, (255, 0, 0)]), source / "masks/b.png")
    manifest, _ = add_and_read(write_source(source, ["images/a.png", "images/b.png"]))
    assert manifest.notes[0].startswith("1 of the masks had several values")
