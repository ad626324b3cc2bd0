import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hub_datasets
from conversion import convert
from conversion.add import add_text
from conversion.formats.offsets import IndexedText, OffsetConvention
from conversion.formats.spans import WrittenSpan, parse_positions, parse_spans
from hub_datasets.storage.notes import format_with_details
from hub_datasets.storage.verification import verify_configs
from tests.conversion.own_rows import read_rows_by_id

WORDS = ["superb", "dreadful", "moving", "dull", "charming", "tedious"] * 2
TEXTS = [f'Café {number}; "a {word}" film, I\nthought.' for number, word in enumerate(WORDS)]
LABELS = ["pos", "neg"] * 6
SPANS = [[[text.index(word), text.index(word) + len(word)]] for text, word in zip(TEXTS, WORDS, strict=True)]
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS, "spans": SPANS})


@pytest.fixture
def add(tmp_path):
    def add_and_verify(source, *values, **options):
        manifest = add_text("own", source, *values, out=tmp_path / "gtx", **options)
        assert verify_configs(tmp_path / "gtx") == {"own": []}
        return manifest, list(read_rows_by_id(manifest, tmp_path / "gtx").values())

    return add_and_verify


def get_marked_texts(row, spans=None):
    return [row["x"]["context"][span["start"] : span["end"]] for span in spans or row["explanation"]]


def write_json_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def write_frame(file_format, directory):
    records = FRAME.to_dict("records")
    path = directory / f"mes avis.{file_format.split()[0]}"
    upper_case_frame = FRAME.rename(columns=lambda name: f" {name.upper()} ")
    contents = {
        "csv": lambda: FRAME.to_csv(index=False),
        "csv untidy": lambda: "\ufeffReviews\n\n" + upper_case_frame.to_csv(index=False, sep=";") + ";;\n\n",
        "tsv": lambda: FRAME.to_csv(sep="\t"),
        "jsonl": lambda: "\ufeff" + "\r\n\r\n".join(map(json.dumps, upper_case_frame.to_dict("records"))),
        "json": lambda: json.dumps(records, indent=1),
    }
    if file_format in contents:
        path.write_bytes(contents[file_format]().encode())
    elif file_format == "jsonl.gz":
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    else:
        {"xlsx": FRAME.to_excel, "parquet": FRAME.to_parquet}[file_format](path)
    return path


@pytest.mark.parametrize("file_format", ["csv", "csv untidy", "tsv", "jsonl", "json", "jsonl.gz", "xlsx", "parquet"])
def test_add_text_gives_dataframe_shards_for_every_format(file_format, add, tmp_path):
    assert add(write_frame(file_format, tmp_path))[0].shards == add(FRAME)[0].shards


def test_add_text_stores_class_labels_and_no_question(add, tmp_path):
    manifest, rows = add(TEXTS, LABELS, SPANS, domain=["a"] * 6 + ["b"] * 6)
    assert (manifest.config.task, manifest.domains, manifest.config.redistributable) == (
        "classification",
        ("a", "b"),
        False,
    )
    assert [(row["x"]["question"], row["x"]["context"], get_marked_texts(row)) for row in rows] == [
        ("", text, [word]) for text, word in zip(TEXTS, WORDS, strict=True)
    ]
    names = hub_datasets.load("own", tmp_path / "gtx")["train"].features["y"].names
    assert [names[row["y"]] for row in rows] == LABELS


@pytest.mark.parametrize(
    "cell",
    [
        "[[2, 6], [11, 15]]",
        "[(11, 15), (2, 6)]",
        "2-6; 11-15",
        "2:6, 11:15",
        "fine; film",
        '["fine", "FILM"]',
        [[2, 6, "POS"], [11, 15, "POS"]],
        [[2, 5], [3, 6], [11.0, 15.0]],
        [{"start_offset": 2, "end_offset": 6}, {"value": {"start": 11, "end": 15, "text": "film"}}],
        {"text": ["fine", "film"], "answer_start": [2, 11]},
    ],
)
def test_add_text_reads_every_span_notation(cell, add):
    _, rows = add(["A fine old film", "Other"], ["a", "b"], [cell, None])
    assert get_marked_texts(rows[0]) == ["fine", "film"]
    assert (rows[1]["explanation"], rows[1]["annotated"]) == (None, False)


