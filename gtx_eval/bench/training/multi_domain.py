"""The training of `gtx shift`: one algorithm's loss on batches with equally many samples of each training domain."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.bench.context import OpenDataset
from gtx_eval.bench.execution.code_hash import hash_attribution_code
from gtx_eval.bench.partitions import HeldOutPartition
from gtx_eval.bench.sampling import select_for_performance
from gtx_eval.bench.training.algorithms import ALGORITHMS, DomainBatch, TrainingState, task_loss
from gtx_eval.bench.training.masks import TrainingMasks
from gtx_eval.bench.training.spec import ModelRunner, TrainingSpec
from gtx_eval.results.settings import ShiftSettings
from gtx_eval.tasks import (
    Indices,
    ModelSpec,
    Objective,
    PreparedSplit,
    SampleSet,
    ShiftSupport,
    TrainingConfig,
    get_device,
    split_into_batches,
)
from gtx_eval.tasks.augmentation import augment_masks
from hub_datasets.errors import InvalidInputError

EVALUATION_BATCH_SIZE = 16


def get_shift_support(dataset: OpenDataset) -> ShiftSupport:
    """Return what `gtx shift` needs of the config's modality."""
    if dataset.adapter.shift is None:
        raise InvalidInputError(f"gtx shift mixes inputs, so it does not take {dataset.manifest.config.modality} data")
    return dataset.adapter.shift


def compute_outputs(model: nn.Module, split: PreparedSplit, indices: Indices) -> Tensor:
    """Return the model's outputs for these samples, on the CPU and without gradients."""
    with torch.no_grad():
        batches = split_into_batches(indices, EVALUATION_BATCH_SIZE)
        return torch.cat([model(split.inputs(batch).to(get_device(model))).cpu() for batch in batches])


@dataclass(frozen=True, kw_only=True)
class MultiDomainTrainingSpec(TrainingSpec):
    """A model that one algorithm trains on "train", and whose checkpoint is selected on "id"."""

    partition: HeldOutPartition
    settings: ShiftSettings
    algorithm: str
    hyperparameters: Mapping[str, float]

    def identify_objective(self) -> object:
        # Some algorithms train on attributions.
        return self.algorithm, self.hyperparameters, self.settings.evaluation_sample_count, hash_attribution_code()

    def resolve_model(self, dataset: OpenDataset) -> ModelSpec:
        return get_shift_support(dataset).resolve_model(self.model, dataset.manifest, self.hyperparameters["dropout"])

    def get_training_config(self, model_spec: ModelSpec) -> TrainingConfig:
        warmup_steps = self.hyperparameters.get("irm_warmup")
        return TrainingConfig(
            steps=self.settings.train_steps,
            batch_size=int(self.hyperparameters["batch_size"]),
            learning_rate=self.hyperparameters["learning_rate"],
            validation_count=self.settings.validation_count,
            max_gradient_norm=None,
            optimizer_reset_step=None if warmup_steps is None else int(warmup_steps) + 1,
        )

    def make_objective(self, runner: ModelRunner, model: nn.Module, config: TrainingConfig) -> Objective:
        """Create the losses. All algorithms get the same samples in the same order, so that they can be compared."""
        support = get_shift_support(runner.dataset)
        algorithm = ALGORITHMS[self.algorithm]
        training_split = runner.get_split("train")
        validation_split = runner.get_split("id")
        if runner.dataset.manifest.config.task != "regression" and training_split.table["y"].nunique() < 2:
            raise InvalidInputError("a classifier needs two classes in the training domains, which have one")
        sampling_generator, augmentation_generator, algorithm_generator = np.random.default_rng(self.seed).spawn(3)
        training_masks = None
        if algorithm.uses_masks:
            mask_fraction = self.hyperparameters["mask_fraction"]
            training_masks = TrainingMasks(training_split.samples, mask_fraction, algorithm_generator)
        state = TrainingState(
            model=model,
            hyperparameters=self.hyperparameters,
            generator=algorithm_generator,
            training_explainer=support.training_explainer,
            n_classes=training_split.samples.n_classes,
        )
        strata_by_domain = _list_strata_by_domain(training_split.samples)
        validation_indices = select_for_performance(validation_split.samples, self.settings.evaluation_sample_count)
        device = get_device(model)

        def compute_training_loss() -> Tensor:
            indices = np.concatenate(
                [_sample_stratified(strata, config.batch_size, sampling_generator) for strata in strata_by_domain]
            )
            inputs = training_split.inputs(indices).to(device)
            masks = None if training_masks is None else training_masks.read_batch(indices).to(device)
            if support.augment and algorithm.uses_augmentation:
                if masks is not None:
                    masks = augment_masks(masks, copy.deepcopy(augmentation_generator))
                inputs = support.augment(inputs, runner.input_config, augmentation_generator)
            batch = DomainBatch(
                inputs=inputs,
                targets=training_split.get_training_targets(indices).to(device),
                labels=training_split.samples.get_labels(indices),
                domain_count=len(strata_by_domain),
                masks=masks,
            )
            loss = algorithm.compute_loss(state, batch)
            state.step += 1
            return loss

        def compute_validation_loss() -> float:
            outputs = compute_outputs(model, validation_split, validation_indices)
            return float(task_loss(outputs, validation_split.get_training_targets(validation_indices)))

        return Objective(compute_training_loss, compute_validation_loss)


def _list_strata_by_domain(samples: SampleSet) -> list[list[Indices]]:
    """Return each domain's indices: one array per label in detection, and otherwise a single array."""
    tables = [table for _, table in samples.table.groupby("domain")]
    if not samples.is_detection_task:
        return [[table.index.to_numpy()] for table in tables]
    return [[indices.to_numpy() for indices in table.groupby("y").groups.values()] for table in tables]


def _sample_stratified(strata: list[Indices], count: int, generator: np.random.Generator) -> Indices:
    """Sample `count` indices, equally many of each stratum, in random order."""
    stratum_numbers = (generator.integers(len(strata)) + np.arange(count)) % len(strata)
    stratum_counts = np.bincount(stratum_numbers, minlength=len(strata)).tolist()
    selections = [
        generator.choice(indices, stratum_count, replace=stratum_count > len(indices))
        for indices, stratum_count in zip(strata, stratum_counts, strict=True)
    ]
    return generator.permutation(np.concatenate(selections))
