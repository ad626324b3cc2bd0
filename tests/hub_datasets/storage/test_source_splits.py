import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler

import hub_datasets
from conversion import Chunk, Parsed, build, convert
from hub_datasets import Config
from hub_datasets.errors import InvalidInputError
from tests.small_configs import make_graphs, make_series, make_squad_article, write_mvtec, write_squad

FIXTURES = Path(__file__).parents[2] / "fixtures"
TRAIN_ROWS = 12_000  # stored as three groups of 4,000 rows
TEST_ROWS = 9_000


def make_recordings(gap_rows=()):
    """Return a series with a training and a test recording, and their readings. Sensor c varies only in the test."""
    rng = np.random.default_rng(0)
    train_x = rng.normal(size=(TRAIN_ROWS, 3))
    train_x[:, 2] = 7
    test_x = 5 * rng.normal(size=(TEST_ROWS, 3))
    steps = np.ones(TRAIN_ROWS, int)
    steps[list(gap_rows)] = 60
    times = np.datetime64("2021-01-01", "s") + steps.cumsum().astype("timedelta64[s]")
    train = Chunk(train_x, np.zeros(TRAIN_ROWS), domain="site", source_split="train", timestamp=times)
    parsed = make_series(x=test_x)
    parsed.samples = [train, *(replace(chunk, source_split="test") for chunk in parsed.samples)]
    return parsed, train_x, test_x


def read_x(dataset):
    return hub_datasets.windows(dataset, 1).x


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    parsed, train_x, test_x = make_recordings()
    build(parsed, directory)
    return directory, train_x, test_x


def test_load_source_scales_by_training_rows_and_validates_on_their_end(recordings):
    directory, train_x, test_x = recordings
    assert set(hub_datasets.load("plant", directory)["train"]["source_split"]) == {"train", "test"}
    splits = hub_datasets.load("plant", directory, splits="source")
    scaler = MinMaxScaler().fit(train_x)
    expected = {"train": train_x[:10_500], "validation": train_x[10_500:], "test": test_x}
    for name, readings in expected.items():
        np.testing.assert_allclose(read_x(splits[name]), scaler.transform(readings), atol=1e-5)
    assert np.flatnonzero(splits["test"]["y"][:])[[0, -1]].tolist() == [1_000, 7_019]
    assert pickle.loads(pickle.dumps(splits["test"]))[1_000] == splits["test"][1_000]


def test_get_data_bundle_source_has_unbroken_windows(recordings):
    bundle = hub_datasets.get_data_bundle("plant", recordings[0], splits="source", is_train=True, unannotated=True)
    counts = [len(bundle[f"{name}_dataset"]) for name in ("train", "validation", "test")]
    assert counts == [10_500 - 99, 1_500 - 99, TEST_ROWS - 99]


def test_load_source_keeps_time_gaps_within_and_between_groups(tmp_path):
    build(make_recordings(gap_rows=(1_234, 4_000))[0], tmp_path)
    train = hub_datasets.load("plant", tmp_path, splits="source")["train"]
    assert train[3_999]["group"] != train[4_000]["group"]
    assert (np.flatnonzero(np.diff(train["segment"][:])) + 1).tolist() == [1_234, 4_000]


def test_load_source_leaves_raw_config_unscaled(tmp_path):
    parsed, _, test_x = make_recordings()
    build(parsed, tmp_path, raw=True)
    test = hub_datasets.load("plant_raw", tmp_path, splits="source")["test"]
    np.testing.assert_array_equal(read_x(test), test_x.astype(np.float32))


def test_load_source_keeps_published_validation_and_unscales_domain_without_training_rows(tmp_path):
    x = np.arange(20.0).reshape(10, 2)
    names = [("a", "train"), ("a", "val"), ("a", "test"), ("b", "test")]
    chunks = [Chunk(x, np.zeros(10), domain=domain, source_split=split) for domain, split in names]
    build(Parsed(Config("plant", "series", "detection"), chunks, feature_names=["u", "v"]), tmp_path)
    splits = hub_datasets.load("plant", tmp_path, splits="source")
    assert splits.num_rows == {"train": 10, "validation": 10, "test": 20}
    np.testing.assert_allclose(read_x(splits["test"]), np.vstack([MinMaxScaler().fit_transform(x), x]), atol=1e-5)
    assert len(hub_datasets.windows(splits["test"], 10)) == 2


def test_load_source_puts_all_defective_images_in_test(tmp_path):
    convert("mvtec", write_mvtec(tmp_path / "raw", good=10), tmp_path / "gtx")
    splits = hub_datasets.load("mvtec", tmp_path / "gtx", splits="source")
    labels = {name: list(split["y"]) for name, split in splits.items()}
    assert labels == {"train": [0] * 9, "validation": [0], "test": [1] * 4}


def test_load_source_makes_squad_dev_the_test_split(tmp_path):
    path = write_squad(tmp_path / "dev-v1.1.json", make_squad_article("t", " Red fox", ("q", [("fox", 5)])))
    convert("squad", path, tmp_path / "gtx")
    assert hub_datasets.load("squad", tmp_path / "gtx", splits="source").num_rows == {"test": 1}


def test_load_source_opens_format_1():
    splits = hub_datasets.load("mvtec_bottle", FIXTURES / "format_1", splits="source")
    names = {name: set(split["source_split"]) for name, split in splits.items()}
    assert names == {"train": {"train"}, "validation": {"train"}, "test": {"test"}}


@pytest.mark.parametrize(
    ("make_config", "scheme", "message"),
    [
        (make_graphs, "source", "graphs has no publisher's splits"),
        (make_series, "source", "`source_split` is 'all'"),
        (make_graphs, "official", "must be 'stored' or 'source', got 'official'"),
    ],
)
def test_load_rejects_unavailable_splits(tmp_path, make_config, scheme, message):
    manifest = build(make_config(), tmp_path)
    with pytest.raises(InvalidInputError, match=message):
        hub_datasets.load(manifest.config.name, tmp_path, splits=scheme)
