import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import datasets
import pytest

from conversion import build
from hub_datasets import feature_names, load, read_manifest, windows
from hub_datasets.errors import CorruptFileError, FormatVersionError, InvalidInputError
from hub_datasets.storage.store import open_store
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_series, snapshot_directory

# Never regenerate this directory: it represents the ones that users have built and published.
FORMAT_1_ROOT = Path(__file__).parents[2] / "fixtures/format_1"


def replace_in_card(root, old, new):
    card_path = root / "README.md"
    text = card_path.read_text()
    assert old in text
    card_path.write_text(text.replace(old, new))


def test_store_reads_format_1_without_changing_it():
    files_before = snapshot_directory(FORMAT_1_ROOT)
    assert verify_configs(FORMAT_1_ROOT) == {"graphs": [], "mvtec_bottle": [], "plant": [], "squad": []}
    for name, row_count in {"graphs": 6, "mvtec": 6, "plant": 700, "squad": 2}.items():
        actual = load(name, FORMAT_1_ROOT)
        expected = datasets.load_dataset(str(FORMAT_1_ROOT), name)
        assert sum(actual.num_rows.values()) == row_count
        for split in expected:
            assert actual[split].features == expected[split].features
            assert actual[split][:] == expected[split][:]
    assert feature_names("plant", FORMAT_1_ROOT) == ["a", "b", "c"]
    assert len(windows(load("plant", FORMAT_1_ROOT)["train"], 10)) > 200
    assert snapshot_directory(FORMAT_1_ROOT) == files_before


def test_build_preserves_digest_of_manifest_with_fewer_fields(root):
    current_path = read_manifest("plant", root).path
    older_content = (root / current_path).read_bytes().replace(b'"raw": false,', b"")
    older_digest = hashlib.sha256(older_content).hexdigest()
    older_path = f"plant/manifest-{older_digest[:16]}.json"
    (root / current_path).rename(root / older_path).write_bytes(older_content)
    replace_in_card(root, current_path, older_path)

    build(make_series("other"), root)

    assert verify_configs(root) == {"other": [], "plant": []}
    manifest = read_manifest("plant", root)
    assert (manifest.path, manifest.digest) == (older_path, older_digest)
    assert replace(manifest, partial=True).path != older_path


def test_load_suggests_convert_command_for_missing_config(root):
    message = r"smd_raw is not built in .*, which has plant; run `gtx convert smd --raw`"
    with pytest.raises(InvalidInputError, match=message):
        load("smd_raw", root)


def test_load_rejects_revision_of_directory(root):
    with pytest.raises(InvalidInputError, match="has no revision v1"):
        load("plant", root, "v1")


def test_load_raises_for_deleted_directory_despite_cache(root):
    load("plant", root)
    shutil.rmtree(root)
    with pytest.raises(InvalidInputError, match="plant is not built"):
        load("plant", root)


def test_load_and_build_reject_newer_format(root):
    replace_in_card(root, "format: 2", "format: 3")
    message = "format version 3, newer than 2: upgrade"
    with pytest.raises(FormatVersionError, match=message):
        load("plant", root)
    with pytest.raises(FormatVersionError, match=message):
        build(make_series("other"), root)


@pytest.mark.parametrize("pattern", ["manifest-*", "test-*"])
def test_load_reports_corrupt_file_until_config_is_rebuilt(root, pattern):
    (path,) = (root / "plant").glob(pattern)
    path.write_bytes(path.read_bytes().replace(b"site", b"mite").replace(b"PAR1", b"PAR2"))
    with pytest.raises(CorruptFileError, match=f"{path.name} is missing or corrupt"):
        load("plant", root)
    build(make_series(), root)
    assert verify_configs(root) == {"plant": []}


def test_store_neither_reads_nor_deletes_shard_outside_root(root):
    external_path = root.parent / "test-0123456789abcdef.parquet"
    external_path.write_bytes(b"mine")
    manifest = read_manifest("plant", root)
    shard = replace(manifest.shards[0], path=f"../{external_path.name}", sha256=hashlib.sha256(b"mine").hexdigest())
    invalid_manifest = replace(manifest, shards=(shard,))
    (root / invalid_manifest.path).write_bytes(invalid_manifest.to_json())
    replace_in_card(root, manifest.path, invalid_manifest.path)

    with pytest.raises(CorruptFileError, match="not the name of a shard"):
        load("plant", root)
    for seed in (1, 2):  # the second commit deletes the files of the invalid manifest
        build(make_series(seed=seed), root)
    assert external_path.exists()


def test_store_keeps_its_version_when_config_is_replaced(root):
    store = open_store(root)
    original_manifest = store.read_manifest("plant")
    build(make_series(seed=1), root)
    assert store.read_manifest("plant") == original_manifest
    assert read_manifest("plant", root) != original_manifest
    assert all(store.get_file(shard.path).exists() for shard in original_manifest.shards)
