import pytest
import torch
from torch import nn

from gtx_eval.bench.training.loop import fit
from gtx_eval.tasks import Objective, TrainingConfig


def test_fit_restores_checkpoint_with_lowest_validation_loss():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    objective = Objective(lambda: -model.weight.sum(), lambda: float((model.weight - 0.4).abs()))
    progress_fractions = []
    fit(model, objective, TrainingConfig(10, 1, 0.1, validation_count=5), progress_fractions.append)
    assert model.weight.item() == pytest.approx(0.4, abs=1e-4)
    assert sum(progress_fractions) == pytest.approx(1)


def test_fit_raises_when_validation_loss_is_never_finite():
    model = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="diverged"):
        fit(model, Objective(model.weight.sum, lambda: torch.nan), TrainingConfig(2, 1, 0.1), lambda fraction: None)
