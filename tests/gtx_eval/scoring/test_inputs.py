import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from gtx_eval import Alignment, score
from gtx_eval.scoring.errors import ScoringError
from tests.gtx_eval.scoring.oracles import approx, assert_matches, make_random_attributions

ATTRIBUTIONS, MASKS = make_random_attributions(
    (4, 6, 5), quantization=4
)  # integers, which every dtype represents exactly
EXPECTED = score(ATTRIBUTIONS, MASKS)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        list,
        iter,
        np.asfortranarray,
        lambda attributions: attributions.astype(">f8"),
        lambda attributions: attributions.astype(np.int8),
        lambda attributions: torch.tensor(attributions, requires_grad=True) * 1,
        lambda attributions: torch.tensor(attributions).bfloat16(),
        lambda attributions: list(torch.tensor(attributions, requires_grad=True).half()),
        lambda attributions: [Image.fromarray(attribution) for attribution in attributions],
        lambda attributions: pd.Series(list(attributions), index=[7, 5, 3, 1]),
        lambda attributions: attributions[:, None],
        lambda attributions: datasets.Dataset.from_dict({"maps": attributions.tolist()})["maps"],
    ],
)
def test_score_is_equal_for_all_attribution_types(convert):
    assert score(convert(ATTRIBUTIONS), MASKS) == approx(EXPECTED)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        iter,
        torch.tensor,
        lambda masks: masks * 255.0,
        lambda masks: masks[..., None].astype(np.uint8),
        lambda masks: [masks[0] * 255, *masks[1:] * 1],
        lambda masks: np.stack([np.asarray(Image.fromarray(mask)) for mask in masks]),
        *(
            lambda masks, mode=mode: [Image.fromarray(mask).convert(mode) for mask in masks]
            for mode in ("1", "P", "RGBA")
        ),
    ],
)
def test_score_is_equal_for_all_mask_types(convert):
    assert score(ATTRIBUTIONS, convert(MASKS)) == approx(EXPECTED)


def make_stored_dataset(modality):
    """Return attributions, a dataset whose second mask is null, and the plain masks."""
    if modality == "image":
        attributions = ATTRIBUTIONS
        masks = list(MASKS)
        column_type = datasets.Image()
        column = [Image.fromarray(mask).convert("L") for mask in masks]
    else:
        sizes = [30] * 4 if modality == "series" else [30, 7, 12, 20]
        attributions = [attribution.ravel()[:size] for attribution, size in zip(ATTRIBUTIONS, sizes, strict=True)]
        masks = [mask.ravel()[:size] for mask, size in zip(MASKS, sizes, strict=True)]
        column_type = datasets.List(datasets.Value("bool"), length=30 if modality == "series" else -1)
        column = [mask.tolist() for mask in masks]
    column[1] = None
    masks[1] = None
    string_type = datasets.Value("string")
    schema = datasets.Features(explanation=column_type, id=string_type, domain=string_type)
    dataset = datasets.Dataset.from_dict({"explanation": column, "id": list("abcd"), "domain": list("xxyy")}, schema)
    return attributions, dataset, masks


@pytest.mark.parametrize("dataset_format", [None, "numpy", "torch", "pandas", "arrow"])
@pytest.mark.parametrize("modality", ["series", "image", "graph"])
def test_score_reads_stored_column_in_every_format(modality, dataset_format):
    attributions, dataset, masks = make_stored_dataset(modality)
    expected = score(attributions, masks)
    dataset = dataset.with_format(dataset_format)
    assert (expected["n_samples"], expected["n_unannotated"]) == (3, 1)
    for references in (dataset, dataset["explanation"], dataset[:], dataset[:]["explanation"]):
        assert score(attributions, references) == approx(expected)
    result = score(attributions[::-1], dataset.select([3, 2, 1, 0]))
    assert result == approx(expected)
    assert result.samples["id"].tolist() == ["d", "c", "a"]


def test_score_skips_unannotated_masks_in_tensor_batch():
    batch = {"explanation": torch.tensor(MASKS), "annotated": torch.tensor([True, False, True, True])}
    assert score(ATTRIBUTIONS, batch) == score(ATTRIBUTIONS, [MASKS[0], None, *MASKS[2:]])


