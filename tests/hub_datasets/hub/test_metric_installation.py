"""The copy of the metric's directory beside a dataset directory."""

import hashlib
from pathlib import Path

import pytest

from hub_datasets.hub import metric_space

PACKAGED_DIRECTORY = Path(metric_space.__file__).parents[2] / "gtx_alignment"
RELEASED_FILES = {"gtx_alignment.py": b"# the script of an earlier release\n", "README.md": b"# its card\n"}


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in RELEASED_FILES}


@pytest.fixture
def released_copy(tmp_path, monkeypatch):
    """An unedited copy of an earlier release's metric in `tmp_path`."""
    directory = tmp_path / "gtx_alignment"
    directory.mkdir()
    for name, content in RELEASED_FILES.items():
        (directory / name).write_bytes(content)
        monkeypatch.setitem(metric_space._RELEASED_SHA256, name, {hashlib.sha256(content).hexdigest()})
    return directory


def test_install_metric_creates_missing_copy(tmp_path):
    metric_space.install_metric(tmp_path / "gtx")

    assert read_files(tmp_path / "gtx_alignment") == read_files(PACKAGED_DIRECTORY)


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_install_metric_updates_unedited_copy(released_copy, line_ending):
    for name, content in RELEASED_FILES.items():
        (released_copy / name).write_bytes(content.replace(b"\n", line_ending))
    (released_copy / "notes.txt").write_text("the user's file")

    metric_space.install_metric(released_copy.parent / "gtx")

    assert read_files(released_copy) == read_files(PACKAGED_DIRECTORY)
    assert (released_copy / "notes.txt").read_text() == "the user's file"


@pytest.mark.parametrize("edited_name", RELEASED_FILES)
def test_install_metric_preserves_edited_copy(released_copy, edited_name):
    (released_copy / edited_name).write_bytes(b"# edited\n")

    metric_space.install_metric(released_copy.parent / "gtx")

    assert read_files(released_copy) == RELEASED_FILES | {edited_name: b"# edited\n"}


def test_install_metric_preserves_clone_of_earlier_release(released_copy):
    (released_copy.parent / "hub_datasets").mkdir()

    metric_space.install_metric(released_copy.parent / "gtx")

    assert read_files(released_copy) == RELEASED_FILES
