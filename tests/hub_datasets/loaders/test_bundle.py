import inspect
import pickle
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from conversion import build, convert
from hub_datasets import get_data_bundle, load, windows
from hub_datasets.errors import InvalidInputError, MissingDependencyError
from tests.small_configs import make_graphs, make_series, write_mvtec


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundles")
    write_mvtec(directory / "raw")
    write_mvtec(directory / "raw", "screw", mode="L")
    convert("demo", out=directory / "gtx")
    convert("mvtec", directory / "raw", directory / "gtx")
    build(make_series(), directory / "gtx")
    build(make_series(), directory / "gtx", raw=True)
    build(make_graphs(), directory / "gtx")
    return directory / "gtx"


def get_first_batch(bundle, split="train"):
    return next(iter(bundle[f"{split}_dataloader"]))


def test_bundle_returns_series_batches_from_default_root(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    x, y, mask = get_first_batch(get_data_bundle("demo", window_size=100, train_batch_size=32))
    assert (x.shape, y.shape, mask.shape) == ((32, 100, 10), (32,), (32, 100, 10))
    assert torch.equal(mask.any(2).any(1), y == 1)


def test_bundle_returns_image_batches_from_default_root(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    x, y, mask = get_first_batch(get_data_bundle("mvtec", input_size=256, train_batch_size=8))
    assert (x.shape, y.shape, mask.shape) == ((8, 3, 256, 256), (8,), (8, 1, 256, 256))
    assert (x.dtype, y.dtype, mask.dtype) == (torch.float32, torch.int64, torch.bool)
    assert 0.9 < x.max() <= 1


def test_bundle_batches_equal_windows_and_default_collation(root):
    bundle = get_data_bundle("plant", root, window_size=30, stride=7, test_batch_size=10_000)
    expected = windows(load("plant", root)["test"], 30, 7)[:]
    batch = get_first_batch(bundle, "test")
    collated_batch = next(iter(DataLoader(bundle["test_dataset"], 10_000)))
    for name, tensor, collated_tensor in zip(("x", "y", "explanation"), batch, collated_batch, strict=True):
        assert torch.equal(tensor, collated_tensor)
        np.testing.assert_array_equal(tensor, expected[name])


def test_bundle_includes_unknown_masks_only_with_unannotated(root):
    def count_examples(**options):
        bundle = get_data_bundle("plant", root, window_size=5, **options)
        return sum(len(value) for key, value in bundle.items() if key.endswith("_dataset"))

    assert count_examples(unannotated=True) - count_examples() == 24


def test_bundle_removes_positives_only_from_train_with_is_train(root):
    bundle = get_data_bundle("plant", root, is_train=True, train_batch_size=10_000, window_size=10)
    _, y, _ = get_first_batch(bundle)
    assert not y.any()
    assert bundle["test_dataset"].labels.any()


@pytest.mark.parametrize(("balanced", "minimum", "maximum"), [(False, 0, 0.05), (True, 0.45, 0.55)])
def test_bundle_samples_classes_equally_only_with_balanced(root, balanced, minimum, maximum):
    bundle = get_data_bundle("plant", root, balanced=balanced, train_batch_size=2_000, window_size=10)
    _, y, _ = get_first_batch(bundle)
    assert minimum < y.float().mean() < maximum


def test_bundle_returns_unscaled_series_with_raw_contents(root):
    raw_x, _, _ = get_first_batch(get_data_bundle("plant", root, contents="raw"))
    scaled_x, _, _ = get_first_batch(get_data_bundle("plant", root))
    assert raw_x.min() < -2
    assert scaled_x.min() >= 0


def test_bundle_selects_rows_by_domains_or_categories(root):
    dataset = get_data_bundle("demo", root, domains=["east"])["test_dataset"]
    assert set(dataset.source[dataset.rows]["domain"]) == {"east"}

    x, _, _ = get_first_batch(get_data_bundle("mvtec", root, categories="screw", input_size=16))
    assert len(x) == 6
    assert torch.equal(x[:, 0], x[:, 2])  # only the screws are grayscale


def test_bundle_epoch_order_depends_on_seed_but_not_on_worker_count(root):
    def read_two_epochs(**options):
        loader = get_data_bundle("plant", root, stride=200, **options)["train_dataloader"]
        return [torch.cat([x for x, _, _ in loader]).tolist() for _ in range(2)]

    first_epoch, second_epoch = read_two_epochs(seed=1)
    assert first_epoch != second_epoch
    assert sorted(first_epoch) == sorted(second_epoch)
    assert read_two_epochs(seed=1, num_workers=2) == [first_epoch, second_epoch]
    assert read_two_epochs(seed=2) != [first_epoch, second_epoch]


def test_bundle_dataset_pickles_without_arrays(root):
    dataset = get_data_bundle("demo", root)["train_dataset"]
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 10_000
    assert torch.equal(pickle.loads(pickled)[777][0], dataset[777][0])


def test_bundle_batch_of_graphs_is_their_disjoint_union(root):
    bundle = get_data_bundle("graphs", root)
    rows = bundle["train_dataset"].source
    indices = [5, 0, 7, 2, 1, 3, 4, 6]
    x, y, mask = bundle["train_dataset"].batch(indices)
    assert y.tolist() == rows[indices]["y"]
    assert len(get_first_batch(bundle)[1]) == len(rows)
    for graph_index, row in enumerate(rows.select(indices)):
        is_graph_node = x["batch"] == graph_index
        is_graph_edge = is_graph_node[x["edge_index"][0]]
        first_node_index = is_graph_node.nonzero()[0]
        assert x["node_features"][is_graph_node].tolist() == row["x"]["node_features"]
        assert (x["edge_index"][:, is_graph_edge] - first_node_index).tolist() == row["x"]["edge_index"]
        assert x["edge_features"][is_graph_edge].tolist() == row["x"]["edge_features"]
        assert mask[is_graph_node].tolist() == row["explanation"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("demo", {"contents": "raw"}, "gtx convert demo --raw"),
        ("demo", {"contents": "scaled"}, "`contents` must be .*, got 'scaled'"),
        ("demo", {"train_batch_size": 0}, "`train_batch_size` must be at least 1, got 0"),
        ("mvtec", {"categories": ["pill"]}, "must be among bottle, screw, got 'pill'"),
        ("plant", {"window_size": 10_000}, "window_size too large"),
    ],
)
def test_bundle_rejects_invalid_argument(root, name, options, message):
    with pytest.raises(InvalidInputError, match=message):
        get_data_bundle(name, root, **options)


def test_bundle_rejects_option_of_another_modality(root):
    with pytest.raises(TypeError, match="takes no input_size; its own options are: window_size, stride"):
        get_data_bundle("demo", root, input_size=256)


def test_bundle_raises_missing_dependency_error_without_torch(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingDependencyError, match=r'pip install "gtx-eval\[torch\]"'):
        get_data_bundle("demo", root)


def test_bundle_signature_names_modality_options():
    parameters = inspect.signature(get_data_bundle).parameters
    assert {"window_size", "stride", "input_size", "tokenizer_or_name", "max_length"} <= parameters.keys()
