"""Every format version opens, and `upgrade` rewrites format 1. Never regenerate the fixtures."""

import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
from torch.utils.data import DataLoader

from conversion import build, upgrade
from hub_datasets import load, read_manifest, windows
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_series, read_stored_rows, snapshot_directory

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format_1"
# As release 0.1.0 computes them. The manifest of the collection `mvtec` is derived, and has no file.
FORMAT_1_DIGESTS = {
    "graphs": "ea6439249d0c9c77",
    "mvtec": "add7b9664192f233",
    "mvtec_bottle": "f5871113643e3048",
    "plant": "4b853cf564bb3dfb",
    "squad": "f66323bf32e882a7",
}


@pytest.fixture
def format_1_copy(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "gtx")


def read_digests(root):
    return {name: read_manifest(name, root).digest[:16] for name in FORMAT_1_DIGESTS}


def test_build_keeps_digests_when_adding_to_format_1(format_1_copy):
    assert read_digests(format_1_copy) == FORMAT_1_DIGESTS
    build(make_series("added"), format_1_copy)
    assert read_digests(format_1_copy) == FORMAT_1_DIGESTS
    assert not any(verify_configs(format_1_copy).values())
    for name, dtype in {"plant": "timestamp[us]", "added": "string"}.items():
        assert datasets.load_dataset(str(format_1_copy), name, split="test").features["timestamp"].dtype == dtype


def test_load_opens_format_2():
    root = FIXTURES / "format_2"
    assert verify_configs(root) == {"plant": []}
    assert read_manifest("plant", root).format == 2
    splits = load("plant", root)
    assert sum(splits.num_rows.values()) == 700
    assert splits["test"][:] == datasets.load_dataset(str(root), "plant", split="test")[:]
    (first_row,) = read_stored_rows(root, "plant").slice(0, 1).to_pylist()
    assert (first_row["timestamp"], first_row["event"]) == ("2020-01-01 00:00:00", "")


@pytest.mark.parametrize(("fixture", "name"), [("format_1", "plant"), ("machines_format_1", "machines")])
def test_upgrade_changes_only_metadata_columns(tmp_path, fixture, name):
    source = FIXTURES / fixture
    source_files = snapshot_directory(source)
    (manifest,) = upgrade(source, out=tmp_path / "new")
    assert snapshot_directory(source) == source_files
    assert not any(verify_configs(tmp_path / "new").values())
    assert manifest.format == 2
    assert manifest.scaling == read_manifest(name, source).scaling

    expected_rows = [
        row | {column: str(row[column] or "") for column in ("timestamp", "event", "source_split")}
        for row in read_stored_rows(source, name).to_pylist()
    ]
    assert read_stored_rows(tmp_path / "new", name).to_pylist() == expected_rows
    old_windows = windows(load(name, source)["test"], 10, unannotated=True)
    new_windows = windows(load(name, tmp_path / "new")["test"], 10, unannotated=True)
    np.testing.assert_equal(new_windows[:], old_windows[:])

    dataset = datasets.load_dataset(str(tmp_path / "new"), name, split="test")
    annotated = dataset.filter(bool, input_columns="annotated").with_format("torch")
    assert sum(len(batch["x"]) for batch in DataLoader(annotated, batch_size=64)) == len(annotated) > 0


def test_upgrade_keeps_digests_of_other_modalities(format_1_copy, tmp_path):
    upgrade(format_1_copy, out=tmp_path / "new")
    upgrade(format_1_copy, out=format_1_copy)
    digests = read_digests(format_1_copy)
    assert digests == read_digests(tmp_path / "new")
    assert [name for name in digests if digests[name] != FORMAT_1_DIGESTS[name]] == ["plant"]
    upgraded_files = snapshot_directory(format_1_copy)
    assert upgrade(format_1_copy, out=format_1_copy) == []
    assert snapshot_directory(format_1_copy) == upgraded_files


def test_upgrade_rejects_output_with_conflicting_config(tmp_path):
    manifest = build(make_series("plant"), tmp_path / "gtx")
    with pytest.raises(InvalidInputError, match="already has a different config named 'plant'"):
        upgrade(FORMAT_1, out=tmp_path / "gtx")
    assert read_manifest("plant", tmp_path / "gtx") == manifest


def test_upgrade_rejects_corrupt_shard(format_1_copy, tmp_path):
    (shard_path,) = format_1_copy.glob("squad/test-*")
    shard_path.write_bytes(b"corrupt")
    with pytest.raises(ValueError, match=shard_path.name):
        upgrade(format_1_copy, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_cli_upgrade_reports_rewritten_configs(gtx, format_1_copy, tmp_path):
    result = gtx("upgrade", "--out", "new", cwd=tmp_path)
    assert "plant: 700 rows upgraded to format 2" in result.stdout, result.stderr
    assert verify_configs(tmp_path / "new") == {"graphs": [], "mvtec_bottle": [], "plant": [], "squad": []}
