from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchmetrics.functional.text import squad

from gtx_eval.tasks.answers import compute_token_f1, normalize_answer, score_answers

ANSWERS = st.lists(st.sampled_from(["The", "a", "Denver", "denver,", "team", "-", "U.S.", "é"]), max_size=5).map(
    " ".join
)


@settings(derandomize=True, deadline=None)
@given(ANSWERS, ANSWERS)
def test_compute_token_f1_matches_torchmetrics(answer, reference):
    expected = squad({"id": "0", "prediction_text": answer}, {"id": "0", "answers": {"text": [reference]}})
    assert (normalize_answer(answer) == normalize_answer(reference)) == bool(expected["exact_match"])
    assert compute_token_f1(answer, reference) == pytest.approx(float(expected["f1"]) / 100)


def test_score_answers_takes_best_reference_and_scores_abstentions():
    text = {"context": "the Denver Broncos won"}
    answerable = {
        "x": text,
        "y": 1,
        "explanation": [{"start": 0, "end": 18}],
        "alternatives": [[{"start": 11, "end": 18}]],
    }
    rows = [answerable] * 3 + [{"x": text, "y": 0}] * 2
    samples = SimpleNamespace(dataset=rows, get_labels=lambda indices: np.array([row["y"] for row in rows]))

    exact_match, token_f1 = score_answers(samples, np.arange(5), ["Broncos.", "Denver Broncos won", None, None, "won"])

    assert exact_match.values == [True, False, False, True, False]
    assert token_f1.values.tolist() == pytest.approx([1, 0.8, 0, 1, 0])
    assert exact_match.chance == 0.4
