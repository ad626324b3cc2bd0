import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gtx_eval import deletion_gap
from hub_datasets.errors import InvalidInputError

INPUTS = torch.ones(2, 3)


def sum_features(inputs):
    return inputs.flatten(1).sum(1)


@given(st.integers(0, 99), st.integers(1, 10), st.integers(1, 9))
def test_deletion_gap_equals_closed_form_for_linear_model(seed, feature_count, batch_size):
    generator = np.random.default_rng(seed)
    inputs, maps, baselines = torch.tensor(generator.normal(size=(3, 4, feature_count)))
    weights = torch.tensor(generator.normal(size=(3, feature_count)))
    predicted = (inputs @ weights.T).argmax(1)
    contributions = (weights[predicted] * (inputs - baselines)).gather(1, maps.argsort(1)).numpy()
    expected = contributions @ (2 * np.arange(feature_count) + 1 - feature_count) / feature_count
    gaps = deletion_gap(lambda batch: batch @ weights.T, inputs, maps, baselines=baselines, batch_size=batch_size)
    np.testing.assert_allclose(gaps, expected, atol=1e-12)


def test_deletion_gap_integrates_over_actual_fractions_when_steps_are_unequal():
    # Two steps remove 1 and then 3 of 3 features. The curves differ by 100 - 1 at the fraction 1/3.
    gaps = deletion_gap(sum_features, torch.tensor([[1.0, 10, 100]]), [[0, 1, 2]], steps=2)
    assert gaps == pytest.approx([99 / 2])


def test_deletion_gap_is_zero_for_constant_map_and_centered_for_random_maps():
    inputs = torch.arange(30.0).expand(400, -1)
    assert not deletion_gap(sum_features, inputs, np.ones(inputs.shape)).any()
    gaps = deletion_gap(sum_features, inputs, np.random.default_rng(0).integers(0, 2, inputs.shape), batch_size=400)
    assert abs(gaps.mean()) < 3 * gaps.std() / 20


def test_deletion_gap_removes_groups_by_mean_attribution_and_skips_negative_infinity():
    inputs = torch.tensor([[1, 2, 4, 64, 1000]])
    gaps = deletion_gap(sum_features, inputs, [[1, 1, 1, 2, -np.inf]], feature_mask=[[5, 5, 5, 9, 0]])
    assert gaps == pytest.approx([(64 - 7) / 2])


def test_deletion_gap_respects_batch_size_and_restores_training_mode():
    model = nn.Sequential(nn.Dropout(0.9), nn.Linear(20, 2))
    batch_sizes = []
    model.register_forward_pre_hook(lambda module, arguments: batch_sizes.append(len(arguments[0])))
    inputs, maps = torch.randn(2, 3, 20)
    expected = deletion_gap(model, inputs, maps, 0, batch_size=8)
    assert (max(batch_sizes), sum(batch_sizes)) == (8, 3 * 18)
    np.testing.assert_allclose(deletion_gap(model, inputs, maps, 0, batch_size=1), expected, atol=1e-6)
    assert model.training


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maps": np.ones((2, 4))}, "one map per sample"),
        ({"maps": np.full((2, 3), np.nan)}, "NaN"),
        ({"target": 1}, "one of the model's 1 outputs, got 1"),
        ({"target": [0, 0, 0]}, "for each of the 2 samples"),
        ({"baselines": torch.ones(4)}, "`baselines` must broadcast"),
        ({"feature_mask": np.ones((1, 3))}, "`feature_mask` must hold integers"),
        ({"batch_size": 0}, "`batch_size` must be at least 1"),
        ({"softmax": True}, "softmax of one output"),
    ],
)
def test_deletion_gap_rejects_invalid_arguments(options, message):
    with pytest.raises(InvalidInputError, match=message):
        deletion_gap(sum_features, INPUTS, **{"maps": np.eye(2, 3)} | options)
