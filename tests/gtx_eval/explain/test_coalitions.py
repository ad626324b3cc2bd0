import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.shapley_accuracy import compute_exact_shapley_values, make_games, measure_errors
from gtx_eval.explain.coalitions import (
    CONVERGENCE_TOLERANCE,
    LimeEstimator,
    estimate_lime_weights,
    estimate_shapley_values,
)


def record_calls(game, calls):
    def evaluate(coalitions):
        calls.append(coalitions)
        return game(coalitions)

    return evaluate


@pytest.mark.parametrize("group_count", range(1, 7))
def test_estimate_shapley_values_matches_permutation_definition_when_enumerable(group_count):
    torch.manual_seed(group_count)
    table = torch.randn(2**group_count, dtype=torch.float64)
    powers = 2 ** np.arange(group_count)
    orders = np.array(list(itertools.permutations(range(group_count))))
    codes = powers[orders].cumsum(1)
    marginals = table.numpy()[codes] - table.numpy()[codes - powers[orders]]
    expected = np.bincount(orders.ravel(), marginals.ravel()) / len(orders)
    estimate = estimate_shapley_values(lambda x: table[(x * torch.tensor(powers)).sum(1)], group_count, 1)
    np.testing.assert_allclose(estimate.weights, expected, atol=1e-10)
    assert estimate.convergence_error == 0
    assert estimate.call_count == 2**group_count


def test_lime_estimator_matches_sklearn_ridge_on_same_samples():
    game = make_games()[5]
    calls = []
    estimator = LimeEstimator(record_calls(game.evaluate, calls), game.group_count)
    estimator.estimate(100)
    estimate = estimator.estimate(300)
    coalitions = torch.cat(calls).double()
    distances = cosine_distances(coalitions, np.ones((1, game.group_count)))[:, 0]
    ridge = Ridge(alpha=len(coalitions) / 5000)
    ridge.fit(coalitions.numpy(), game.evaluate(coalitions).numpy(), sample_weight=np.exp(-8 * distances**2))
    np.testing.assert_allclose(estimate.weights, ridge.coef_, atol=1e-10)
    assert estimate.call_count == len(coalitions) == 300


def test_estimate_lime_weights_matches_large_sample_when_enumerable():
    game = make_games()[1]
    exact = estimate_lime_weights(game.evaluate, 7, 32)
    sampled = LimeEstimator(game.evaluate, 7).estimate(200_000)
    assert (exact.call_count, exact.convergence_error) == (128, 0)
    np.testing.assert_allclose(exact.weights, sampled.weights, atol=0.005)


@pytest.mark.parametrize("game", make_games(), ids=lambda game: game.name)
def test_estimate_shapley_values_is_within_tolerance_when_converged(game):
    torch.manual_seed(0)
    estimate = estimate_shapley_values(game.evaluate, game.group_count, 1024)
    exact = compute_exact_shapley_values(game)
    assert estimate.convergence_error <= CONVERGENCE_TOLERANCE
    assert (estimate.weights - exact).norm() <= CONVERGENCE_TOLERANCE * exact.norm()


def test_shapley_estimator_has_lower_error_than_captum_with_third_of_calls():
    gtx_error, captum_error = measure_errors(make_games()[0], call_count=512, seed_count=3)
    assert gtx_error < captum_error


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 50), st.integers(1, 40), st.sampled_from([estimate_lime_weights, estimate_shapley_values]))
def test_estimators_count_calls_and_respect_call_limit_on_noise(group_count, calls_per_group, estimate_weights):
    torch.manual_seed(0)
    calls = []
    game = record_calls(lambda x: torch.randn(len(x), dtype=torch.float64), calls)
    estimate = estimate_weights(game, group_count, calls_per_group)
    assert estimate.call_count == len(torch.cat(calls)) <= max(128, max(8, calls_per_group) * group_count)
    assert estimate.weights.isfinite().all()


@pytest.mark.parametrize("estimate_weights", [estimate_lime_weights, estimate_shapley_values])
def test_estimators_stop_after_first_fit_on_constant_game(estimate_weights):
    estimate = estimate_weights(lambda x: torch.full((len(x),), 0.7, dtype=torch.float64), 20, 256)
    assert not estimate.weights.any()
    assert estimate.call_count <= 8 * 20
