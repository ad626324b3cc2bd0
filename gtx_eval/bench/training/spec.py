"""The picklable description of one model on one partition, and the runner that builds, trains and restores it."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from gtx_eval.bench.context import OpenDataset, RunContext
from gtx_eval.bench.execution.cache import Arrays, digest_arrays, make_key
from gtx_eval.bench.execution.code_hash import hash_training_code
from gtx_eval.bench.execution.devices import resolve_device
from gtx_eval.bench.execution.isolation import use_seed
from gtx_eval.bench.execution.jobs import ProgressCallback
from gtx_eval.bench.execution.user_code import hash_user_source
from gtx_eval.bench.partitions import DataPartition
from gtx_eval.bench.training.loop import fit
from gtx_eval.models.inference import freeze_model
from gtx_eval.results.settings import Settings
from gtx_eval.tasks import InputConfig, ModelAdapter, ModelChoice, ModelSpec, Objective, PreparedSplit, TrainingConfig

VALIDATION_LOSS_KEY = "validation loss"  # stored beside a checkpoint's weights


@dataclass(frozen=True, kw_only=True)
class TrainingSpec(ABC):
    """One model on one partition. A protocol's subclass supplies the training objective.

    Attributes:
        partition: The data.
        model: A name, or a user's builder or module.
        settings: The run's settings.
        seed: The seed of the initial weights and of training.
        device: The device of training and evaluation.
    """

    partition: DataPartition
    model: ModelChoice
    settings: Settings
    seed: int
    device: str

    @property
    def has_user_model(self) -> bool:
        """Whether the model is a user's object, whose results no later run may reuse unverified."""
        return not isinstance(self.model, str)

    @property
    def build_split_name(self) -> str:
        """The split from whose shapes the model is built."""
        return "train"

    def identify_model(self) -> str:
        """Return the model's name, or the hash of a user's source files."""
        return self.model if isinstance(self.model, str) else hash_user_source(self.model)

    def make_input_config(self) -> InputConfig:
        """Return the input config of the settings, before the model overrides any field."""
        return InputConfig(window=self.settings.window, image_size=self.settings.image_size)

    def identify_objective(self) -> object:
        """Return what the objective depends on, beyond the data and the training config."""
        return None

    def load_weights(self, model: nn.Module, weights: Arrays) -> None:
        """Load a checkpoint's weights into the built model."""
        model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    @abstractmethod
    def resolve_model(self, dataset: OpenDataset) -> ModelSpec:
        """Look up how `model` is built."""

    @abstractmethod
    def get_training_config(self, model_spec: ModelSpec) -> TrainingConfig | None:
        """Return the schedule, or None if the model has no gradient training."""

    @abstractmethod
    def make_objective(self, runner: ModelRunner, model: nn.Module, config: TrainingConfig) -> Objective:
        """Create the losses of `model`. Raises `InvalidInputError` if the data cannot train it."""


class ModelRunner:
    """Executes a `TrainingSpec` in one process."""

    def __init__(self, context: RunContext, spec: TrainingSpec) -> None:
        self.context = context
        self.spec = spec
        self.dataset = context.open_dataset(spec.partition.dataset)

    @functools.cached_property
    def model_spec(self) -> ModelSpec:
        """How the model is built."""
        return self.spec.resolve_model(self.dataset)

    @functools.cached_property
    def training_config(self) -> TrainingConfig | None:
        """The schedule, or None if the model has no gradient training."""
        return self.spec.get_training_config(self.model_spec)

    @property
    def needs_training(self) -> bool:
        """Whether the model has a training job, and so a checkpoint."""
        return self.training_config is not None or self.model_spec.fit is not None

    @functools.cached_property
    def input_config(self) -> InputConfig:
        """How rows become the model's inputs."""
        settings = self.spec.settings
        input_config = self.spec.make_input_config()
        if settings.use_model_image_size and self.model_spec.pretrained_image_size:
            input_config = replace(input_config, image_size=self.model_spec.pretrained_image_size)
        return self.model_spec.configure_inputs(input_config)

    def has_split(self, split_name: str) -> bool:
        """Return whether the partition has samples in a split."""
        return split_name in self.context.select_splits(self.spec.partition)

    def get_split(self, split_name: str) -> PreparedSplit:
        """Return one of the partition's splits, prepared for the model."""
        return self.context.prepare_split(self.spec.partition, self.input_config, split_name)

    def adapt_model(self, model: nn.Module, split_name: str) -> ModelAdapter:
        """Connect `model` to one of the partition's splits."""
        return self.dataset.adapter.adapt_model(model, self.get_split(split_name))

    def build_model(self) -> nn.Module:
        """Create the model with its initial weights, on the CPU."""
        split = self.get_split(self.spec.build_split_name)
        with use_seed(self.spec.seed):
            return self.model_spec.build(split).float()

    def restore_model(self, weights: Arrays) -> nn.Module:
        """Create the frozen model with a checkpoint's weights, or with its initial ones if `weights` is empty."""
        model = self.build_model()
        if weights:
            self.spec.load_weights(model, get_state(weights))
        return freeze_model(model).to(resolve_device(self.spec.device))

    def compute_checkpoint_key(self, initial_digest: str) -> str:
        """Hash everything that training depends on, given the digest of the initial weights."""
        spec = self.spec
        model_key = (spec.identify_model(), initial_digest, self.input_config)
        training_key = (self.training_config, spec.identify_objective(), spec.seed, spec.device)
        return make_key(spec.partition, model_key, training_key, hash_training_code())


def train_model(spec: TrainingSpec, context: RunContext, weights: Arrays, report_progress: ProgressCallback) -> Arrays:
    """Train a model from its initial weights, and return its checkpoint. This is the function of a training job."""
    runner = ModelRunner(context, spec)
    config = runner.training_config
    model = runner.build_model().to(resolve_device(spec.device))
    validation_loss = math.nan
    with use_seed(spec.seed):
        if runner.model_spec.fit:
            validation_split = runner.get_split("validation") if runner.has_split("validation") else None
            runner.model_spec.fit(model.eval(), runner.get_split("train"), validation_split)
        if config:
            validation_loss = fit(model, spec.make_objective(runner, model, config), config, report_progress)
        else:
            report_progress(1)
    return export_weights(model) | {VALIDATION_LOSS_KEY: np.array([validation_loss])}


def get_state(checkpoint: Arrays) -> Arrays:
    """Return the entries of a checkpoint that belong to the model's state dict."""
    return {name: array for name, array in checkpoint.items() if name != VALIDATION_LOSS_KEY}


def digest_model(model: nn.Module) -> str:
    """Return the digest of a model's state dict."""
    return digest_arrays(export_weights(model))


def export_weights(model: nn.Module) -> Arrays:
    """Return a model's state dict as NumPy arrays."""
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in model.state_dict().items()}
