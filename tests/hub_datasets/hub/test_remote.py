"""After any failure, every commit on the Hub is consistent, and repeating the command completes the push."""

import subprocess
import sys

import pytest

from hub_datasets.hub import push, remote
from hub_datasets.storage.verification import verify_configs
from tests.loopback_hub import READ_TOKEN, HttpError
from tests.publishing import (
    REPO,
    assert_every_commit_verifies,
    build_series_config,
    get_repository,
    read_published_manifests,
)


def raise_service_unavailable():
    raise HttpError(503, "Service Unavailable")


def drop_connection():
    raise ConnectionError


@pytest.fixture
def changed_manifest(data):
    """The new manifest of `plant`, which has changed since v1 was pushed."""
    push(REPO, "v1", data)
    return build_series_config(data, "plant", seed=4)


def assert_finished(hub, changed_manifest):
    assert read_published_manifests("v2")["plant"] == changed_manifest
    assert list(get_repository(hub).tags) == ["v1", "v2"] and len(get_repository(hub).commits) == 3
    assert_every_commit_verifies(hub)


@pytest.mark.parametrize(("token", "message"), [("", "hf auth login"), (READ_TOKEN, "write token"), ("old", "Invalid")])
@pytest.mark.parametrize("repo", [REPO, "org/new"])
def test_push_rejects_token_without_write_access(hub, data, changed_manifest, monkeypatch, token, message, repo):
    with monkeypatch.context() as patch, pytest.raises(OSError, match=message) as exception_info:
        patch.setenv("HF_TOKEN", token)
        push(repo, "v2", data)
    assert "\n" not in str(exception_info.value) and READ_TOKEN not in str(exception_info.value)
    push(REPO, "v2", data)
    assert_finished(hub, changed_manifest)


@pytest.mark.parametrize("route", ["commit", "tag"])
@pytest.mark.parametrize(
    ("when", "fault"),
    [("before", raise_service_unavailable), ("after", raise_service_unavailable), ("after", drop_connection)],
)
def test_push_retries_failed_request(hub, data, changed_manifest, route, when, fault):
    getattr(hub, when)[route].append(fault)
    push_result = push(REPO, "v2", data)
    assert push_result.commit == get_repository(hub).tags["v2"] and changed_manifest.path in push_result.edit.add
    assert not getattr(hub, when)[route] and not push_result.base.tagged
    assert_finished(hub, changed_manifest)


def test_push_fails_on_outage_and_resumes_without_reuploading(hub, data, changed_manifest):
    hub.before["commit"] += [raise_service_unavailable] * 4
    with pytest.raises(OSError, match=r"HTTP 503.*run the same command again"):
        push(REPO, "v2", data)
    assert get_repository(hub).head == get_repository(hub).tags["v1"]
    push(REPO, "v2", data)
    assert len(hub.get_request_bodies("upload")) == len(set(hub.get_request_bodies("upload")))
    assert_finished(hub, changed_manifest)


@pytest.mark.parametrize("route", ["upload", "tag"])
def test_push_resumes_after_kill(hub, data, changed_manifest, route):
    def kill():
        process.kill()
        raise ConnectionError

    hub.before[route].append(kill)
    command = [sys.executable, "-m", "gtx_eval.cli", "push", REPO, "--tag", "v2", "--data", data, "--remove", "pump"]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    assert process.wait() != 0 and not hub.before[route] and list(get_repository(hub).tags) == ["v1"]
    assert_every_commit_verifies(hub)
    push(REPO, "v2", data, remove=["pump"])
    assert_finished(hub, changed_manifest)
    assert list(read_published_manifests("v2")) == ["plant"]


@pytest.mark.parametrize(
    ("route", "expected_names"), [("commit", ["plant", "pump", "valve"]), ("tag", ["plant", "pump"])]
)
def test_push_preserves_concurrent_commit(hub, data, changed_manifest, tmp_path, route, expected_names):
    build_series_config(tmp_path / "other", "valve")
    hub.before[route].append(lambda: push(REPO, "theirs", tmp_path / "other"))
    push(REPO, "v2", data)
    assert list(read_published_manifests("v2")) == expected_names and list(read_published_manifests()) == [
        "plant",
        "pump",
        "valve",
    ]
    assert read_published_manifests("v2")["plant"] == read_published_manifests()["plant"] == changed_manifest
    assert_every_commit_verifies(hub)


def test_push_rejects_concurrent_change_to_same_config(hub, data, changed_manifest, tmp_path):
    concurrent_manifest = build_series_config(tmp_path / "other", "plant", seed=8)
    hub.before["commit"].append(lambda: push(REPO, "theirs", tmp_path / "other"))
    with pytest.raises(ValueError, match="someone else changed plant"):
        push(REPO, "v2", data)
    assert read_published_manifests()["plant"] == concurrent_manifest
    push(REPO, "v2", data)
    assert read_published_manifests("v2")["plant"] == changed_manifest


def test_push_rejects_concurrently_created_tag(hub, data, changed_manifest, tmp_path):
    build_series_config(tmp_path / "other", "valve")
    hub.before["commit"].append(lambda: push(REPO, "v2", tmp_path / "other"))
    with pytest.raises(ValueError, match="already has a different v2"):
        push(REPO, "v2", data)
    assert "valve" in read_published_manifests("v2") and read_published_manifests()["plant"] != changed_manifest


def test_push_command_prints_one_line_when_offline(data, gtx, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = gtx("push", REPO, "--tag", "v1", "--data", data)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: cannot read org/gtx on the Hub")


def test_push_raises_after_max_retries_without_a_response(hub, data, sleep_durations):
    hub.before["refs"] += [drop_connection] * 4
    with pytest.raises(OSError, match="cannot read org/gtx on the Hub: Server disconnected"):
        push(REPO, "v1", data)
    assert sleep_durations == [0.5, 2, 8]


def test_push_bounds_commit_size_and_resumes_after_failure(hub, data, monkeypatch):
    monkeypatch.setattr(remote, "_MAX_COMMIT_FILES", 2)
    hub.max_commit_files = 2
    push(REPO, "v1", data)
    first_commit_count = len(get_repository(hub).commits)
    expected = build_series_config(data, "plant", seed=4)
    for successful_commit_count in (1, 2):  # stops among the additions, and then among the deletions
        hub.before["commit"] += [lambda: None] * successful_commit_count + [raise_service_unavailable] * 4
        with pytest.raises(OSError, match="HTTP 503"):
            push(REPO, "v2", data)
    push(REPO, "v2", data)
    manifests = read_published_manifests("v2")
    assert manifests["plant"] == expected
    listed_paths = {file.path for manifest in manifests.values() for file in (manifest, *manifest.shards)}
    assert set(get_repository(hub).get_files("v2")) == {".gitattributes", "README.md", *listed_paths}
    for commit in list(get_repository(hub).commits)[first_commit_count:]:
        assert not any(verify_configs(REPO, revision=commit).values())
