import zipfile

import numpy as np
import pytest

import hub_datasets
from conversion.add import add_grids
from conversion.add.grids import sources
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.grid import grid_arrays
from hub_datasets.storage.notes import format_with_details
from hub_datasets.storage.verification import verify_configs
from tests.conversion.own_rows import read_rows_by_id

X = np.random.default_rng(0).normal(size=(20, 3, 4, 6)).astype(np.float32)
Y = X[:, 0] - X[:, 2]
VALID = X[:, 1] > -1
REGIONS = np.repeat(["east", "west"], 10)


@pytest.fixture
def add_and_read(tmp_path):
    def run(source, *targets, **options):
        manifest = add_grids("own", source, *targets, out=tmp_path / "gtx", **options)
        assert verify_configs(tmp_path / "gtx") == {"own": []}
        return manifest, list(read_rows_by_id(manifest, tmp_path / "gtx").values())

    return run


def test_add_grids_round_trips_patches_through_loaders(add_and_read, tmp_path):
    add_and_read(
        X,
        Y,
        valid=VALID,
        domain=REGIONS,
        group=np.arange(20) // 2,
        channels=list("abc"),
        reference={"c": -1, "A": 1, "b": 0},
    )
    manifest = hub_datasets.read_manifest("own", tmp_path / "gtx")
    assert (manifest.reference, manifest.shape, manifest.has_masks) == ((1, 0, -1), (4, 6), False)
    selected_rows = hub_datasets.load("own", tmp_path / "gtx")["train"].select([5, 0, 3])
    indices = [int(name) for name in selected_rows["id"]]
    assert all(map(np.array_equal, grid_arrays(selected_rows), (X[indices], Y[indices], VALID[indices]), strict=True))
    bundle = hub_datasets.get_data_bundle("own", tmp_path / "gtx", domains="west")
    indices = [int(name) for name in bundle["test_dataset"].source["id"]]
    assert min(indices) >= 10
    assert all(
        map(
            np.array_equal, next(iter(bundle["test_dataloader"])), (X[indices], Y[indices], VALID[indices]), strict=True
        )
    )


def test_add_grids_writes_equal_shards_from_file_and_arrays(add_and_read, tmp_path):
    np.savez(
        tmp_path / "own.npz",
        X=X,
        Targets=Y[:, None],
        valid=VALID * 255,
        region=REGIONS.astype(bytes),
        reference=[1, 0, -1],
        spare=Y,
    )
    manifest, _ = add_and_read(tmp_path / "own.npz")
    assert manifest.shards == add_and_read(X, Y, valid=VALID, domain=REGIONS)[0].shards
    assert manifest.reference == (1, 0, -1)
    assert "Some arrays were not used (spare)." in map(format_with_details, manifest.notes)


def test_add_grids_invalidates_cells_with_missing_values(add_and_read):
    x = X.copy()
    y = np.ma.array(Y)
    x[0, 1, 0, 0] = np.nan
    x[0, 2, 0, 1] = -9999
    y[0, 0, 2] = np.ma.masked
    _, rows = add_and_read(x, y, nodata=-9999)
    assert rows[0]["valid"][0] == [False] * 3 + [True] * 3
    assert (rows[0]["x"][1][0][0], rows[0]["x"][2][0][1], rows[0]["y"][0][2]) == (0, 0, 0)
    assert np.isnan(x[0, 1, 0, 0])


