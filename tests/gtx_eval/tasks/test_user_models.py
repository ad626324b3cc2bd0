import numpy as np
import pytest
import torch
from torch import nn

from gtx_eval.tasks import InputConfig, get_modality_adapter
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.tasks.synthetic_data import prepare_test_split


@pytest.fixture(scope="module")
def split(demo_data):
    return prepare_test_split("demo", demo_data, InputConfig(window=5, scaling="pooled"))


def build_shift_model(model, split, dropout=0):
    return get_modality_adapter("series").shift.resolve_model(model, split.samples.manifest, dropout).build(split)


def test_shift_builder_receives_declared_arguments(split):
    def build(input_shape, n_classes, dropout):
        return nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(np.prod(input_shape), n_classes))

    model = build_shift_model(build, split, dropout=0.25)
    assert (model[1].p, model[2].in_features, model[2].out_features) == (0.25, 50, 2)


def test_shift_model_is_trainable_copy_with_two_logits_for_frozen_single_output_module(split):
    module = nn.Sequential(nn.Flatten(), nn.Linear(50, 1)).requires_grad_(False)
    model = build_shift_model(module, split)
    inputs = split.inputs(np.arange(3))
    torch.testing.assert_close(model(inputs), torch.cat([-module(inputs), module(inputs)], dim=1))
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert not any(parameter.requires_grad for parameter in module.parameters())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lr", "unknown model 'lr' for this data: use lstm"),
        (nn.Flatten(), r"must return 2 logits for each sample, got shape \(50,\)"),
        (nn.LSTM(10, 2), "must return a tensor, got tuple"),
        (lambda: 1, "returned int, not a torch module"),
        (lambda width: nn.Flatten(), "a builder may declare input_shape, n_classes, dropout"),
    ],
)
def test_shift_model_is_rejected_when_invalid(split, model, message):
    with pytest.raises(InvalidInputError, match=message):
        build_shift_model(model, split)
