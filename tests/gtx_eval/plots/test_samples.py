import io
import warnings

import numpy as np
import pytest
import torch
from matplotlib.collections import LineCollection
from PIL import Image

from gtx_eval.plots import plot_row, plot_sample
from gtx_eval.plots.registry import MODALITY_PLOTS
from hub_datasets.errors import InvalidInputError

RED = 0
GREEN = 1


def make_sample(modality):
    """Return `x`, a mask, an attribution and the options that they require."""
    generator = np.random.default_rng(0)
    match modality:
        case "series":
            return generator.normal(size=(30, 12)), generator.random((30, 12)) < 0.2, generator.random((30, 12)), {}
        case "image":
            image = Image.new("RGB", (20, 10), "grey")
            return image, generator.random((10, 20)) < 0.2, torch.rand(3, 4, 4), {"covers": 0.875}
        case "text":
            text = {"question": "Who?", "context": r"The $\broken{ fox$ <b>ran</b>"}
            return text, [{"start": 14, "end": 17}], [0.5, 0.6, 1], {"offsets": [None, (0, 3), (14, 17)]}
        case "graph":
            graph = {"node_features": np.eye(7), "edge_index": np.array([range(6), np.roll(range(6), 1)])}
            return graph, [1] * 6 + [0], np.arange(7.0), {}
        case "grid":
            bands, attribution = generator.normal(size=(2, 2, 8, 8))
            return bands, generator.random((8, 8)) < 0.2, attribution, {"sign": "raw"}


def render_figure(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=50)
    return np.asarray(Image.open(buffer).convert("RGB"), int)


def has_red_pixel(pixels):
    return (pixels[..., RED] - pixels[..., GREEN] > 60).any()


def has_cyan_pixel(pixels):
    return (pixels[..., GREEN] - pixels[..., RED] > 60).any()


@pytest.mark.parametrize("modality", MODALITY_PLOTS)
def test_plot_row_draws_mask_in_cyan_and_attribution_in_red(modality):
    x, mask, attribution, options = make_sample(modality)
    row = {"x": x, "explanation": mask, "id": r"$\broken{$"}
    pixels = render_figure(plot_row(modality, row, attribution, feature_names=[r"$\bad{$"] * 12, **options))
    assert has_red_pixel(pixels)
    assert has_cyan_pixel(pixels)
    assert not has_red_pixel(render_figure(plot_sample(modality, x, mask)))


@pytest.mark.parametrize("modality", MODALITY_PLOTS)
def test_plot_sample_rejects_attribution_with_wrong_shape(modality):
    x, mask, _, _ = make_sample(modality)
    with pytest.raises(InvalidInputError, match=r"`attribution` must have .*\(5,\)"):
        plot_sample(modality, x, mask, np.ones(5))


def test_plot_sample_outlines_boundary_of_marked_pixel():
    mask = np.zeros((4, 5), bool)
    mask[1, 3] = True
    (boundary,) = plot_sample("image", np.zeros((4, 5)), mask).axes[1].findobj(LineCollection)
    corners = np.unique(np.concatenate(boundary.get_segments()), axis=0)
    assert corners.tolist() == [[2.5, 0.5], [2.5, 1.5], [3.5, 0.5], [3.5, 1.5]]


def test_plot_sample_draws_single_series_row():
    assert has_red_pixel(render_figure(plot_sample("series", [0.1, 0.9], [False, True], [0, 1])))


def test_plot_sample_wraps_long_chinese_text_and_shows_answer():
    text = {"question": "", "context": "文" * 5000 + "answer" + "字" * 300}
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        figure = plot_sample("text", text, [(5000, 5006)])
        render_figure(figure)
    # There is one warning if no installed font has the characters.
    assert len(recorded_warnings) <= 1
    words = figure.axes[0].texts
    assert "answer" in [word.get_text() for word in words]
    assert max(word.get_position()[0] for word in words) < figure.axes[0].get_xlim()[1]