def test_means_averages_by_domain():
    attributions, dataset, _ = make_stored_dataset("series")
    result = score(attributions, dataset)
    means = result.means("domain")
    assert means.loc["y", "sample_auroc"] == approx(score(ATTRIBUTIONS[2:], MASKS[2:])["sample_auroc"])
    assert means["n_samples"].tolist() == [1, 2]
    with pytest.raises(ScoringError, match="no 'defect'"):
        result.means("defect")


def test_update_neither_modifies_nor_aliases_inputs():
    attributions = ATTRIBUTIONS.copy()
    masks = MASKS.copy()
    accumulator = Alignment(sign="raw", normalize="max").update(attributions, masks)
    assert (attributions == ATTRIBUTIONS).all()
    assert (masks == MASKS).all()
    attributions[:] = 0
    masks[:] = False
    assert accumulator.compute() == score(ATTRIBUTIONS, MASKS, sign="raw", normalize="max")


def test_score_preserves_float64_precision():
    assert score(np.array([1 + 1e-15, 1]), [1, 0])["auroc"] == 1
    accumulator = Alignment().update(np.float32([1]), [0]).update(np.array([1 + 1e-15]), [1])
    assert accumulator.compute()["auroc"] == 1


def test_score_accepts_windows_with_few_sensors():
    scores = np.arange(15).reshape(1, 3, 5)
    assert score(scores, scores == 14)["average_precision"] == 1


@pytest.mark.parametrize(
    ("channels", "reduce_axis"),
    [("sum", lambda x: x.sum(1)), ("max", lambda x: x.max(1)), ("l2", lambda x: np.linalg.norm(x, axis=1))],
)
def test_score_pools_channels_after_sign(channels, reduce_axis):
    attributions = make_random_attributions((2, 3, 4, 4), dtype=float)[0]
    masks = make_random_attributions((2, 4, 4))[1]
    expected = approx(score(reduce_axis(abs(attributions)), masks))
    assert score(attributions, masks, channels=channels) == expected
    assert score(attributions, masks[:, None], channels=channels) == expected
    assert score(list(np.moveaxis(attributions, 1, -1)), masks, channels=channels) == expected


def test_score_requires_channel_axis_to_pool_time():
    attributions = make_random_attributions((2, 3, 5))[0]
    masks = make_random_attributions((2, 5), prevalence=0.5)[1]
    with pytest.raises(ScoringError, match=r"sample 0: the attribution is 3 x 5 but the mask is 5.*channel_axis="):
        score(attributions, masks)
    assert score(attributions, masks, channel_axis=1) == approx(score(abs(attributions).sum(1), masks))


def test_score_excludes_padding_with_valid():
    attributions = [[0.5, 0.9, 0.1, 0.2, 0, np.nan]]
    masks = [[1, 0, 0, 0, 0, 0]]
    assert_matches(score(attributions, masks, valid=[[1, 1, 1, 1, 0, 0]]), {"auroc": 2 / 3, "prevalence": 0.25})
    valid = make_random_attributions(MASKS.shape, prevalence=0.6, seed=3)[1]
    valid[2] = False
    valid_attributions = [attribution[is_valid] for attribution, is_valid in zip(ATTRIBUTIONS, valid, strict=True)]
    valid_masks = [mask[is_valid] for mask, is_valid in zip(MASKS, valid, strict=True)]
    assert score(ATTRIBUTIONS, MASKS, valid=valid) == approx(score(valid_attributions, valid_masks))


def test_score_ranks_samples_with_very_uneven_lengths():
    attributions, masks = make_random_attributions((1, 3000))
    split_indices = [2, 5, 7, 9, 12, 15]
    ragged = score(np.split(attributions[0], split_indices), np.split(masks[0], split_indices))
    assert ragged.samples["sample_auroc"][6] == approx(score(attributions[0, 15:], masks[0, 15:])["auroc"])


@pytest.mark.parametrize("size", [(7, 9), (50, 64)])
def test_score_resizes_like_torch_bilinear(size):
    attributions = make_random_attributions((2, 3, *size), dtype=float)[0]
    masks = make_random_attributions((2, 20, 33))[1]
    resized = torch.nn.functional.interpolate(
        torch.tensor(attributions).abs().sum(1, keepdim=True), (20, 33), mode="bilinear"
    )
    result = score(attributions, masks, covers="full")
    assert result == approx(score(resized, masks) | {"n_marked_outside": 0}, 1e-5)  # torch's rounding splits some ties
    assert result.options["covers"] == "full"
    assert score(np.full((2, *size), 0.1), masks, covers="full")["auroc"] == 0.5