@pytest.mark.parametrize(
    ("span", "options"),
    [
        ((8, 12), {"offsets": "utf-16"}),
        ((11, 15), {"offsets": "bytes"}),
        ((2, 3), {"offsets": "words"}),
        ((7, 10), {"end_included": True}),
    ],
)
def test_add_text_converts_named_offset_convention(span, options, add):
    assert get_marked_texts(add(["😀 café fine film", "Other"], [0, 1], [[span], []], **options)[1][0]) == ["fine"]


def test_add_text_rejects_offsets_that_fit_another_convention(add):
    with pytest.raises(ValueError, match=r"12 of 12 spans cut a word.*--end-included"):
        add(TEXTS, LABELS, [[(start, end - 1)] for [(start, end)] in SPANS])
    with pytest.raises(ValueError, match="--offsets utf-16"):
        add(["😀 a fine film", "😀 a dull film"], [0, 1], [[(5, 9)]] * 2)
    manifest, _ = add(["😀 a fine film", "😀 a dull film"], [0, 1], [[(5, 9)]] * 2, offsets="characters")
    assert manifest.total.marked == 8


def test_add_text_joins_rows_by_id_and_groups_equal_texts(add):
    frame = pd.DataFrame(
        {"id": [7, 7, 8, 9], "text": ["ab cd", "ab cd", "ab cd", "ef"], "label": ["Pos", "Pos", "pos", "neg"]}
    ).assign(start=[0, 3, 0, None], end=[2, 5, 2, None])
    manifest, rows = add(frame)
    assert [(row["id"], row["group"], row["y"]) for row in rows] == [("7", "7", 1), ("8", "7", 1), ("9", "9", 0)]
    assert get_marked_texts(rows[0]) == ["ab", "cd"]
    assert all(
        part in " ".join(map(format_with_details, manifest.notes)) for part in ("joined", "same split", "'Pos' as")
    )


def test_add_text_merges_label_spellings(add):
    assert add(list("abcde"), ["café", "cafe\u0301", "CAFÉ.", "2.0", 2])[0].class_names == ("2", "café")
    assert add(list("abc"), [10, 2, -1])[0].class_names == ("-1", "2", "10")


def test_add_text_reads_answers_and_keeps_dev_file_as_test(add, tmp_path):
    def make_record(name, *answers):
        answer_lists = {
            "text": list(answers),
            "answer_start": [f"{name} by Ada Byron".index(answer) for answer in answers],
        }
        return {"id": name, "question": "Who?", "context": f"{name} by Ada Byron", "answers": answer_lists}

    train = write_json_lines(tmp_path / "train.jsonl", [make_record("a", "Ada Byron", "Byron"), make_record("b")])
    manifest, rows = add([train, write_json_lines(tmp_path / "dev-v1.jsonl", [make_record("c", "Ada")])])
    assert (manifest.config.task, [row["y"] for row in rows]) == ("answering", [1, 0, 1])
    assert (get_marked_texts(rows[0]), get_marked_texts(rows[0], rows[0]["alternatives"][0])) == (
        ["Ada Byron"],
        ["Byron"],
    )
    assert [row["id"] for row in rows if row["split"] == "test"] == ["c"]


