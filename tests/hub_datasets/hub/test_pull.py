import subprocess
import sys
from dataclasses import replace

import pytest

import hub_datasets
from hub_datasets.hub import pull, push
from hub_datasets.storage.card import render_card
from hub_datasets.storage.store import open_store
from hub_datasets.storage.verification import verify_configs
from tests.publishing import REPO, build_series_config, get_repository, read_published_manifests
from tests.small_configs import snapshot_directory


@pytest.fixture
def out(data, tmp_path):
    """Where to pull to, once v1 is pushed."""
    push(REPO, "v1", data)
    return tmp_path / "André's copy" / "gtx"


def test_pull_restores_each_version_and_downloads_only_missing_shards(data, out):
    new = build_series_config(data, "plant", seed=2), build_series_config(data, "valve", seed=3)
    push(REPO, "v2", data)
    assert pull(REPO, "v1", out).configs == {"plant": "new", "pump": "new"}
    assert (out.parent / "gtx_alignment" / "gtx_alignment.py").is_file()
    pulled = pull(REPO, out=out)
    assert (pulled.version, pulled.configs) == ("v2", {"plant": "updated", "pump": "up to date", "valve": "new"})
    assert pulled.downloaded == sum(shard.size for manifest in new for shard in manifest.shards)
    assert open_store(out).read_manifests() == read_published_manifests("v2")
    assert pull(REPO, "v1", out, ["plant"]).kept.keys() == {"pump", "valve"}
    assert "dropped" in pull(REPO, "v1", out).configs["valve"]
    assert open_store(out).read_manifests() == read_published_manifests("v1") and not any(verify_configs(out).values())


def test_pull_keeps_and_reports_locally_built_configs(out, gtx):
    pull(REPO, out=out)
    own = build_series_config(out, "plant", seed=6), build_series_config(out, "mine")
    stdout = gtx("pull", REPO, "--out", out).stdout
    assert "plant: kept, since it was built here" in stdout and "mine: kept" in stdout and "pump: up to date" in stdout
    assert all(hub_datasets.read_manifest(manifest.config.name, out) == manifest for manifest in own)


def test_pull_does_not_record_local_config_as_pulled(data, out, tmp_path):
    assert "equals the Hub's" in pull(REPO, out=data).kept["plant"]
    build_series_config(tmp_path / "other", "plant", seed=5)
    push(REPO, "v2", tmp_path / "other")
    pull(REPO, out=data)
    assert open_store(data).read_manifests() == read_published_manifests("v1")


def test_pull_keeps_concurrently_built_config(hub, out):
    hub.before["resolve"] += [lambda: None] * 7 + [lambda: build_series_config(out, "plant", seed=6)]
    with pytest.raises(ValueError, match=r"plant was built in .* during this pull"):
        pull(REPO, out=out)
    assert list(pull(REPO, out=out).kept) == ["plant"]


def test_pull_repairs_corrupt_local_and_cached_files(out, tmp_path):
    pull(REPO, out=out)
    shard = read_published_manifests()["plant"].shards[0]
    for file in (
        out / shard.path,
        open_store(REPO).get_file(shard.path),
        out / read_published_manifests()["pump"].path,
    ):
        file.chmod(0o644)
        file.write_bytes(file.read_bytes()[::-1])
    assert pull(REPO, out=out).downloaded == shard.size
    assert not any(verify_configs(out).values()) and not any(verify_configs(REPO).values())


def test_pull_of_corrupt_version_leaves_directory_unchanged(hub, data, out):
    pull(REPO, out=out)
    shard = build_series_config(data, "plant", seed=2).shards[0]
    push(REPO, "v2", data)
    get_repository(hub).get_files()[shard.path] = b"damaged"
    with pytest.raises(ValueError, match="is corrupt on the Hub"):
        pull(REPO, out=out)
    assert open_store(out).read_manifests() == read_published_manifests("v1") and not any(verify_configs(out).values())


def test_pull_replaces_corrupt_file_of_interrupted_pull(hub, out):
    shard = read_published_manifests()["plant"].shards[0]
    open_store(REPO).download_file(shard.path, out / ".downloads").write_bytes(b"corrupt")
    pull(REPO, out=out)
    assert verify_configs(out) == {"plant": [], "pump": []}


def test_pull_into_new_directory_imports_neither_numpy_nor_pyarrow(out):
    code = f"import sys, hub_datasets.hub as hub; hub.pull({REPO!r}, out=sys.argv[1]); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code, out], capture_output=True, text=True, check=True)
    assert {"numpy", "pyarrow"}.isdisjoint(process.stdout.split())


def test_pull_resumes_after_kill(hub, out):
    hub.before["resolve"] += [lambda: None] * 14 + [lambda: process.kill()]
    process = subprocess.Popen([sys.executable, "-m", "gtx_eval.cli", "pull", REPO, "--out", out])
    assert process.wait() != 0 and open_store(out).index == {}
    pull(REPO, out=out)
    assert verify_configs(out) == {"plant": [], "pump": []} and not list(out.glob(".*/"))


@pytest.mark.parametrize("path", ["../{}", "plant/../../{}", "{root}/{}", "plant/..\\..\\{}", "pump/{}", "README.md"])
def test_pull_rejects_shard_path_outside_config_directory(hub, out, tmp_path, path):
    pull(REPO, out=out)
    manifest = read_published_manifests()["plant"]
    shard, *others = manifest.shards
    path = path.format(shard.path.split("/")[1], root=out.parent)
    invalid_manifest = replace(manifest, shards=(replace(shard, path=path), *others))
    files = get_repository(hub).get_files()
    extra = {
        path: files[shard.path],
        invalid_manifest.path: invalid_manifest.to_json(),
        "README.md": render_card([invalid_manifest]).encode(),
    }
    get_repository(hub).add_commit(files | extra)
    before = snapshot_directory(out.parent)
    with pytest.raises(ValueError, match=r"outside that config's directory|not the name of a shard"):
        pull(REPO, out=out)
    assert snapshot_directory(out.parent) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"tag": "v9"}, "at v9"), ({"configs": ["nope"]}, "which has plant, pump"), ({"repo": "org/no"}, "not found")],
)
def test_pull_rejects_unknown_name_without_creating_directory(out, arguments, message):
    with pytest.raises((OSError, ValueError), match=message):
        pull(**{"repo": REPO, "out": out} | arguments)
    assert not out.exists()


def test_pull_requires_token_only_for_private_repository(hub, out, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(OSError, match="hf auth login"):
        pull(REPO, out=out)
    get_repository(hub).private = False
    assert list(pull(REPO, out=out).configs) == ["plant", "pump"]
