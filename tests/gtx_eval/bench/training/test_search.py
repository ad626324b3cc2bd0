import numpy as np
import pandas as pd
from scipy import stats

from gtx_eval.bench.settings import make_shift_settings
from gtx_eval.bench.training.search import choose_hyperparameters
from gtx_eval.tasks import get_modality_adapter


def test_choose_hyperparameters_gives_paper_defaults_first_and_then_follows_distributions():
    support = get_modality_adapter("image").shift
    settings = make_shift_settings(support, "paper", {"seed": 0, "hyperparameters": {}})
    trials = pd.DataFrame([choose_hyperparameters(support, settings, "irm", 0, index) for index in range(400)])
    assert (settings.model, settings.image_size, settings.train_steps) == ("resnet50", 224, 5000)
    assert trials.iloc[0].tolist() == [5e-5, 32, 0, 100, 500]
    for name, low, high in (("learning_rate", -5, -3.5), ("irm_lambda", -1, 5)):
        assert stats.kstest(np.log10(trials[name][1:]), "uniform", (low, high - low)).pvalue > 0.01
    assert (trials["batch_size"].min(), trials["batch_size"].max()) == (8, 63)
    assert set(trials["dropout"]) == {0, 0.1, 0.5}


def test_choose_hyperparameters_scales_irm_warmup_and_keeps_fixed_values():
    support = get_modality_adapter("grid").shift
    options = {"seed": 0, "train_steps": 50, "hyperparameters": {"irm_lambda": 7}}
    settings = make_shift_settings(support, "quick", options)
    assert choose_hyperparameters(support, settings, "irm", 0, 0)["irm_warmup"] == 5
    assert choose_hyperparameters(support, settings, "irm", 0, 3)["irm_lambda"] == 7
