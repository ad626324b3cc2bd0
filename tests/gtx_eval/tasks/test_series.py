import numpy as np
import pytest
from torch import nn

import hub_datasets
from gtx_eval.tasks import InputConfig, get_modality_adapter
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.tasks.synthetic_data import prepare_test_split

INDICES = np.arange(4)


def test_stored_scaling_needs_train_split_only_for_baselines(demo_data):
    split = prepare_test_split("demo", demo_data, InputConfig(window=5, scaling="stored"), has_train=False)
    windows = split.samples.windows
    np.testing.assert_array_equal(split.inputs(INDICES), windows.gather(windows.x, INDICES))
    with pytest.raises(InvalidInputError, match="no train split"):
        split.adapt_model(nn.Identity()).make_problems(INDICES)


def test_pooled_scaling_maps_all_training_domains_to_one_unit_range(demo_data):
    split = prepare_test_split("demo", demo_data, InputConfig(window=1, scaling="pooled")).train
    rows = split.inputs(np.arange(len(split.table)))[:, 0].numpy()
    assert rows.dtype == np.float32
    np.testing.assert_allclose(rows.min(0), 0, atol=1e-6)
    np.testing.assert_allclose(rows.max(0), 1, atol=1e-6)
    domain_minima = [rows[indices].min(0) for indices in split.table.groupby("domain").indices.values()]
    assert np.max(domain_minima) > 0.01


@pytest.mark.parametrize("model", ["lstm", nn.Flatten, nn.Flatten()])
def test_shift_models_use_pooled_scaling(demo_data, model):
    spec = get_modality_adapter("series").shift.resolve_model(model, hub_datasets.read_manifest("demo", demo_data), 0)
    assert spec.configure_inputs(InputConfig()).scaling == "pooled"


def test_to_feature_map_broadcasts_sensor_values_and_rejects_other_shapes(demo_data):
    split = prepare_test_split("demo", demo_data, InputConfig(window=5))
    feature_map = split.to_feature_map(0, -np.arange(10.0))
    np.testing.assert_array_equal(feature_map.magnitude, np.tile(np.arange(10), (5, 1)))
    np.testing.assert_array_equal(feature_map.signed, -feature_map.magnitude)
    with pytest.raises(InvalidInputError, match=r"shape \(5,\); expected \(5, 10\)"):
        split.to_feature_map(0, np.zeros(5))
