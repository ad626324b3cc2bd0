import base64
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hub_datasets
from benchmarks.replicas import write_replica
from conversion import build, convert
from conversion.add import add_grids, add_images, add_series
from hub_datasets.hub import pull, push
from hub_datasets.storage.notes import format_with_details
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
from tests.publishing import REPO, build_series_config, get_repository, read_published_manifests
from tests.small_configs import make_series, read_stored_rows


def get_received_bytes(hub):
    """Every byte of every request, with the files in commits and the samples of uploads decoded."""
    lines = [json.loads(line)["value"] for body in hub.get_request_bodies("commit") for line in body.splitlines()]
    samples = [file["sample"] for body in hub.get_request_bodies("preupload") for file in json.loads(body)["files"]]
    encoded = [*samples, *(line["content"] for line in lines if "content" in line)]
    return b"".join([*hub.get_request_bodies(), *map(base64.b64decode, encoded)])


def build_plant(out, name, seed, raw):
    parsed = make_series(seed=seed)
    parsed.config = hub_datasets.CONFIGS[name]
    parsed.notes.append(f"A note on the readings of run {seed}.")
    return build(parsed, out, raw)


@pytest.mark.parametrize("name", ["swat", "wadi", "wadi_a2"])
def test_push_requests_are_independent_of_restricted_inputs(hub, tmp_path, name):
    observations = []
    for seed, variants in enumerate([(False,), (True,), (False, True)]):
        for raw in variants:
            build_plant(tmp_path / str(seed), name, seed, raw)
        hub.repos = {}
        hub.storage = {}
        hub.requests = []
        push(REPO, "v1", tmp_path / str(seed), [f"{name}_masks"])
        observations.append(
            (
                get_repository(hub).get_files(),
                sorted(hub.get_request_bodies("upload", "preupload", "batch", "validate")),
            )
        )
    assert observations[0] == observations[1] == observations[2]
    assert list(read_published_manifests()) == [f"{name}_masks"]


def test_push_of_masks_omits_only_the_inputs(hub, tmp_path):
    (full_manifest,) = convert("swat", write_replica("swat", tmp_path / "raw", margin=20), tmp_path / "gtx")
    push(REPO, "v1", tmp_path / "gtx", ["swat"])
    assert all("x" not in pq.read_schema(io.BytesIO(body)).names for body in hub.get_request_bodies("upload"))
    means = [
        repr(mean).encode()
        for manifest in full_manifest.scaling.values()
        for mean in manifest["mean"]
        if len(repr(mean)) > 12
    ]
    assert means and not any(mean in get_received_bytes(hub) for mean in means)
    assert b"gtx convert swat --source" in get_repository(hub).get_files()["README.md"]
    pull(REPO, "v1", tmp_path / "theirs")
    assert read_stored_rows(tmp_path / "theirs", "swat_masks").equals(
        read_stored_rows(tmp_path / "gtx", "swat").drop_columns("x")
    )
    with pytest.raises(ValueError, match="only swat_masks"):
        hub_datasets.load("swat", REPO)
    push("org/mirror", "v1", tmp_path / "theirs", ["swat_masks"])
    assert hub_datasets.read_manifest("swat_masks", "org/mirror") == read_published_manifests()["swat_masks"]


def test_push_excludes_and_reports_unlicensed_config(hub, data, gtx):
    secret = build_series_config(data, "secret", seed=3, licence="", redistributable=False)
    build_series_config(data, "swat_masks", seed=4)
    with pytest.raises(ValueError, match="secret: it has no licence"):
        push(REPO, "v1", data, ["secret"])
    stdout = gtx("push", REPO, "--tag", "v1", "--data", data).stdout
    assert "secret: LEFT OUT, since it has no licence" in stdout and "swat_masks: LEFT OUT" in stdout
    assert list(read_published_manifests()) == ["plant", "pump"]
    assert b"secret" not in get_received_bytes(hub) and secret.shards[0].sha256.encode() not in get_received_bytes(hub)


def test_push_takes_restrictions_from_catalog(tmp_path):
    parsed = make_series()
    parsed.config = replace(hub_datasets.CONFIGS["swat"], redistributable=True)
    build(parsed, tmp_path / "gtx")
    push(REPO, "v1", tmp_path / "gtx", ["swat"])
    assert list(read_published_manifests()) == ["swat_masks"]


def test_push_redacts_source_file_names(hub, tmp_path):
    directory = tmp_path / "alice"
    directory.mkdir()
    (directory / "export.csv").write_text("time,a,b\n" + "".join(f"{row},{row % 7},{row % 5}\n" for row in range(300)))
    (tmp_path / "events.csv").write_text("start,end,targets\n10,20,a\n")
    local = add_series(
        "mine", directory / "export.csv", tmp_path / "events.csv", licence="CC BY 4.0", out=tmp_path / "gtx"
    )
    images = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    add_images("photos", images, [0, 1] * 3, images[..., 0] > 99, licence="mit", out=tmp_path / "gtx")
    push(REPO, "v1", tmp_path / "gtx")
    assert any("alice" in name for name in local.sources)
    assert not any(text in get_received_bytes(hub) for text in (b"alice", str(tmp_path).encode(), b"mock-write-token"))
    assert sorted(read_published_manifests()["mine"].sources.values()) == sorted(local.sources.values())
    assert sum(map(len, hub_datasets.load("photos", REPO, "v1").values())) == 6


