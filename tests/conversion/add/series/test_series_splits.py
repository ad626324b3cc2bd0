import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from conversion.add import add_series
from hub_datasets.errors import InvalidInputError

SPLITS = ["train"] * 200 + ["validation"] * 50 + ["test"] * 50


@pytest.fixture
def source():
    return pd.DataFrame({"time": range(300), "flow": range(300), "label": np.arange(300) % 25 == 0})


@pytest.fixture
def get_splits(tmp_path):
    """A function that converts a source, and returns the split of each row in the order of its first sensor."""

    def convert(source, events=None, **options):
        manifest = add_series("own", source, events, out=tmp_path / "gtx", raw=True, **options)
        splits = {
            x[0]: shard.split
            for shard in manifest.shards
            for x in pq.read_table(tmp_path / "gtx" / shard.path)["x"].to_pylist()
        }
        return [splits[value] for value in sorted(splits)]

    return convert


def test_add_series_keeps_split_column(get_splits, source):
    spellings = pd.Series(SPLITS).replace({"train": "Training", "validation": "val"})
    assert get_splits(source.assign(Split=spellings)) == SPLITS
    assert get_splits(source.assign(part=spellings), split="part") == SPLITS
    assert get_splits(source[["flow"]].to_numpy(), label=source.label, split=SPLITS) == SPLITS
    assert get_splits(source.assign(Split=spellings), split="none") == get_splits(source)


@pytest.mark.parametrize("pattern", ["data/{}.csv", "data/{}/pump.csv", "data/pump_{}1.csv"])
def test_add_series_keeps_splits_of_files(get_splits, source, write_csv, tmp_path, pattern):
    for split, rows in source.groupby(SPLITS):
        write_csv(rows.assign(time=range(len(rows))), pattern.format(split))
    assert get_splits(tmp_path / "data") == SPLITS
    assert len(add_series("own", tmp_path / "data", domain="file", dry_run=True).domains) == 1


def test_add_series_rejects_file_without_split_beside_files_with_one(get_splits, source, write_csv):
    files = [write_csv(rows, f"{name}.csv") for name, rows in source.groupby(np.repeat(["train", "test", "more"], 100))]
    with pytest.raises(InvalidInputError, match=r"more.csv has no train.*--split none"):
        get_splits(files)
    assert get_splits(files, split="none") == get_splits(source)


def test_add_series_rejects_group_in_two_splits(get_splits, source):
    source = source.assign(split=SPLITS, batch=source.index // 60)
    with pytest.raises(InvalidInputError, match=r"'data/3' is in your splits.*--split none"):
        get_splits(source, group="batch")
    assert len(set(get_splits(source, group="batch", split="none")[180:240])) == 1


def test_add_series_fills_source_split_when_train_has_no_positives(add_raw, source):
    manifest, rows = add_raw(source.assign(split=SPLITS, label=source.index == 280))
    assert sorted(rows.source_split) == sorted(SPLITS)
    assert "no positive row" in " ".join(manifest.notes)


def test_add_series_joins_events_to_many_interleaved_groups(add_raw):
    source = pd.DataFrame({"time": np.repeat(range(4), 3000), "run": np.tile(range(3000), 4), "flow": range(12_000)})
    events = pd.DataFrame({"start": 1, "end": 2, "targets": "flow", "run": range(0, 3000, 10)})
    _, rows = add_raw(source, events, group="run")
    values = np.array([x[0] for x in rows.x], int)
    assert rows.y.tolist() == ((values % 10 == 0) & (values >= 3000) & (values < 9000)).tolist()
    assert rows.id.tolist() == [f"data/{value % 3000}/{value // 3000:09d}" for value in values]
    assert rows.groupby("group").segment.nunique().max() == 1
    assert rows.segment.nunique() == 3000
