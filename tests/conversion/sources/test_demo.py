import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import hub_datasets
from conversion import convert


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    dataset_directory = tmp_path_factory.mktemp("demo") / "gtx"
    convert("demo", out=dataset_directory)
    return dataset_directory


def test_demo_is_marked_synthetic_and_has_attacks_in_every_split(dataset_directory):
    assert "Synthetic" in (dataset_directory / "README.md").read_text()
    for split in hub_datasets.load("demo", dataset_directory).values():
        windows = hub_datasets.windows(split, 100)
        assert len(set(windows.groups[windows.labels == 1])) >= 9
        assert len(set(windows.domains)) == 3


def test_demo_attacks_are_detectable_from_residuals_but_not_from_magnitudes(dataset_directory):
    splits = hub_datasets.load("demo", dataset_directory)
    train = hub_datasets.windows(splits["train"], 1)
    test = hub_datasets.windows(splits["test"], 1)
    is_positive = test.y == 1
    normal_x = train.x[train.y == 0]
    for scores in (test.x, np.abs(test.x - normal_x.mean(0))):
        assert roc_auc_score(test.y, scores.max(1)) < 0.6
        assert test.explanation[is_positive, scores[is_positive].argmax(1)].mean() < 0.3
    residuals = []
    for sensor_index in range(normal_x.shape[1]):
        regressor = LinearRegression().fit(np.delete(normal_x, sensor_index, 1), normal_x[:, sensor_index])
        residuals.append(np.abs(regressor.predict(np.delete(test.x, sensor_index, 1)) - test.x[:, sensor_index]))
    assert roc_auc_score(test.y, np.max(residuals, 0)) > 0.95
