import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from gtx_eval import comprehensiveness, sufficiency
from hub_datasets.errors import InvalidInputError


def classify_sums(texts):
    """Classify texts whose tokens are their own weights in a logistic regression."""
    return [[0, sum(text)] for text in texts]


@given(st.integers(0, 99), st.integers(1, 120))
def test_eraser_metrics_equal_closed_form_for_logistic_regression(seed, token_count):
    weights, attribution = np.random.default_rng(seed).normal(size=(2, token_count))
    lengths = [-(-percentage * token_count // 100) for percentage in (1, 5, 10, 20, 50)]
    # The sign turns each logit into that of the predicted class.
    ranked_weights = np.sign(weights.sum()) * weights[np.argsort(-attribution)]
    total = ranked_weights.sum()
    rationale_totals = ranked_weights.cumsum()[np.array(lengths) - 1]
    arguments = (classify_sums, [weights.tolist()], [attribution])
    assert comprehensiveness(*arguments) == pytest.approx([np.mean(expit(total) - expit(total - rationale_totals))])
    assert sufficiency(*arguments) == pytest.approx([np.mean(expit(total) - expit(rationale_totals))])


def test_eraser_metrics_delete_tokens_in_place_and_keep_negative_infinity():
    received = []

    def classify(texts):
        received.extend(" ".join(text) for text in texts)
        return np.zeros((len(texts), 2))

    arguments = (classify, [["[CLS]", "a", "b", "c", "d"]], [[-np.inf, 3, 0, 4, 1]])
    comprehensiveness(*arguments, percentages=[50])
    sufficiency(*arguments, percentages=[50])
    assert received == ["[CLS] a b c d", "[CLS] b d", "[CLS] a b c d", "[CLS] a c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maps": []}, "one map for each of the 1 texts"),
        ({"maps": [[1, 2, 3]]}, r"`maps\[0\]` must have shape \(2,\)"),
        ({"maps": [[1, np.nan]]}, "NaN"),
        ({"texts": ["ab"]}, "got a string"),
        ({"percentages": [0]}, "`percentages`"),
        ({"classify": lambda texts: np.zeros(len(texts))}, "at least 2 classes"),
    ],
)
def test_comprehensiveness_rejects_invalid_arguments(options, message):
    with pytest.raises(InvalidInputError, match=message):
        comprehensiveness(**{"classify": classify_sums, "texts": [[1.0, 2.0]], "maps": [[0, 1]]} | options)
