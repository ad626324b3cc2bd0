"""The models and presets for images."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.models.fastflow import FastFlow
from gtx_eval.models.hub_image import HubImageClassifier, ImagePreprocessing, read_configured_size, read_preprocessing
from gtx_eval.models.resnet import RESNET_18, RESNET_50, ResNetClassifier
from gtx_eval.tasks.augmentation import augment_images, flip_randomly
from gtx_eval.tasks.base import Indices, InputConfig, get_device
from gtx_eval.tasks.classifier import make_balanced_objective, predict_classes
from gtx_eval.tasks.image import ImageSplit
from gtx_eval.tasks.image_baselines import compute_center_prior, compute_deviation, compute_patch_distance
from gtx_eval.tasks.image_probe import fit_probe
from gtx_eval.tasks.linear_probe import require_two_classes
from gtx_eval.tasks.sampling import select_evenly_spaced, split_into_batches
from gtx_eval.tasks.support import (
    BenchmarkSupport,
    ModalityAdapter,
    ModelChoice,
    ModelOptions,
    ModelPredictions,
    ModelSpec,
    Objective,
    ShiftSupport,
    TrainingConfig,
)
from gtx_eval.tasks.user_models import (
    BuilderArguments,
    build_trainable_model,
    ensure_class_logits,
    make_unknown_model_error,
    make_user_spec,
)
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError

_MAX_CACHED_ACTIVATIONS = 1024
_MAX_VALIDATION_IMAGES = 32


def _make_likelihood_objective(
    model: nn.Module, train: ImageSplit, validation: ImageSplit, config: TrainingConfig, rng: np.random.Generator
) -> Objective:
    """Fit the flows to normal images only. The backbone is frozen, so its activations are cached."""
    assert isinstance(model, FastFlow)
    device = get_device(model)
    if not validation.table["is_negative"].any():
        validation = train
    training_indices = train.samples.get_normal_indices()
    validation_indices = select_evenly_spaced(validation.samples.get_normal_indices(), _MAX_VALIDATION_IMAGES)
    batch_size = min(config.batch_size, len(training_indices))

    @functools.lru_cache(_MAX_CACHED_ACTIVATIONS)
    def compute_activations(split: ImageSplit, index: int) -> list[Tensor]:
        with torch.no_grad():
            return list(model.backbone(split.inputs(np.array([index])).to(device)))

    def compute_loss(split: ImageSplit, indices: Indices) -> Tensor:
        activations = [compute_activations(split, index) for index in indices.tolist()]
        return model.compute_loss([torch.cat(stage) for stage in zip(*activations, strict=True)])

    def compute_training_loss() -> Tensor:
        return compute_loss(train, rng.choice(training_indices, batch_size, replace=False))

    def compute_validation_loss() -> float:
        losses = [float(compute_loss(validation, batch)) for batch in split_into_batches(validation_indices, 1)]
        return float(np.mean(losses))

    return Objective(compute_training_loss, compute_validation_loss)


def _predict_anomalies(model: nn.Module, split: ImageSplit, sample_count: int) -> list[ModelPredictions]:
    """Return the inputs of the image AUROC and, if the split has masks, of the pixel AUROC."""
    assert isinstance(model, FastFlow)
    predictions = predict_classes(model, split, sample_count)
    table = split.table
    if not table["has_mask"].any():
        return predictions
    indices = select_evenly_spaced(np.flatnonzero(table["has_mask"] | table["is_negative"]), sample_count)
    anomaly_maps = []
    with torch.no_grad():
        for batch in split_into_batches(indices, 1):
            images = split.inputs(batch).to(get_device(model))
            anomaly_maps.append(model.compute_anomaly_map(images)[0].cpu().numpy())
    ground_truth = split.samples.get_ground_truth(indices)
    return [*predictions, ModelPredictions("pixel_auroc", anomaly_maps, indices, chance=0.5, ground_truth=ground_truth)]


_FASTFLOW = ModelSpec[ImageSplit](
    build=lambda split: FastFlow(split.samples.input_shape),
    training_configs={
        "quick": TrainingConfig(steps=160, batch_size=4, learning_rate=1e-3, validation_count=2),
        "paper": TrainingConfig(steps=1500, batch_size=8, learning_rate=1e-3, validation_count=15),
    },
    make_objective=_make_likelihood_objective,
    predict=_predict_anomalies,
)
_RESNET = ModelSpec[ImageSplit](
    build=lambda split: ResNetClassifier(split.samples.n_classes),
    training_configs={
        "quick": TrainingConfig(steps=100, batch_size=8, learning_rate=1e-4, validation_count=5),
        "paper": TrainingConfig(steps=600, batch_size=16, learning_rate=1e-4, validation_count=12),
    },
    make_objective=functools.partial(make_balanced_objective, augment=flip_randomly),
    predict=predict_classes,
)
_MODEL_SPECS = {"fastflow": _FASTFLOW, "resnet": _RESNET}


def _get_builder_arguments(split: ImageSplit) -> BuilderArguments:
    return {"input_shape": (3, *split.samples.get_map_shape(0)), "n_classes": split.samples.n_classes}


def _make_hub_spec(name: str, preprocessing: ImagePreprocessing) -> ModelSpec[ImageSplit]:
    return replace(
        _RESNET,
        build=lambda split: HubImageClassifier(name, split.samples.n_classes, preprocessing, split.samples.input_shape),
        configure_inputs=lambda input_config: replace(input_config, mean=preprocessing.mean, std=preprocessing.std),
        pretrained_image_size=preprocessing.image_size,
    )


def _apply_options(
    spec: ModelSpec[ImageSplit], options: ModelOptions, *, keep_aspect_ratio: bool
) -> ModelSpec[ImageSplit]:
    options.reject_prompt()

    def configure_inputs(input_config: InputConfig) -> InputConfig:
        return replace(spec.configure_inputs(input_config), keep_aspect_ratio=keep_aspect_ratio)

    def build_probe(split: ImageSplit) -> nn.Module:
        # The benchmark leaves out a domain or fold whose model cannot be built, and continues with the others.
        require_two_classes(split.train.table["y"].nunique())
        return spec.build(split)

    if not options.linear_probe:
        return replace(spec, configure_inputs=configure_inputs)
    if spec is _FASTFLOW:
        raise InvalidInputError("linear_probe (--linear-probe) needs a classifier: use resnet or a Hub id")
    return replace(spec, configure_inputs=configure_inputs, build=build_probe, training_configs=None, fit=fit_probe)


def _find_model_spec(model: ModelChoice, manifest: Manifest) -> ModelSpec[ImageSplit]:
    if not isinstance(model, str):
        return make_user_spec(model, _RESNET, _get_builder_arguments)
    if model == "fastflow" and manifest.config.task != "detection":
        raise InvalidInputError(f"model 'fastflow' needs a detection task, got {manifest.config.task}: use resnet")
    if model in _MODEL_SPECS:
        return _MODEL_SPECS[model]
    if "/" not in model:
        raise make_unknown_model_error(model, [*_MODEL_SPECS, "a Hub id"])
    return _make_hub_spec(model, read_preprocessing(model))


def _accepts_any_shape(model: ModelChoice) -> bool:
    """Return whether the model is built for the shape of its inputs. A user's other models expect squares."""
    if isinstance(model, nn.Module):
        return False
    if isinstance(model, str):
        return True
    return "input_shape" in inspect.signature(model, annotation_format=Format.FORWARDREF).parameters


