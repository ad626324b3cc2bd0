"""Inputs whose layout, colours or precision could be misread."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from matplotlib import colormaps
from PIL import Image
from safetensors.torch import save_file

import gtx_eval
from conversion.formats.mask_images import decode_binary_mask
from gtx_eval import Alignment, score
from gtx_eval.scoring.metrics import Kind, Metric
from tests.gtx_eval.scoring.oracles import make_random_attributions

ATTRIBUTIONS, MASKS = make_random_attributions((4, 6, 5), dtype=float)
EXPECTED = score(ATTRIBUTIONS, MASKS)
SERIES_BATCH = {"explanation": MASKS, "annotated": np.ones(4, bool), "event": [None] * 4}


@pytest.mark.parametrize(("masks", "class_count"), [(MASKS, 2), (MASKS, 7), (SERIES_BATCH, 2), (SERIES_BATCH, 3)])
def test_score_rejects_class_axis(masks, class_count):
    attributions = np.stack([ATTRIBUTIONS] * class_count, axis=-1)
    with pytest.raises(ValueError, match=r"select one, as in attributions\[\.\.\., class_index\]"):
        score(attributions, masks)
    assert score(attributions, masks, channel_axis=-1, channels="max") == EXPECTED


def test_score_reads_explanation_of_one_output():
    # These have the attributes of shap.Explanation, which is not a dependency.
    assert score(SimpleNamespace(values=ATTRIBUTIONS, base_values=np.zeros(4)), MASKS) == EXPECTED
    explanations = [SimpleNamespace(values=attribution, base_values=0.0) for attribution in ATTRIBUTIONS]
    assert score(explanations, MASKS) == EXPECTED
    with pytest.raises(ValueError, match=r"3 outputs.*explanation\[\.\.\., class_index\]"):
        score(SimpleNamespace(values=np.stack([ATTRIBUTIONS] * 3, -1), base_values=np.zeros((4, 3))), MASKS)


@pytest.mark.parametrize("sample_count", [1, 2, 4])
def test_score_unwraps_captum_tuple_of_one_input(sample_count):
    inputs = torch.tensor(ATTRIBUTIONS[:sample_count])
    masks = MASKS[:sample_count]
    explainer = IntegratedGradients(lambda *tensors: sum(tensor.sum((1, 2)) for tensor in tensors))
    attributions = explainer.attribute((inputs,), n_steps=2)
    assert score(attributions, masks) == score(attributions[0], masks)
    assert score(tuple(inputs), masks) == score(inputs, masks)
    for tensor_pair in (
        explainer.attribute((inputs, inputs.clone()), n_steps=2),
        explainer.attribute(inputs, n_steps=2, return_convergence_delta=True),
    ):
        with pytest.raises(ValueError, match=r"attributions\[0\]"):
            score(tensor_pair, masks)


@pytest.mark.parametrize(
    ("masks", "options"), [(MASKS, {}), (MASKS, {"level": "sensor"}), (SERIES_BATCH, {"covers": "full"})]
)
def test_score_advises_transposing_windows(masks, options):
    with pytest.raises(ValueError, match="transpose") as error:
        score(ATTRIBUTIONS.swapaxes(1, 2), masks, **options)
    assert "covers" not in str(error.value)


@pytest.mark.parametrize("covers", [(0, 0, 1, 1), (0.1, 0.1, 0.9, 0.9), [(0.0, 0.0, 1.0, 1.0)] * 4])
def test_score_rejects_covers_in_fractions(covers):
    with pytest.raises(ValueError, match="must be in the mask's pixels"):
        score(ATTRIBUTIONS, MASKS, covers=covers)


def test_score_matches_dataframe_columns_by_name():
    attributions = [pd.DataFrame(attribution, columns=list("abcde")) for attribution in ATTRIBUTIONS]
    masks = [pd.DataFrame(mask, columns=list("abcde"))[list("cdeab")] for mask in MASKS]
    assert score(attributions, masks) == pytest.approx(EXPECTED)
    assert score(attributions[0], masks[0]) == pytest.approx(score(ATTRIBUTIONS[0], MASKS[0]))
    expected_fpr = score(ATTRIBUTIONS[0, 0], MASKS[0, 0], threshold=1)["fpr"]
    assert score(attributions[0].iloc[0], masks[0].iloc[0], threshold=1)["fpr"] == expected_fpr
    valid = attributions[0].abs() > 0.3
    assert score(attributions[0], masks[0], valid=valid) == pytest.approx(
        score(ATTRIBUTIONS[0], MASKS[0], valid=valid.to_numpy())
    )
    explanation = SimpleNamespace(values=ATTRIBUTIONS[0], base_values=np.zeros(6), feature_names=list("abcde"))
    assert score(explanation, masks[0]) == score(attributions[0], masks[0])
    with pytest.raises(ValueError, match="columns of attributions"):
        score(attributions[0].rename(columns={"a": "z"}), masks[0])
    with pytest.raises(ValueError, match="same index in different orders"):
        score(attributions[0][::-1], masks[0])


@pytest.mark.parametrize(
    "pixels",
    [
        colormaps["jet"](MASKS[0] * 1.0, bytes=True),
        np.dstack([np.full((6, 5, 3), 255), MASKS[0] * 255]).astype(np.uint8),
    ],
)
def test_score_rejects_rendered_heatmap_as_read_maps_does(pixels, tmp_path):
    image = Image.fromarray(pixels)
    image.save(tmp_path / "map.png")
    with pytest.raises(ValueError, match="are not scores"):
        gtx_eval.read_maps(tmp_path)
    for attributions, masks in ((image, MASKS[0]), ([image] * 4, MASKS)):
        with pytest.raises(ValueError, match=r"sample 0: .*are not scores"):
            score(attributions, masks)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("background", "foreground"),
    [
        ((255, 255, 255, 0), (255, 255, 255, 255)),
        ((0, 0, 0, 0), (0, 0, 0, 255)),
        ((255, 255, 255, 0), (255, 0, 0, 128)),
        ((0, 0, 0, 255), (255, 0, 0, 255)),
        ((0, 0, 0, 255), (255, 255, 255, 255)),
    ],
)
def test_score_decodes_mask_image_as_add_does(background, foreground, mode, tmp_path):
    images = []
    for index, mask in enumerate(MASKS):
        image = Image.fromarray((~mask).astype(np.uint8))  # the background is not palette entry 0
        image.putpalette([*foreground, *background], "RGBA")
        if mode != "P":
            image = image.convert("RGBA").convert(mode)
        image.save(tmp_path / f"{index}.png")
        images.append(Image.open(tmp_path / f"{index}.png"))
        assert (decode_binary_mask(images[-1], set()) == mask).all()
    assert score(ATTRIBUTIONS, images) == EXPECTED
    assert score(list(ATTRIBUTIONS), [{"bytes": None, "path": image.filename} for image in images]) == EXPECTED


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.7])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_score_compares_threshold_at_16_bit_precision(dtype, threshold, tmp_path):
    tensor = torch.tensor([[threshold, 0.01], [0.02, threshold]], dtype=dtype)
    masks = np.eye(2)
    save_file({"attributions": tensor}, tmp_path / "maps.safetensors")
    containers = [tensor, list(tensor), iter(tensor), gtx_eval.read_maps(tmp_path / "maps.safetensors").attributions]
    for attributions in containers:
        accumulator = Alignment(metrics=["threshold", "f1", "span_f1"]).update(attributions, masks)
        result = accumulator.compute(threshold=threshold)
        assert (result["f1"], result["span_f1"], result["threshold"]) == (1, 1, threshold)
    assert score(tensor[0], [(0, 1)], offsets=[(0, 1), (1, 2)], validation=threshold)["held_out_f1"] == 1


def test_score_keeps_threshold_exact_for_scores_computed_from_float16():
    attributions = np.float16([[1, 3], [1, 3.002]])
    threshold = float(np.float32(1) / np.float32(3))
    assert score(attributions, [[1, 1], [0, 1]], normalize="max", threshold=threshold)["f1"] == 1


def test_score_computes_default_metric_added_after_import(monkeypatch):
    monkeypatch.setitem(gtx_eval.METRICS, "tp", Metric("TP", Kind.THRESHOLD, lambda counts: counts.tp))
    assert score([0.9, 0.8, 0.1], [1, 1, 0])["tp"] == 2
