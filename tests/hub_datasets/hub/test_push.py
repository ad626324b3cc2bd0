import json
import re
from collections import Counter

import numpy as np
import pytest

import hub_datasets
from conversion import convert
from hub_datasets.hub import pull, push
from tests.publishing import REPO, build_series_config, get_repository, read_published_manifests, run_python
from tests.small_configs import read_stored_rows, write_mvtec

OTHER_ATTACKS = (500, 2_500, 4_400, 5_500, 8_000)  # which give other groups and splits


@pytest.fixture
def versions(data):
    """Two pushed versions, which differ in `plant`, with each one's training inputs."""
    inputs = {}
    for seed, tag in enumerate(("v1", "v2")):
        build_series_config(data, "plant", seed * 7)
        push(REPO, tag, data)
        inputs[tag] = hub_datasets.load("plant", data)["train"]["x"][:]
    assert inputs["v1"] != inputs["v2"]
    return inputs


def test_datasets_loads_streams_and_runs_the_card_of_each_version(hub, versions, tmp_path):
    pull(REPO, "v1", tmp_path / "gtx")
    example = re.search(r"```python\n(.*?)```", get_repository(hub).get_files("v1")["README.md"].decode(), re.DOTALL)[1]
    assert f'"{REPO}"' in example and 'revision="v1"' in example
    code = f"""{example}
import json
def inputs(*where, **options):
    return [row["x"] for row in load_dataset(*where, "plant", split="train", **options)]
ways = [dict(revision=tag, streaming=streaming) for tag in ("v1", "v2") for streaming in (False, True)]
print(json.dumps([inputs("gtx"), *(inputs("{REPO}", **way) for way in ways), inputs("{REPO}")]))
"""
    actual = json.loads(run_python(code, tmp_path).splitlines()[-1])
    assert actual == [versions["v1"]] * 3 + [versions["v2"]] * 3


def test_loaders_read_each_version(versions):
    for tag, rows in versions.items():
        assert hub_datasets.load("plant", REPO, tag)["train"]["x"][:] == rows
        bundle = hub_datasets.get_data_bundle("plant", root=REPO, revision=tag, window_size=5)
        assert bundle["train_dataset"][0][0].tolist() == rows[:5]
    with pytest.raises(OSError, match=r"at v9: Invalid rev id"):
        hub_datasets.load("plant", REPO, "v9")


def test_info_and_score_read_a_tag(data, gtx, tmp_path):
    push(REPO, "v1", data)
    np.save(
        tmp_path / "maps.npy",
        np.array([mask or [0] * 3 for mask in hub_datasets.load("plant", data)["test"]["explanation"]], float),
    )
    build_series_config(data, "plant", attacks=(1_000, 3_000, 5_000, 7_000))
    push(REPO, "v2", data)
    source = "--data", REPO, "--revision", "v1"
    assert re.search(r"all +9,000 +100 ", gtx("info", "plant", *source).stdout)
    scores = gtx("score", tmp_path / "maps.npy", "--config", "plant", "--json", *source)
    assert re.search(r'"f1": 1.0\b', scores.stdout), scores.stderr


def test_push_uploads_only_changed_shards_in_one_commit(hub, data):
    (data / "notes.txt").write_text("private")
    push(REPO, "v1", data)
    old = read_published_manifests()
    hub.requests = []
    hub.storage.clear()  # so that the mock Hub would ask for any shard that it was offered
    new = build_series_config(data, "plant", seed=5)
    push_result = push(REPO, "v2", data)
    assert sorted(hub.get_request_bodies("upload")) == sorted((data / shard.path).read_bytes() for shard in new.shards)
    assert list(get_repository(hub).tags.values()) == list(get_repository(hub).commits)[1:]
    assert push_result.commit == get_repository(hub).head and push_result.edit.configs["pump"] == "unchanged"
    listed = {
        path for manifest in (new, old["pump"]) for path in (manifest.path, *(shard.path for shard in manifest.shards))
    }
    assert set(get_repository(hub).get_files()) == {".gitattributes", "README.md", *listed}


@pytest.mark.parametrize("public", [False, True])
def test_visibility_is_set_once(hub, data, public):
    push(REPO, "v1", data, **{"public": True} if public else {})
    assert push(REPO, "v2", data, public=not public).base.private == get_repository(hub).private == (not public)


def test_push_preserves_remote_configs_and_withdrawals(hub, data, tmp_path):
    push(REPO, "v1", data, ["plant"])
    build_series_config(tmp_path / "other", "valve")
    push(REPO, "v2", tmp_path / "other")
    assert list(read_published_manifests()) == ["plant", "valve"]
    with pytest.raises(ValueError, match="cannot remove plnt: org/gtx has plant, valve"):
        push(REPO, "v3", tmp_path / "nothing", remove=["plnt"])
    push(REPO, "v3", tmp_path / "nothing", remove=["plant"])
    assert not any(path.startswith("plant/") for path in get_repository(hub).get_files())
    assert "withdrawn in v3" in push(REPO, "v4", data).edit.left_out["plant"]
    assert list(read_published_manifests()) == ["pump", "valve"] and "plant" in read_published_manifests("v2")
    push(REPO, "v5", data, ["plant"])
    assert "plant" in read_published_manifests() and b"Withdrawn" not in get_repository(hub).get_files()["README.md"]


