import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion import convert
from conversion.formats.anomaly_intervals import read_anomaly_intervals
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import read_stored_rows

ROW = ",".join(["0.5"] * 38) + "\n"


@pytest.fixture
def source(tmp_path):
    texts = {"train": ROW * 4, "test": ROW * 5, "test_label": "0\n1\n1\n1\n0\n", "interpretation_label": "1-3:1,38\n"}
    for directory_name, text in texts.items():
        (tmp_path / "raw" / directory_name).mkdir(parents=True)
        (tmp_path / "raw" / directory_name / "machine-1-1.txt").write_text(text)
    return tmp_path / "raw"


def test_convert_smd_matches_counts_of_real_machines(raw_dir, tmp_path):
    (manifest,) = convert("smd", raw_dir / "smd", tmp_path)
    assert (manifest.total.rows, manifest.total.positives, manifest.total.marked) == (236_949, 10_526, 126_830)
    assert manifest.partial
    assert not manifest.notes
    assert len(manifest.sources) == 20
    assert verify_configs(tmp_path) == {"smd": []}


def test_convert_smd_leaves_positive_row_unannotated_outside_intervals(source, tmp_path):
    convert("smd", source, tmp_path / "gtx")
    rows = read_stored_rows(tmp_path / "gtx", "smd").to_pylist()[:5]
    assert [row["y"] for row in rows] == [0, 1, 1, 1, 0]
    masked_features = [row["explanation"] and np.flatnonzero(row["explanation"]).tolist() for row in rows]
    assert masked_features == [[], [0, 37], [0, 37], None, []]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("test/machine-1-1.txt", (ROW * 5)[:-30].encode(), "is truncated"),
        ("test/machine-1-1.txt", ROW.encode() * 4, "has 4 rows and .* has 5"),
        ("train/machine-1-2.txt.gz", gzip.compress(ROW.encode() * 99)[:-9], "is truncated"),
        ("test_label/machine-1-1.txt", b"0\n1\n2\n1\n0\n", "row 3: a label"),
        ("interpretation_label/machine-1-1.txt", b"1-3:0\n", "line 1: outside"),
        ("interpretation_label/machine-1-1.txt", b"1-3:1\n2-", "line 2: '2-' is not"),
        ("interpretation_label/machine-1-1.txt", None, "is missing"),
    ],
)
def test_convert_smd_reports_corrupt_file(source, tmp_path, file, content, message):
    if content:
        (source / file).write_bytes(content)
    else:
        (source / file).unlink()
    with pytest.raises(InvalidInputError, match=f"{file}.*{message}"):
        convert("smd", source, tmp_path / "gtx")
    assert not (tmp_path / "gtx").exists()


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(50, 99), st.lists(st.integers(0, 37), min_size=1)), min_size=1)
)
def test_read_anomaly_intervals_round_trips(tmp_path_factory, intervals):
    path = tmp_path_factory.getbasetemp() / "intervals.txt"
    lines = (f"{start}-{stop}: {','.join(str(index + 1) for index in features)}" for start, stop, features in intervals)
    path.write_text("\r\n\r\n".join(lines), "utf-8-sig")
    actual = read_anomaly_intervals(path, 99, 38, includes_end=False)
    assert [(interval.start, interval.stop, interval.feature_indices) for interval in actual] == intervals
