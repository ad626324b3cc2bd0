import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from gtx_eval.models.forecaster import Forecaster, ForecasterConfig


def test_fit_matches_ridge_regression_of_each_sensor():
    rng = np.random.default_rng(0)
    windows = rng.normal(size=(200, 12, 3)).cumsum(1) @ rng.normal(size=(3, 3))
    model = Forecaster(3, ForecasterConfig(lag=2, ridge=0.05))
    model.fit(torch.tensor(windows).float())

    std = np.sqrt(np.mean(windows**2, axis=(0, 1)))
    lagged = np.concatenate([np.zeros((200, 2, 3)), windows[:, :-2]], axis=1)
    rows = np.concatenate([windows / std, lagged / std], axis=2).reshape(-1, 6)
    errors = []
    for sensor in range(3):
        predictors = np.delete(rows, sensor, axis=1)
        regression = Ridge(0.05 * len(rows), fit_intercept=False).fit(predictors, rows[:, sensor])
        error = rows[:, sensor] - regression.predict(predictors)
        errors.append(error**2 / np.mean(error**2))
    rms = np.sqrt(np.mean(errors, axis=0).reshape(200, 12).mean(1))
    median, high = np.quantile(rms, [0.5, 0.9])
    scores = model(torch.tensor(windows).float()).detach()
    np.testing.assert_allclose(scores, (rms - median) / (high - median), atol=1e-3)


@pytest.mark.parametrize("window", [1, 20])
def test_forecaster_is_finite_for_constant_readings(window):
    model = Forecaster(2, ForecasterConfig())
    model.fit(torch.zeros(5, window, 2))
    inputs = torch.zeros(2, window, 2)
    inputs[1, -1, 0] = 0.1
    scores = model(inputs.requires_grad_())
    (gradients,) = torch.autograd.grad(scores.sum(), inputs)
    assert scores[0] == 0 < scores[1] < torch.inf
    assert gradients.nonzero().tolist() == [[1, window - 1, 0]]
