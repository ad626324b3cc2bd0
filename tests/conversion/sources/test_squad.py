import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion import convert
from conversion.encoders.text import merge_spans
from conversion.formats.squad import read_squad_samples
from hub_datasets.errors import InvalidInputError
from tests.small_configs import make_squad_article, read_stored_rows, write_squad


def read_question_entries(path):
    articles = json.loads(path.read_bytes())["data"]
    return [entry for record in articles for paragraph in record["paragraphs"] for entry in paragraph["qas"]]


def expand_spans(spans):
    return {position for start, end in spans for position in range(start, end)}


def test_convert_squad_spans_equal_published_answers(raw_dir, tmp_path):
    (manifest,) = convert("squad", raw_dir / "squad", tmp_path)
    assert manifest.counts["test"].rows == 10_570
    entries = {
        entry["id"]: entry for path in (raw_dir / "squad").glob("*v1.1.json") for entry in read_question_entries(path)
    }
    rows = read_stored_rows(tmp_path, "squad").to_pylist()
    assert len(rows) == len(entries)
    for row in rows:
        masks = row["explanation"], *row["alternatives"]
        actual = [(span["start"], row["x"]["context"][span["start"] : span["end"]]) for (span,) in masks]
        assert actual == list(
            dict.fromkeys((answer["answer_start"], answer["text"]) for answer in entries[row["id"]]["answers"])
        )
        assert (row["split"] == "test") == (row["source_split"] == "dev")


def test_convert_squad_v2_and_xquad_match_real_counts(raw_dir, tmp_path):
    (squad_v2,) = convert("squad_v2", raw_dir / "squad", tmp_path)
    (xquad,) = convert("xquad", raw_dir / "xquad", tmp_path)
    assert squad_v2.total.rows - squad_v2.total.positives == 2_519
    assert (xquad.counts["test"].rows, xquad.domains) == (2_380, ("en", "zh"))
    assert len(read_stored_rows(tmp_path, "xquad")["group"].unique()) == 48


def test_convert_cuad_stores_one_row_per_clause_and_each_contract_once(raw_dir, tmp_path):
    (manifest,) = convert("cuad", raw_dir / "cuad", tmp_path / "gtx")
    test = manifest.counts["test"]
    total = manifest.total
    assert (test.rows, test.positives) == (1_640, 527)
    assert (total.rows - test.rows, total.positives - test.positives) == (451, 121)
    source_bytes = sum(path.stat().st_size for path in (raw_dir / "cuad").glob("*.json"))
    assert sum(shard.size for shard in manifest.shards) < source_bytes
    entries = [entry for path in (raw_dir / "cuad").glob("*.json") for entry in read_question_entries(path)]
    expected_offsets = {
        (entry["id"].rstrip("0123456789").rstrip("_"), answer["answer_start"] + offset)
        for entry in entries
        for answer in entry["answers"]
        for offset in range(len(answer["text"]))
    }
    rows = read_stored_rows(tmp_path / "gtx", "cuad").select(["id", "explanation"]).to_pylist()
    assert expected_offsets == {
        (row["id"], offset) for row in rows for offset in expand_spans(map(dict.values, row["explanation"]))
    }
    assert total.marked == len(expected_offsets)
    archive = shutil.make_archive(tmp_path / "data", "zip", raw_dir / "cuad")
    assert convert("cuad", archive, tmp_path / "zipped") == [manifest]


def test_convert_squad_does_not_modify_context(tmp_path):
    path = write_squad(
        tmp_path / "dev-v1.1.json",
        make_squad_article("Foxes", " Red fox", ("q", [("fox", 5), ("fox", 5.0), ("fox", "5")])),
    )
    convert("squad", path, tmp_path / "gtx")
    (row,) = read_stored_rows(tmp_path / "gtx", "squad").to_pylist()
    assert (row["x"]["context"], row["explanation"], row["alternatives"]) == (" Red fox", [{"start": 5, "end": 8}], [])


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text.replace(" Red", "Red"), "question q: the span at 5 reads 'ox', not 'fox'"),
        (lambda text: text[:-9], "is truncated"),
        (lambda text: text.replace("qas", "questions"), "the key 'qas' is missing"),
        (lambda text: text.replace('"id"', '"is_impossible": true, "id"'), "is_impossible contradicts"),
        (lambda text: "[" * 100_000, "not JSON"),
    ],
)
def test_convert_squad_reports_corrupt_file(tmp_path, corrupt_text, message):
    path = write_squad(tmp_path / "dev-v1.1.json", make_squad_article("Foxes", " Red fox", ("q", [("fox", 5)])))
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(InvalidInputError, match=f"dev-v1.1.json.*{message}"):
        convert("squad", tmp_path, tmp_path / "gtx")
    assert not (tmp_path / "gtx").exists()


@given(st.text(), st.text(min_size=1), st.text())
def test_read_squad_samples_counts_offsets_in_code_points(tmp_path_factory, before, answer, after):
    path = tmp_path_factory.getbasetemp() / "any.json"
    (sample,) = read_squad_samples(
        write_squad(path, make_squad_article("t", before + answer + after, ("q", [(answer, len(before))])))
    )
    ((start, end),) = sample["explanation"]
    assert sample["x"]["context"][start:end] == answer


@given(
    st.sampled_from(['"t"', '"fox"', "5", '" Red fox"', '"Which?"']),
    st.sampled_from([None, -1, 1.5, "5", [], {}, True]),
)
def test_read_squad_samples_reads_or_rejects_values_of_other_types(tmp_path_factory, old, new):
    path = write_squad(
        tmp_path_factory.getbasetemp() / "any.json", make_squad_article("t", " Red fox", ("q", [("fox", 5)]))
    )
    path.write_text(path.read_text().replace(old, json.dumps(new)))
    with suppress(InvalidInputError):
        assert [sample["explanation"] for sample in read_squad_samples(path)] == [[(5, 8)]]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)).map(lambda pair: (pair[0], sum(pair)))))
def test_merge_spans_covers_each_character_once(spans):
    assert [offset for start, end in merge_spans(spans) for offset in range(start, end)] == sorted(expand_spans(spans))