def test_add_text_matches_built_in_reader_on_squad_file(add, raw_dir, tmp_path):
    source = next((raw_dir / "xquad").rglob("xquad.en.json"))
    manifest, _ = add(source)
    assert manifest.total == convert("xquad", source, tmp_path / "built-in")[0].total
    assert (manifest.total.rows, len(manifest.counts)) == (1190, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spans": [[3, 99]]}, r"the span \[3, 99\] is empty or lies outside"),
        ({"spans": [[3, 3]]}, "is empty or lies outside"),
        ({"spans": [[-1, 3]]}, "'-1' is not a position"),
        ({"spans": [0, 1, 1, 0]}, "is not a span"),
        ({"spans": "so"}, "'so' occurs 2 times"),
        ({"spans": "[[0, 2]"}, "neither a list of spans nor words"),
        ({"spans": [{"start": 0, "end": 2, "text": "to"}]}, "the span at 0 reads 'so', not 'to'"),
        ({"text": "in 1-3 days", "spans": "1-3"}, "could be positions or a quotation"),
        ({"text": " "}, "the text is empty"),
        ({"text": "so \ud83d"}, "half of a character"),
        ({"text": ["so", "so"]}, "must be one string"),
        ({"label": None}, "the label is empty"),
        ({"label": ["a", "b"]}, "must be one value"),
        ({"id": 1}, "repeats the id '1' of .*line 1"),
    ],
)
def test_add_text_names_invalid_row(change, message, add, tmp_path):
    valid_record = {"id": 1, "text": "so so", "label": "a", "spans": [[0, 2]]}
    with pytest.raises(ValueError, match=rf"own\.jsonl, line 2.*{message}"):
        add(write_json_lines(tmp_path / "own.jsonl", [valid_record, valid_record | {"id": 2, "label": "b"} | change]))
    assert not (tmp_path / "gtx").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a", "label": 1}\n{"text": "b', "line 2: truncated"),
        (b"[" * 100_000, "nested too deeply"),
        (b"", "no rows"),
        (b"\xff\xfe{", "not utf-8"),
        (b'{"body": "a"}', "name one of body with --text"),
    ],
    ids=["truncated", "deep", "empty", "utf-16", "no text"],
)
def test_add_text_names_invalid_file(content, message, add, tmp_path):
    (tmp_path / "own.jsonl").write_bytes(content)
    with pytest.raises(ValueError, match=rf"own\.jsonl.*{message}"):
        add(tmp_path / "own.jsonl")


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6)), min_size=1, max_size=5))
def test_parse_spans_round_trips(spans):
    for cell in json.dumps(spans), repr(spans), "; ".join(f"{start}-{end}" for start, end in spans):
        assert parse_spans(cell) == [WrittenSpan(*span) for span in spans]


@given(st.text("[](){}\"',:;- 0123a", max_size=16))
def test_locate_returns_span_inside_text_or_raises(cell):
    try:
        spans = [
            IndexedText("a 1-2 (a) 300").locate(span, OffsetConvention()) for span in parse_spans(cell, "a 1-2 (a) 300")
        ]
    except ValueError:
        return
    assert all(0 <= start < end <= 13 for start, end in spans)


@given(st.text(max_size=8), st.text(min_size=1, max_size=8))
def test_locate_converts_code_units_to_characters(before, inside):
    for unit, encoding, width in ("utf-16", "utf-16-le", 2), ("bytes", "utf-8", 1):
        span = WrittenSpan(*(len(part.encode(encoding)) // width for part in (before, before + inside)))
        assert IndexedText(before + inside).locate(span, OffsetConvention(unit)) == (len(before), len(before + inside))


def test_cli_add_text_prints_counts(gtx, tmp_path):
    FRAME.rename(columns={"spans": "why"}).to_csv(tmp_path / "reviews.csv")
    result = gtx("add", "text", "reviews", "--source", "reviews.csv", "--spans", "Why", cwd=tmp_path)
    assert f"reviews: 12 rows, {sum(map(len, WORDS))} marked characters" in result.stdout


def test_add_text_takes_domains_from_file_names(add, tmp_path):
    files = [
        write_json_lines(tmp_path / f"reviews.{language}.jsonl", FRAME.to_dict("records")) for language in ("de", "en")
    ]
    assert add(files, domain="file")[0].domains == ("reviews.de", "reviews.en")


@given(st.sets(st.integers(0, 40)))
def test_parse_positions_covers_exactly_the_positions(positions):
    spans = parse_positions(json.dumps(sorted(positions)))
    assert [position for span in spans for position in range(span.start, span.end)] == sorted(positions)
