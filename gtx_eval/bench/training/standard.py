"""The training of `gtx run`: each model's own objective and schedule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from gtx_eval.bench.context import OpenDataset
from gtx_eval.bench.partitions import StoredPartition
from gtx_eval.bench.training.spec import ModelRunner, TrainingSpec
from gtx_eval.results.settings import RunSettings
from gtx_eval.tasks import BenchmarkSupport, InputConfig, ModelOptions, ModelSpec, Objective, TrainingConfig
from hub_datasets.errors import InvalidInputError


def get_benchmark_support(dataset: OpenDataset) -> BenchmarkSupport:
    """Return what `gtx run` needs of the config's modality."""
    if dataset.adapter.benchmark is None:
        raise InvalidInputError(f"gtx run does not take {dataset.manifest.config.modality} data; use `gtx shift`")
    return dataset.adapter.benchmark


@dataclass(frozen=True, kw_only=True)
class StandardTrainingSpec(TrainingSpec):
    """A model that trains on "train" and selects its checkpoint on "validation"."""

    partition: StoredPartition
    settings: RunSettings

    @property
    def build_split_name(self) -> str:
        # A pretrained model also runs on a config without a training split.
        return self.settings.split

    @property
    def model_options(self) -> ModelOptions:
        """The settings that a modality reads to resolve the model."""
        settings = self.settings
        return ModelOptions(fine_tune=settings.fine_tune, linear_probe=settings.linear_probe, prompt=settings.prompt)

    def make_input_config(self) -> InputConfig:
        return replace(super().make_input_config(), splits=self.settings.splits, prompt=self.settings.prompt)

    def identify_objective(self) -> object:
        return self.settings.linear_probe

    def resolve_model(self, dataset: OpenDataset) -> ModelSpec:
        return get_benchmark_support(dataset).resolve_model(self.model, dataset.manifest, self.model_options)

    def get_training_config(self, model_spec: ModelSpec) -> TrainingConfig | None:
        if model_spec.training_configs is None:
            return None
        config = model_spec.training_configs[self.settings.preset]
        return replace(config, steps=self.settings.train_steps or config.steps)

    def make_objective(self, runner: ModelRunner, model: nn.Module, config: TrainingConfig) -> Objective:
        training_split = runner.get_split("train")
        validation_split = runner.get_split("validation") if runner.has_split("validation") else training_split
        generator = np.random.default_rng(self.seed)
        return runner.model_spec.make_objective(model, training_split, validation_split, config, generator)


@dataclass(frozen=True, kw_only=True)
class StoredTrainingSpec(StandardTrainingSpec):
    """A model of a stored run, with the preprocessing that the run recorded."""

    preprocessing: Mapping[str, object] | None

    def resolve_model(self, dataset: OpenDataset) -> ModelSpec:
        support = get_benchmark_support(dataset)
        return support.resolve_stored_model(self.model, dataset.manifest, self.model_options, self.preprocessing)
