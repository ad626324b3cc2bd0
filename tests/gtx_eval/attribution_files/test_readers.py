import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gtx_eval import read_maps
from gtx_eval.attribution_files.attribution_file import AttributionFile
from gtx_eval.attribution_files.matching import find_attribution_indices, find_sample_indices
from gtx_eval.scoring.errors import ScoringError

ATTRIBUTIONS = np.arange(12 * 6, dtype=np.float32).reshape(12, 2, 3)
IDS = [f"café/{letter}.1" for letter in "abcdefghijkl"]


def save_directory(path, names, suffix):
    for name, attribution in zip(names, ATTRIBUTIONS, strict=True):
        file = path / f"{name}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".npy":
            np.save(file, attribution)
        else:
            Image.fromarray(attribution.astype("u1" if suffix == ".png" else "f4")).save(file)
    (path / "._hidden.npy").write_text("macOS metadata")


def save_color_image_directory(path):
    path.mkdir()
    Image.new("RGB", (2, 2), "red").save(path / "a.png")


def save_tensors(path, **options):
    safetensors.torch.save_file({"attributions": torch.tensor(ATTRIBUTIONS).bfloat16()}, path, **options)


# By file name: the function that writes the file, and the ids that it stores.
FORMATS = {
    "plain.npy": (lambda path: np.save(path, ATTRIBUTIONS), None),
    "unnamed.npz": (lambda path: np.savez(path, ATTRIBUTIONS), None),
    "ids.npz": (lambda path: np.savez_compressed(path, attributions=ATTRIBUTIONS, id=IDS), IDS),
    "bytes.npz": (lambda path: np.savez(path, Attributions=ATTRIBUTIONS, ids=[name.encode() for name in IDS]), IDS),
    "renamed.npz": (
        lambda path: np.savez(path, attributions=ATTRIBUTIONS, name=list("ABCDEFGHIJKL"), sample_id=IDS),
        IDS,
    ),
    "metadata.npz": (
        lambda path: np.savez(path, attributions=ATTRIBUTIONS, method=["lime"], group=[IDS[0]] * 12),
        None,
    ),
    "index.parquet": (lambda path: pd.DataFrame({"attributions": ATTRIBUTIONS.tolist()}, IDS).to_parquet(path), IDS),
    "keyed.npz": (lambda path: np.savez(path, **dict(zip(IDS, ATTRIBUTIONS, strict=True))), IDS),
    "listed.npz": (lambda path: np.savez(path, *ATTRIBUTIONS), None),
    "lists.parquet": (
        lambda path: pq.write_table(pa.table({"ID": IDS, "attributions": ATTRIBUTIONS.tolist()}), path, 5),
        IDS,
    ),
    "tensors.PARQUET": (
        lambda path: pq.write_table(
            pa.table({"attributions": pa.FixedShapeTensorArray.from_numpy_ndarray(ATTRIBUTIONS)}), path
        ),
        None,
    ),
    "plain.safetensors": (save_tensors, None),
    "ids.safetensors": (lambda path: save_tensors(path, metadata={"id": json.dumps(IDS)}), IDS),
    "arrays": (lambda path: save_directory(path, IDS, ".npy"), IDS),
    "images": (lambda path: save_directory(path, IDS, ".png"), IDS),
    "numbered": (lambda path: save_directory(path, [f"map_{index}" for index in range(12)], ".tiff"), None),
}


@pytest.mark.parametrize("name", FORMATS)
def test_read_maps_returns_equal_attributions_for_all_formats(name, tmp_path):
    save, ids = FORMATS[name]
    save(tmp_path / name)
    attribution_file = read_maps(tmp_path / name)
    assert np.array_equal(list(attribution_file.attributions), ATTRIBUTIONS)
    expected_indices = list(range(12))
    if ids:
        expected_indices.reverse()
    assert find_sample_indices(attribution_file, IDS[::-1]).tolist() == expected_indices


@given(
    st.sampled_from([name for name in FORMATS if "." in name]), st.floats(0, 1), st.binary(max_size=4), st.booleans()
)
def test_read_maps_names_path_when_file_is_corrupt(name, fraction, random_bytes, is_truncated):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        save, _ = FORMATS[name]
        save(path)
        data = path.read_bytes()
        offset = int(fraction * len(data))
        corrupt_data = data[:offset] + random_bytes
        if not is_truncated:
            corrupt_data += data[offset + len(random_bytes) :]
        path.write_bytes(corrupt_data)
        try:
            assert len(read_maps(path).attributions)
        except ScoringError as error:
            assert name in str(error)


