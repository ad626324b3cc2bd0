"""Copies of the script of release 0.1.0 are stored beside users' datasets and in Spaces, and must keep working."""

from pathlib import Path

import evaluate
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from gtx_eval.scoring.errors import ScoringError

RELEASED_SCRIPT = Path(__file__).parents[1] / "fixtures/gtx_alignment_0_1_0/gtx_alignment.py"
ATTRIBUTIONS = np.random.default_rng(0).random((6, 9))
MASKS = np.random.default_rng(1).random((6, 9)) < 0.4
EXPECTED_AUROC = roc_auc_score(MASKS.ravel(), ATTRIBUTIONS.ravel())


def test_released_script_computes_in_one_call():
    scores = evaluate.load(str(RELEASED_SCRIPT)).compute(predictions=ATTRIBUTIONS, references=MASKS)
    assert scores["auroc"] == pytest.approx(EXPECTED_AUROC)


def test_released_script_accumulates_batches_and_samples():
    metric = evaluate.load(str(RELEASED_SCRIPT))
    metric.add_batch(predictions=ATTRIBUTIONS[:4], references=MASKS[:4], sign="raw", groups=list("aabb"))
    metric.add(prediction=ATTRIBUTIONS[4], reference=MASKS[4], groups="c")
    scores = metric.compute(predictions=ATTRIBUTIONS[5:], references=MASKS[5:], groups=["c"], intervals=True)
    assert scores["auroc"] == pytest.approx(EXPECTED_AUROC)
    assert scores["n_groups"] == 3


def test_released_script_rejects_changed_options_between_batches():
    metric = evaluate.load(str(RELEASED_SCRIPT))
    metric.add_batch(predictions=ATTRIBUTIONS, references=MASKS, sign="raw")
    with pytest.raises(ScoringError, match="sign"):
        metric.add_batch(predictions=ATTRIBUTIONS, references=MASKS, sign="abs")
