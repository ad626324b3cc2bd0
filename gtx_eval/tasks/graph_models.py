"""The models, model-free methods and presets for graphs."""

import functools

import torch

from gtx_eval.models.gnn import MessagePassing
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.classifier import make_balanced_objective, predict_classes
from gtx_eval.tasks.graph import BATCH_SIZE, GraphSplit
from gtx_eval.tasks.support import (
    BenchmarkSupport,
    ModalityAdapter,
    ModelChoice,
    ModelOptions,
    ModelSpec,
    TrainingConfig,
)
from gtx_eval.tasks.user_models import make_unknown_model_error, make_user_spec
from hub_datasets import Manifest


def _get_builder_arguments(split: GraphSplit) -> dict[str, int]:
    samples = split.train.samples
    return {
        "n_features": samples.get_graph(0).nodes.shape[1],
        "n_edge_features": samples.n_edge_features,
        "n_classes": samples.n_classes,
    }


_GNN = ModelSpec[GraphSplit](
    build=lambda split: MessagePassing(**_get_builder_arguments(split)),
    training_configs={
        "quick": TrainingConfig(steps=1000, batch_size=32, learning_rate=2e-3, validation_count=5),
        "paper": TrainingConfig(steps=5000, batch_size=64, learning_rate=1e-3, validation_count=20),
    },
    make_objective=make_balanced_objective,
    predict=functools.partial(predict_classes, batch_size=BATCH_SIZE, count_multiplier=20),
)
_MODEL_SPECS = {"gnn": _GNN}


def _resolve_model(model: ModelChoice, manifest: Manifest, options: ModelOptions) -> ModelSpec[GraphSplit]:
    options.reject_linear_probe()
    options.reject_prompt()
    if not isinstance(model, str):
        return make_user_spec(model, _GNN, _get_builder_arguments)
    if model not in _MODEL_SPECS:
        raise make_unknown_model_error(model, _MODEL_SPECS)
    return _MODEL_SPECS[model]


def _compute_deviation(split: GraphSplit, indices: Indices) -> list[FloatArray]:
    """Compute each node's distance from the mean node of the normal training graphs."""
    node_features, labels = split.train.labeled_subset
    normal_nodes = [nodes for nodes, label in zip(node_features, labels.tolist(), strict=True) if label == 0]
    mean_node = torch.cat(normal_nodes).mean(0)
    return [(graph.nodes - mean_node).abs().sum(1).numpy() for graph in split.samples.get_graphs(indices)]


GRAPH_ADAPTER = ModalityAdapter(
    prepare_split=GraphSplit,
    benchmark=BenchmarkSupport(
        resolve_model=_resolve_model,
        resolve_stored_model=lambda name, manifest, options, preprocessing: _resolve_model(name, manifest, options),
        default_models={"detection": ("gnn",), "classification": ("gnn",)},
        model_free_methods={"detection": {"deviation": _compute_deviation}},
        samples_per_job=128,
        presets={"quick": {"samples": 200, "max_steps": 100}, "paper": {"negatives": None}},
    ),
)
