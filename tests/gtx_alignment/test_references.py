"""Groups, ids and other arguments in `references`, through `score` and the current and released metric scripts."""

import datasets
import evaluate
import numpy as np
import pytest

import gtx_eval
from gtx_eval import score
from gtx_eval.scoring.errors import ScoringError
from tests.gtx_alignment.test_released_script import RELEASED_SCRIPT

pytestmark = pytest.mark.filterwarnings("ignore::gtx_eval.ScoreWarning")

GROUPS = np.repeat(np.arange(10), 12)
MASKS = np.eye(10, dtype=bool)[GROUPS]
ATTRIBUTIONS = np.random.default_rng(0).random(MASKS.shape) + MASKS * (GROUPS % 2)[:, None]
DATASET = datasets.Dataset.from_dict(
    {
        "explanation": MASKS.tolist(),
        "id": [f"row{index}" for index in range(len(MASKS))],
        "group": GROUPS.astype(str).tolist(),
        "index": range(len(MASKS)),
    }
)
INTERVAL_OPTIONS = {"intervals": True, "resamples": 50, "metrics": ["f1", "sample_auroc"]}


@pytest.fixture(params=[gtx_eval.METRIC_DIR / "gtx_alignment.py", RELEASED_SCRIPT], ids=["current", "released"])
def metric(request):
    return evaluate.load(str(request.param), **INTERVAL_OPTIONS)


@pytest.mark.parametrize("dataset_format", [None, "numpy", "torch"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda dataset: dataset.select(range(30, 100)),
        lambda dataset: dataset.shuffle(0).filter(lambda row: row["index"] % 3 > 0),
    ],
)
def test_score_takes_groups_from_column(transform, dataset_format):
    dataset = transform(DATASET)
    indices = list(dataset["index"])
    result = score(ATTRIBUTIONS[indices], dataset.with_format(dataset_format)["explanation"], **INTERVAL_OPTIONS)
    assert result == score(
        ATTRIBUTIONS[indices], MASKS[indices], groups=GROUPS[indices].astype(str), **INTERVAL_OPTIONS
    )
    assert result.pairing == score(ATTRIBUTIONS[indices], dataset, **INTERVAL_OPTIONS).pairing


@pytest.mark.parametrize("dataset_format", [None, "numpy", "torch"])
def test_score_skips_unannotated_rows_of_column(dataset_format):
    dataset = DATASET.add_column("annotated", (GROUPS > 0).tolist()).with_format(dataset_format)
    assert score(ATTRIBUTIONS, dataset["explanation"])["n_unannotated"] == 12


def test_metric_takes_groups_from_column(metric):
    result = metric.compute(predictions=ATTRIBUTIONS, references=DATASET["explanation"])
    assert result == score(ATTRIBUTIONS, DATASET, **INTERVAL_OPTIONS)
    assert result["n_groups"] == 10


def test_score_rejects_intervals_of_correlated_samples_without_groups():
    masks = DATASET["explanation"][:100]
    with pytest.raises(ScoringError, match=r"intervals need groups.*dataset\[start:stop\]"):
        score(ATTRIBUTIONS[:100], masks, **INTERVAL_OPTIONS)
    assert score(ATTRIBUTIONS[:100], masks, groups=range(100), **INTERVAL_OPTIONS)["n_groups"] == 100
    assert score(ATTRIBUTIONS, MASKS, ids=GROUPS, **INTERVAL_OPTIONS)["n_groups"] == 10


def test_score_accepts_independent_samples_with_two_adjacent_outliers():
    masks = np.tile([True, False, False], (200, 1))
    masks[50:52, 1] = True
    assert score(np.ones(masks.shape), masks, **INTERVAL_OPTIONS)["n_groups"] == 200


def test_score_reads_empty_stored_event_as_none():
    result = score(ATTRIBUTIONS[:2], {"explanation": MASKS[:2], "event": ["", "3"]})
    assert result.samples["event"].isna().tolist() == [True, False]


def test_score_notes_assumed_independence_without_groups():
    indices = np.random.default_rng(0).permutation(len(ATTRIBUTIONS))
    with pytest.warns(gtx_eval.ScoreWarning, match="assume that all samples are independent"):
        score(ATTRIBUTIONS[indices], MASKS[indices], **INTERVAL_OPTIONS)


@pytest.mark.parametrize("key", ["masks", "explanation"])
def test_combine_passes_arguments_in_references(metric, key):
    valid = MASKS | (ATTRIBUTIONS < 0.8)
    references = {key: MASKS, "valid": valid, "groups": GROUPS}
    rows = [{name: values[index] for name, values in references.items()} for index in range(10)]
    expected = score(ATTRIBUTIONS, MASKS, valid=valid, groups=GROUPS, **INTERVAL_OPTIONS)
    combined = evaluate.combine([metric])
    combined.add(prediction=ATTRIBUTIONS[0], reference=rows[0])
    combined.add_batch(predictions=ATTRIBUTIONS[1:10], references=rows[1:])
    combined.add_batch(
        predictions=ATTRIBUTIONS[10:], references={name: values[10:] for name, values in references.items()}
    )
    assert combined.compute() == pytest.approx(expected)
    assert combined.compute(predictions=ATTRIBUTIONS, references=references) == expected


def test_combine_passes_prompts_in_references(metric):
    row = {"x": {"context": "red fox"}, "explanation": [{"start": 4, "end": 7}]}
    combined = evaluate.combine([metric])
    references = {"masks": row, "prompts": "Q: red fox", "offsets": [(0, 2), (2, 6), (6, 10)]}
    combined.add(prediction=[9, 0, 1], reference=references)
    assert combined.compute()["f1"] == 1


def test_score_fits_threshold_with_valid_in_validation_references():
    references = {"masks": [[1, 0, 0]], "valid": [[1, 1, 0]]}
    attributions = [[0.5, 0.1, 9.0]]
    assert score(attributions, references, validation=(attributions, references))["held_out_f1"] == 1


@pytest.mark.parametrize(
    ("references", "message"),
    [({"masks": MASKS, "sign": "raw"}, "unknown key 'sign'"), ({"masks": MASKS, "groups": GROUPS}, "pass it once")],
)
def test_score_rejects_invalid_references(references, message):
    with pytest.raises(ScoringError, match=message):
        score(ATTRIBUTIONS, references, groups=GROUPS)
