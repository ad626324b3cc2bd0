import json
from dataclasses import replace

import pandas as pd
import pytest

from gtx_eval.suites.result_format import MAX_FILE_BYTES, encode_result, read_result
from gtx_eval.suites.result_store import store_result
from hub_datasets.errors import FormatVersionError, InvalidInputError
from tests.small_suites import make_result, make_suite

SUITE = make_suite()
METRICS_PATH = ("tasks", "hai", "metrics")


def test_result_survives_round_trip(tmp_path):
    result = make_result(SUITE, 'mine:explain(text="é")')
    restored = read_result(store_result(result, tmp_path), SUITE)
    assert restored.method == result.method
    for name, table in result.tasks.items():
        pd.testing.assert_frame_equal(restored.tasks[name], table, check_like=True)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("suite",), "other", "suite must be small"),
        (("method", "kind"), "trusted", "method.kind must be one of"),
        (("method", "kind"), "maps", "cannot have 'deletion_gap'"),
        (("method", "name"), "a\nb", "printable"),
        (("versions", "torch"), 2, "versions.torch must be of type str"),
        (("tasks",), {}, "tasks must be among"),
        (("tasks", "hai", "sha256"), "0" * 64, "tasks.hai.sha256 must be"),
        ((*METRICS_PATH, "model_gain"), None, "model_gain must be of type list"),
        ((*METRICS_PATH, "sample_average_precision"), [1.0] * 47, "must have 48 values, got 47"),
        *(
            ((*METRICS_PATH, "sample_average_precision", 3), value, r"sample_average_precision\[3\] must be a finite")
            for value in (1.5, None, float("nan"), "1", True, 10**400)
        ),
    ],
)
def test_read_result_names_file_and_invalid_key(tmp_path, keys, value, message):
    document = json.loads(encode_result(make_result(SUITE, "a")))
    parent = document
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    (tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match=f"a.json: .*{message}"):
        read_result(tmp_path / "a.json", SUITE)


@pytest.mark.parametrize(
    ("content", "error_type", "message"),
    [
        (b'{"format_version": 1, ', InvalidInputError, "not valid JSON"),
        (b"[" * 200_000, InvalidInputError, "not valid JSON"),
        (b"[]", InvalidInputError, "format_version must be of type int"),
        (b" " * (MAX_FILE_BYTES + 1), InvalidInputError, "at most"),
        (b'{"format_version": 2, "suite": "small"}', FormatVersionError, "upgrade"),
    ],
    ids=["truncated", "nested", "list", "large", "newer"],
)
def test_read_result_rejects_other_files(tmp_path, content, error_type, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(error_type, match=message):
        read_result(tmp_path / "a.json", SUITE)


def test_store_result_merges_tasks_only_of_same_code(tmp_path):
    store_result(make_result(SUITE, "a", tasks="hai"), tmp_path)
    path = store_result(make_result(SUITE, "a", tasks="smd"), tmp_path)
    assert list(read_result(path, SUITE).tasks) == ["hai", "smd"]
    edited = make_result(SUITE, "a", tasks="benzene")
    store_result(replace(edited, method=replace(edited.method, source_hash="new")), tmp_path)
    assert list(read_result(path, SUITE).tasks) == ["benzene"]
    assert list(read_result(tmp_path / "previous/a-1.json", SUITE).tasks) == ["hai", "smd"]


def test_store_result_overwrites_no_other_file(tmp_path):
    (tmp_path / "a_b.json").write_text("notes")
    paths = [store_result(make_result(SUITE, name), tmp_path) for name in ("a:b", "a/b", "a:b")]
    assert [path.name for path in paths] == ["a_b-2.json", "a_b-3.json", "a_b-2.json"]
    assert (tmp_path / "a_b.json").read_text() == "notes"
