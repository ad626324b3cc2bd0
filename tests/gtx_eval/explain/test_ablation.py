from dataclasses import replace

import pytest
import torch

from gtx_eval.explain import evaluate_coalitions
from gtx_eval.explain.ablation import find_active_groups
from gtx_eval.explain.call_counting import count_model_calls
from tests.gtx_eval.explain.problems import make_series_problem
from tests.gtx_eval.explain.test_padding import make_cropped_problem, make_padded_problem


@pytest.mark.parametrize("make_problem", [make_series_problem, make_padded_problem, make_cropped_problem])
def test_evaluate_coalitions_matches_loop_over_samples(make_problem):
    problem = make_problem()
    coalitions = torch.rand(7, 4, generator=torch.Generator().manual_seed(0)) < 0.5
    sample_indices = torch.tensor([0, 2, 1, 1, 2, 0, 1])
    expected = []
    for coalition, index in zip(coalitions, sample_indices.tolist(), strict=True):
        sample = problem.select_samples([index])
        point = torch.where(coalition[sample.feature_mask], sample.inputs, sample.baselines)
        expected.append(sample.model(point, *sample.forward_args)[0, sample.target[0]])
    torch.testing.assert_close(evaluate_coalitions(problem, coalitions, sample_indices), torch.stack(expected))


def test_evaluate_coalitions_uses_and_counts_fast_path():
    problem = replace(make_series_problem(sample_count=1), evaluate_ablations=lambda keep: keep.sum(1) + len(keep) / 10)
    with count_model_calls(problem) as (counted_problem, counter):
        outputs = evaluate_coalitions(counted_problem, torch.ones(3, 4, dtype=torch.bool).tril())
    torch.testing.assert_close(outputs, torch.tensor([1.2, 2.2, 3.1]))
    assert counter.count == 3


def test_find_active_groups_omits_padding_and_groups_at_baseline():
    problem = make_padded_problem()
    problem.inputs[0, 3] = problem.baselines[0, 3]
    problem.inputs[1, 0] = problem.baselines[1, 0]
    assert find_active_groups(problem).int().tolist() == [[1, 1, 0, 1], [0, 1, 1, 0], [1, 1, 1, 0]]
