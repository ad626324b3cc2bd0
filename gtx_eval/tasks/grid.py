"""Grids: each sample is a patch of shape (channels, height, width), with a value to predict in each cell."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.tasks.base import (
    FeatureMap,
    FloatArray,
    GroundTruth,
    Indices,
    InputConfig,
    ModelAdapter,
    PreparedSplit,
    Preprocessor,
    SampleSet,
)
from gtx_eval.tasks.feature_maps import make_shape_error, sum_channels
from gtx_eval.tasks.sampling import select_evenly_spaced, split_into_batches
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.grid import grid_arrays
from hub_datasets.storage.loading import read_arrow_columns

_BATCH_SIZE = 32
_MAX_TRAINING_PATCHES = 512
_STATISTICS_BATCH_SIZE = 4096


def compute_cell_weights(targets: Tensor) -> Tensor:
    """Compute the weights that average over each patch's valid cells, which are those with a finite target."""
    is_valid = targets.isfinite().to(targets.dtype)
    return is_valid / is_valid.sum((1, 2), keepdim=True).clamp_min(1)


class WeightedSums(nn.Module):
    """Output `j` is the sum of the network's outputs, weighted by `weights[j]`.

    With the target `j` for sample `j`, each sample is explained with its own weights.
    """

    def __init__(self, network: nn.Module, weights: Tensor) -> None:
        super().__init__()
        self.network = network
        self.weights = weights

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs)
        return outputs.flatten(1) @ self.weights.flatten(1).T


class GridSamples(SampleSet):
    """The patches of one split that have a valid cell. All have the label 0, so any two may be paired.

    Attributes:
        arrays: The inputs, targets and valid cells of all dataset rows.
        rows: The dataset row of each sample.
    """

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        self.arrays = grid_arrays(dataset)
        self.rows = np.flatnonzero(self.arrays.valid.any((1, 2)))
        if not len(self.rows):
            raise InvalidInputError(f"no patch of {', '.join(dataset.unique('domain'))} has a valid cell")
        table = read_arrow_columns(dataset, ["id", "group", "domain"]).take(self.rows).to_pandas()
        self.table = table.assign(y=0, has_mask=False, is_negative=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The (channels, height, width) of a patch."""
        return tuple(self.arrays.x.shape[1:])

    def get_valid_cells(self, indices: Indices) -> NDArray[np.bool_]:
        """Return which cells have a target, as (samples, height, width)."""
        is_valid: NDArray[np.bool_] = self.arrays.valid[self.rows[indices]]
        return is_valid

    def get_map_shape(self, index: int) -> tuple[int, ...]:
        return self.input_shape[1:]

    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        """Return empty masks, since no patch is annotated."""
        return {"masks": np.zeros((len(indices), *self.input_shape[1:]), bool)}


@dataclass(frozen=True, kw_only=True)
class GridStatistics:
    """Statistics of the valid cells of the training patches. Those of the channels have shape (channels, 1, 1)."""

    channel_mean: FloatArray
    channel_std: FloatArray
    target_mean: np.float64
    target_std: np.float64


class GridPreprocessor(Preprocessor[GridSamples]):
    """Standardises each channel, and the target, with the statistics that `get_statistics` returns."""

    def __init__(self, get_statistics: Callable[[], GridStatistics]) -> None:
        self.get_statistics = get_statistics

    def transform(self, samples: GridSamples, indices: Indices) -> Tensor:
        """Return the standardised patches, with 0 in invalid cells."""
        statistics = self.get_statistics()
        patches = (samples.arrays.x[samples.rows[indices]] - statistics.channel_mean) / statistics.channel_std
        return torch.from_numpy(np.where(samples.get_valid_cells(indices)[:, None], patches, 0)).float()

    def transform_targets(self, samples: GridSamples, indices: Indices) -> Tensor:
        """Return the standardised targets, with NaN in invalid cells."""
        statistics = self.get_statistics()
        targets = (samples.arrays.y[samples.rows[indices]] - statistics.target_mean) / statistics.target_std
        return torch.from_numpy(np.where(samples.get_valid_cells(indices), targets, np.nan)).float()


class GridSplit(PreparedSplit):
    """Patches with the statistics of their training split, which are computed when first needed."""

    samples: GridSamples
    preprocessor: GridPreprocessor

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(GridSamples(dataset, manifest, input_config), get_train)
        self.preprocessor = GridPreprocessor(lambda: self.train._own_statistics)

    @functools.cached_property
    def _own_statistics(self) -> GridStatistics:
        return _compute_statistics(self.samples)

    def get_training_targets(self, indices: Indices) -> Tensor:
        return self.preprocessor.transform_targets(self.samples, indices)

    def get_training_data(self) -> TrainingData:
        """Return evenly spaced training patches and their targets."""
        train = self.train
        indices = select_evenly_spaced(np.arange(len(train.table)), _MAX_TRAINING_PATCHES)
        return train.inputs(indices), train.get_training_targets(indices)

    def adapt_model(self, model: nn.Module) -> ModelAdapter:
        return _GridModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        if attribution.shape != self.samples.input_shape:
            raise make_shape_error(attribution, self.samples.input_shape)
        return sum_channels(attribution, 0)

    def get_example(self, index: int) -> dict[str, object]:
        return {"x": np.array(self.samples.arrays.x[int(self.samples.rows[index])]), "explanation": None}


class _GridModelAdapter(ModelAdapter[GridSplit]):
    """The explained output is the mean prediction over a patch's valid cells. Each channel is one feature group."""

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        device = self.device
        inputs = self.split.inputs(indices).to(device)
        _, channel_count, height, width = inputs.shape
        cell_weights = compute_cell_weights(self.split.get_training_targets(indices)).to(device)
        channel_indices = torch.arange(channel_count, device=device)[:, None, None]
        problem = Problem(
            modality="grid",
            model=WeightedSums(self.model, cell_weights),
            inputs=inputs,
            target=torch.arange(len(indices), device=device),
            baselines=torch.zeros_like(inputs),
            feature_mask=channel_indices.expand(1, channel_count, height, width),
            window=(1, height, width),
            batch_size=_BATCH_SIZE,
            train=self.split.get_training_data,
        )
        return [problem]


def _compute_statistics(samples: GridSamples) -> GridStatistics:
    """Compute the statistics in two passes over `samples`. A constant variable gets the standard deviation 1."""
    batches = split_into_batches(samples.rows, _STATISTICS_BATCH_SIZE)
    cell_count = np.count_nonzero(samples.arrays.valid)
    mean = np.sum([_read_valid_cells(samples, rows).sum(0) for rows in batches], 0) / cell_count
    sum_of_squares = sum(np.square(_read_valid_cells(samples, rows) - mean).sum(0) for rows in batches)
    std = np.sqrt(sum_of_squares / cell_count)
    std = np.where(std > np.finfo(np.float32).eps * np.abs(mean), std, 1)
    return GridStatistics(
        channel_mean=mean[:-1, None, None], channel_std=std[:-1, None, None], target_mean=mean[-1], target_std=std[-1]
    )


def _read_valid_cells(samples: GridSamples, rows: Indices) -> NDArray[np.float64]:
    """Return a row for each valid cell of these dataset rows: its channels, and then its target."""
    is_valid = samples.arrays.valid[rows]
    channels = np.moveaxis(samples.arrays.x[rows], 1, -1)[is_valid]
    return np.column_stack([channels, samples.arrays.y[rows][is_valid]]).astype(np.float64)
