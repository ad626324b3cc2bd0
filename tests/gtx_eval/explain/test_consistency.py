import numpy as np
import pytest
import torch

from gtx_eval.explain.consistency import dec
from hub_datasets.errors import InvalidInputError

INPUTS = torch.tensor([[2.0, 0, 1]])
PARTNERS = torch.tensor([[0.0, 2, 0]])


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
@pytest.mark.parametrize("signed", [False, True])
def test_dec_matches_hand_computed_value_at_any_scale(signed, scale):
    # The squares scale to (1, 0, 1/4) and (0, 1, 0). The equal mixture's scale to (1, 1, 0), or signed, to (1, 1, 1/4).
    loss = dec(lambda x, _: scale * x**2, INPUTS, PARTNERS, [0], shares=[0.5], signed=signed)
    np.testing.assert_allclose(loss, [(0.5 + 0.5 + 0.125) / 3], rtol=1e-6)


def test_dec_weights_maps_by_mixing_coefficient():
    loss = dec(lambda x, _: -x, INPUTS, PARTNERS, [0], shares=[0.75], signed=True)
    np.testing.assert_allclose(loss, [(0.25 + 1 / 12 + 0.125) / 3], rtol=1e-6)


@pytest.mark.parametrize("constant", [0.0, 3.0])
@pytest.mark.parametrize(("signed", "max_loss"), [(False, 1), (True, 2)])
def test_dec_is_maximal_only_for_pairs_with_flat_map(signed, max_loss, constant):
    # The flat map is the input's, the partner's, the mixture's, and none.
    inputs = constant + torch.tensor([[0.0, 0], [0, 1], [-1, 1], [0, 1]])
    partners = constant + torch.tensor([[0.0, 1], [0, 0], [1, -1], [0, 1]])
    losses = dec(lambda x, _: x, inputs, partners, [0] * 4, shares=[0.5] * 4, signed=signed)
    assert losses.tolist() == [max_loss, max_loss, max_loss, 0]


@pytest.mark.parametrize(
    ("explain", "partners", "message"),
    [
        (lambda x, _: x, PARTNERS[:, :2], "`partners` must have the shape of `inputs`"),
        (lambda x, _: x[0], PARTNERS, "one map per input"),
        (lambda x, _: x / 0, PARTNERS, "must be finite"),
    ],
)
def test_dec_rejects_invalid_arguments(explain, partners, message):
    with pytest.raises(InvalidInputError, match=message):
        dec(explain, INPUTS, partners, [0])
