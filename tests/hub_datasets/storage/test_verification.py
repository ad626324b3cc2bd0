from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conversion import build, convert
from hub_datasets import read_manifest
from hub_datasets.storage.manifest import compute_file_sha256
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_graphs, make_series, read_stored_rows, write_mvtec


def rewrite_test_shard(root, name, transform):
    """Commit transformed rows with a correct hash, as a faulty writer would."""
    manifest = read_manifest(name, root)
    *other_shards, shard = manifest.shards
    with open_staging_directory(root) as staging_directory:
        staged_path = staging_directory / shard.path
        staged_path.parent.mkdir()
        pq.write_table(transform(pq.read_table(root / shard.path)), staged_path)
        new_shard = replace(shard, sha256=compute_file_sha256(staged_path))
        commit_configs(root, staging_directory, [replace(manifest, shards=(*other_shards, new_shard))])


def make_first_row_setter(column, value):
    def set_first_row(table):
        values = pa.array([value, *table[column].to_pylist()[1:]], table[column].type)
        return table.set_column(table.column_names.index(column), column, values)

    return set_first_row


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (make_first_row_setter("explanation", [True] * 3), "it is a negative, but its mask is not all false"),
        (make_first_row_setter("y", 1), "it is a positive, but its mask is empty"),
        (make_first_row_setter("annotated", False), "`annotated` disagrees"),
        (make_first_row_setter("x", [0, float("nan"), 0]), "`x` is not finite"),
        (lambda table: table.drop("event"), "its columns are not"),
        (lambda table: table[1:], "its manifest records"),
    ],
)
def test_verify_configs_reports_invalid_rows(tmp_path, transform, message):
    build(make_series(), tmp_path)
    rewrite_test_shard(tmp_path, "plant", transform)
    (problem,) = verify_configs(tmp_path)["plant"]
    assert message in problem
    assert "plant/test-00000" in problem


@pytest.mark.parametrize(("column", "message"), [("group", "is in both train and test"), ("id", "a duplicate id")])
def test_verify_configs_reports_leak_between_splits(tmp_path, column, message):
    build(make_graphs(), tmp_path)
    train_row = next(row for row in read_stored_rows(tmp_path, "graphs").to_pylist() if row["split"] == "train")
    rewrite_test_shard(tmp_path, "graphs", make_first_row_setter(column, train_row[column]))
    (problem,) = verify_configs(tmp_path)["graphs"]
    assert message in problem


def test_verify_configs_reports_image_and_mask_of_different_sizes(tmp_path):
    root = tmp_path / "gtx"
    convert("mvtec", write_mvtec(tmp_path / "raw"), root)
    small_image_path = write_mvtec(tmp_path / "small", side=9) / "bottle/train/good/000.png"
    rewrite_test_shard(root, "mvtec_bottle", make_first_row_setter("x", {"bytes": small_image_path.read_bytes()}))
    assert "differ in size" in verify_configs(root, ["mvtec"])["mvtec_bottle"][0]


def test_verify_configs_reports_undecodable_image(tmp_path):
    root = tmp_path / "gtx"
    convert("mvtec", write_mvtec(tmp_path / "raw"), root)
    rewrite_test_shard(root, "mvtec_bottle", make_first_row_setter("x", {"bytes": b"not an image"}))
    assert "cannot decode" in verify_configs(root)["mvtec_bottle"][0]


def test_verify_configs_reports_card_that_lists_other_files(tmp_path):
    build(make_graphs(), tmp_path)
    card_path = tmp_path / "README.md"
    card_path.write_text(card_path.read_text().replace("graphs/test-", "graphs/train-"))
    assert "does not list the files" in verify_configs(tmp_path)["graphs"][0]
