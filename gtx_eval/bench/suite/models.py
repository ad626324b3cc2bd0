"""The kinds of model that a suite's task can explain."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import nn

from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.training.spec import ModelRunner, export_weights
from gtx_eval.models.forecaster import ForecasterConfig
from gtx_eval.models.resnet import ResNetClassifier
from gtx_eval.models.vit import ViTClassifier
from gtx_eval.suites.definition import Task
from gtx_eval.tasks import InputConfig, ModelOptions, ModelSpec, PreparedSplit, get_modality_adapter
from gtx_eval.tasks.classifier import predict_classes
from gtx_eval.tasks.image import ImageSplit
from gtx_eval.tasks.image_probe import extract_features
from gtx_eval.tasks.linear_probe import fit_linear_head
from gtx_eval.tasks.series_forecaster import make_forecaster_spec
from hub_datasets import Manifest
from hub_datasets.hub.client import call_hub

CROSS_FITTING_SPLIT = "cross_fitting"

_HUB_FILE_PATTERNS = ("*.json", "*.txt", "spiece.model", "model.safetensors")
_VIT_STATISTICS = (0.5, 0.5, 0.5)


@dataclass(frozen=True, kw_only=True)
class ModelKind:
    """How the models of one kind are built and fitted.

    Attributes:
        make_spec: Takes the task, the manifest, and the model's `parameters` as keywords.
        fit: Returns, for each fold, the entries of the state dict that it fitted. None if all weights are stored.
        has_attention: Whether the attention methods apply.
    """

    make_spec: Callable[..., ModelSpec]
    fit: Callable[[Task, ModelRunner], Sequence[Arrays]] | None = None
    has_attention: bool = False


@functools.cache
def _download_revision(repository: str, revision: str) -> str:
    download = functools.partial(
        snapshot_download, repository, revision=revision, allow_patterns=list(_HUB_FILE_PATTERNS)
    )
    return str(call_hub(f"cannot download the model {repository} at {revision}", download))


def download_model(task: Task) -> str:
    """Return the local directory of the pinned revision of a task's Hub model."""
    assert task.model.repository is not None
    assert task.model.revision is not None
    return _download_revision(task.model.repository, task.model.revision)


def _resolve_model(name: str, manifest: Manifest, options: ModelOptions) -> ModelSpec:
    support = get_modality_adapter(manifest.config.modality).benchmark
    assert support is not None
    return support.resolve_model(name, manifest, options)


def _make_forecaster_spec(task: Task, manifest: Manifest, **parameters: Any) -> ModelSpec:
    return make_forecaster_spec(ForecasterConfig(**parameters))


def _fit_forecaster(task: Task, runner: ModelRunner) -> list[Arrays]:
    model = runner.build_model()
    assert runner.model_spec.fit is not None
    runner.model_spec.fit(model, runner.get_split("train"), None)
    return [export_weights(model)]


def _make_resnet_spec(task: Task, manifest: Manifest) -> ModelSpec:
    return ModelSpec[ImageSplit](
        build=lambda split: ResNetClassifier(split.samples.n_classes, download_model(task)),
        training_configs=None,
        predict=predict_classes,
        configure_inputs=lambda input_config: replace(input_config, keep_aspect_ratio=True),
    )


def _make_vit_spec(task: Task, manifest: Manifest) -> ModelSpec:
    def configure_inputs(input_config: InputConfig) -> InputConfig:
        return replace(input_config, mean=_VIT_STATISTICS, std=_VIT_STATISTICS)

    return ModelSpec[ImageSplit](
        build=lambda split: ViTClassifier(split.samples.n_classes, download_model(task)),
        training_configs=None,
        predict=predict_classes,
        configure_inputs=configure_inputs,
    )


@torch.no_grad()
def _fit_image_heads(task: Task, runner: ModelRunner) -> list[Arrays]:
    """Fit one head for each fold, on the training rows and on the cross-fitting rows of the other folds."""
    model = runner.restore_model({})
    head = model.get_submodule("head")
    assert isinstance(head, nn.Linear)
    split_names = ["train", CROSS_FITTING_SPLIT] if task.cross_fitting_folds else ["train"]
    splits: list[PreparedSplit] = [runner.get_split(name) for name in split_names]
    parts = [extract_features(model, head, split) for split in splits]  # type: ignore[arg-type]
    features, labels = map(torch.cat, zip(*parts, strict=True))
    folds = torch.tensor([task.cross_fitting_folds.get(row_id, -1) for split in splits for row_id in split.table["id"]])
    heads = [
        fit_linear_head(features[folds != fold], labels[folds != fold], head.out_features)
        for fold in range(task.fold_count)
    ]
    return [{f"head.{name}": array for name, array in export_weights(fitted).items()} for fitted in heads]


def _make_text_spec(task: Task, manifest: Manifest, **options: Any) -> ModelSpec:
    return _resolve_model(download_model(task), manifest, ModelOptions(**options))


def _make_text_classifier_spec(task: Task, manifest: Manifest, *, output_indices: Sequence[int]) -> ModelSpec:
    """Use a Hub classifier as it is. `output_indices` gives the model's output for each class of the config."""
    spec = _make_text_spec(task, manifest)

    def build(split: PreparedSplit) -> nn.Module:
        model = spec.build(split)
        *_, head = (module for module in model.modules() if isinstance(module, nn.Linear))
        head.load_state_dict({name: tensor[list(output_indices)] for name, tensor in head.state_dict().items()})
        return model

    return replace(spec, build=build)


def _make_gnn_spec(task: Task, manifest: Manifest) -> ModelSpec:
    return _resolve_model("gnn", manifest, ModelOptions())


MODEL_KINDS: Mapping[str, ModelKind] = {
    "forecaster": ModelKind(make_spec=_make_forecaster_spec, fit=_fit_forecaster),
    "resnet_probe": ModelKind(make_spec=_make_resnet_spec, fit=_fit_image_heads),
    "vit_probe": ModelKind(make_spec=_make_vit_spec, fit=_fit_image_heads, has_attention=True),
    "text_model": ModelKind(make_spec=_make_text_spec, has_attention=True),
    "text_classifier": ModelKind(make_spec=_make_text_classifier_spec, has_attention=True),
    "gnn": ModelKind(make_spec=_make_gnn_spec),
}
