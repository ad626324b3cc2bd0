"""A second run in the same directory never loses a result, and never replaces a user's file."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conversion
import gtx_eval
from gtx_eval.results import files
from tests.small_configs import make_series
from tests.small_runs import get_cache_mtimes, get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")

FIXTURES = Path(__file__).parents[3] / "fixtures"


def sort_rows(table, columns):
    return table.sort_values(columns, ignore_index=True)


def get_inputs(model, inputs, target):
    return inputs


def test_run_merges_methods_that_share_checkpoint_and_samples(demo_data, tmp_path):
    first = run_small_benchmark(demo_data, tmp_path / "merged", methods=["grad", get_inputs])
    np.save(tmp_path / "file.npy", np.square(first.maps("grad")))
    run_small_benchmark(demo_data, tmp_path / "merged", methods=[], maps=[tmp_path / "file.npy"])
    merged = run_small_benchmark(demo_data, tmp_path / "merged", methods=["intg"])
    options = {"methods": ["intg", "grad", get_inputs], "maps": [tmp_path / "file.npy"]}
    expected = run_small_benchmark(demo_data, tmp_path / "single", **options)
    columns = ["method", "metric"]
    pd.testing.assert_frame_equal(sort_rows(merged.results, columns), sort_rows(expected.results, columns))
    assert len(merged.record.pairs) == len(expected.record.pairs)
    pair_counts = merged.record.pairs["metric"].value_counts()
    assert pair_counts[["f1", "deletion_gap", "model_gain"]].tolist() == [21, 21, 15]
    np.testing.assert_array_equal(merged.maps("get_inputs"), first.maps("get_inputs"))
    assert not (tmp_path / "merged/previous").exists()


def test_run_merges_models_and_defaults_to_latest_model(demo_data, tmp_path):
    first = run_small_benchmark(demo_data, tmp_path, models="lr")
    run_small_benchmark(demo_data, tmp_path, models="lstm")
    merged = gtx_eval.load_run(tmp_path)
    pd.testing.assert_frame_equal(merged.results.query("model == 'lr'").reset_index(drop=True), first.results)
    assert hasattr(merged.model(), "lstm")
    np.testing.assert_array_equal(merged.maps("grad", "lr"), first.maps("grad"))
    assert not (tmp_path / "previous").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"split": "validation"},
        {"train_steps": 31},
        {"samples": 5},
        {"steps": 3, "max_steps": 3},
        {"methods": {"intg": lambda model, inputs, target: 1 / 0}},
    ],
)
def test_run_archives_tables_that_it_cannot_merge(demo_data, tmp_path, change):
    earlier = run_small_benchmark(demo_data, tmp_path, methods=["intg"])
    earlier_maps = earlier.maps("intg")
    later = run_small_benchmark(demo_data, tmp_path, **{"methods": ["intg"]} | change)
    assert "The earlier tables are kept in the subdirectory previous/1." in later.record.notes
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "checkpoints")
    archived = gtx_eval.load_run(tmp_path / "previous/1")
    pd.testing.assert_frame_equal(archived.results, earlier.results, check_exact=True)
    np.testing.assert_array_equal(archived.maps("intg"), earlier_maps)
    assert archived.problems()[0].inputs.shape[1:] == (8, 10)


def test_run_archives_rows_whose_maps_were_deleted(demo_data, tmp_path):
    earlier = run_small_benchmark(demo_data, tmp_path, methods=["intg"])
    shutil.rmtree(tmp_path / "cache")
    assert "intg" not in set(run_small_benchmark(demo_data, tmp_path).results["method"])
    assert get_metric_value(gtx_eval.load_run(tmp_path / "previous/1"), "intg", "f1") == get_metric_value(
        earlier, "intg", "f1"
    )


@pytest.mark.parametrize("options", [{"methods": ["gard"]}, {"methods": ["mine:typo"]}, {"models": ["lstm", "lsmt"]}])
def test_run_changes_no_file_when_name_is_mistyped(demo_data, tmp_path, options):
    run_small_benchmark(demo_data, tmp_path)
    expected = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match=r"gard|mine:typo|lsmt"):
        run_small_benchmark(demo_data, tmp_path, **options)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == expected


@pytest.mark.parametrize("name", ["results.csv", "run.json", "examples.npz", "report.html", "table.tex"])
def test_run_rejects_directory_with_users_file_before_training(demo_data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} exists and was not written by gtx"):
        run_small_benchmark(demo_data, tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert not get_cache_mtimes(tmp_path)


def test_run_leaves_users_other_files(demo_data, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    run_small_benchmark(demo_data, tmp_path)
    run_small_benchmark(demo_data, tmp_path, split="validation")
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_run_archives_edited_table(demo_data, tmp_path):
    expected = run_small_benchmark(demo_data, tmp_path).results
    (tmp_path / "results.csv").write_text("edited")
    pd.testing.assert_frame_equal(run_small_benchmark(demo_data, tmp_path).results, expected)
    assert (tmp_path / "previous/1/results.csv").read_text() == "edited"


def test_run_keeps_earlier_tables_when_archiving_fails(demo_data, tmp_path, monkeypatch):
    def raise_disk_full(source, target):
        raise OSError("no space left")

    expected = run_small_benchmark(demo_data, tmp_path).results
    monkeypatch.setattr(files, "_link_or_copy", raise_disk_full)
    with pytest.raises(OSError, match="no space left"):
        run_small_benchmark(demo_data, tmp_path, split="validation")
    pd.testing.assert_frame_equal(gtx_eval.load_run(tmp_path).results, expected)
    assert not list((tmp_path / "previous").iterdir())


@pytest.mark.parametrize(
    ("fixture_name", "load"), [("run_format_1", gtx_eval.load_run), ("shift_format_1", gtx_eval.load_shift)]
)
def test_run_archives_run_of_format_1(demo_data, tmp_path, monkeypatch, fixture_name, load):
    monkeypatch.chdir(FIXTURES)
    run_directory = shutil.copytree(FIXTURES / fixture_name, tmp_path / "run")
    run_small_benchmark(demo_data, run_directory)
    pd.testing.assert_frame_equal(load(run_directory / "previous/1").results, load(fixture_name).results)
    assert not (run_directory / "seeds.csv").exists()


@pytest.mark.parametrize("include_restricted_inputs", [False, True])
def test_run_stores_restricted_inputs_only_on_request(tmp_path, include_restricted_inputs):

    parsed = make_series()
    parsed.config = replace(parsed.config, reader="plants", redistributable=False)
    conversion.build(parsed, tmp_path / "gtx")
    options = {"models": "lr", "include_restricted_inputs": include_restricted_inputs}
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "plant", **options)
    assert run.record.dataset.is_restricted
    with np.load(tmp_path / "run/examples.npz") as arrays:
        assert bool(arrays.files) == include_restricted_inputs
