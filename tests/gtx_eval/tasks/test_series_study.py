"""The published figures of series, on real data."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hub_datasets
from benchmarks.series_study import compute_scores, fit_forecaster, prepare_split, reproduce_z_scores
from conversion import convert
from gtx_eval.models.forecaster import ForecasterConfig
from gtx_eval.tasks import InputConfig, select_evenly_by_class


@pytest.fixture(scope="module")
def hai_directory(raw_dir, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hai")
    convert("hai", raw_dir / "hai", directory)
    return directory


def test_convert_hai_records_attacks_on_constant_set_points(hai_directory):
    events = hub_datasets.read_manifest("hai", hai_directory).constant_events
    assert [(event.name, event.row_count, *event.constant_sensors, event.marked_count) for event in events] == [
        ("A105", 297, "P1_B3004", 1),
        ("A203", 46, "P2_AutoSD", 1),
        ("A206", 177, "P2_AutoSD", 4),
        ("A215", 169, "P1_B3005", 2),
        ("A216", 159, "P1_B3005", 2),
    ]


def test_forecaster_reaches_auroc_target_on_hai(hai_directory):
    config = ForecasterConfig()
    splits = hub_datasets.load("hai", hai_directory, splits="source")
    split = prepare_split("hai", hai_directory, splits["train"], splits["test"], InputConfig(history=config.history))
    indices = select_evenly_by_class(split.samples, 2_000)
    scores = compute_scores(fit_forecaster(split, config), split, indices)
    assert roc_auc_score(split.samples.get_labels(indices), scores) > 0.8


def compute_z_score_hit_rates(directory, machine):
    """Compute HitRate@100% of each interval from the publisher's files, without project code."""
    train = np.loadtxt(next(directory.glob(f"train/{machine}.txt*")), delimiter=",")
    test = np.loadtxt(next(directory.glob(f"test/{machine}.txt*")), delimiter=",")
    is_positive = np.loadtxt(directory / f"test_label/{machine}.txt") == 1
    z_scores = np.abs(test - train.mean(0)) / np.maximum(train.std(0), 0.01)
    for line in (directory / f"interpretation_label/{machine}.txt").read_text().split():
        interval, sensors = line.split(":")
        rows = slice(*map(int, interval.split("-")))
        marked = {int(sensor) - 1 for sensor in sensors.split(",")}
        peaks = z_scores[rows][is_positive[rows]].max(0)
        yield len(marked.intersection(np.argsort(-peaks)[: len(marked)])) / len(marked)


def test_cli_score_reproduces_z_score_hit_rate_on_smd(raw_dir, tmp_path):
    machines = ("machine-2-1", "machine-2-2")
    for path in (raw_dir / "smd").glob("*/machine-2-[12].txt*"):
        (tmp_path / "raw" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, tmp_path / "raw" / path.parent.name / path.name)
    convert("smd", tmp_path / "raw", tmp_path / "gtx", raw=True)
    expected = [rate for machine in machines for rate in compute_z_score_hit_rates(tmp_path / "raw", machine)]
    deviation = next(reproduce_z_scores("smd_raw", tmp_path / "gtx"))
    assert deviation["n_samples"] == len(expected)
    assert deviation["hit_rate"] == pytest.approx(np.mean(expected), abs=1e-9)
