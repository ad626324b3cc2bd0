"""The records with which a modality declares its models, their training and its presets to the benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Never

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.tasks.base import FloatArray, GroundTruth, Indices, InputConfig, ModelAdapter, PreparedSplit
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError

type ModelChoice = str | nn.Module | Callable[..., nn.Module]
type Preset = Literal["quick", "paper"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of `gtx run` that change how a model is built or fitted.

    Attributes:
        fine_tune: Whether a pretrained model that could run as it is gets trained.
        linear_probe: Whether the pretrained backbone is frozen, and a linear head is fitted by a convex solver.
        prompt: The template of a generative model's input, or None for the default template.
    """

    fine_tune: bool = False
    linear_probe: bool = False
    prompt: str | None = None

    def reject_linear_probe(self) -> None:
        """Raise `InvalidInputError` if `linear_probe` is set. Call it for a model that cannot be probed."""
        if self.linear_probe:
            raise InvalidInputError("linear_probe (--linear-probe) needs a pretrained image or text classifier")

    def reject_prompt(self) -> None:
        """Raise `InvalidInputError` if `prompt` is set. Call it for a model that does not generate text."""
        if self.prompt is not None:
            raise InvalidInputError("prompt (--prompt) needs a language model that generates its answer")


@dataclass(frozen=True)
class TrainingConfig:
    """The optimizer's schedule.

    Attributes:
        steps: Adam steps.
        batch_size: Samples per step.
        learning_rate: Adam's learning rate.
        validation_count: Evenly spaced validations, of which the best selects the checkpoint.
        max_gradient_norm: The norm at which gradients are clipped, or None.
        optimizer_reset_step: The step at which Adam's moments are reset, or None.
    """

    steps: int
    batch_size: int
    learning_rate: float
    validation_count: int = 5
    max_gradient_norm: float | None = 1.0
    optimizer_reset_step: int | None = None


@dataclass(frozen=True)
class Objective:
    """The loss of the next training batch, and the validation loss that selects the checkpoint."""

    compute_training_loss: Callable[[], Tensor]
    compute_validation_loss: Callable[[], float]


@dataclass(frozen=True)
class ModelPredictions:
    """The input of one figure of a model's performance: the AUROC of `values` against `ground_truth`, or their mean."""

    metric: str
    values: FloatArray | NDArray[np.bool_] | Sequence[FloatArray] | Sequence[bool]
    indices: Indices
    chance: float
    ground_truth: GroundTruth | None = None


def _raise_not_implemented(*arguments: object) -> Never:
    raise NotImplementedError("this ModelSpec is for `gtx shift`, which supplies the objective and the evaluation")


@dataclass(frozen=True, kw_only=True)
class ModelSpec[SplitT: PreparedSplit = Any]:
    """How one model is built, trained and evaluated.

    Attributes:
        build: Creates the untrained model for a split. It reads `split.train` only if it needs training data.
        training_configs: The schedule of each preset, or None for a model without gradient training.
        fit: Takes the built model, the training split and the validation split, if there is one, and fits the model in
            place, in closed form or by a convex solver. It must keep the keys and shapes of the state dict, which is
            the checkpoint. A model with neither `fit` nor `training_configs` is used as it is built.
        make_objective: Takes the model, the training and validation splits, the schedule and a generator.
        predict: Takes the model, a split and the requested sample count, and returns the inputs of its performance.
        configure_inputs: Overrides the fields of the run's `InputConfig` that this model requires.
        pretrained_image_size: The size at which the model was pretrained, which applies unless the user sets one.
        may_have_seen_training_data: Whether pretraining may have used the publisher's training set.
        presets: Limits on the modality's sizes in each preset, by their `gtx run` keyword, for a slow model.
        samples_per_job: Samples in one cached attribution job, if that differs from the modality's.
    """

    build: Callable[[SplitT], nn.Module]
    training_configs: Mapping[Preset, TrainingConfig] | None
    fit: Callable[[nn.Module, SplitT, SplitT | None], None] | None = None
    make_objective: Callable[[nn.Module, SplitT, SplitT, TrainingConfig, np.random.Generator], Objective] = (
        _raise_not_implemented
    )
    predict: Callable[[nn.Module, SplitT, int], list[ModelPredictions]] = _raise_not_implemented
    configure_inputs: Callable[[InputConfig], InputConfig] = lambda input_config: input_config
    pretrained_image_size: int | None = None
    may_have_seen_training_data: bool = False
    presets: Mapping[Preset, Mapping[str, float]] = field(default_factory=dict)
    samples_per_job: int | None = None


