import pytest
import torch
from captum.attr import IntegratedGradients
from torch import nn

from gtx_eval import Contrast
from hub_datasets.errors import InvalidInputError


@pytest.fixture
def series_data():
    """Return an anomalous window and training data with two normal regimes.

    The window is from the second regime, with an offset on sensors 0 and 1 in its last 10 steps.
    """
    torch.manual_seed(0)
    normal_windows = 0.05 * torch.randn(200, 40, 4)
    normal_windows[100:, :, 2] += 5
    window = normal_windows[-1:].clone()
    window[:, 30:, :2] += 1
    return window, (torch.cat([normal_windows, window]), torch.tensor([0] * 200 + [1]))


def make_sum_model(*sensors):
    return lambda inputs: inputs[:, :, sensors].sum((1, 2))


@pytest.mark.parametrize(("used_sensor", "ignored_sensor"), [(0, 1), (1, 0)])
def test_contrast_attributes_only_deviations_that_model_uses(series_data, used_sensor, ignored_sensor):
    window, train = series_data
    attribution = Contrast(make_sum_model(used_sensor, 2), "series", train).attribute(window)[0]
    assert attribution[35, used_sensor] > 10 * max(attribution[10, used_sensor], attribution[:, 2].max())
    assert not attribution[:, ignored_sensor].any()


def test_contrast_ignores_model_when_power_is_zero(series_data):
    window, train = series_data
    first, second = (Contrast(make_sum_model(sensor), "series", train, power=0).attribute(window) for sensor in (0, 1))
    assert torch.equal(first, second)


def test_contrast_ranks_simultaneous_deviation_above_equal_isolated_one():
    normal_windows = torch.zeros(4, 200, 4)
    window = torch.zeros(1, 200, 4)
    window[:, 50, 0] = 1
    window[:, 150, 1:] = 1
    model = make_sum_model(0, 1, 2, 3)
    train = normal_windows, torch.zeros(4)
    weighted = Contrast(model, "series", train).attribute(window)[0]
    unweighted = Contrast(model, "series", train, time_weight_sigma=0).attribute(window)[0]
    assert unweighted[150, 1] == pytest.approx(unweighted[50, 0])
    assert weighted[150, 1] == pytest.approx(3 * weighted[50, 0])


def test_contrast_scales_linearly_with_deviation_for_linear_model():
    windows = torch.zeros(3, 40, 2)
    windows[:, 30:] = torch.tensor([0.0, 1.0, 5.0])[:, None, None]
    maps = Contrast(make_sum_model(0, 1), "series", (torch.zeros(4, 40, 2), torch.zeros(4))).attribute(windows)
    assert not maps[0].any()
    assert maps[1].any()
    torch.testing.assert_close(maps[2], 5 * maps[1])


def test_contrast_is_independent_of_axis_order_for_series(series_data):
    window, (inputs, labels) = series_data
    train = inputs.mT, labels
    options = {"layout": ("sensors", "time"), "neighbours": (2,), "standardise": False}
    actual = Contrast(lambda x: make_sum_model(0, 1)(x.mT), "series", train, **options).attribute(window.mT)
    expected = Contrast(make_sum_model(0, 1), "series", (inputs, labels), standardise=False).attribute(window)
    torch.testing.assert_close(actual.mT, expected)


def test_contrast_is_invariant_to_sensor_units(series_data):
    window, (inputs, labels) = series_data
    model = make_sum_model(0, 1)
    units = torch.tensor([1000.0, 1, 1, 1])
    actual = Contrast(lambda x: model(x / units), "series", (inputs * units, labels)).attribute(window * units)
    expected = Contrast(model, "series", (inputs, labels)).attribute(window)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_contrast_is_independent_of_batching_and_training_mode():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 14 * 14, 3))
    images = torch.randn(3, 3, 16, 16)
    target = torch.tensor([0, 2, 1])
    explainer = Contrast(model, "image", (torch.randn(30, 3, 16, 16), torch.arange(30) % 3))
    batched = explainer.attribute(images, target, internal_batch_size=7)
    unbatched = [explainer.attribute(image[None], int(label)) for image, label in zip(images, target, strict=True)]
    torch.testing.assert_close(batched, torch.cat(unbatched))
    assert batched.shape == images.shape
    assert model.training


