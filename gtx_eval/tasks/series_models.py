"""The models, model-free methods and presets for series."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from gtx_eval.models.forecaster import ForecasterConfig
from gtx_eval.models.series import LogisticRegression, LSTMClassifier
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.classifier import make_balanced_objective
from gtx_eval.tasks.domain_models import copy_user_detector
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.series import MAX_STATISTICS_ROWS, SeriesSplit, predict_windows
from gtx_eval.tasks.series_baselines import compute_deviation, compute_recent_deviation
from gtx_eval.tasks.series_forecaster import make_forecaster_spec
from gtx_eval.tasks.support import (
    BenchmarkSupport,
    ModalityAdapter,
    ModelChoice,
    ModelOptions,
    ModelSpec,
    ShiftSupport,
    TrainingConfig,
)
from gtx_eval.tasks.user_models import (
    BuilderArguments,
    build_trainable_model,
    ensure_class_logits,
    make_trained_spec,
    make_unknown_model_error,
    make_user_spec,
)
from hub_datasets import Manifest


def _read_normal_rows(split: SeriesSplit) -> Tensor:
    """Return the (rows, sensors) inputs of evenly spaced normal training windows."""
    train = split.train
    max_window_count = MAX_STATISTICS_ROWS // train.samples.input_config.window
    return train.inputs(select_evenly_spaced(train.samples.get_normal_indices(), max_window_count)).flatten(0, 1)


def _get_builder_arguments(split: SeriesSplit) -> BuilderArguments:
    return {"input_shape": split.samples.get_map_shape(0), "n_classes": 2}


_LSTM = ModelSpec[SeriesSplit](
    build=lambda split: LSTMClassifier(_read_normal_rows(split)),
    training_configs={
        "quick": TrainingConfig(steps=250, batch_size=32, learning_rate=1e-3, validation_count=5),
        "paper": TrainingConfig(steps=3000, batch_size=64, learning_rate=1e-3, validation_count=30),
    },
    make_objective=make_balanced_objective,
    predict=predict_windows,
)
_LOGISTIC_REGRESSION = replace(
    _LSTM,
    build=lambda split: LogisticRegression(_read_normal_rows(split)),
    training_configs={
        "quick": TrainingConfig(steps=500, batch_size=128, learning_rate=1e-2, validation_count=10),
        "paper": TrainingConfig(steps=5000, batch_size=256, learning_rate=3e-3, validation_count=25),
    },
    configure_inputs=lambda input_config: replace(input_config, window=1),
)
_MODEL_SPECS = {"forecaster": make_forecaster_spec(ForecasterConfig()), "lr": _LOGISTIC_REGRESSION, "lstm": _LSTM}


def _resolve_model(model: ModelChoice, manifest: Manifest, options: ModelOptions) -> ModelSpec[SeriesSplit]:
    options.reject_linear_probe()
    options.reject_prompt()
    if isinstance(model, nn.Module | Mapping):
        return make_trained_spec(_LSTM, lambda split: copy_user_detector(model, split))
    if not isinstance(model, str):
        return make_user_spec(model, _LSTM, _get_builder_arguments)
    if model not in _MODEL_SPECS:
        raise make_unknown_model_error(model, _MODEL_SPECS)
    return _MODEL_SPECS[model]


def _resolve_shift_model(model: ModelChoice, manifest: Manifest, dropout: float) -> ModelSpec[SeriesSplit]:
    if isinstance(model, str) and model != "lstm":
        raise make_unknown_model_error(model, ["lstm"])

    def build(split: SeriesSplit) -> nn.Module:
        if isinstance(model, str):
            return LSTMClassifier(_read_normal_rows(split), dropout=dropout)
        arguments = {**_get_builder_arguments(split), "dropout": dropout}
        return ensure_class_logits(build_trainable_model(model, arguments), split)

    return replace(_LSTM, build=build, configure_inputs=lambda input_config: replace(input_config, scaling="pooled"))


def _sum_sensor_gradients(split: SeriesSplit, indices: Indices, gradients: FloatArray) -> FloatArray:
    """Sum over time the gradients with respect to each sensor's z-score."""
    totals: FloatArray = np.sum(gradients * split.get_statistics(indices).std, axis=1)
    return totals


SERIES_ADAPTER = ModalityAdapter(
    prepare_split=SeriesSplit,
    benchmark=BenchmarkSupport(
        resolve_model=_resolve_model,
        resolve_stored_model=lambda name, manifest, options, preprocessing: _resolve_model(name, manifest, options),
        default_models={"detection": ("forecaster", "lr", "lstm")},
        model_free_methods={
            "detection": {"deviation": compute_deviation, "recent_deviation": compute_recent_deviation}
        },
        samples_per_job=32,
        presets={"quick": {"samples": 64, "max_steps": 100}, "paper": {"negatives": 0.5}},
    ),
    shift=ShiftSupport(
        resolve_model=_resolve_shift_model,
        presets={
            "quick": {"model": "lstm", "window": 20, "train_steps": 200, "learning_rate": 1e-3, "judged": 2000},
            "paper": {"model": "lstm", "window": 100, "learning_rate": 1e-3, "judged": 20_000},
        },
        sum_channel_gradients=_sum_sensor_gradients,
    ),
)
