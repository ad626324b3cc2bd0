"""The samples that one model of a `gtx run` explains, across its domains and folds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd

from gtx_eval.attribution_files.matching import find_attribution_indices
from gtx_eval.attribution_files.readers import read_maps
from gtx_eval.bench.evaluation.attribution import MethodMaps, to_feature_maps
from gtx_eval.bench.execution.cache import make_key
from gtx_eval.bench.sampling import sample_draw
from gtx_eval.results.settings import RunSettings
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.tasks import FloatArray, GroundTruth, Indices, ModelFreeMethod, PreparedSplit
from hub_datasets.errors import InvalidInputError

RANDOM_METHOD = "random"


@dataclass(frozen=True)
class ExplainedSamples:
    """The distinct samples of all draws.

    Attributes:
        splits: The explained split of each domain and fold.
        table: One row per sample, with `split_index` into `splits` and its `sample_index` there.
        draws: For each draw, positions in `table`.
    """

    splits: Sequence[PreparedSplit]
    table: pd.DataFrame
    draws: Sequence[Indices] = ()

    @classmethod
    def sample(cls, splits: Sequence[PreparedSplit], settings: RunSettings) -> Self:
        """Draw the samples. If none has a mask, positives are drawn, or any samples if all are negative."""
        candidates = _concatenate_tables(splits)
        eligible = candidates
        negative_fraction = settings.negative_fraction
        if not candidates["has_mask"].any():
            is_eligible = ~candidates["is_negative"] | candidates["is_negative"].all()
            eligible = candidates.assign(has_mask=is_eligible)
            negative_fraction = 0
        draws = [
            sample_draw(eligible, settings.sample_count, negative_fraction, settings.seed, draw_index)
            for draw_index in range(settings.draw_count)
        ]
        distinct_indices = np.unique(np.concatenate(draws))
        positions = [np.searchsorted(distinct_indices, np.sort(draw)) for draw in draws]
        return cls(splits, candidates.loc[distinct_indices].reset_index(drop=True), positions)

    @classmethod
    def from_ids(cls, splits: Sequence[PreparedSplit], sample_ids: Sequence[str]) -> Self:
        """Select the samples that a stored run explained."""
        candidates = _concatenate_tables(splits)
        return cls(splits, candidates[candidates["id"].isin(sample_ids)].reset_index(drop=True))

    @property
    def ids(self) -> list[str]:
        """The samples' ids."""
        return list(self.table["id"])

    @property
    def has_masks(self) -> bool:
        """Whether any sample has a mask that is not empty."""
        return bool(self.table["has_mask"].any())

    def group_by_split(self) -> list[tuple[int, Indices]]:
        """Return the index of each split that has samples, with their indices there."""
        groups = self.table.groupby("split_index")["sample_index"]
        return [(int(split_index), indices.to_numpy()) for split_index, indices in groups]

    def get_ground_truth(self) -> GroundTruth:
        """Return the scorer's arguments that describe the masks of all samples."""
        parts = [self.splits[index].samples.get_ground_truth(indices) for index, indices in self.group_by_split()]
        entries = [cast(dict[str, Sequence[object]], part) for part in parts]
        ground_truth = {
            name: value if isinstance(value, str) else list(itertools.chain(*(entry[name] for entry in entries)))
            for name, value in entries[0].items()
        }
        return cast(GroundTruth, ground_truth)

    def apply_model_free_method(self, method: ModelFreeMethod) -> MethodMaps:
        """Compute the maps of a method that needs no model."""
        maps = [array for index, indices in self.group_by_split() for array in method(self.splits[index], indices)]
        return MethodMaps(magnitudes=maps)

    def read_attribution_file(self, path: Path) -> MethodMaps:
        """Read the samples' maps, matched as `gtx score` matches them: by id, or in order if the file has no ids."""
        file = read_maps(path)
        feature_maps = []
        try:
            file_indices = iter(find_attribution_indices(file, self.ids).tolist())
            for split_index, indices in self.group_by_split():
                split = self.splits[split_index]
                attributions = [file.attributions[index] for index in itertools.islice(file_indices, len(indices))]
                feature_maps += to_feature_maps(split.samples, indices, attributions, split.to_feature_map)
        except (InvalidInputError, ScoringError) as error:
            raise InvalidInputError(f"{path}: {error}") from error
        return MethodMaps(
            magnitudes=[feature_map.magnitude for feature_map in feature_maps],
            signed=[feature_map.signed for feature_map in feature_maps],
        )

    def normalize_by_split(self, maps: list[FloatArray]) -> list[FloatArray]:
        """Divide the maps of each domain and fold by their mean magnitude, since each model has its own scale."""
        split_indices = self.table["split_index"]
        if split_indices.nunique() == 1:
            return maps
        split_means = pd.Series([np.abs(array).mean() for array in maps]).groupby(split_indices).transform("mean")
        return [array / (mean or 1) for array, mean in zip(maps, split_means.tolist(), strict=True)]


def make_random_method(seed: int) -> ModelFreeMethod:
    """Create the method that gives each sample uniform noise, seeded by its id."""

    def sample_noise(split: PreparedSplit, indices: Indices) -> list[FloatArray]:
        maps: list[FloatArray] = []
        for index, sample_id in zip(indices.tolist(), split.table["id"].iloc[indices], strict=True):
            generator = np.random.default_rng(int(make_key(seed, sample_id), 16))
            maps.append(generator.random(split.samples.get_map_shape(index), np.float32))
        return maps

    return sample_noise


def select_ground_truth(ground_truth: GroundTruth, positions: Indices) -> GroundTruth:
    """Return the ground truth of the samples at `positions`."""
    subset = {
        name: values if isinstance(values, str) else [values[position] for position in positions]
        for name, values in cast(dict[str, Sequence[object]], ground_truth).items()
    }
    return cast(GroundTruth, subset)


def _concatenate_tables(splits: Sequence[PreparedSplit]) -> pd.DataFrame:
    tables = [split.table for split in splits]
    return pd.concat(tables, keys=range(len(splits)), names=["split_index", "sample_index"]).reset_index()
