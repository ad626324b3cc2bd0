import numpy as np
import pytest
import quantus
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn

from gtx_eval import deletion_gap, iauc, sc
from gtx_eval.explain.faithfulness import compute_curve_area, insertion_curves
from hub_datasets.errors import InvalidInputError

IMAGES = torch.ones(2, 3, 8, 8)


def sum_features(inputs):
    return inputs.flatten(1).sum(1, keepdim=True)


def compute_sum_curves(inputs, maps, **options):
    return insertion_curves(sum_features, inputs, maps, softmax=False, **options)


def test_insertion_curves_replace_features_in_decreasing_order_of_attribution():
    inputs = torch.tensor([[1.0, 10, 100, 1000]])
    maps = [[0.1, -5, 3, 2]]
    options = {"baselines": 0.0, "steps": 4, "batch_size": 2}
    assert compute_sum_curves(inputs, maps, **options).tolist() == [[0, 100, 1100, 1101, 1111]]
    assert compute_sum_curves(inputs, maps, deletion=True, **options).tolist() == [[1111, 1011, 11, 10, 0]]


def test_compute_curve_area_applies_trapezoidal_rule_on_unit_interval():
    assert compute_curve_area(np.array([[0, 1, 1]])).tolist() == [0.75]


def test_insertion_curves_group_broadcast_features_and_skip_negative_infinity():
    inputs = torch.tensor([[[1.0, 2], [10, 20], [100, 200]]])
    maps = [[[-np.inf], [1], [2]]]
    assert compute_sum_curves(inputs, maps, steps=2).tolist() == [[3, 303, 333]]
    assert compute_sum_curves(inputs, maps, steps=2, deletion=True).tolist() == [[333, 33, 3]]


