import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from gtx_eval.explain import batching
from gtx_eval.explain.batching import call_with_batch_size, measure_activation_bytes
from tests.gtx_eval.explain.problems import make_series_problem

# The input (20 floats) and the hidden layer (1,000 floats), which Tanh and the last layer both save.
ACTIVATION_BYTES = 4 * (20 + 1000)


@pytest.fixture
def problem():
    return make_series_problem(nn.Sequential(nn.Flatten(), nn.Linear(20, 1000), nn.Tanh(), nn.Linear(1000, 2)))


def sample_generators():
    return random.random(), np.random.random(), torch.rand(1).item()


def test_measure_activation_bytes_counts_each_activation_once_without_weights(problem):
    assert measure_activation_bytes(problem) == ACTIVATION_BYTES


@pytest.mark.parametrize(
    ("free_bytes", "expected"), [(None, 2), (0, 1), (4 * 100 * ACTIVATION_BYTES, 64), (2**50, 2**14)]
)
def test_call_with_batch_size_follows_free_memory(problem, free_bytes, expected, monkeypatch):
    monkeypatch.setattr(batching, "get_free_bytes", lambda device: free_bytes)
    assert call_with_batch_size(lambda sized_problem: sized_problem.batch_size, problem) == expected


def test_call_with_batch_size_halves_and_repeats_random_numbers_when_out_of_memory(problem):
    attempts = []

    def explain(sized_problem):
        attempts.append((sized_problem.batch_size, sample_generators()))
        if sized_problem.batch_size > 5:
            raise torch.OutOfMemoryError
        return sized_problem.batch_size

    problem = replace(problem, batch_size=16)
    assert call_with_batch_size(explain, problem) == 4
    assert [batch_size for batch_size, _ in attempts] == [16, 8, 4]
    assert len({numbers for _, numbers in attempts}) == 1
    call_with_batch_size(explain, problem)
    assert len(attempts) == 4
    assert attempts[3][1] != attempts[0][1]


def test_call_with_batch_size_raises_when_one_sample_does_not_fit(problem):
    def explain(sized_problem):
        raise torch.OutOfMemoryError(f"batch of {sized_problem.batch_size}")

    with pytest.raises(torch.OutOfMemoryError, match="batch of 1"):
        call_with_batch_size(explain, problem)
