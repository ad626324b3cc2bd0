import pickle

import numpy as np
import pytest
from datasets import concatenate_datasets
from hypothesis import given
from hypothesis import strategies as st

from conversion import build
from hub_datasets import load, windows
from hub_datasets.errors import InvalidInputError
from tests.small_configs import make_series

ROW_COUNT = 1_000


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("windows")
    parsed = make_series(rows=ROW_COUNT, attacks=(5, 230, 455, 680, 905))
    parsed.samples[0].timestamp[250:] += np.timedelta64(9, "s")
    build(parsed, directory)
    return load("plant", directory)


def is_next_row(previous_row, row):
    time_step = np.datetime64(row["timestamp"]) - np.datetime64(previous_row["timestamp"])
    return row["segment"] == previous_row["segment"] and time_step == np.timedelta64(1, "s")


def compute_expected_windows(rows, size, stride, unannotated):
    """Build windows as lists of rows, from timestamps and not from ids."""
    runs = []
    for row in rows:
        if runs and is_next_row(runs[-1][-1], row):
            runs[-1].append(row)
        else:
            runs.append([row])
    all_windows = [run[start : start + size] for run in runs for start in range(0, len(run) - size + 1, stride)]
    return [window for window in all_windows if unannotated or all(row["annotated"] for row in window)]


@given(
    size=st.integers(1, 60),
    stride=st.integers(1, 25),
    unannotated=st.booleans(),
    removed_indices=st.sets(st.integers(0, ROW_COUNT - 1), max_size=9),
    shared=st.booleans(),
)
def test_windows_match_naive_loop_after_any_filter(splits, size, stride, unannotated, removed_indices, shared):
    retained_indices = [index for index in range(ROW_COUNT) if index not in removed_indices]
    dataset = concatenate_datasets(list(splits.values())).select(retained_indices)
    expected = compute_expected_windows(dataset.with_format("arrow")[:].to_pylist(), size, stride, unannotated)

    actual = windows(dataset, size, stride, unannotated, shared=shared)
    batch = actual[np.arange(len(actual))]

    assert batch["x"].tolist() == [[row["x"] for row in window] for window in expected]
    assert batch["explanation"].tolist() == [[row["explanation"] or [0] * 3 for row in window] for window in expected]
    assert batch["y"].tolist() == [max(row["y"] for row in window) for window in expected]
    assert actual.ids.tolist() == batch["id"].tolist() == [window[-1]["id"] for window in expected]
    assert actual.groups.tolist() == [window[0]["group"] for window in expected]
    assert actual.events.tolist() == [max(row["event"] or "" for row in window) or None for window in expected]


def test_windows_support_iteration_and_negative_indices(splits):
    test_windows = windows(splits["test"], 50, stride=40)
    expected_ids = test_windows.ids.tolist()
    assert [window["id"] for window in test_windows] == expected_ids
    assert [test_windows[index]["id"] for index in range(-len(test_windows), 0)] == expected_ids


def test_windows_return_copy_for_integer_index(splits):
    test_windows = windows(splits["test"], 50, stride=40)
    test_windows[0]["x"][:] = 9
    assert test_windows[0]["x"].shape == (50, 3)
    assert test_windows.x.max() < 9


def test_windows_pickle_without_row_arrays(splits):
    train_windows = windows(splits["train"], 100, stride=50, shared=True)
    row_bytes = train_windows.x.nbytes
    pickled = pickle.dumps(train_windows)
    assert len(pickled) < row_bytes
    np.testing.assert_array_equal(pickle.loads(pickled)[1]["x"], train_windows[1]["x"])


def test_windows_are_empty_with_too_few_consecutive_rows(splits):
    for dataset in (splits["test"], splits["test"].select([]), splits["test"].shuffle(0)):
        assert windows(dataset, 500)[:]["x"].shape == (0, 500, 3)


def test_windows_reject_dataset_dict(splits):
    with pytest.raises(InvalidInputError, match="must be one split"):
        windows(splits, 10)


def test_windows_reject_zero_size(splits):
    with pytest.raises(InvalidInputError, match="at least 1"):
        windows(splits["test"], 0)
