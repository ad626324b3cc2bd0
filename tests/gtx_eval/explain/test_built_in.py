import pickle
from dataclasses import replace

import pytest
import torch
from scipy.ndimage import gaussian_filter1d

from gtx_eval.explain import AttributionBudget, BuiltInMethod, attribute
from gtx_eval.explain.baselines import replace_baselines
from gtx_eval.explain.submodules import find_layer
from gtx_eval.tasks.classifier import wrap_classifier
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import (
    SENSOR_WEIGHTS,
    compute_attributions,
    make_image_problem,
    make_series_problem,
)
from tests.gtx_eval.explain.test_padding import VALID_MASK, make_padded_problem


def test_built_in_method_is_equal_after_pickling_and_reordering():
    method = BuiltInMethod("intg", {"steps": 50, "baseline": "zero"})
    assert {pickle.loads(pickle.dumps(method))} == {BuiltInMethod("intg", [("baseline", "zero"), ("steps", 50)])}
    assert method.resolve_arguments(AttributionBudget(max_steps=7)) == {"steps": 50, "max_steps": 7, "baseline": "zero"}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("grad", {"steps": 5}, "grad takes no arguments, got 'steps'"),
        ("intg", {"step": 5}, "intg takes only steps, max_steps, baseline, got 'step'"),
        ("intg", {"steps": 2.5}, "`steps` of intg must be an integer of at least 2, got 2.5"),
        ("lime", {"baseline": [0]}, r"`baseline` of lime must be a number or one of .* got \[0\]"),
    ],
)
def test_built_in_method_rejects_invalid_arguments(name, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        BuiltInMethod(name, arguments)


@pytest.mark.parametrize(
    ("baseline", "make_expected"),
    [
        ("default", lambda inputs: 0.3),
        ("zero", lambda inputs: 0),
        (-1.5, lambda inputs: -1.5),
        ("mean", lambda inputs: inputs.mean(1, keepdim=True)),
        ("blur", lambda inputs: torch.from_numpy(gaussian_filter1d(inputs.numpy(), 0.25, axis=1))),
    ],
)
def test_attribute_applies_baseline_and_steps_arguments(baseline, make_expected):
    problem = make_series_problem()
    method = BuiltInMethod("intg", {"baseline": baseline, "steps": 3, "max_steps": 3})
    explanation = attribute(method, problem, AttributionBudget())
    expected = SENSOR_WEIGHTS * (problem.inputs - make_expected(problem.inputs))
    torch.testing.assert_close(explanation.attributions, expected)
    assert explanation.diagnostics["model_calls"].tolist() == [6, 6, 6]


def test_replace_baselines_keeps_question_and_ignores_padding_of_text():
    problem = replace(make_padded_problem(), evaluate_ablations=print)
    replaced = replace_baselines(problem, "mean")
    assert replaced.evaluate_ablations is None
    assert torch.equal(replaced.baselines[1, 0], problem.inputs[1, 0])
    torch.testing.assert_close(replaced.baselines[1, 1], problem.inputs[1, VALID_MASK[1]].mean(0))


def test_attribute_applies_layer_argument_to_wrapped_model():
    problem = make_image_problem()
    problem = replace(problem, model=wrap_classifier(problem.model, center_logits=False))
    actual = compute_attributions(BuiltInMethod("grad_cam", {"layer": "0"}), replace(problem, layer=None))
    assert torch.equal(actual, compute_attributions("grad_cam", problem))
    with pytest.raises(InvalidInputError, match=r"`layer` must name a submodule of the model, got 'head'\. .*0, 1"):
        find_layer(problem.model, "head")