def _resolve_model(model: ModelChoice, manifest: Manifest, options: ModelOptions) -> ModelSpec[ImageSplit]:
    return _apply_options(_find_model_spec(model, manifest), options, keep_aspect_ratio=_accepts_any_shape(model))


def _resolve_stored_model(
    model: ModelChoice, manifest: Manifest, options: ModelOptions, preprocessing: Mapping[str, object] | None
) -> ModelSpec[ImageSplit]:
    """Give a model the preprocessing that its run recorded.

    A run without that record used ImageNet's statistics and a square of the size in its settings, which a Hub model
    resized to its config's size.
    """
    if not isinstance(model, str) or model in _MODEL_SPECS:
        spec = _find_model_spec(model, manifest)
    elif preprocessing:
        spec = _make_hub_spec(model, ImagePreprocessing.from_dict(preprocessing))
    else:
        spec = _make_hub_spec(model, ImagePreprocessing(network_size=read_configured_size(model)))
    return _apply_options(spec, options, keep_aspect_ratio=bool((preprocessing or {}).get("keep_aspect_ratio")))


def _build_shift_resnet(
    n_classes: int, dropout: float, *, name: str, stage_count: int = 4, frozen_stage_count: int = 0
) -> nn.Module:
    """Build a ResNet from its first `stage_count` stages. The stem is frozen if any stage is."""
    model = ResNetClassifier(n_classes, name, dropout)
    backbone = model.backbone
    backbone.stages = backbone.stages[:stage_count]
    model.head = nn.Linear(backbone.widths[stage_count - 1], n_classes)
    if frozen_stage_count:
        backbone.stem.requires_grad_(False)
        backbone.stages[:frozen_stage_count].requires_grad_(False)
    return model


