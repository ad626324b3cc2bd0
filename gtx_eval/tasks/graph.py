"""Graphs: an explainer varies the node features, and the edges stay fixed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn

from gtx_eval.explain.inference import use_eval_mode
from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.models.gnn import MessagePassing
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
from gtx_eval.tasks.classifier import wrap_classifier
from gtx_eval.tasks.feature_maps import make_shape_error, sum_channels
from gtx_eval.tasks.rows import read_masks, read_sample_table
from gtx_eval.tasks.sampling import select_evenly_by_class
from hub_datasets import Manifest
from hub_datasets.storage.loading import read_arrow_columns

# Small batches keep the activations in a CPU's cache.
BATCH_SIZE = 64
_MAX_TRAINING_GRAPHS = 2048
_PADDING_TOLERANCE = 1e-5


class Graph(NamedTuple):
    """`nodes` has shape (nodes, features), and `adjacency` has shape (edge features, receivers, senders)."""

    nodes: Tensor
    adjacency: Tensor


class GraphSamples(SampleSet):
    """The graphs of one split. Each is decoded when first needed."""

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        self.table = read_sample_table(dataset, has_negatives=self.is_detection_task)
        self._column = read_arrow_columns(dataset, ["x"])["x"]
        self._graphs: dict[int, Graph] = {}
        edge_features = (graph["edge_features"] for graph in self._column)
        self.n_edge_features = next((len(edges[0]) for edges in edge_features if edges), 1)

    def get_graph(self, index: int) -> Graph:
        """Return one graph. The features of parallel edges are summed."""
        if index not in self._graphs:
            record = self._column[index].as_py()
            nodes = torch.tensor(record["node_features"], dtype=torch.float32)
            adjacency = np.zeros((len(nodes), len(nodes), self.n_edge_features), np.float32)
            if record["edge_features"]:
                senders, receivers = record["edge_index"]
                np.add.at(adjacency, (receivers, senders), record["edge_features"])
            self._graphs[index] = Graph(nodes, torch.from_numpy(adjacency).permute(2, 0, 1))
        return self._graphs[index]

    def get_graphs(self, indices: Indices) -> list[Graph]:
        return [self.get_graph(index) for index in indices.tolist()]

    def get_map_shape(self, index: int) -> tuple[int, ...]:
        return (len(self.get_graph(index).nodes),)

    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        return {"masks": read_masks(self.dataset, indices)}


class _GraphPreprocessor(Preprocessor[GraphSamples]):
    """Pads the node features with zeros, to the size of the batch's largest graph."""

    def transform(self, samples: GraphSamples, indices: Indices) -> Tensor:
        return nn.utils.rnn.pad_sequence([graph.nodes for graph in samples.get_graphs(indices)], batch_first=True)


class GraphSplit(PreparedSplit):
    """Graphs as they are stored. Preparing them needs no training split."""

    samples: GraphSamples

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(GraphSamples(dataset, manifest, input_config), get_train)
        self.preprocessor = _GraphPreprocessor()

    @functools.cached_property
    def labeled_subset(self) -> TrainingData:
        """The node features of evenly spaced graphs of each class, with their labels."""
        indices = select_evenly_by_class(self.samples, _MAX_TRAINING_GRAPHS)
        return [graph.nodes for graph in self.samples.get_graphs(indices)], self.get_training_targets(indices)

    def adapt_model(self, model: nn.Module) -> ModelAdapter:
        return _GraphModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        shape = self.samples.get_map_shape(index)
        if attribution.shape[:1] != shape or attribution.ndim > 2:
            raise make_shape_error(attribution, tuple(self.samples.get_graph(index).nodes.shape), shape)
        return sum_channels(attribution.reshape(len(attribution), -1), 1)

    def get_example(self, index: int) -> dict[str, object]:
        return dict(self.samples.dataset.select_columns(["x", "explanation"])[index])


class _GraphModelAdapter(ModelAdapter[GraphSplit]):
    """The graphs form one padded problem. Each node is one feature group, and its baseline is zero."""

    def compute_outputs(self, indices: Indices) -> Tensor:
        outputs: Tensor = self.model(*self._collate(indices))
        return outputs

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        batches = [indices] if self._ignores_padding(indices) else np.split(indices, len(indices))
        model = wrap_classifier(self.model, center_logits=center_logits)
        return [self._make_problem(model, batch) for batch in batches]

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        (node_count,) = self.split.samples.get_map_shape(index)
        return self.split.to_feature_map(index, attribution[:node_count] if attribution.ndim else attribution)

    def _collate(self, indices: Indices) -> tuple[Tensor, Tensor, Tensor]:
        """Return the model's arguments: the padded nodes, the padded adjacency, and the mask of real nodes."""
        graphs = self.split.samples.get_graphs(indices)
        nodes = self.split.inputs(indices)
        padded_size = nodes.shape[1]
        adjacency = nodes.new_zeros(len(graphs), self.split.samples.n_edge_features, padded_size, padded_size)
        for padded, graph in zip(adjacency, graphs, strict=True):
            padded[:, : len(graph.nodes), : len(graph.nodes)] = graph.adjacency
        node_mask = torch.arange(padded_size) < torch.tensor([len(graph.nodes) for graph in graphs])[:, None]
        device = self.device
        return nodes.to(device), adjacency.to(device), node_mask.to(device)

    @torch.no_grad()
    def _ignores_padding(self, indices: Indices) -> bool:
        """Check that padding does not change the output for the smallest graph. A user's model may omit the mask."""
        if type(self.model) is MessagePassing:
            return True
        node_counts = np.array([len(graph.nodes) for graph in self.split.samples.get_graphs(indices)])
        extremes = indices[[node_counts.argmin(), node_counts.argmax()]]
        with use_eval_mode(self.model):
            padded_outputs = self.compute_outputs(extremes)[:1]
            outputs = self.compute_outputs(extremes[:1])
        return bool((padded_outputs - outputs).norm() <= _PADDING_TOLERANCE * outputs.norm())

    def _make_problem(self, model: nn.Module, indices: Indices) -> Problem:
        nodes, adjacency, node_mask = self._collate(indices)
        _, padded_size, feature_count = nodes.shape
        return Problem(
            modality="graph",
            model=model,
            inputs=nodes,
            target=torch.from_numpy(self.split.samples.get_explained_classes(indices)).to(nodes.device),
            baselines=torch.zeros_like(nodes),
            feature_mask=torch.arange(padded_size, device=nodes.device)[None, :, None],
            window=(1, feature_count),
            batch_size=BATCH_SIZE,
            train=lambda: self.split.train.labeled_subset,
            forward_args=(adjacency, node_mask),
            valid_mask=node_mask,
            padded_axes=((2, 3), (1,)),
        )
