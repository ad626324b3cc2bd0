from dataclasses import replace

import pytest
import torch
from captum.attr import DeepLift
from torch import nn

from gtx_eval.explain import compute_output_change
from gtx_eval.models.gnn import MessagePassing
from gtx_eval.models.series import LSTMClassifier
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.explain.problems import (
    TRANSFORMER_KINDS,
    compute_attributions,
    make_image_problem,
    make_series_problem,
    make_transformer_problem,
)


def assert_complete(problem):
    totals = compute_attributions("deeplift", problem).flatten(1).sum(1)
    torch.testing.assert_close(totals, compute_output_change(problem), atol=1e-5, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
def test_deeplift_matches_captum_with_functional_in_place_activations():
    problem = make_image_problem()
    model = nn.Sequential(
        problem.model[0], nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 2)
    )
    baselines = torch.randn_like(problem.inputs)
    expected = DeepLift(model).attribute(problem.inputs.clone().requires_grad_(), baselines, problem.target)

    def compute_logits(images):
        activations = model[0](images)
        nn.functional.relu(activations, inplace=True)
        return model[6](model[4](nn.functional.avg_pool2d(activations, 2).flatten(1)).tanh_())

    for variant in (model, compute_logits):
        actual = compute_attributions("deeplift", replace(problem, model=variant, baselines=baselines))
        torch.testing.assert_close(actual, expected)


def test_deeplift_gives_shapley_values_to_factors_of_product():
    problem = make_series_problem(lambda inputs: inputs[:, :2, 0] * inputs[:, :2, 1])
    first, second = problem.inputs[:, 1, :2].T
    expected = torch.stack([(first - 0.3) * (second + 0.3), (second - 0.3) * (first + 0.3)], dim=1) / 2
    torch.testing.assert_close(compute_attributions("deeplift", problem)[:, 1, :2], expected)


def test_deeplift_assigns_change_of_maximum_to_largest_element():
    problem = make_series_problem(lambda inputs: nn.functional.max_pool1d(inputs[:, :2], 4)[..., 0], sample_count=2)
    problem.inputs[:, 1] = torch.tensor([[1.0, 5.0, 0.0, 0.0], [1.0, 0.5, 0.0, 0.0]])
    problem.baselines[:, 1] = torch.tensor([0.0, 0.0, 3.0, 0.0])
    assert compute_attributions("deeplift", problem)[:, 1].tolist() == [[0, 2, 0, 0], [0, 0, -2, 0]]


@pytest.mark.parametrize("kind", TRANSFORMER_KINDS)
def test_deeplift_is_complete_for_transformer(kind):
    assert_complete(make_transformer_problem(kind))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_deeplift_is_complete_for_recurrent_and_graph_networks():
    problem = make_series_problem()
    assert_complete(replace(problem, model=LSTMClassifier(torch.randn(50, 4), width=8)))
    lstm = nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True, proj_size=3)
    assert_complete(replace(problem, model=lambda inputs: lstm(inputs)[0][:, 2] / (2 + inputs[:, 0, :1].sigmoid())))
    forward_args = torch.rand(3, 1, 5, 5), torch.ones(3, 5)
    assert_complete(replace(problem, model=MessagePassing(4, 1), forward_args=forward_args))


def test_deeplift_is_complete_for_top_k_and_norm():
    def compute_scores(inputs):
        readings = inputs.flatten(1)
        return torch.stack([readings.topk(5).values.mean(1), torch.linalg.vector_norm(readings, dim=1)], dim=1)

    assert_complete(replace(make_series_problem(compute_scores), target=torch.tensor([0, 1, 0])))


def test_deeplift_rejects_model_with_operation_that_has_no_rule():
    with pytest.raises(InvalidInputError, match="deeplift has no rule for an operation of this model"):
        compute_attributions("deeplift", make_series_problem(lambda inputs: inputs.sin().sum(1)))
