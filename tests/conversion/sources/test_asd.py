import pickle

import numpy as np
import pytest

from conversion import convert
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows


def write_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(array, protocol=3))


def write_server(directory, server, intervals, row_count=1_000):
    """Write a server whose `intervals` of (first row, last row) mark its first and last metric."""
    x = np.random.default_rng(0).random((row_count, 19), np.float32)
    labels = np.zeros(row_count)
    for first_row, last_row in intervals:
        labels[first_row : last_row + 1] = 1
    for part, array in (("train", x), ("test", x), ("test_label", labels)):
        write_array(directory / f"processed/{server}_{part}.pkl", array)
    (directory / "interpretation_label").mkdir(exist_ok=True)
    lines = [f"{first_row}-{last_row}:1,19" for first_row, last_row in intervals]
    (directory / f"interpretation_label/{server}.txt").write_text("\n".join(lines))
    return directory


def test_convert_asd_matches_counts_of_real_servers(raw_dir, tmp_path):
    (manifest,) = convert("asd", raw_dir / "asd", tmp_path)
    total = manifest.total
    assert (total.rows, total.positives, total.marked, total.unannotated) == (129_600, 2_010, 19_540, 0)
    assert all(manifest.counts[split].positives for split in ("train", "validation", "test"))
    assert len(manifest.domains) == 10
    assert not manifest.notes
    rows = read_stored_rows(tmp_path, "asd").select(["y", "event", "source_split"]).to_pandas()
    assert rows.source_split.value_counts().to_dict() == {"train": 86_400, "test": 43_200}
    assert rows.event[rows.y == 1].nunique() == 62
    expected_checksums = {source.name: source.sha256 for source in manifest.config.sources}
    assert len(manifest.sources) == 40
    assert manifest.sources.items() <= expected_checksums.items()
    assert verify_configs(tmp_path) == {"asd": []}


def test_convert_asd_includes_interval_end(tmp_path):
    convert("asd", write_server(tmp_path / "raw", "omi-1", [(998, 999)]), tmp_path / "gtx")
    rows = [row for row in read_stored_rows(tmp_path / "gtx", "asd").to_pylist() if row["y"]]
    assert [row["id"] for row in rows] == ["omi-1/test/000000998", "omi-1/test/000000999"]
    assert [np.flatnonzero(row["explanation"]).tolist() for row in rows] == [[0, 18], [0, 18]]
    assert {row["event"] for row in rows} == {"omi-1:998-999"}


def test_convert_asd_groups_events_that_overlap_in_time(tmp_path):
    write_server(tmp_path / "raw", "omi-1", [(100, 110), (800, 810)])
    write_server(tmp_path / "raw", "omi-2", [(110, 150), (811, 820)])
    write_server(tmp_path / "raw", "omi-3", [(140, 145)])
    convert("asd", tmp_path / "raw", tmp_path / "gtx")
    rows = read_stored_rows(tmp_path / "gtx", "asd").select(["y", "event", "group"]).to_pandas().query("y == 1")
    assert rows.groupby("group").event.agg(set).tolist() == [
        {"omi-1:100-110", "omi-2:110-150", "omi-3:140-145"},
        {"omi-1:800-810"},
        {"omi-2:811-820"},
    ]


@pytest.mark.parametrize(
    ("file_name", "array", "message"),
    [
        ("omi-1_test.pkl", np.zeros((1_000, 38)), r"expected the shape \(rows, 19\), got \(1000, 38\)"),
        ("omi-1_test_label.pkl", np.zeros(999), "has 999: one of them is truncated"),
        ("omi-1_train.pkl", print, "refers to 'builtins.print'"),
        ("omi-1_test_label.pkl", None, "is missing"),
    ],
)
def test_convert_asd_reports_invalid_file(tmp_path, file_name, array, message):
    path = write_server(tmp_path / "raw", "omi-1", [(5, 9)]) / "processed" / file_name
    if array is None:
        path.unlink()
    else:
        write_array(path, array)
    with pytest.raises(InvalidInputError, match=f"{file_name}.*{message}"):
        convert("asd", tmp_path / "raw", tmp_path / "gtx")
    assert not (tmp_path / "gtx").exists()


def test_convert_asd_rejects_empty_interval_file(tmp_path):
    (write_server(tmp_path / "raw", "omi-1", [(5, 9)]) / "interpretation_label/omi-1.txt").write_text("\n")
    with pytest.raises(InvalidInputError, match=r"omi-1\.txt is empty"):
        convert("asd", tmp_path / "raw", tmp_path / "gtx")
