import errno
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from datasets import ClassLabel, load_dataset

import hub_datasets
from conversion import Parsed, build, convert
from hub_datasets import Config, read_manifest
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_series, snapshot_directory, write_mvtec


@pytest.fixture
def output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "gtx"


def test_build_invalidates_cached_rows_of_rebuilt_config(output_directory):
    first_rows = []
    for seed in (0, 1, 0):
        build(make_series(seed=seed))
        first_rows.append(load_dataset("gtx", "plant")["test"][0]["x"])
        assert hub_datasets.load("plant")["test"][0]["x"] == first_rows[-1]
    assert first_rows[0] != first_rows[1]
    assert first_rows[0] == first_rows[2]


def test_convert_writes_equal_bytes_from_any_path(tmp_path):
    for directory_name in ("one", "déjà vu [2]"):
        convert("mvtec", write_mvtec(tmp_path / directory_name / "raw"), tmp_path / directory_name / "gtx")
        convert("demo", out=tmp_path / directory_name / "gtx")
    files = snapshot_directory(tmp_path / "one/gtx")
    assert files == snapshot_directory(tmp_path / "déjà vu [2]/gtx")
    assert not any(str(tmp_path).encode() in content for content in files.values())
    assert len(hub_datasets.load("mvtec", tmp_path / "déjà vu [2]/gtx")["test"]) == 2


def test_build_retains_previous_version_and_unrelated_files(output_directory):
    other = build(make_series("other"))
    first = build(make_series(seed=1))
    unrelated_paths = [
        output_directory / "notes.txt",
        output_directory / "plant/train-00009-0123456789abcdef.parquet",
        output_directory / "plant/manifest-mine.json",
    ]
    for file in unrelated_paths:
        file.write_text("mine")
    second = build(make_series(seed=2))
    assert all((output_directory / shard.path).exists() for shard in first.shards)
    third = build(make_series(seed=3))
    expected_paths = {
        output_directory / path
        for manifest in (second, third)
        for path in (manifest.path, *(shard.path for shard in manifest.shards))
    }
    assert set((output_directory / "plant").iterdir()) == expected_paths | set(unrelated_paths[1:])
    assert unrelated_paths[0].exists()
    assert read_manifest("other") == other


def test_build_refuses_to_replace_unrelated_readme(output_directory):
    output_directory.mkdir()
    (output_directory / "README.md").write_text("# My project")
    with pytest.raises(ValueError, match="not a card that gtx wrote"):
        build(make_series())
    assert snapshot_directory(output_directory) == {Path("README.md"): b"# My project"}


def build_and_kill_at_step(step, output_directory):
    """Build a config, and kill this process just before file system change number `step` in `output_directory`."""
    steps = count()

    def kill_before_change(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.mkdir") and str(output_directory) in str(arguments[0])
        if is_change and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_before_change)
    build(make_series(seed=2), output_directory)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_build_leaves_valid_version_when_killed_at_any_step(tmp_path):
    build(make_series(seed=0), tmp_path / "start")
    old = build(make_series(seed=1), tmp_path / "start")
    new = build(make_series(seed=2), tmp_path / "end")
    version_indices = []
    for step in count():
        output_directory = shutil.copytree(tmp_path / "start", tmp_path / f"gtx{step}")
        process = multiprocessing.get_context("fork").Process(
            target=build_and_kill_at_step, args=(step, output_directory)
        )
        process.start()
        process.join()
        assert verify_configs(output_directory) == {"plant": []}
        version_indices.append([old, new].index(read_manifest("plant", output_directory)))
        if process.exitcode != -signal.SIGKILL:
            break
        assert build(make_series(seed=2), output_directory) == new
        assert not list(output_directory.glob(".staging-*/*/*"))
    assert process.exitcode == 0
    assert version_indices == sorted(version_indices)
    assert version_indices.count(0) > 5
    assert version_indices.count(1) > 2


def test_build_commits_every_config_when_run_concurrently(output_directory):
    barrier = threading.Barrier(4)

    def build_config(name):
        def read_series(temporary_directory):
            barrier.wait(30)
            return make_series(name)

        return build(read_series, output_directory)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(build_config, "abca"))
    assert verify_configs(output_directory) == {"a": [], "b": [], "c": []}


def test_build_changes_nothing_when_disk_is_full(output_directory, monkeypatch):
    build(make_series())
    before = snapshot_directory(output_directory)

    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space left on device; nothing was changed"):
        build(make_series(seed=1))
    assert snapshot_directory(output_directory) == before


@pytest.mark.parametrize(
    ("expected", "remark"),
    [
        ({"rows": 9_000, "marked": 80}, "Matches the published counts (rows, marked)."),
        ({"rows": 9_000, "positives": 101}, "DIFFERS from the published counts: positives 100, not 101."),
        ({"rows": 9_001}, "Built from a partial source: 9,000 of the publisher's 9,001 rows."),
    ],
)
def test_build_compares_with_published_counts(output_directory, expected, remark):
    parsed = make_series()
    manifest = build(replace(parsed, config=replace(parsed.config, expected=expected)))
    assert remark in manifest.remarks
    assert remark in (output_directory / "README.md").read_text()
    assert manifest.partial == ("partial" in remark)


def test_build_installs_metric_only_if_absent(output_directory):
    build(make_series())
    script = output_directory.parent / "gtx_alignment/gtx_alignment.py"
    assert "evaluate" in script.read_text()
    script.write_text("mine")
    build(make_series())
    assert script.read_text() == "mine"


def make_reviews(*masks):
    x = {"question": "", "context": "a fine film"}
    samples = [{"id": str(index), "x": x, "y": index % 2, "explanation": mask} for index, mask in enumerate(masks)]
    return Parsed(Config("reviews", "text", "classification"), samples, class_names=["bad", "good"])


def test_build_stores_class_names_and_no_negatives_for_classification(output_directory):
    total = build(make_reviews([(2, 6)], None, [(2, 6), (4, 8)])).total
    assert (total.positives, total.unannotated, total.marked) == (3, 1, 10)
    assert load_dataset("gtx", "reviews")["train"].features["y"] == ClassLabel(names=["bad", "good"])


@pytest.mark.parametrize(
    ("parsed", "message"),
    [
        (make_reviews([(2, 12)]), "row 0: a span is empty or lies outside"),
        (make_reviews([(0, 1)], []), "row 1: it is a positive, but its mask is empty"),
        (replace(make_reviews(), samples=make_reviews(None).samples * 2), "2 samples have the id '0'"),
        (make_reviews(), "holds no rows"),
    ],
)
def test_build_rejects_invalid_samples(output_directory, parsed, message):
    with pytest.raises(ValueError, match=message):
        build(parsed)
    assert not output_directory.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "sqad"}, "Did you mean squad"),
        ({"name": "squad", "source": "nowhere"}, "nowhere does not exist. Pass a "),
        ({"name": "mvtec", "source": ".", "raw": True}, "applies to series only"),
    ],
)
def test_convert_rejects_invalid_arguments(output_directory, arguments, message):
    with pytest.raises((ValueError, OSError), match=message):
        convert(**arguments)


def test_build_does_not_change_gc_thresholds(output_directory):
    thresholds = []

    def read_series(temporary_directory):
        thresholds.append(gc.get_threshold())
        return make_series()

    expected = gc.get_threshold()
    build(read_series)
    assert thresholds == [expected]