_SHIFT_BUILDERS = {
    "resnet50": functools.partial(_build_shift_resnet, name=RESNET_50),
    "resnet18": functools.partial(_build_shift_resnet, name=RESNET_18),
    "resnet18_late": functools.partial(_build_shift_resnet, name=RESNET_18, frozen_stage_count=2),
    "resnet18_early": functools.partial(_build_shift_resnet, name=RESNET_18, stage_count=2),
}


def _resolve_shift_model(model: ModelChoice, manifest: Manifest, dropout: float) -> ModelSpec[ImageSplit]:
    if isinstance(model, str) and model not in _SHIFT_BUILDERS:
        if "/" not in model:
            raise make_unknown_model_error(model, [*_SHIFT_BUILDERS, "a Hub id"])
        return _make_hub_spec(model, read_preprocessing(model))

    def build(split: ImageSplit) -> nn.Module:
        if isinstance(model, str):
            return _SHIFT_BUILDERS[model](split.samples.n_classes, dropout)
        arguments = {**_get_builder_arguments(split), "dropout": dropout}
        return ensure_class_logits(build_trainable_model(model, arguments), split)

    return replace(_RESNET, build=build)


def _augment_normalized_images(images: Tensor, input_config: InputConfig, rng: np.random.Generator) -> Tensor:
    mean = images.new_tensor(input_config.mean)[:, None, None]
    std = images.new_tensor(input_config.std)[:, None, None]
    return (augment_images(images * std + mean, rng) - mean) / std


IMAGE_ADAPTER = ModalityAdapter(
    prepare_split=ImageSplit,
    benchmark=BenchmarkSupport(
        resolve_model=_resolve_model,
        resolve_stored_model=_resolve_stored_model,
        default_models={"detection": ("fastflow",), "classification": ("resnet",)},
        model_free_methods={
            "detection": {"deviation": compute_deviation, "patch_distance": compute_patch_distance},
            "classification": {"center": compute_center_prior},
        },
        linear_probe_models=("resnet",),
        samples_per_job=4,
        presets={"quick": {"samples": 16, "image_size": 160}, "paper": {"negatives": None}},
        per_domain_tasks=("detection",),
        pretrained_models=(RESNET_18,),
    ),
    shift=ShiftSupport(
        resolve_model=_resolve_shift_model,
        presets={
            "quick": {"model": "resnet18_late", "image_size": 128, "train_steps": 100, "learning_rate": 5e-5},
            "paper": {"model": "resnet50", "image_size": 224, "learning_rate": 5e-5},
        },
        default_method="grad_cam",
        learning_rate_exponents=(-5, -3.5),
        training_explainer="grad_cam",
        augment=_augment_normalized_images,
        has_pixel_maps=True,
    ),
)
