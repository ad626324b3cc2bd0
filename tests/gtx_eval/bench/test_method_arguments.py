"""The syntax `name(key=value)`, and what a run records of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval.bench.method_arguments import format_method_call, parse_method_call
from hub_datasets.errors import InvalidInputError
from tests.small_runs import get_metric_value, run_small_benchmark

LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda items: st.lists(items, max_size=2) | st.tuples(items),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(["steps", "layer", "scale"]), LITERALS))
def test_parse_method_call_inverts_format_method_call(arguments):
    assert parse_method_call(format_method_call("package.module:name", arguments)) == ("package.module:name", arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("intg(50)", r"expected NAME\(key=value"),
        ("intg(steps=5", r"expected NAME\(key=value"),
        ("intg(steps=5)(steps=6)", r"expected NAME\(key=value"),
        ("intg(steps=5, steps=6)", "each key once"),
        ("intg(**{'steps': 5})", "each key once"),
        ("intg(baseline=zero)", "baseline must be a literal .* with its quotes, got zero"),
        ("intg(steps=len('ab'))", "steps must be a literal"),
    ],
)
def test_parse_method_call_rejects_anything_but_literal_keywords(text, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_method_call(text)


def scale_inputs(model, inputs, target, factor=1):
    return inputs * factor


@pytest.mark.usefixtures("no_report")
def test_run_applies_and_records_method_arguments(demo_data, tmp_path):
    methods = [
        "intg( steps = 3, max_steps=3)",
        "intg(max_steps=3, steps=3)",
        "intg",
        f"{__name__}:scale_inputs(factor=0)",
    ]
    run = run_small_benchmark(demo_data, tmp_path, models="lr", methods=methods)
    identities = {name: method.identity for name, method in run.record.models["lr"].methods.items()}
    assert list(identities)[:3] == ["intg(max_steps=3, steps=3)", *methods[2:]]
    assert identities["intg(max_steps=3, steps=3)"].arguments == {"steps": 3, "max_steps": 3}
    assert get_metric_value(run, "intg(max_steps=3, steps=3)", "model_calls") < get_metric_value(
        run, "intg", "model_calls"
    )
    assert identities[methods[-1]].arguments == {"factor": 0}
    assert not any(array.any() for array in run.maps(methods[-1]))