class FailingPickle:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, [FailingPickle()]), "pickled objects"),
        ("a.npz", lambda path: np.savez(path, attributions=ATTRIBUTIONS, id=[FailingPickle()]), "pickled objects"),
        ("b.npy", lambda path: path.write_bytes(pickle.dumps(FailingPickle())), "magic string"),
        ("a.pt", lambda path: path.write_bytes(pickle.dumps(FailingPickle())), "never loaded"),
        (
            "b.npz",
            lambda path: np.savez(path, maps=ATTRIBUTIONS, id=IDS),
            "no 'attributions', only 'maps', 'id'",
        ),
        ("c.npz", lambda path: np.savez(path, attributions=ATTRIBUTIONS, id=IDS[:3]), "3 ids but 12 attributions"),
        ("d.npz", lambda path: np.savez(path, attributions=ATTRIBUTIONS[:2], index=[1, 0]), "not in the split's order"),
        ("flat.npy", lambda path: np.save(path, ATTRIBUTIONS.ravel()), "one number for each sample"),
        ("empty", Path.mkdir, "contains no .npy"),
        ("missing.npy", lambda path: None, "No such file"),
        ("heatmaps", save_color_image_directory, "colour image"),
    ],
)
def test_read_maps_rejects_invalid_files(name, save, message, tmp_path):
    save(tmp_path / name)
    with pytest.raises(ScoringError, match=f"{name}.*{message}"):
        read_maps(tmp_path / name)


@pytest.mark.parametrize(
    ("attribution_file", "message"),
    [
        (AttributionFile(ATTRIBUTIONS[:2], ["b", "z"]), "unknown ids 'z'"),
        (AttributionFile(ATTRIBUTIONS[:2], ["b", "b"]), "repeated ids 'b'"),
        (AttributionFile(ATTRIBUTIONS[:2], ["b", "b"], [[(0, 1)], [(0, 1)]]), "repeated ids 'b'"),
        (AttributionFile(ATTRIBUTIONS[:2]), "2 attributions and no ids, but there are 3 samples"),
    ],
)
def test_find_sample_indices_rejects_invalid_ids(attribution_file, message):
    with pytest.raises(ScoringError, match=message):
        find_sample_indices(attribution_file, ["a", "b", "c"])


def test_find_sample_indices_accepts_repeated_id_with_different_offsets():
    attribution_file = AttributionFile(ATTRIBUTIONS[:2], ["b", "b"], [[(0, 1)], [(1, 2)]])
    assert find_sample_indices(attribution_file, ["a", "b", "c"]).tolist() == [1, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_read_maps_rejects_npz_larger_than_memory_before_reading_it(save, tmp_path, monkeypatch):
    save(tmp_path / "large.npz", np.zeros((10, 1000)), np.zeros((10, 1000)))
    monkeypatch.setattr("gtx_eval.attribution_files.memory._get_memory_limit", lambda: 100_000)
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: pytest.fail("an array was read"))
    with pytest.raises(ScoringError, match=r"large\.npz: its arrays need .* the memory limit is .*\.npy"):
        read_maps(tmp_path / "large.npz")


def test_find_attribution_indices_matches_by_id_or_by_order():
    named = AttributionFile(ATTRIBUTIONS[:3], ["c", "extra", "a"])
    numbered = AttributionFile(ATTRIBUTIONS[:2], ["map_0", "map_1"], ids_are_inferred=True)
    assert find_attribution_indices(named, ["a", "c"]).tolist() == [2, 0]
    assert find_attribution_indices(numbered, ["a", "c"]).tolist() == [0, 1]
    with pytest.raises(ScoringError, match="no attribution for 1 of the 2 samples: 'b'"):
        find_attribution_indices(named, ["a", "b"])
    with pytest.raises(ScoringError, match="repeated ids 'a'"):
        find_attribution_indices(AttributionFile(ATTRIBUTIONS[:2], ["a", "a"]), ["a"])