def test_score_counts_positive_features_outside_crop():
    masks = make_random_attributions((2, 16, 24))[1]
    crop = masks[:, 1:15, 5:19]
    for covers in (0.875, (5, 1, 19, 15), [(5, 1, 19, 15)] * 2, torch.tensor([(5, 1, 19, 15)] * 2)):
        assert_matches(score(crop, masks, covers=covers), {"f1": 1, "n_marked_outside": masks.sum() - crop.sum()})


def test_score_uses_mask_resolution_for_thin_defect():
    mask = np.zeros((1, 1024, 1024), np.uint8)
    mask[0, 400:404, 100:400] = 255
    result = score(mask.reshape(1, 256, 4, 256, 4).mean((2, 4)), mask, covers="full")
    assert result.samples["n_marked"][0] == 1200
    assert result["f1"] > 0.99


def test_score_pools_time_at_sensor_level():
    for pool, reduce_axis in (("max", np.max), ("sum", np.sum)):
        masks = make_random_attributions(MASKS.shape, prevalence=0.05)[1]
        expected = approx(score(reduce_axis(abs(ATTRIBUTIONS), axis=1), masks.any(axis=1)))
        assert score(ATTRIBUTIONS, masks, level="sensor", pool=pool) == expected
        assert score(list(ATTRIBUTIONS), masks.any(axis=1), level="sensor", pool=pool) == expected
        transposed = score(ATTRIBUTIONS.swapaxes(1, 2), masks.swapaxes(1, 2), level="sensor", pool=pool, sensor_axis=1)
        assert transposed == expected


def test_score_weights_events_equally_at_event_level():
    attributions = np.array([[1, 0, 0]] * 98 + [[0, 0, 1], [0, 0, 0]])
    masks = np.array([[1, 0, 0]] * 98 + [[0, 1, 0], [0, 0, 0]])
    events = ["long"] * 98 + ["short", None]
    assert score(attributions, masks, metrics=["hit_rate"])["hit_rate"] == approx(98 / 99)
    accumulator = Alignment(level="event", metrics=["hit_rate"])
    for batch_slice in (slice(50), slice(50, None)):
        accumulator.update(attributions[batch_slice], masks[batch_slice], events=events[batch_slice])
    assert accumulator.compute() == {"hit_rate": 0.5, "n_samples": 3, "n_empty_masks": 1, "n_unannotated": 0}


def test_score_separates_equal_event_names_by_domain():
    result = score([[1, 0], [1, 0]], [[1, 0], [0, 1]], level="event", events=[1, 1], labels={"domain": ["a", "b"]})
    assert result.samples["rank_accuracy"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("match", "masks"),
    [("best", [[0, 1, 0, 0], [1, 0]]), ("union", [[0, 1, 1, 1], [1, 0]]), ("first", [[0, 0, 0, 1], [1, 0]])],
)
def test_score_selects_alternative_by_match(match, masks):
    attributions = [[2, 3, 1, 0], [1, 2]]
    first_masks = [[0, 0, 0, 1], [1, 0]]
    alternatives = [[[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]], []]
    expected = approx(score(attributions, masks))
    assert score(attributions, first_masks, alternatives=alternatives, match=match) == expected
    dataset = datasets.Dataset.from_dict({"explanation": first_masks, "alternatives": alternatives})
    assert score(iter(attributions), dataset, match=match) == expected


def replace_one_value(array, value):
    array = array.astype(float)
    array[2, 1, 1] = value
    return array


