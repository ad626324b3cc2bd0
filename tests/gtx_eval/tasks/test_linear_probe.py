import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from gtx_eval.tasks.linear_probe import DEFAULT_L2_PENALTY, fit_linear_head
from hub_datasets.errors import InvalidInputError


def make_features(n_classes, seed=0, sample_count=90, width=12, separation=1.0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(sample_count) % (n_classes + 1) % n_classes
    features = torch.randn(sample_count, width, generator=generator) + separation * torch.eye(width)[labels]
    return features * torch.linspace(0.5, 4, width) + 3, labels


@pytest.mark.parametrize("n_classes", [2, 4])
def test_fit_linear_head_matches_scikit_learn_lbfgs(n_classes):
    features, labels = make_features(n_classes)
    values = features.double().numpy()
    standardized = (values - values.mean(0)) / np.sqrt(values.var(0) + 0.01 * values.var(0).mean())
    oracle = LogisticRegression(alpha=DEFAULT_L2_PENALTY * len(values), class_weight="balanced", tol=1e-10)
    expected = oracle.fit(standardized, labels).predict_proba(standardized)
    actual = fit_linear_head(features, labels, n_classes)(features).softmax(1).detach()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), n_classes=st.integers(2, 4), width=st.sampled_from([8, 200]))
def test_fit_linear_head_ignores_seed_and_row_order(seed, n_classes, width):
    features, labels = make_features(n_classes, seed, width=width)
    validation = make_features(n_classes, seed + 1, width=width)
    expected = fit_linear_head(features, labels, n_classes, validation)
    torch.manual_seed(seed)
    order = torch.randperm(len(labels))
    generator_state = torch.get_rng_state()
    actual = fit_linear_head(features[order], labels[order], n_classes, validation)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-6, rtol=1e-5)
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_fit_linear_head_selects_stronger_penalty_when_validation_disagrees():
    features, labels = make_features(2, separation=6)
    agreeing = fit_linear_head(features, labels, 2, (features, labels))
    disagreeing = fit_linear_head(features, labels, 2, (features, 1 - labels))
    assert agreeing.weight.norm() > 20 * disagreeing.weight.norm()


def test_fit_linear_head_never_predicts_class_without_samples():
    features, labels = make_features(2)
    head = fit_linear_head(features, 2 * labels, 4)
    probes = 100 * torch.randn(200, 12, generator=torch.Generator().manual_seed(0))
    assert head(probes).argmax(1).unique().tolist() == [0, 2]


def test_fit_linear_head_predicts_uniformly_with_constant_features():
    head = fit_linear_head(torch.ones(6, 3), torch.tensor([0, 0, 0, 0, 1, 1]), 2)
    torch.testing.assert_close(head(torch.ones(1, 3)), torch.zeros(1, 2))


@pytest.mark.parametrize(
    ("value", "labels", "message"), [(1.0, [0, 0], "two classes"), (float("nan"), [0, 1], "must be finite")]
)
def test_fit_linear_head_rejects_invalid_data(value, labels, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_linear_head(torch.full((2, 3), value), torch.tensor(labels), 2)