def test_push_of_pulled_config_does_not_revert_newer_version(data, tmp_path):
    push(REPO, "v1", data)
    pull(REPO, out=tmp_path / "other")
    corrected = build_series_config(data, "plant", seed=9)
    push(REPO, "v2", data)
    build_series_config(tmp_path / "other", "valve")
    assert list(push(REPO, "v3", tmp_path / "other").edit.left_out) == ["plant"]
    assert read_published_manifests()["plant"] == corrected
    push(REPO, "v4", tmp_path / "other", ["plant"])
    assert read_published_manifests()["plant"] == read_published_manifests("v1")["plant"]


def test_push_extends_and_withdraws_collection(tmp_path):
    for tag, category in (("v1", "bottle"), ("v2", "screw")):
        convert("mvtec", write_mvtec(tmp_path / f"raw {category}", category), tmp_path / category)
        push(REPO, tag, tmp_path / category, ["mvtec"])
    assert sum(map(len, hub_datasets.load("mvtec", REPO).values())) == 20
    push(REPO, "v3", tmp_path / "screw", remove=["mvtec"])
    assert read_published_manifests() == {}


def test_push_never_moves_tag(hub, data):
    commit = push(REPO, "v1", data).commit
    get_repository(hub).get_files()["README.md"] += b"As an older release worded it."
    repeated_result = push(REPO, "v1", data)
    assert repeated_result.base.tagged and repeated_result.commit == commit
    build_series_config(data, "plant", seed=3)
    hub.requests = []
    with pytest.raises(ValueError, match="already has a different v1"):
        push(REPO, "v1", data)
    assert get_repository(hub).tags == {"v1": commit} and not hub.get_request_bodies("upload", "commit")


@pytest.mark.parametrize("tag", [None, "", "main", "v1..2", "v 1", "a/b", 'v1")', "v1.lock", "0" * 40])
def test_push_rejects_invalid_tag_before_any_request(hub, data, tag):
    with pytest.raises(ValueError, match=r"v1\.0\.0"):
        push(REPO, tag, data)
    assert not hub.requests


def test_push_replaces_complete_config_only_with_allow_partial(hub, data):
    push(REPO, "v1", data)
    build_series_config(data, "plant", partial=True)
    with pytest.raises(ValueError, match="--allow-partial"):
        push(REPO, "v2", data)
    assert not read_published_manifests()["plant"].partial
    push(REPO, "v2", data, allow_partial=True)
    assert re.search(rb"`plant`.*\*\*partial\*\*", get_repository(hub).get_files("v2")["README.md"])


@pytest.mark.parametrize("published_name", ["plant", "pump"])
def test_push_rejects_corrupt_directory(hub, data, published_name):
    push(REPO, "v0", data, [published_name])
    next(data.glob("pump/train-*")).write_bytes(b"damaged")
    with pytest.raises(ValueError, match=r"pump .* fails verification"):
        push(REPO, "v1", data)
    assert get_repository(hub).head == get_repository(hub).tags["v0"]


def test_push_does_not_overwrite_foreign_card(hub, data):
    push(REPO, "v1", data)
    get_repository(hub).add_commit({"README.md": b"# Another project"})
    with pytest.raises(ValueError, match="not a card that gtx wrote"):
        push(REPO, "v2", data)


def test_push_ignores_remote_gitignore(hub, data):
    push(REPO, "v1", data, ["plant"])
    get_repository(hub).add_commit(get_repository(hub).get_files() | {".gitignore": b"*.parquet"})
    push(REPO, "v2", data)
    assert len(hub_datasets.load("pump", REPO, "v2")) == 3


def test_push_dry_run_counts_moved_rows_and_writes_nothing(hub, data, gtx):
    assert push(REPO, data=data, dry_run=True).edit.configs["plant"] == "new, 9,000 rows"
    assert not hub.repos
    push(REPO, "v1", data)
    before = read_stored_rows(data, "plant")["split"].to_pylist()
    build_series_config(data, "plant", attacks=OTHER_ATTACKS)
    moves = Counter(
        pair
        for pair in zip(before, read_stored_rows(data, "plant")["split"].to_pylist(), strict=True)
        if pair[0] != pair[1]
    )
    hub.requests = []
    plan = push(REPO, "v2", data, dry_run=True).edit
    assert moves and plan.moves == {"plant": moves}
    stdout = gtx("push", REPO, "--data", data, "--dry-run").stdout
    assert all(f"{rows:,} rows move from {old} to {new}" in stdout for (old, new), rows in moves.items())
    assert "Against v1" in stdout and not hub.get_request_bodies("create", "preupload", "upload", "commit", "tag")
    push(REPO, "v2", data)
    files = get_repository(hub).get_files("v2")
    assert plan.sizes == {
        path: len(files[path]) for path, _ in files.items() - get_repository(hub).get_files("v1").items()
    }


def test_convert_pushes_only_what_it_converted(hub, data, gtx):
    assert "give both --push and --tag" in gtx("convert", "demo", "--out", data, "--push", REPO).stderr
    result = gtx("convert", "demo", "--out", data, "--push", REPO, "--tag", "v1.0.0")
    assert "Published v1.0.0" in result.stdout and "private" in result.stdout, result.stderr
    assert list(read_published_manifests("v1.0.0")) == ["demo"]
    assert re.search(rb"`demo`.*\*\*synthetic\*\*", get_repository(hub).get_files()["README.md"])