@pytest.mark.parametrize(
    ("attributions", "masks", "options", "message"),
    [
        (replace_one_value(ATTRIBUTIONS, np.nan), MASKS, {}, "sample 2: the attribution contains NaN"),
        (replace_one_value(ATTRIBUTIONS, np.nan), MASKS, {"ids": [*"abcd"]}, r"sample 2 \(id 'c'\)"),
        (list(replace_one_value(ATTRIBUTIONS, np.inf)), MASKS, {}, "sample 2: the attribution contains infinity"),
        (
            ATTRIBUTIONS,
            replace_one_value(MASKS * 255, 128),
            {},
            "sample 2: the mask must contain 0 and one other value.*0, 128, 255",
        ),
        (ATTRIBUTIONS, replace_one_value(MASKS, np.nan), {}, "sample 2: the mask must contain"),
        (ATTRIBUTIONS, MASKS * 0.5, {}, "sample 0: the mask must contain"),
        (ATTRIBUTIONS[:3], MASKS, {}, "3 attributions but 4 masks"),
        (iter([*ATTRIBUTIONS, ATTRIBUTIONS[0]]), MASKS, {}, "5 attributions but 4 masks"),
        (ATTRIBUTIONS, MASKS, {"groups": [1]}, "1 group labels but 4 masks"),
        (ATTRIBUTIONS, MASKS.swapaxes(1, 2), {}, "6 x 5 but the mask is 5 x 6: transpose the attribution"),
        (ATTRIBUTIONS, MASKS[:, :4], {}, "6 x 5 but the mask is 4 x 5.*covers='full'.*fraction.*box"),
        (ATTRIBUTIONS, MASKS, {"covers": 1.5}, "covers=1.5 is none of"),
        (ATTRIBUTIONS, MASKS, {"covers": (0, 0, 9, 9)}, "not inside a mask 5 wide and 6 high"),
        (ATTRIBUTIONS, MASKS, {"valid": MASKS[:, :3]}, "valid is 3 x 5"),
        (np.ones((1, 3, 3, 3)), np.ones((1, 3, 3)), {}, "channel_axis=1 or -1"),
        ([[1, 2], [1, 2, 3]], [[1, 0, 0], [0, 1]], {}, "sample 0: the attribution is 2 but the mask is 3"),
        ([[1, 2], None], [[1, 0], [0, 1]], {}, "sample 1: expected real numbers"),
        ([[1, None]], [[1, 0]], {}, "sample 0: expected real numbers"),
        ([[1, None], [1, 2]], [[1, 0], [0, 1]], {}, "sample 0: expected real numbers"),
        (ATTRIBUTIONS * 1j, MASKS, {}, "expected real numbers"),
        ("maps.npy", MASKS, {}, "expected an array or a list of samples"),
        ([[1, 2]], [[{"start": 0, "end": 1}]], {}, "encoding="),
        (ATTRIBUTIONS, {"train": 1, "test": 2}, {}, "Pass one split"),
        (ATTRIBUTIONS, MASKS, {"sign": "raw"}, "pass it to Alignment"),
    ],
)
def test_update_rejects_invalid_batch_without_changing_state(attributions, masks, options, message):
    accumulator = Alignment().update(ATTRIBUTIONS, MASKS)
    with pytest.raises(ScoringError, match=message):
        accumulator.update(attributions, masks, **options)
    assert accumulator.compute() == EXPECTED


@pytest.mark.parametrize("options", [{"sign": "positive"}, {"channels": "max", "sign": "raw"}])
def test_score_rejects_negative_infinity_after_pooling(options):
    with pytest.raises(ScoringError, match="the attribution contains"):
        score(np.stack([replace_one_value(ATTRIBUTIONS, -np.inf), ATTRIBUTIONS], axis=1), MASKS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sign": "absolute"}, "sign must be one of"),
        ({"metrics": ["aurok"]}, "did you mean 'auroc'"),
        ({"normalise": "max"}, "did you mean 'normalize'"),
        ({"channel_axis": 0}, "Axis 0 is the sample"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"threshold": "high"}, "threshold must be a number"),
        ({"labels": {"f1": range(4)}}, "name of a column of results"),
        ({"level": "event"}, "events="),
        ({"metrics": ["span_f1"]}, "needs a sequence"),
    ],
)
def test_score_rejects_invalid_options(options, message):
    with pytest.raises(ScoringError, match=message):
        score(ATTRIBUTIONS, MASKS, **options)


def test_score_imports_no_framework():
    code = "import sys, gtx_eval; gtx_eval.score([1, 0], [1, 0]); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "evaluate", "datasets", "pandas", "scipy", "hub_datasets"} & set(process.stdout.split())


def test_score_rejects_positive_sample_without_event():
    with pytest.raises(ScoringError, match="sample 2: it has a marked mask but no event"):
        score(np.ones((3, 2)), [[0, 0], [1, 0], [1, 0]], level="event", events=[None, "a", None])


def test_score_rejects_validation_without_its_own_valid():
    attributions = [[0.5, 0.1, 9.0]]
    masks = [[1, 0, 0]]
    with pytest.raises(ScoringError, match="their own options"):
        score(attributions, masks, valid=[[1, 1, 0]], validation=(attributions, masks))
