import numpy as np
import pytest

import hub_datasets
from conversion import convert
from conversion.sources.vlcs import CLASSES, DOMAINS
from hub_datasets.errors import InvalidInputError
from tests.conversion.own_rows import save_image


def test_convert_vlcs_repairs_truncated_and_skips_unreadable_images(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    source = tmp_path / "VLCS"
    for domain in DOMAINS.values():
        for label in CLASSES:
            save_image(photo, source / domain / label / "0.jpg")
    content = (source / "SUN09/dog/0.jpg").read_bytes()
    (source / "SUN09/dog/truncated.jpg").write_bytes(content[: len(content) // 2])
    (source / "LabelMe/car/invalid.jpg").write_bytes(b"<html>")
    [manifest] = convert("vlcs", source, tmp_path / "gtx")
    assert (manifest.total.rows, manifest.has_masks, manifest.config.redistributable) == (21, False, False)
    assert manifest.notes == (
        "LabelMe/car/invalid.jpg cannot be decoded, and was left out.",
        "SUN09/dog/truncated.jpg is truncated, and is kept with its missing part grey.",
    )
    rows = {row["id"]: row for split in hub_datasets.load("vlcs", tmp_path / "gtx").values() for row in split}
    truncated, intact = (np.asarray(rows[f"SUN09/dog/{name}"]["x"]) for name in ("truncated", "0"))
    assert np.array_equal(truncated[:8], intact[:8])
    assert (truncated[-8:] == 128).all()
    assert rows["SUN09/dog/truncated"]["y"] == 3


def test_convert_vlcs_rejects_other_layout(tmp_path):
    save_image(np.zeros((4, 4), np.uint8), tmp_path / "VLCS/CALTECH/full/0/a.jpg")
    with pytest.raises(InvalidInputError, match="no images in a directory like Caltech101/bird/"):
        convert("vlcs", tmp_path / "VLCS", tmp_path / "gtx")
