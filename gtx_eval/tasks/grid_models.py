"""The models and presets for grids, which only `gtx shift` takes."""

import numpy as np
from torch import nn

from gtx_eval.models.unet import UNet
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.grid import GridSplit
from gtx_eval.tasks.support import ModalityAdapter, ModelChoice, ModelSpec, ShiftSupport
from gtx_eval.tasks.user_models import build_trainable_model, make_unknown_model_error, probe_output_shape
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError

_UNET_WIDTHS = {"unet": 64, "unet_narrow": 16}


def _resolve_shift_model(model: ModelChoice, manifest: Manifest, dropout: float) -> ModelSpec[GridSplit]:
    if isinstance(model, str) and model not in _UNET_WIDTHS:
        raise make_unknown_model_error(model, _UNET_WIDTHS)

    def build(split: GridSplit) -> nn.Module:
        if isinstance(model, str):
            return UNet(len(manifest.feature_names), _UNET_WIDTHS[model], dropout)
        network = build_trainable_model(model, {"input_shape": split.samples.input_shape, "dropout": dropout})
        expected_shape = split.samples.get_map_shape(0)
        shape = probe_output_shape(network, split)
        if shape != expected_shape:
            raise InvalidInputError(f"model must return shape {expected_shape} for each patch, got {shape}")
        return network

    return ModelSpec(build=build, training_configs=None)


def _sum_channel_gradients(split: GridSplit, indices: Indices, gradients: FloatArray) -> FloatArray:
    """Sum each channel's gradients over the valid cells."""
    totals: FloatArray = np.sum(gradients * split.samples.get_valid_cells(indices)[:, None], axis=(2, 3))
    return totals


GRID_ADAPTER = ModalityAdapter(
    prepare_split=GridSplit,
    shift=ShiftSupport[GridSplit](
        resolve_model=_resolve_shift_model,
        presets={
            "quick": {"model": "unet", "train_steps": 100, "learning_rate": 1e-4},
            "paper": {"model": "unet", "learning_rate": 1e-4},
        },
        sum_channel_gradients=_sum_channel_gradients,
        get_target_scale=lambda split: float(split.preprocessor.get_statistics().target_std),
    ),
)
