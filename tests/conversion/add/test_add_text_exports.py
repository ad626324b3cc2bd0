"""Texts as people and annotation tools export them: splits, offset units and span formats."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

from conversion.add import add_text
from tests.conversion.own_rows import read_rows_by_id

CASES = Path(__file__).parent / "cases"
FAULT_TEXT = "📦 Unit has a cracked lid."
FAULT_SPAN = {"start": 13, "end": 24}


@pytest.fixture
def add(tmp_path):
    def add_and_read(source, *values, **options):
        manifest = add_text("own", source, *values, out=tmp_path / "gtx", **options)
        return manifest, list(read_rows_by_id(manifest, tmp_path / "gtx").values())

    return add_and_read


def get_marked_texts(row):
    return [row["x"]["context"][span["start"] : span["end"]] for span in row["explanation"] or ()]


def write_json(path, records):
    path.write_text(json.dumps(records))
    return path


def make_frame(splits):
    texts = [f"A good film {index}" for index in range(len(splits))]
    return pd.DataFrame({"text": texts, "label": [index % 2 for index in range(len(splits))], "split": splits})


def test_add_text_keeps_testing_rows_as_test(add):
    _, rows = add(CASES / "split-names/split.csv")
    assert [row["source_split"] for row in rows if row["split"] == "test"] == ["testing"] * 4


def test_add_text_prefixes_ids_when_two_files_start_at_zero(add):
    _, rows = add([CASES / "split-names/train.csv", CASES / "split-names/test.csv"])
    assert len(rows) == 24
    assert {row["id"] for row in rows if row["split"] == "test"} == {f"test/{index}" for index in range(12)}


def test_add_text_keeps_three_splits_of_column(add):
    _, rows = add(make_frame(["Train"] * 6 + ["DEV"] * 2 + ["test"] * 2))
    assert [row["split"] for row in rows] == ["train"] * 6 + ["validation"] * 2 + ["test"] * 2


def test_add_text_takes_splits_and_domains_from_directories(add, tmp_path):
    frame = make_frame(["train"] * 8 + ["val"] * 2 + ["test"] * 2)
    paths = []
    for split, split_frame in frame.groupby("split"):
        (tmp_path / split).mkdir()
        paths.append(tmp_path / split / "data.csv")
        split_frame.drop(columns="split").to_csv(paths[-1], index=False)
    manifest, _ = add(paths, domain="file")
    assert {split: counts.rows for split, counts in manifest.counts.items()} == {"train": 8, "validation": 2, "test": 2}
    assert manifest.domains == ("test/data", "train/data", "val/data")


def test_add_text_moves_training_copy_of_test_text(add):
    frame = make_frame(["train"] * 8 + ["test"] * 2)
    frame.loc[0, "text"] = frame.loc[9, "text"]
    _, rows = add(frame)
    assert (rows[0]["split"], rows[0]["source_split"], rows[0]["group"]) == ("test", "train", rows[9]["group"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"split": ["train"] * 8 + ["holdout"] * 2}, "row 8: .* got 'holdout'"), ({"group": list("aabbccddea")}, "'a'")],
)
def test_add_text_advises_split_none_when_splits_cannot_be_kept(add, columns, message):
    frame = make_frame(["train"] * 8 + ["test"] * 2).assign(**columns)
    with pytest.raises(ValueError, match=f"{message}.*--split none"):
        add(frame)
    _, rows = add(frame, split="none")
    assert [row["source_split"] for row in rows] == frame["split"].tolist()


@pytest.mark.parametrize("name", ["tidy.jsonl", "one_sloppy.jsonl"])
def test_add_text_advises_utf16_even_when_one_span_fits_no_unit(add, name):
    with pytest.raises(ValueError, match=r"--offsets utf-16\."):
        add(CASES / "utf16-offsets" / name)
    _, rows = add(CASES / "utf16-offsets" / name, offsets="utf-16")
    assert [get_marked_texts(row) for row in rows[:10]] == [["sturdy"], ["wobbly"]] * 5


@pytest.mark.parametrize(
    ("text", "span", "unit"), [("😀 a fine film", (5, 9), "utf-16"), ("éé a fine film", (7, 11), "bytes")]
)
def test_add_text_advises_unit_when_only_one_text_is_not_ascii(add, text, span, unit):
    texts = [f"{index} a dull film" for index in range(9)] + [text]
    with pytest.raises(ValueError, match=rf"--offsets {unit}\."):
        add(texts, [0] * 9 + [1], [[(4, 8)]] * 9 + [[span]])


def test_add_text_accepts_character_offsets_with_some_imprecise_highlights(add):
    texts = [f"😀😀 {index} a fine film" for index in range(10)]
    _, rows = add(texts, [0, 1] * 5, [[(7, 11)]] * 8 + [[(7, 10)], [(9, 13)]])
    assert get_marked_texts(rows[0]) == ["fine"]


def test_add_text_advises_words_when_spans_count_words(add):
    texts = ["alpha beta gamma delta epsilon zeta eta theta"[: 45 - index] for index in range(6)]
    spans = [[(index, index + 1)] for index in range(6)]
    with pytest.raises(ValueError, match=r"--offsets words\."):
        add(texts, [0, 1] * 3, spans)
    assert get_marked_texts(add(texts, [0, 1] * 3, spans, offsets="words")[1][2]) == ["gamma"]


def test_add_text_takes_unit_from_quotations(add):
    _, rows = add(["😀 a fine film", "Other"], [0, 1], [[{"start": 5, "end": 9, "text": "fine"}], []])
    assert get_marked_texts(rows[0]) == ["fine"]


@pytest.mark.parametrize("name", ["spans_under_label.jsonl", "accepted.jsonl"])
def test_add_text_labels_texts_by_span_when_there_are_no_classes(add, name):
    manifest, rows = add(CASES / "spans-without-classes" / name)
    assert manifest.config.task == "detection"
    assert {(row["y"], *get_marked_texts(row)) for row in rows} <= {(1, "cracked lid"), (0,)}
    assert manifest.total.positives == 6


def test_add_text_reads_lists_of_character_positions(add):
    _, rows = add(CASES / "character-index-lists/rows.csv")
    assert [row["explanation"] for row in rows] == [[{"start": 7, "end": 11}], None, [{"start": 0, "end": 4}], None]


def test_add_text_advises_positions_when_lists_are_not_consecutive(add):
    arguments = (["a fine old film", "Other"], [0, 1], [[1, 3, 0], []])
    with pytest.raises(ValueError, match="--span-format positions"):
        add(*arguments, offsets="words")
    assert get_marked_texts(add(*arguments, offsets="words", span_format="positions")[1][0]) == ["a fine", "film"]


def make_label_studio_task(task_id, text, *results, is_cancelled=False):
    annotation = {"result": [{"type": "labels", "value": value} for value in results], "was_cancelled": is_cancelled}
    return {"id": task_id, "data": {"text": text}, "annotations": [annotation], "predictions": []}


@pytest.mark.parametrize(
    ("records", "expected_classes"),
    [
        pytest.param(
            [
                {"id": 1, "data": FAULT_TEXT, "label": [[13, 24, "FAULT"]]},
                {"id": 2, "data": "Fine.", "label": []},
            ],
            (),
            id="doccano 1.4",
        ),
        pytest.param(
            [
                {"text": FAULT_TEXT, "entities": [{"label": "F", "start_offset": 13, "end_offset": 24}], "cats": ["y"]},
                {"text": "Fine.", "entities": [], "cats": ["n"]},
            ],
            ("n", "y"),
            id="doccano with classes",
        ),
        pytest.param(
            [
                {"text": FAULT_TEXT, "spans": [FAULT_SPAN], "accept": ["y"], "answer": "accept"},
                {"text": "Fine.", "accept": ["n"], "answer": "accept"},
                {"text": "Rejected.", "spans": [{"start": 0, "end": 8}], "accept": [], "answer": "reject"},
            ],
            ("n", "y"),
            id="Prodigy with classes",
        ),
        pytest.param(
            [
                make_label_studio_task(1, FAULT_TEXT, FAULT_SPAN | {"text": "cracked lid", "labels": ["FAULT"]}),
                make_label_studio_task(2, "Fine."),
                make_label_studio_task(3, "Skipped.", is_cancelled=True),
            ],
            (),
            id="Label Studio",
        ),
        pytest.param(
            [
                make_label_studio_task(1, FAULT_TEXT, FAULT_SPAN | {"labels": ["FAULT"]}, {"choices": ["y"]}),
                make_label_studio_task(2, "Fine.", {"choices": ["n"]}),
            ],
            ("n", "y"),
            id="Label Studio with classes",
        ),
        pytest.param(
            [
                {"id": 1, "text": FAULT_TEXT, "label": [FAULT_SPAN | {"labels": ["FAULT"]}], "sentiment": "y"},
                {"id": 2, "text": "Fine.", "sentiment": "n"},
            ],
            ("n", "y"),
            id="Label Studio JSON-MIN",
        ),
    ],
)
def test_add_text_reads_annotation_tool_export(add, tmp_path, records, expected_classes):
    manifest, rows = add(write_json(tmp_path / "export.json", records))
    assert manifest.class_names == expected_classes
    assert [(row["y"], get_marked_texts(row)) for row in rows] == [(1, ["cracked lid"]), (0, [])]


def test_add_text_reads_spans_in_label_column_of_csv(add, tmp_path):
    frame = pd.DataFrame({"text": ["Fine.", FAULT_TEXT], "label": [None, json.dumps([FAULT_SPAN])]})
    frame.to_csv(tmp_path / "export.csv")
    assert [get_marked_texts(row) for row in add(tmp_path / "export.csv")[1]] == [[], ["cracked lid"]]


def test_add_text_advises_label_none_when_there_is_one_class(add):
    frame = pd.DataFrame({"text": [FAULT_TEXT, "Fine."], "label": "FAULT", "spans": [[FAULT_SPAN], []]})
    with pytest.raises(ValueError, match="--label none"):
        add(frame)
    assert [row["y"] for row in add(frame, label="none")[1]] == [1, 0]


@pytest.mark.parametrize("repeated_bytes", [b"a", b"\n"])
def test_add_text_rejects_endless_gzip_file_in_bounded_memory(add, tmp_path, repeated_bytes):
    path = tmp_path / "endless.jsonl.gz"
    path.write_bytes(gzip.compress(repeated_bytes * 2**24) * 256)  # 4 GiB
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"endless\.jsonl\.gz expands to over 100 times"):
        add(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 300e6


def test_cli_add_text_dry_run_prints_specification_and_writes_nothing(gtx, tmp_path):
    process = gtx("add", "text", "own", "--source", CASES / "character-index-lists/rows.csv", "--dry-run", cwd=tmp_path)
    fields = dict(line.split(maxsplit=1) for line in process.stdout.splitlines() if line.startswith("  "))
    assert (fields["--label"], fields["--span-format"], fields["--offsets"]) == ("label", "positions", "characters")
    assert not list(tmp_path.iterdir())


def test_add_text_merges_user_groups_that_share_a_text(add):
    _, rows = add(["same", "one", "same", "two", "three"], [0, 1, 0, 1, 0], group=list("aabbc"))
    assert [row["group"] for row in rows] == list("aaaac")
