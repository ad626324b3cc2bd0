import torch
from torch import nn

from gtx_eval.explain import METHODS, AttributionBudget, use_eval_mode
from tests.gtx_eval.explain.problems import compute_attributions, make_series_problem


class RecurrentClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, 2, dropout=0.5, batch_first=True)
        self.frozen_norm = nn.BatchNorm1d(2).eval()

    def forward(self, inputs):
        return self.frozen_norm(self.lstm(inputs)[0][:, -1])


def test_use_eval_mode_disables_dropout_and_restores_submodule_modes():
    problem = make_series_problem(RecurrentClassifier())
    assert torch.equal(compute_attributions("grad", problem), compute_attributions("grad", problem))
    assert problem.model.training
    assert problem.model.lstm.training
    assert not problem.model.frozen_norm.training
    assert problem.model.lstm.dropout == 0.5


def test_use_eval_mode_matches_eval_for_recurrent_model():
    problem = make_series_problem(RecurrentClassifier().eval())
    expected = METHODS["grad"].explain(problem, AttributionBudget())
    torch.testing.assert_close(compute_attributions("grad", problem), expected)


def test_use_eval_mode_disables_cudnn_only_for_recurrent_operators_in_plain_function(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    cudnn_states = {}

    class RecordingMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            cudnn_states[func] = torch.backends.cudnn.enabled
            return func(*args, **(kwargs or {}))

    model = nn.Sequential(nn.Conv1d(5, 5, 1), RecurrentClassifier()).eval()
    with RecordingMode(), use_eval_mode(model.forward):
        model(torch.randn(3, 5, 4))
    assert cudnn_states[torch.conv1d]
    assert not cudnn_states[torch.lstm]
    assert torch.backends.cudnn.enabled
