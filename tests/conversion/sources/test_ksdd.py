import shutil

import numpy as np
import pytest
from PIL import Image

from conversion import convert
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows


def write_surface(directory, surface_id, grey_level, crack_length):
    """Write a uniform image, and a mask whose palette has white at index 0, so that indices are not grey levels."""
    (directory / surface_id).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (5, 12), grey_level).save(directory / f"{surface_id}.jpg")
    indices = np.ones((12, 5), np.uint8)
    indices[3, :crack_length] = 0
    mask = Image.fromarray(indices)
    mask.putpalette([255, 255, 255, 0, 0, 0])
    mask.save(directory / f"{surface_id}_label.bmp")


def test_convert_ksdd_matches_counts_of_real_images(raw_dir, tmp_path):
    (manifest,) = convert("ksdd", raw_dir / "ksdd", tmp_path)
    assert (manifest.total.rows, manifest.total.positives, manifest.total.marked) == (62, 42, 124_569)
    assert all(0 < manifest.counts[split].positives < manifest.counts[split].rows for split in ("train", "test"))
    assert manifest.counts["validation"].positives
    rows = read_stored_rows(tmp_path, "ksdd").select(["id", "group"]).to_pylist()
    merged_items = {row["id"][:5]: row["group"] for row in rows if not row["id"].startswith(row["group"])}
    assert merged_items == {"kos26": "kos01", "kos34": "kos27"}
    assert verify_configs(tmp_path) == {"ksdd": []}


def test_convert_ksdd_groups_repeated_images_and_skips_copies_in_archive(tmp_path):
    surfaces = {
        "kos01/Part0": (10, 3),
        "kos01/Part1": (10, 3),  # a copy
        "kos01/kos09/Part0": (20, 1),  # a nested item
        "kos02/Part0": (30, 0),
        "kos03/Part0": (30, 0),
        "kos03/Part1": (10, 4),
        "kos04/Part0": (40, 0),
    }
    for surface_id, (grey_level, crack_length) in surfaces.items():
        write_surface(tmp_path / "raw", surface_id, grey_level, crack_length)
    archive = shutil.make_archive(tmp_path / "download/KolektorSDD", "zip", tmp_path / "raw")
    (manifest,) = convert("ksdd", archive, tmp_path / "gtx")
    rows = read_stored_rows(tmp_path / "gtx", "ksdd").to_pylist()
    assert {row["id"]: (row["y"], row["group"]) for row in rows} == {
        "kos01/Part0": (1, "kos01"),
        "kos02/Part0": (0, "kos01"),
        "kos03/Part0": (0, "kos01"),
        "kos03/Part1": (1, "kos01"),
        "kos04/Part0": (0, "kos04"),
    }
    assert manifest.total.marked == 7
    assert manifest.notes[0] == "kos01/Part1 is a copy of kos01/Part0, and was left out."


def test_convert_ksdd_reports_missing_mask(tmp_path):
    write_surface(tmp_path / "raw", "kos01/Part0", 10, 0)
    (tmp_path / "raw/kos01/Part0_label.bmp").unlink()
    with pytest.raises(InvalidInputError, match=r"Part0\.jpg: its mask Part0_label\.bmp.* is missing"):
        convert("ksdd", tmp_path / "raw", tmp_path / "gtx")