def test_insertion_curves_break_ties_randomly_for_constant_map():
    inputs = (torch.arange(2000) < 1000).float()[None] / 1000
    assert compute_curve_area(compute_sum_curves(inputs, torch.zeros(1, 2000))) == pytest.approx(0.5, abs=0.03)


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 12))
def test_insertion_and_deletion_curves_sum_to_output_for_additive_model(seed, steps, batch_size):
    inputs, maps = torch.tensor(np.random.default_rng(seed).integers(-3, 3, (2, 3, 7)).astype(float))
    insertion = compute_sum_curves(inputs, maps, steps=steps, batch_size=batch_size)
    deletion = compute_sum_curves(inputs, maps, steps=steps, batch_size=batch_size, deletion=True)
    assert (insertion + deletion == sum_features(inputs).numpy()).all()


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 40), st.sampled_from([2, 10**6]))
def test_insertion_curves_match_feature_by_feature_loop_with_ties(seed, steps, batch_size, value_count):
    generator = np.random.default_rng(seed)
    inputs = generator.integers(-99, 99, (5, 7))
    maps = generator.integers(0, value_count, (5, 7)).astype(np.float32)
    maps[generator.random(maps.shape) < 0.2] = -np.inf
    tie_order = np.random.default_rng(0).permutation(7)
    expected = []
    for sample, attribution in zip(inputs, maps, strict=True):
        order = sorted((index for index in tie_order if attribution[index] >= 0), key=lambda index: -attribution[index])
        expected.append([np.delete(sample, order[: step * len(order) // steps]).sum() for step in range(steps + 1)])
    for dtype in (torch.float32, torch.int64):
        options = {"steps": steps, "batch_size": batch_size, "deletion": True}
        assert compute_sum_curves(torch.tensor(inputs, dtype=dtype), maps, **options).tolist() == expected


@pytest.mark.parametrize("deletion", [False, True])
def test_insertion_curves_evaluate_shared_baseline_once(deletion):
    row_counts = []

    def count_and_sum(batch):
        row_counts.append(len(batch))
        return sum_features(batch)

    inputs, maps = torch.randn(2, 5, 8)
    options = {"steps": 4, "deletion": deletion, "batch_size": 3}
    curves = insertion_curves(count_and_sum, inputs, maps, baselines=2.0, softmax=False, **options)
    assert sum(row_counts) == 5 * 4 + 1
    np.testing.assert_allclose(curves, compute_sum_curves(inputs, maps, baselines=torch.full((5, 8), 2.0), **options))


def test_deletion_curves_and_gap_match_quantus_pixel_flipping():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(72, 3)).eval()
    inputs, maps = torch.randn(2, 5, 2, 20)
    target = torch.tensor([0, 1, 2, 0, 1])
    metric = quantus.PixelFlipping(features_in_step=4, perturb_baseline=0.5, normalise=False, disable_warnings=True)
    arguments = {"model": model, "x_batch": inputs.numpy(), "y_batch": target.numpy(), "channel_first": True}
    most_first = np.array(metric(**arguments, a_batch=maps.numpy(), softmax=True, device="cpu"))
    least_first = np.array(metric(**arguments, a_batch=-maps.numpy(), softmax=True, device="cpu"))
    curves = insertion_curves(model, inputs, maps, target, 0.5, deletion=True, steps=10)
    np.testing.assert_allclose(curves[:, 1:], most_first, atol=1e-6)
    gaps = deletion_gap(model, inputs, maps, target, 0.5, softmax=True)
    np.testing.assert_allclose(gaps, (least_first - most_first).mean(1), atol=1e-6)


def test_iauc_matches_numpy_implementation():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(3 * 28 * 14, 4)).double()
    images = torch.randn(3, 3, 28, 14).double()
    maps = torch.rand(3, 28, 14)
    weight, bias = (parameter.detach().numpy() for parameter in model.parameters())
    impulse = np.zeros((11, 11))
    impulse[5, 5] = 1
    kernel = ndimage.gaussian_filter(impulse, 5)[None]
    expected = []
    for image, attribution in zip(images.numpy(), maps.numpy(), strict=True):
        restored = ndimage.correlate(image, kernel, mode="constant").reshape(3, -1)
        predicted_class = (weight @ image.ravel() + bias).argmax()
        curve = []
        for pixel_indices in [[], *np.argsort(-attribution.ravel()).reshape(28, -1)]:
            restored[:, pixel_indices] = image.reshape(3, -1)[:, pixel_indices]
            curve.append(special.softmax(weight @ restored.ravel() + bias)[predicted_class])
        expected.append((sum(curve) - curve[0] / 2 - curve[-1] / 2) / 28)
    np.testing.assert_allclose(iauc(model, images, maps), expected)
    assert model.training


def test_iauc_ranks_correct_low_resolution_map_above_random_order():
    def model(images):
        return torch.stack([5 * images[..., :8, :8].flatten(1).std(1), torch.full((len(images),), 3)], 1)

    images = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    correct_maps = np.zeros((2, 4, 4))
    correct_maps[:, 0, 0] = 1
    random_order_scores = iauc(model, images)
    assert (iauc(model, images, correct_maps) > random_order_scores + 0.1).all()
    assert (random_order_scores > iauc(model, images, -correct_maps) + 0.1).all()


def test_sc_equals_cosine_similarity_of_mean_over_valid_cells():
    generator = np.random.default_rng(0)
    gradients = generator.normal(size=(4, 3, 5, 5))
    valid = generator.random((4, 5, 5)) < 0.6
    reference = [1, -2, 0]
    expected = cosine_similarity([[gradients[:, channel][valid].mean() for channel in range(3)]], [reference]).item()
    assert sc(gradients, reference, valid) == pytest.approx(expected)
    assert sc(np.moveaxis(gradients, 1, -1), reference, valid, channel_axis=-1) == pytest.approx(expected)
    assert np.isnan(sc(0 * gradients, reference))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iauc(sum_features, IMAGES), "softmax of one output"),
        (lambda: iauc(sum_features, IMAGES, np.ones((3, 8, 8))), "one map per sample"),
        (lambda: iauc(sum_features, IMAGES, np.ones((2, 8, 8, 3))), r"`maps` shape \(N, h, w\)"),
        (lambda: iauc(sum_features, IMAGES, np.full((2, 8, 8), np.nan)), "NaN"),
        (lambda: sc(IMAGES, [1, 2]), "each of the 3 channels"),
        (lambda: sc(IMAGES, [1, 2, 3], np.ones((2, 8))), "`valid` must have shape"),
    ],
)
def test_faithfulness_metrics_reject_invalid_arguments(call, message):
    with pytest.raises(InvalidInputError, match=message):
        call()
