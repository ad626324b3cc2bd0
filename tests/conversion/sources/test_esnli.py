import pandas as pd
import pytest

from conversion import convert
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.loading import read_shard
from hub_datasets.storage.store import open_store
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows

PAIR = {"gold_label": "contradiction", "Sentence1": 'A sign  says "Open".', "Sentence2": "It is shut*"}
MARKED_PAIRS = [
    (" A sign says *'Open'.*", "It is *shut**"),
    ("A *sign* says *'Open'.*", " It is shut*"),
    ("A sign says 'Open'.", "It *is* *shut**"),
]


def write_pairs(directory, part, pair_id, **overrides):
    """Write one pair. A training file has one annotator, and the others have three."""
    row = {"pairID": pair_id, **PAIR}
    for annotator, sentences in enumerate(MARKED_PAIRS[:1] if "train" in part else MARKED_PAIRS, start=1):
        row[f"Sentence1_marked_{annotator}"], row[f"Sentence2_marked_{annotator}"] = sentences
    directory.mkdir(exist_ok=True)
    pd.DataFrame([row | overrides]).to_csv(directory / f"esnli_{part}.csv", index=False)
    return directory


def test_convert_esnli_matches_counts_of_real_pairs(raw_dir, tmp_path):
    (manifest,) = convert("esnli", raw_dir / "esnli", tmp_path)
    test_counts = manifest.counts["test"]
    assert list(manifest.counts) == ["train", "validation", "test"]
    assert (test_counts.rows, test_counts.marked, test_counts.unannotated) == (9_824, 208_725, 17)
    assert (manifest.total.rows, manifest.total.marked, manifest.total.unannotated) == (19_666, 419_339, 17 + 19)
    assert manifest.notes[1].startswith("122 photographs")

    rows = read_stored_rows(tmp_path, "esnli").select(["x", "y", "explanation", "source_split"]).to_pylist()
    class_counts = {"dev": [0, 0, 0], "test": [0, 0, 0]}
    word_counts = {"dev": [0, 0], "test": [0, 0]}  # of the premises and the hypotheses
    for row in rows:
        class_counts[row["source_split"]][row["y"]] += 1
        for span in row["explanation"] or []:
            word_counts[row["source_split"]][row["x"]["context"].count("\n", 0, span["start"])] += 1
    assert class_counts == {"dev": [3_329, 3_235, 3_278], "test": [3_368, 3_219, 3_237]}
    assert word_counts == {"dev": [17_274, 21_308], "test": [17_086, 21_065]}
    assert manifest.sources.items() < {source.name: source.sha256 for source in manifest.config.sources}.items()
    assert verify_configs(tmp_path) == {"esnli": []}


def test_convert_esnli_aligns_words_and_keeps_publisher_splits(tmp_path):
    pair_ids = {"train_1": "vg_len4r1c", "dev": "7.jpg#0r1c", "test": "7.jpg#1r1c"}
    for part, pair_id in pair_ids.items():
        write_pairs(tmp_path / "raw", part, pair_id)
    (manifest,) = convert("esnli", tmp_path / "raw", tmp_path / "gtx")
    store = open_store(tmp_path / "gtx")
    rows = {shard.split: next(read_shard(store, shard)).to_pylist()[0] for shard in manifest.shards}
    assert {split: row["group"] for split, row in rows.items()} == {
        "train": "train/vg_len4",
        "validation": "dev/7.jpg",
        "test": "test/7.jpg",
    }
    context = 'A sign  says "Open".\nIt is shut*'
    marked_words = {
        split: [
            [context[span["start"] : span["end"]] for span in mask]
            for mask in [row["explanation"], *row["alternatives"]]
        ]
        for split, row in rows.items()
    }
    assert rows["test"]["x"] == {"question": "", "context": context}
    assert marked_words["train"] == [['"Open".', "shut*"]]
    assert marked_words["test"] == [['"Open".', "shut*"], ["sign", '"Open".'], ["is", "shut*"]]


@pytest.mark.parametrize(("marked_hypothesis", "expected_span_count"), [("It is *shut*", 2), ("", None)])
def test_convert_esnli_accepts_irregular_training_pair(tmp_path, marked_hypothesis, expected_span_count):
    overrides = {"Sentence2": "It is shut\\", "Sentence2_marked_1": marked_hypothesis}
    convert("esnli", write_pairs(tmp_path / "raw", "train_2", "7.jpg#0r1c", **overrides), tmp_path / "gtx")
    (mask,) = read_stored_rows(tmp_path / "gtx", "esnli")["explanation"].to_pylist()
    assert (mask and len(mask)) == expected_span_count


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"gold_label": "-"}, "`gold_label` must be one of entailment, neutral, contradiction, got '-'"),
        ({"Sentence2_marked_3": "It is"}, "the sentences have 7 words, but a marked copy has 6"),
        ({"Sentence2_marked_3": "It *was* shut*"}, r"a marked copy has '\*was\*' in place of 'is'"),
    ],
)
def test_convert_esnli_reports_invalid_row(tmp_path, overrides, message):
    source = write_pairs(tmp_path / "raw", "test", "7.jpg#0r1c", **overrides)
    with pytest.raises(InvalidInputError, match=f"esnli_test.csv, row 2: {message}"):
        convert("esnli", source, tmp_path / "gtx")


def test_convert_esnli_rejects_file_with_only_header(tmp_path):
    path = write_pairs(tmp_path / "raw", "test", "7.jpg#0r1c") / "esnli_test.csv"
    path.write_text(path.read_text().splitlines()[0] + "\n")
    with pytest.raises(InvalidInputError, match=r"esnli_test\.csv is truncated"):
        convert("esnli", path.parent, tmp_path / "gtx")
