"""The public signatures, and the limits on option values."""

import inspect
import math
import warnings
from dataclasses import MISSING, fields

import pytest

from gtx_eval import METRICS, Alignment, compare, score
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.metrics import Kind, Metric, Requirement
from gtx_eval.scoring.options import BatchArguments, Options, ScoreOptions
from tests.gtx_eval.scoring.oracles import make_random_attributions

ATTRIBUTIONS, MASKS = make_random_attributions((4, 6, 5))
OPTION_NAMES = set(ScoreOptions.__annotations__)
BATCH_ARGUMENT_NAMES = set(BatchArguments.__annotations__)


@pytest.mark.parametrize(
    ("function", "expected_names"),
    [
        (score, OPTION_NAMES | BATCH_ARGUMENT_NAMES | {"warn"}),
        (compare, OPTION_NAMES | BATCH_ARGUMENT_NAMES | {"warn"}),
        (Alignment, OPTION_NAMES | {"covers"}),
        (Alignment.update, BATCH_ARGUMENT_NAMES),
        (Alignment.compute, OPTION_NAMES | {"warn"}),
    ],
)
def test_signature_names_every_keyword(function, expected_names):
    parameters = inspect.signature(function).parameters.values()
    assert {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY} == expected_names


@pytest.mark.parametrize("function", [score, Alignment])
def test_signature_defaults_equal_option_defaults(function):
    parameters = inspect.signature(function).parameters
    expected = {field.name: field.default for field in fields(Options) if field.default is not MISSING}
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize("covers", [math.inf, math.nan, (0, 0, math.inf, 5), [(0, 0, 5, math.nan)] * 4, ("a", 0, 1, 1)])
def test_score_rejects_non_finite_covers(covers):
    with pytest.raises(ScoringError, match="covers"):
        score(ATTRIBUTIONS, MASKS, covers=covers)


def test_score_rejects_resamples_above_limit():
    with pytest.raises(ScoringError, match="at most 1,000,000, got 10,000,000,000"):
        score(ATTRIBUTIONS, MASKS, intervals=True, resamples=10**10)
    with pytest.raises(ScoringError, match="at most 131,072 for 2,000 groups"):
        score(*make_random_attributions((2000, 2)), groups=range(2000), intervals=True, resamples=10**6)


def test_score_stores_notes_without_warning_when_warn_is_false():
    with warnings.catch_warnings(action="error"):
        assert score(ATTRIBUTIONS, MASKS, intervals=True, warn=False).notes


def test_score_computes_regions_for_metric_that_requires_them(monkeypatch):
    metric = Metric("AUPRO", Kind.POOLED, METRICS["aupro"].formula, default=False, requires=Requirement.REGIONS)
    monkeypatch.setitem(METRICS, "renamed", metric)
    expected = score(ATTRIBUTIONS, MASKS, metrics="aupro")["aupro"]
    assert score(ATTRIBUTIONS, MASKS, metrics="renamed")["renamed"] == expected
