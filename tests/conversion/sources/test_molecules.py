import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from conversion import convert
from conversion.sources.molecules import read_npz_array
from hub_datasets.errors import InvalidInputError
from tests.small_configs import read_stored_rows


@pytest.fixture
def source(tmp_path):
    """Three chains of three atoms. The first is positive, with two matches and their union."""
    directory = tmp_path / "data/logic7"
    directory.mkdir(parents=True)
    graph = {"nodes": np.eye(3, 14), "edges": np.eye(2, 5), "senders": np.array([0, 1]), "receivers": np.array([1, 2])}
    masks = [np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]]), np.zeros((3, 1)), np.zeros((3, 1))]
    np.savez(directory / "x_true.npz", datadict_list=[[graph] * 3])
    np.savez(directory / "y_true.npz", y=[[1.0], [0.0], [0.0]])
    np.savez(directory / "true_raw_attribution_datadicts.npz", datadict_list=[[{"nodes": mask}] for mask in masks])
    np.savez(directory / "logic7_traintest_indices.npz", train_index=[1, 2], test_index=[0])
    return directory


def test_convert_benzene_stores_every_valid_mask(raw_dir, tmp_path):
    (manifest,) = convert("benzene", raw_dir / "graph_attribution", tmp_path)
    assert (manifest.total.rows, manifest.total.positives, manifest.counts["test"].rows) == (12_000, 6_001, 2_000)
    assert "rule made the labels and masks" in (tmp_path / "README.md").read_text()
    published_masks = read_npz_array(
        raw_dir / "graph_attribution/benzene/true_raw_attribution_datadicts.npz", "datadict_list"
    )
    rows = read_stored_rows(tmp_path, "benzene").select(["explanation", "alternatives"]).to_pylist()
    for row, masks in zip(rows, published_masks, strict=True):
        assert row["explanation"] == masks["nodes"][:, -1].tolist()
        assert sorted([row["explanation"], *row["alternatives"]]) == np.unique(masks["nodes"].T, axis=0).tolist()


def test_convert_logic7_reads_repository_layout(source, tmp_path):
    convert("logic7", tmp_path, tmp_path / "gtx")
    row = read_stored_rows(tmp_path / "gtx", "logic7").to_pylist()[0]
    assert (row["split"], row["y"], row["x"]["edge_index"]) == ("test", 1, [[0, 1], [1, 2]])
    assert (row["explanation"], row["alternatives"]) == ([1, 1, 0], [[1, 0, 0], [0, 1, 0]])


def test_convert_rejects_pickle_that_calls_other_functions(source, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "payload_output"), "w")

    np.savez(source / "x_true.npz", datadict_list=[Payload()])
    with pytest.raises(InvalidInputError, match=r"x_true.npz.*refused to run _?io.open"):
        convert("logic7", source, tmp_path / "gtx")
    assert not (tmp_path / "payload_output").exists()


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("y_true.npz", {"y": [1, 1, 0]}, "logic7/00001: it is a positive, but its mask is empty"),
        ("y_true.npz", {"y": [1, 0]}, "3 graphs, 2 labels"),
        ("y_true.npz", {"labels": [1, 0, 0]}, "y_true.npz: cannot read y"),
        ("logic7_traintest_indices.npz", {"train_index": [0, 1], "test_index": [0]}, "each of the 3 graphs once"),
    ],
)
def test_convert_rejects_inconsistent_files(source, tmp_path, file_name, content, message):
    np.savez(source / file_name, **content)
    with pytest.raises(ValueError, match=message):
        convert("logic7", source, tmp_path / "gtx")


@given(arrays(np.int32, array_shapes()), st.booleans())
def test_read_npz_array_round_trips_plain_and_pickled_arrays(tmp_path_factory, array, is_pickled):
    path = tmp_path_factory.getbasetemp() / "array.npz"
    np.savez_compressed(path, key=array.astype(object) if is_pickled else array)
    assert read_npz_array(path, "key").tolist() == array.ravel().tolist()
