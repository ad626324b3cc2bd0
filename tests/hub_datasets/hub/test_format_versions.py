"""Configs of format 1 keep their columns and digests through the Hub."""

import shutil
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
from torch.utils.data import DataLoader

from conversion import upgrade
from hub_datasets import CONFIGS, read_manifest
from hub_datasets.hub import pull, push
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
from hub_datasets.storage.verification import verify_configs
from tests.publishing import REPO
from tests.small_configs import read_stored_rows

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format_1"


@pytest.fixture
def format_1_swat(tmp_path):
    """A folder with the shards of the fixture `plant`, stored as the built-in config `swat`."""
    manifest = read_manifest("plant", FORMAT_1)
    shards = tuple(replace(shard, path=shard.path.replace("plant/", "swat/")) for shard in manifest.shards)
    with open_staging_directory(tmp_path / "old") as directory:
        shutil.copytree(FORMAT_1 / "plant", directory / "swat")
        commit_configs(tmp_path / "old", directory, [replace(manifest, config=CONFIGS["swat"], shards=shards)])
    return tmp_path / "old"


def test_push_and_pull_keep_digests_of_format_1(tmp_path):
    push(REPO, "v1", FORMAT_1, ["squad", "mvtec"])
    pull(REPO, "v1", tmp_path / "pulled")
    for name in ("squad", "mvtec"):
        assert read_manifest(name, tmp_path / "pulled").digest == read_manifest(name, FORMAT_1).digest


def test_masks_of_format_1_are_published_and_upgraded_from_hub(format_1_swat, tmp_path):
    push(REPO, "v1", format_1_swat, ["swat"])
    pull(REPO, "v1", tmp_path / "pulled")
    assert read_stored_rows(tmp_path / "pulled", "swat_masks").equals(
        read_stored_rows(format_1_swat, "swat").drop_columns("x")
    )

    upgrade(REPO, out=tmp_path / "new", revision="v1")
    assert verify_configs(tmp_path / "new") == {"swat_masks": []}
    dataset = datasets.load_dataset(str(tmp_path / "new"), "swat_masks", split="test")
    annotated = dataset.filter(bool, input_columns="annotated").with_format("torch")
    assert next(iter(DataLoader(annotated, batch_size=8)))["explanation"].shape == (8, 3)
