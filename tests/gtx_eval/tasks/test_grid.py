import numpy as np
import pytest
import torch
from torch import nn

from conversion.add import add_grids
from gtx_eval.tasks import InputConfig, get_modality_adapter
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.tasks.synthetic_data import prepare_test_split


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    rng = np.random.default_rng(0)
    patches = rng.normal(50, 4, (40, 2, 4, 4))
    directory = tmp_path_factory.mktemp("data") / "gtx"
    valid = rng.random((40, 4, 4)) < 0.7
    add_grids("fields", patches, 3 * patches[:, 0], valid=valid, patch_size=4, out=directory)
    return prepare_test_split("fields", directory, InputConfig())


def build_shift_model(model, split):
    return get_modality_adapter("grid").shift.resolve_model(model, split.samples.manifest, 0).build(split)


def test_targets_are_standardized_by_valid_training_cells(split):
    indices = np.arange(len(split.train.table))
    targets = split.train.get_training_targets(indices).numpy()
    np.testing.assert_array_equal(np.isfinite(targets), split.train.samples.get_valid_cells(indices))
    assert (np.nanmean(targets), np.nanstd(targets)) == pytest.approx((0, 1), abs=1e-5)
    arrays = split.train.samples.arrays
    assert get_modality_adapter("grid").shift.get_target_scale(split) == pytest.approx(arrays.y[arrays.valid].std())


def test_problem_explains_mean_over_valid_cells_for_user_builder(split):
    model = build_shift_model(
        lambda input_shape: nn.Sequential(nn.Conv2d(input_shape[0], 1, 1), nn.Flatten(1, 2)), split
    )
    indices = np.arange(3)
    (problem,) = split.adapt_model(model).make_problems(indices)
    is_valid = torch.from_numpy(split.samples.get_valid_cells(indices))
    expected = model(problem.inputs).masked_fill(~is_valid, torch.nan).nanmean((1, 2))
    torch.testing.assert_close(problem.model(problem.inputs)[indices, problem.target], expected)


def test_shift_model_is_rejected_when_output_has_channel_axis(split):
    with pytest.raises(InvalidInputError, match=r"shape \(4, 4\) for each patch, got \(1, 4, 4\)"):
        build_shift_model(nn.Conv2d(2, 1, 1), split)
