import io

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LinearRegression

import conversion
import hub_datasets
from conversion.sources.demo_shift import CAMERAS, REGION_CORRELATIONS, generate_shortcut_samples
from hub_datasets.loaders.grid import grid_arrays


def test_demo_shortcut_stamp_has_named_agreement_and_lies_outside_mask():
    samples = list(generate_shortcut_samples())
    for camera, (_, (row, column), _) in CAMERAS.items():
        camera_samples = [sample for sample in samples if sample["domain"] == camera]
        corner = (54 * row, 54 * column)
        stamps = np.array([Image.open(io.BytesIO(sample["x"])).getpixel(corner[::-1])[0] for sample in camera_samples])
        labels = np.array([sample["y"] for sample in camera_samples])
        masks = np.array([sample["explanation"] for sample in camera_samples])
        assert (stamps == 255 * labels).mean() == pytest.approx(int(camera[-2:]) / 100, abs=0.03)
        assert not masks[:, corner[0] : corner[0] + 10, corner[1] : corner[1] + 10].any()
        assert masks[labels == 0].mean() == pytest.approx(masks[labels == 1].mean(), rel=0.05)


def test_demo_grids_reference_equals_regression_coefficients(tmp_path):
    (manifest,) = conversion.convert("demo_grids", out=tmp_path / "first")
    assert conversion.convert("demo_grids", out=tmp_path / "second")[0].digest == manifest.digest
    train = hub_datasets.load("demo_grids", tmp_path / "first")["train"]
    x, y, valid = grid_arrays(train)
    cells = np.moveaxis(x, 1, -1)
    assert cells[valid].std(0) == pytest.approx(1, abs=0.05)
    coefficients = LinearRegression().fit(cells[valid][:, :-1], y[valid]).coef_
    assert [*coefficients, 0] == pytest.approx(manifest.reference, abs=0.03)
    for region, correlation in REGION_CORRELATIONS.items():
        is_in_region = valid & (np.array(train["domain"]) == region)[:, None, None]
        assert np.corrcoef(cells[is_in_region][:, -1], y[is_in_region])[0, 1] == pytest.approx(correlation, abs=0.05)
