"""The masks that `mask_guided` trains on."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.tasks import Indices, SampleSet
from hub_datasets.errors import InvalidInputError

_COVERAGE_LEVELS = 255  # Coverage is cached in one byte per cell.


class TrainingMasks:
    """The masks of a random fraction of the annotated groups of a training split. No other mask is read.

    The samples of one group, such as the windows of one anomaly, have nearly the same mask, so entire groups are
    selected. With equal seeds, a smaller fraction selects a subset of a larger one.

    Args:
        samples: The training split.
        fraction: The fraction of annotated groups to use, rounded up.
        generator: Selects the groups.
    """

    def __init__(self, samples: SampleSet, fraction: float, generator: np.random.Generator) -> None:
        table = samples.table
        annotated_groups = table["group"][table["has_mask"]].unique()
        if not len(annotated_groups):
            raise InvalidInputError("mask_guided requires at least one mask in the training domains, got none")
        group_count = math.ceil(round(fraction * len(annotated_groups), 9))
        selected_groups = annotated_groups[generator.permutation(len(annotated_groups))[:group_count]]
        self._samples = samples
        self._is_selected = (table["has_mask"] & table["group"].isin(selected_groups)).to_numpy()
        self._coverages: dict[int, Tensor] = {}

    def read_batch(self, indices: Indices) -> Tensor:
        """Return the fraction of each map cell that each sample's mask covers, or 0 if its mask is not selected."""
        shape = self._samples.get_map_shape(indices[0])
        unread_indices = [
            index for index in np.unique(indices[self._is_selected[indices]]) if index not in self._coverages
        ]
        if unread_indices:
            masks = self._samples.get_ground_truth(np.array(unread_indices))["masks"]
            for index, mask in zip(unread_indices, masks, strict=True):
                coverage = nn.functional.interpolate(torch.tensor(mask).float()[None, None], shape, mode="area")[0, 0]
                # Rounding up keeps a mask that is much smaller than a cell.
                self._coverages[index] = (coverage * _COVERAGE_LEVELS).ceil().byte()
        empty_mask = torch.zeros(shape, dtype=torch.uint8)
        return torch.stack([self._coverages.get(index, empty_mask) for index in indices]) / _COVERAGE_LEVELS