type ModelFreeMethod[SplitT: PreparedSplit = Any] = Callable[[SplitT, Indices], Sequence[FloatArray]]


@dataclass(frozen=True, kw_only=True)
class BenchmarkSupport:
    """What `gtx run` needs of a modality.

    Attributes:
        resolve_model: Takes a model's name or a user's object, the manifest, and the options. It raises
            `InvalidInputError` for an option that cannot apply.
        resolve_stored_model: Takes a stored run's model name or the user's object, the manifest, its options, and its
            recorded preprocessing, if any.
        default_models: Model names, by the config's reader or else by its task.
        model_free_methods: Attribution methods that need no model, by the config's task and then by name.
        samples_per_job: Samples in one cached attribution job.
        presets: Settings that override those of each preset, by their `gtx run` keyword.
        per_domain_tasks: Tasks in which each domain gets its own model.
        linear_probe_models: The default models with `linear_probe`, if they differ from `default_models`.
        pretrained_models: The Hub models that the built-in models and the model-free methods load. A run is not
            answered from its stored results once one of them has a new revision.
    """

    resolve_model: Callable[[ModelChoice, Manifest, ModelOptions], ModelSpec]
    resolve_stored_model: Callable[[ModelChoice, Manifest, ModelOptions, Mapping[str, object] | None], ModelSpec]
    default_models: Mapping[str, tuple[str, ...]]
    model_free_methods: Mapping[str, Mapping[str, ModelFreeMethod]]
    samples_per_job: int
    presets: Mapping[Preset, Mapping[str, float | None]]
    per_domain_tasks: tuple[str, ...] = ()
    linear_probe_models: tuple[str, ...] | None = None
    pretrained_models: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ShiftSupport[SplitT: PreparedSplit = Any]:
    """What `gtx shift` needs of a modality.

    Attributes:
        resolve_model: Takes a model's name, a Hub id or a user's builder or module, the manifest and the dropout rate.
            The algorithm replaces the result's schedule and objective.
        presets: Each preset's `model`, sizes and hyperparameters, by their `gtx shift` keyword.
        default_method: The attribution method that runs unless others are named.
        learning_rate_exponents: A search samples the learning rate between these powers of ten.
        training_explainer: The attribution that DRE differentiates through.
        augment: Randomly transforms a training batch, which is normalised as the `InputConfig` says.
        has_pixel_maps: Whether channels are summed into one unsigned map, and insertion starts from a blurred input.
            Otherwise maps keep their signs, and insertion starts from the problem's baseline.
        sum_channel_gradients: Takes a split, indices and their input gradients, and returns each sample's total for
            each standardised channel. None if the modality has no channels to compare with a reference vector.
        get_target_scale: For regression: the standard deviation of the training targets, in their original unit.
    """

    resolve_model: Callable[[ModelChoice, Manifest, float], ModelSpec]
    presets: Mapping[Preset, Mapping[str, str | float]]
    default_method: str = "grad"
    learning_rate_exponents: tuple[float, float] = (-5, -1)
    training_explainer: Literal["grad_cam", "input_gradient"] = "input_gradient"
    augment: Callable[[Tensor, InputConfig, np.random.Generator], Tensor] | None = None
    has_pixel_maps: bool = False
    sum_channel_gradients: Callable[[SplitT, Indices, FloatArray], FloatArray] | None = None
    get_target_scale: Callable[[SplitT], float] | None = None


@dataclass(frozen=True, kw_only=True)
class ModalityAdapter:
    """One modality in the benchmark.

    Attributes:
        prepare_split: Takes a split's rows, the manifest, the input config, and a function that returns the prepared
            training split. That function is None for the training split itself, and may raise `InvalidInputError`.
        adapt_model: Connects a model to a prepared split.
        benchmark: None if `gtx run` does not take this modality.
        shift: None if `gtx shift` does not take this modality.
    """

    prepare_split: Callable[[Dataset, Manifest, InputConfig, Callable[[], PreparedSplit] | None], PreparedSplit]
    adapt_model: Callable[[nn.Module, PreparedSplit], ModelAdapter] = lambda model, split: split.adapt_model(model)
    benchmark: BenchmarkSupport | None = None
    shift: ShiftSupport | None = None