def test_add_grids_cuts_rasters_with_regions(add_and_read):
    cells = np.arange(9 * 13.0).reshape(9, 13)
    manifest, rows = add_and_read({"height": cells, "built": -cells, "region": cells % 13 // 7}, "built", patch_size=4)
    assert (manifest.feature_names, [row["domain"] for row in rows]) == (("height",), ["0", "0", "1"] * 2)
    assert rows[5]["id"] == "00004_00008"
    assert np.array_equal(rows[5]["x"], cells[None, 4:8, 8:12])
    assert np.array_equal(rows[5]["y"], -cells[4:8, 8:12])
    assert manifest.notes[0].startswith("21 cells at the right and bottom edges")


def test_cli_add_grids_converts_ghsl_rasters(gtx, raw_dir, tmp_path):
    source = raw_dir / "ghsl_belgium" / "grids.npz"
    result = gtx(
        "add",
        "grids",
        "belgium",
        "--source",
        source,
        "--target",
        "built_m2",
        "--blocks",
        "2x2",
        "--reference",
        "0,1",
        cwd=tmp_path,
    )
    assert "belgium: 234 rows" in result.stdout
    manifest = hub_datasets.read_manifest("belgium", tmp_path / "gtx")
    rows = read_rows_by_id(manifest, tmp_path / "gtx").values()
    assert np.unique([row["domain"] for row in rows], return_counts=True)[1].tolist() == [63, 63, 54, 54]
    assert np.sum([row["y"] for row in rows]) == np.load(source)["built_m2"][:208, :288].sum()
    assert manifest.reference == (0, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"patches": X.transpose(0, 2, 3, 1)}, r"must be \(patches, channels, height, width\)"),
        ({"targets": Y[1:]}, r"`targets` must have the shape \(20, 4, 6\), got \(19, 4, 6\)"),
        ({"valid": VALID & False}, "no cell is valid"),
        ({"region": REGIONS[1:]}, "domain must hold 20 values"),
        ({"region": REGIONS.astype(object)}, "Python objects, which are never loaded"),
        ({"reference": [0, 0, 0]}, "not all 0"),
        ({"reference": [1, 2]}, "`reference` must have the shape"),
        ({"channels": list("aab")}, "the same name"),
    ],
)
def test_add_grids_rejects_invalid_arrays(overrides, message, add_and_read, tmp_path):
    np.savez(tmp_path / "own.npz", **{"patches": X, "targets": Y} | overrides)
    with pytest.raises(InvalidInputError, match=rf"own\.npz.*{message}"):
        add_and_read(tmp_path / "own.npz")


def test_add_grids_rejects_truncated_file(add_and_read, tmp_path):
    path = tmp_path / "own.npz"
    np.savez(path, patches=X, targets=Y)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InvalidInputError, match=r"own\.npz is corrupt"):
        add_and_read(path)


def get_splits(rows):
    """Return the split of each patch of `X`, in order."""
    splits = {row["x"][0][0][0]: row["split"] for row in rows}
    return [splits[value] for value in X[:, 0, 0, 0].tolist()]


def test_add_grids_keeps_splits_of_array_files_and_array_names(add_and_read, tmp_path):
    splits = np.repeat(["test", "train", "validation"], [9, 6, 5])
    arrays = {}
    (tmp_path / "files").mkdir()
    for split in set(splits):
        np.savez(tmp_path / f"files/{split}.npz", x=X[splits == split], y=Y[splits == split])
        arrays |= {f"x_{split}": X[splits == split], f"y_{split}": Y[splits == split]}
    for source in ({"x": X, "y": Y, "split": splits}, tmp_path / "files", arrays):
        assert get_splits(add_and_read(source)[1]) == splits.tolist()
        assert get_splits(add_and_read(source, split="none")[1]).count("train") == 14


def test_add_grids_puts_identical_patches_in_one_group(add_and_read):
    x = np.concatenate([X[:10], X[:10]])
    _, rows = add_and_read(x, Y)
    assert [row["group"] for row in rows] == [f"{index:06d}" for index in range(10)] * 2
    _, rows = add_and_read(x[:11], Y[:11], group=np.arange(11) // 2)
    assert [row["group"] for row in rows] == list("00112233440")
    manifest, rows = add_and_read(x[:11], Y[:11], split=["train"] * 9 + ["val", "test"])
    assert [row["split"] for row in rows] == ["test", *["train"] * 8, "validation", "test"]
    assert "1 patch moved" in " ".join(manifest.notes)


def test_add_grids_rejects_file_larger_than_memory(add_and_read, tmp_path, monkeypatch):
    np.savez(tmp_path / "own.npz", patches=X, targets=Y)
    monkeypatch.setattr(sources, "_get_memory_limit", lambda: X.nbytes)
    with pytest.raises(InvalidInputError, match="does not fit in memory: unzip it"):
        add_and_read(tmp_path / "own.npz")
    with zipfile.ZipFile(tmp_path / "own.npz") as archive:
        archive.extractall(tmp_path / "unzipped")
    assert add_and_read(tmp_path / "unzipped")[0].shards == add_and_read(X, Y)[0].shards


def test_add_grids_dry_run_returns_specification(tmp_path):
    rasters = {"x": np.ones((8, 9)), "slope": np.ones((8, 9)), "built": np.ones((8, 9))}
    specification = add_grids("own", rasters, "built", patch_size=4, out=tmp_path / "gtx", dry_run=True)
    assert specification.channels == ("x", "slope")
    assert specification.describe()["--source"] == "rasters, cut into 4 patches of 4x4 cells"
    assert not list(tmp_path.iterdir())
