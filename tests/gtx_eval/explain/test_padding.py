"""A padded batch with forward arguments has the same explanation as its samples, one at a time."""

import random
from dataclasses import replace

import captum.attr
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gtx_eval.explain import METHODS, AttributionBudget, Problem, attribute, compute_output_change
from gtx_eval.explain.padding import compute_batch_sizes
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import compute_attributions, make_image_problem

# No padding, right padding and left padding.
VALID_MASK = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]], dtype=torch.bool)
# The large gain makes the output steep, so that integrated gradients subdivides that sample's path.
GAINS = torch.tensor([1.0, -200.0, 3.0], dtype=torch.float64)
BUDGET = AttributionBudget(steps=6, max_steps=70, perturbations=8)


def compute_logits(embeddings, valid_mask, gains):
    token_sum = (embeddings * valid_mask[..., None]).sum(1)
    return torch.tanh(gains[:, None] * token_sum[:, :2] + token_sum[:, 1:] ** 2 / 10)


def make_padded_problem():
    inputs = torch.randn(3, 6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return Problem(
        modality="text",
        model=compute_logits,
        inputs=inputs,
        target=torch.tensor([0, 1, 1]),
        baselines=torch.full_like(inputs, 0.1),
        feature_mask=torch.tensor([[0, 1, 1, 2, 3, 3], [0, 1, 2, 0, 0, 0], [0, 0, 0, 0, 1, 2]])[..., None],
        window=(1, 3),
        batch_size=2,
        train=tuple,
        forward_args=(VALID_MASK, GAINS),
        valid_mask=VALID_MASK,
    )


def make_cropped_problem():
    """Return `make_padded_problem` with all padding at the end, which lets forward passes crop it."""
    problem = make_padded_problem()
    valid_mask = VALID_MASK.clone()
    for tensor in (problem.inputs, problem.feature_mask, valid_mask):
        tensor[2] = tensor[2].roll(-2, 0)
    return replace(problem, forward_args=(valid_mask, GAINS), valid_mask=valid_mask, padded_axes=((1,), ()))


def make_unpadded_problem(index):
    problem = make_padded_problem()
    is_valid = VALID_MASK[index]
    return replace(
        problem,
        model=lambda inputs: compute_logits(inputs, torch.ones(inputs.shape[:2]), GAINS[index].expand(len(inputs))),
        inputs=problem.inputs[index, is_valid][None],
        target=problem.target[[index]],
        baselines=problem.baselines[index, is_valid][None],
        feature_mask=problem.feature_mask[index, is_valid][None],
        forward_args=(),
        valid_mask=None,
    )


def seed_generators():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def compute_token_gradients(model, inputs, target, baselines, feature_mask):
    assert len(inputs) == 1
    assert inputs.shape == baselines.shape
    assert feature_mask.shape == (*inputs.shape[:2], 1)
    return torch.autograd.grad(model(inputs)[0, target], inputs)[0].sum(2)


def compute_batch_gradients(model, inputs, target, forward_args, valid_mask):
    assert valid_mask.shape == inputs.shape[:2]
    assert len(inputs) <= 2
    return torch.autograd.grad(model(inputs, *forward_args).gather(1, target[:, None]).sum(), inputs)[0]


@pytest.mark.parametrize(
    "method",
    [
        *(
            name
            for name, method in METHODS.items()
            if method.required_modality_or_task in (None, "text") and "graph" not in method.unsupported_modalities
        ),
        captum.attr.Occlusion,
        compute_token_gradients,
        compute_batch_gradients,
    ],
)
@pytest.mark.parametrize("make_problem", [make_padded_problem, make_cropped_problem])
def test_attribute_matches_unpadded_samples_for_padded_batch(method, make_problem):
    problem = make_problem()
    valid_mask = problem.valid_mask
    seed_generators()
    actual = attribute(method, problem, BUDGET)
    seed_generators()
    expected = [attribute(method, make_unpadded_problem(index), BUDGET) for index in range(len(VALID_MASK))]
    torch.testing.assert_close(actual.attributions[valid_mask], torch.cat([item.attributions[0] for item in expected]))
    assert actual.attributions[valid_mask].any()
    assert not actual.attributions[~valid_mask].any()
    assert actual.diagnostics.keys() == expected[0].diagnostics.keys()
    for name, values in actual.diagnostics.items():
        torch.testing.assert_close(values, torch.cat([item.diagnostics[name] for item in expected]))


def test_compute_output_change_matches_unpadded_samples_for_padded_batch():
    expected = torch.cat([compute_output_change(make_unpadded_problem(index)) for index in range(len(VALID_MASK))])
    torch.testing.assert_close(compute_output_change(make_padded_problem()), expected)


def test_grad_cam_passes_each_sample_its_forward_arguments():
    problem = make_image_problem()
    gains = torch.tensor([1.0, 2.0, 3.0])

    class ScaledClassifier(nn.Module):
        def forward(self, images, gains):
            return gains[:, None] * problem.model(images)

    actual = compute_attributions("grad_cam", replace(problem, model=ScaledClassifier(), forward_args=(gains,)))
    assert actual.any()
    torch.testing.assert_close(actual, gains[:, None, None, None] * compute_attributions("grad_cam", problem))


def test_predicted_span_matches_unpadded_samples_for_padded_batch():
    spans = torch.tensor([1, 0, 4]), torch.tensor([3, 0, 5])
    padded = compute_attributions("predicted_span", replace(make_padded_problem(), forward_args=(VALID_MASK, *spans)))
    assert padded.tolist() == [[0, 1, 1, 1, 0, 0], [1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]]
    model = nn.Identity()
    model.first = 1
    model.last = 3
    unpadded_problem = replace(make_unpadded_problem(0), model=model)
    assert torch.equal(compute_attributions("predicted_span", unpadded_problem), padded[:1])


def test_attribute_rejects_result_with_wrong_token_count_for_padded_batch():
    with pytest.raises(InvalidInputError, match=r"must start with \(1, 3\), got \(1, 6\)"):
        compute_attributions(lambda model, inputs, target: torch.ones(1, 6), make_padded_problem())


def test_integrated_gradients_refines_path_for_padded_batch():
    unrefined = attribute("intg", make_padded_problem(), replace(BUDGET, max_steps=BUDGET.steps))
    refined = attribute("intg", make_padded_problem(), BUDGET)
    assert refined.diagnostics["completeness_error"][1] < unrefined.diagnostics["completeness_error"][1]


def make_problem_with_lengths(lengths, batch_size):
    valid_mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    inputs = torch.randn(*valid_mask.shape, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return replace(
        make_cropped_problem(),
        inputs=inputs,
        target=torch.zeros(len(lengths), dtype=torch.long),
        baselines=torch.zeros_like(inputs),
        feature_mask=torch.arange(max(lengths))[None, :, None],
        batch_size=batch_size,
        forward_args=(valid_mask, torch.full((len(lengths),), 0.1)),
        valid_mask=valid_mask,
    )


@given(lengths=st.lists(st.integers(1, 40), min_size=2, max_size=20), batch_size=st.integers(1, 30))
def test_compute_batch_sizes_limits_size_and_padding(lengths, batch_size):
    sample_indices = torch.arange(len(lengths)).repeat_interleave(3)
    batch_sizes = compute_batch_sizes(make_problem_with_lengths(lengths, batch_size), sample_indices)
    for batch_lengths in torch.tensor(lengths)[sample_indices].split(batch_sizes):
        assert 1 <= len(batch_lengths) <= batch_size
        assert (batch_lengths.max() - batch_lengths).sum() <= 0.101 * batch_size * np.mean(lengths)


@pytest.mark.parametrize("method", ["grad", "intg", "smoothgrad", "occlusion"])
def test_attribute_separates_short_from_long_samples_in_one_batch(method):
    problem = replace(make_problem_with_lengths([2, 30, 2, 30], batch_size=24), seeds=torch.arange(4))
    pass_lengths = []

    def record_lengths(embeddings, valid_mask, gains):
        pass_lengths.append(set(valid_mask.sum(1).tolist()))
        return compute_logits(embeddings, valid_mask, gains)

    actual = attribute(method, replace(problem, model=record_lengths), BUDGET)
    expected = attribute(method, replace(problem, padded_axes=None), BUDGET)
    assert all(len(lengths) == 1 for lengths in pass_lengths)
    torch.testing.assert_close(actual.attributions, expected.attributions)
    torch.testing.assert_close(actual.diagnostics, expected.diagnostics)