@pytest.mark.parametrize("text", ["/home/alice/run1", r"C:\Users\Alice\run1", "see /Users/al/x", "hf_" + "a" * 34])
@pytest.mark.parametrize("location", ["its manifest", "the column event"])
def test_push_rejects_local_path_or_token(hub, tmp_path, text, location):
    parsed = make_series()
    credit = text if location == "its manifest" else "https://example.org/home/alice/"
    parsed.config = replace(parsed.config, licence="mit", redistributable=True, credit=credit)
    parsed.samples[0].event[1_000:1_020] = text
    build(parsed, tmp_path / "gtx")
    with pytest.raises(ValueError, match=f"local path or a token in {location}") as exception_info:
        push(REPO, "v1", tmp_path / "gtx")
    assert not hub.repos and "a" * 34 not in str(exception_info.value)


def test_push_omits_names_of_ignored_inputs(hub, tmp_path):
    for index in range(6):
        (tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), index).save(tmp_path / "photos" / "ab"[index % 2] / f"{index}.png")
    (tmp_path / "photos" / "secret scan.dcm").touch()
    options = {"licence": "mit", "out": tmp_path / "gtx"}
    readings = {"time": range(9), "flow": range(9), "secret recipe": ["tea"] * 9}
    built = [
        add_images("photos", tmp_path / "photos", **options),
        add_series("mine", readings, [{"start": 2, "end": 3, "targets": "flow"}], **options),
        add_grids("land", {"patches": np.ones((9, 1, 2, 2)), "targets": np.ones((9, 2, 2)), "secret": [1]}, **options),
    ]
    push(REPO, "v1", tmp_path / "gtx")
    assert all("secret" in " ".join(map(format_with_details, manifest.notes)) for manifest in built)
    assert not any(b"secret" in manifest.to_json() for manifest in built)
    assert b"secret" not in get_received_bytes(hub) + (tmp_path / "gtx" / "README.md").read_bytes()
    assert "1 file whose format cannot be read: left out." in read_published_manifests()["photos"].notes


def test_add_command_prints_private_details(gtx, tmp_path):
    np.savez(tmp_path / "land.npz", patches=np.ones((9, 1, 2, 2)), targets=np.ones((9, 2, 2)), secret=[1])
    result = gtx("add", "grids", "land", "--source", tmp_path / "land.npz", "--out", tmp_path / "gtx")
    assert "Some arrays were not used (secret)." in result.stdout, result.stderr


def test_push_removes_names_from_notes_of_the_release(hub, tmp_path):
    directory = tmp_path / "gtx"
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "machines_format_1", directory)
    manifest = hub_datasets.read_manifest("machines", directory)
    notes = (
        "These arrays were not used: secret_client_acme.",
        "These columns are no sensors, and are left out: 'secret' (text).",
        "The labels are those of the column 'secret'.",
        "The label 'Secret' was read as 'secret'.",
        "2 masks with no image: left out (secret.png,\nsecret (1).png).",
        "1 image with a missing or empty mask: unannotated (secret).",
        "3 rows of listed events (secret) are labelled normal, and stay so.",
        "An unknown wording: secret.",
        "The rows were not in time order, and are now.",
    )
    config = replace(manifest.config, licence="mit", redistributable=True)
    with open_staging_directory(directory) as staged:
        commit_configs(directory, staged, [replace(manifest, config=config, notes=notes)])
    push(REPO, "v1", directory)
    assert b"secret" not in get_received_bytes(hub).lower()
    public_notes = read_published_manifests()["machines"].notes
    assert len(public_notes) == 8 and public_notes[-1] == notes[-1]
    pull(REPO, out=tmp_path / "copy")
    assert push(REPO, "v1", tmp_path / "copy").base.tagged


@pytest.mark.parametrize("name", ["swat", "wadi"])
def test_push_omits_restricted_masks_unless_named(hub, data, tmp_path, name):
    build_plant(data, name, 0, raw=False)
    assert f"--config {name}" in push(REPO, "v1", data).edit.left_out[name]
    assert name.encode() not in get_received_bytes(hub)
    push(REPO, "v2", data, [name])
    assert f"{name}_masks" in read_published_manifests()
    assert hub_datasets.CONFIGS[name].homepage.encode() in get_repository(hub).get_files()["LICENSE"]
    pull(REPO, out=tmp_path / "copy")
    assert list(push("org/mirror", "v1", tmp_path / "copy").edit.left_out) == [f"{name}_masks"]