class ColorDetector(nn.Module):
    """Pools 4 x 4 patches in a convolution, and scores the total of one colour channel."""

    def __init__(self, channel):
        super().__init__()
        self.channel = channel
        self.patches = nn.Conv2d(3, 3, 4, stride=4, groups=3, bias=False)
        nn.init.constant_(self.patches.weight, 1 / 16)

    def forward(self, images, gain=1.0):
        return gain * self.patches(images).relu_()[:, self.channel].sum((1, 2))


@pytest.fixture
def image_data():
    """Return an image with a white, a red and a green patch, and normal images with the white patch elsewhere."""
    normal_images = torch.full((4, 3, 32, 32), 0.2)
    normal_images[:, :, 24:28, 24:28] = 3
    image = torch.full((1, 3, 32, 32), 0.2)
    image[:, :, 4:8, 4:8] = 3
    image[:, 0, 4:8, 20:24] = 1
    image[:, 1, 20:24, 4:8] = 1
    return image, (normal_images, torch.zeros(4))


def sum_by_quadrant(attribution):
    return nn.functional.avg_pool2d(attribution.sum(1), 16).flatten().tolist()


@pytest.mark.parametrize(("channel", "expected_quadrant"), [(0, 1), (1, 2)])
def test_contrast_marks_only_unusual_patch_that_model_uses(image_data, channel, expected_quadrant):
    image, train = image_data
    totals = sum_by_quadrant(Contrast(ColorDetector(channel), "image", train).attribute(image))
    assert totals[expected_quadrant] > 0.99 * sum(totals) > 0


def test_contrast_ignores_patch_that_lowers_output(image_data):
    image, train = image_data
    assert not Contrast(ColorDetector(0), "image", train).attribute(image, additional_forward_args=(-1.0,)).any()


def test_contrast_compares_function_in_pixels_unless_layer_is_passed(image_data):
    image, train = image_data
    model = ColorDetector(0)
    in_pixels = sum_by_quadrant(Contrast(model.forward, "image", train).attribute(image))
    assert in_pixels[0] > in_pixels[1] > 0
    in_layer = Contrast(model.forward, "image", train, layer=model.patches).attribute(image)
    torch.testing.assert_close(in_layer, Contrast(model, "image", train).attribute(image))
    with pytest.raises(InvalidInputError, match="`layer` must be a module that the model calls"):
        Contrast(model, "image", train, layer=nn.Identity()).attribute(image)


def test_contrast_equals_positive_integrated_gradients_for_graphs():
    torch.manual_seed(0)
    layer = nn.Linear(3, 1)
    nodes = torch.randn(2, 5, 3)
    adjacency = torch.rand(2, 5, 5)

    def model(nodes, adjacency):
        return layer(adjacency @ nodes).tanh().sum((1, 2))

    actual = Contrast(model, "graph").attribute(nodes, additional_forward_args=(adjacency,), n_steps=200)
    expected = IntegratedGradients(model).attribute(nodes, additional_forward_args=(adjacency,))
    torch.testing.assert_close(actual.sum(2), expected.sum(2).relu().float(), atol=1e-3, rtol=0)


def test_contrast_is_maximal_at_token_that_model_uses():
    attribution = Contrast(lambda x: x[:, 6].sum(1), "text").attribute(torch.ones(1, 12, 4))[0].sum(1)
    assert attribution.argmax() == 6
    assert attribution.max() == pytest.approx(1)
    assert attribution[5] > 0
    assert attribution[0] == 0


def test_contrast_rejects_invalid_arguments(series_data):
    window, train = series_data
    model = make_sum_model(0)
    with pytest.raises(InvalidInputError, match="`modality` must be one of series, image, text, graph, got 'audio'"):
        Contrast(model, "audio")
    with pytest.raises(InvalidInputError, match="pass train="):
        Contrast(model, "series")
    with pytest.raises(InvalidInputError, match=r"\(batch, time, sensors\)"):
        Contrast(model, "series", train).attribute(window[0])
    with pytest.raises(InvalidInputError, match="`target` is required"):
        Contrast(lambda x: x.sum(1), "series", train).attribute(window)
    with pytest.raises(InvalidInputError, match="label other than 1"):
        Contrast(model, "series", (train[0], torch.ones(201))).attribute(window)
