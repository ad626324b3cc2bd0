"""The real posts are offensive, so these tests compare only their counts."""

import json

import pytest

from conversion import convert
from hub_datasets import read_manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows

TOKENS = ["red", "sea lion", "swims", "fast"]


def make_post(labels=("offensive", "offensive", "normal"), rationales=([0, 1, 0, 0], [0, 0, 0, 1])):
    return {"post_tokens": TOKENS, "annotators": [{"label": label} for label in labels], "rationales": rationales}


def write_posts(directory, posts):
    """Write `posts` as the test split. A post that is None is only listed."""
    directory.mkdir()
    (directory / "dataset.json").write_text(json.dumps({key: post for key, post in posts.items() if post}))
    (directory / "post_id_divisions.json").write_text(json.dumps({"train": [], "val": [], "test": list(posts)}))
    return directory


def test_convert_hatexplain_matches_counts_of_real_posts(raw_dir, tmp_path):
    (manifest,) = convert("hatexplain", raw_dir / "hatexplain", tmp_path)
    # An unannotated post is normal, or has an empty mask.
    assert {split: (counts.rows, counts.marked, counts.unannotated) for split, counts in manifest.counts.items()} == {
        "train": (15_383, 351_689, 6_251 + 3),
        "validation": (1_922, 44_653, 781),
        "test": (1_924, 42_650, 782 + 1),
    }
    rows = read_stored_rows(tmp_path, "hatexplain").select(["y", "source_split", "domain", "explanation"]).to_pandas()
    assert manifest.class_names == ("hatespeech", "normal", "offensive")
    assert rows.groupby(["source_split", "y"]).size().unstack().T.to_dict("list") == {
        "train": [4_748, 6_251, 4_384],
        "val": [593, 781, 548],
        "test": [594, 782, 548],
    }
    assert rows.explanation.dropna().map(len).sum() == 91_049
    assert manifest.domains == ("gab", "twitter", "unknown")
    assert [note.split()[0] for note in manifest.notes] == ["919", "7"]
    assert manifest.sources == {source.name: source.sha256 for source in manifest.config.sources}
    assert read_manifest("hatexplain", tmp_path).config.has_offensive_content
    assert verify_configs(tmp_path) == {"hatexplain": []}


@pytest.mark.parametrize(
    ("rationales", "expected_masks"),
    [
        ([[0, 1, 0, 0], [0, 0, 0, 1]], [["sea lion", "fast"], ["sea lion"], ["fast"]]),
        ([[1, 0, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]], [["swims"], ["red", "swims"]]),
        ([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]], [None]),
        ([], [None]),
    ],
)
def test_convert_hatexplain_marks_tokens_of_half_of_rationales(tmp_path, rationales, expected_masks):
    source = write_posts(tmp_path / "raw", {"1_gab": make_post(rationales=rationales)})
    convert("hatexplain", source, tmp_path / "gtx")
    (row,) = read_stored_rows(tmp_path / "gtx", "hatexplain").to_pylist()
    context = row["x"]["context"]
    masks = [row["explanation"], *row["alternatives"]]
    assert context == "red sea lion swims fast"
    assert [mask and [context[span["start"] : span["end"]] for span in mask] for mask in masks] == expected_masks


@pytest.mark.parametrize(
    ("post", "message"),
    [
        (None, "is missing"),
        (make_post(rationales=[[0, 1, 0, 0, 1]]), "a 0 or 1 for each of the 4 tokens"),
        (make_post(labels=["normal", "offensive", "hatespeech"]), "expected a majority"),
        (make_post(labels=["sea lion"] * 3), "expected a majority"),
        ({"post_tokens": TOKENS}, "expected the lists"),
    ],
)
def test_convert_hatexplain_reports_invalid_post_without_its_text(tmp_path, post, message):
    with pytest.raises(InvalidInputError, match=f"dataset.json, post 1_gab: .*{message}") as error:
        convert("hatexplain", write_posts(tmp_path / "raw", {"1_gab": post}), tmp_path / "gtx")
    assert "lion" not in str(error.value)
