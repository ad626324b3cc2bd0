"""The loader of graphs. A batch is the disjoint union of its graphs, their labels, and a mask over all nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from datasets import Dataset

from hub_datasets.catalog import Task
from hub_datasets.loaders.base import ArrayBatch, ArrayDict, Examples, Indices, Loader, LoaderOptions, read_labels
from hub_datasets.storage.loading import read_arrow_columns


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GraphArrays:
    """The graphs of a dataset, concatenated.

    Attributes:
        node_features: Shape (nodes, features).
        edge_features: Shape (edges, features).
        edge_index: Shape (2, edges). Node indices are relative to the edge's own graph.
        explanation: Shape (nodes,). An unknown mask is all false.
        node_bounds: Graph `i` has the nodes `node_bounds[i]:node_bounds[i + 1]`.
        edge_bounds: The same for edges.
    """

    node_features: NDArray[np.generic]
    edge_features: NDArray[np.generic]
    edge_index: NDArray[np.int64]
    explanation: NDArray[np.bool_]
    node_bounds: NDArray[np.int64]
    edge_bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.node_bounds) - 1

    def batch(self, indices: Indices) -> tuple[ArrayDict, NDArray[np.bool_]]:
        """Return the disjoint union of the graphs at `indices`, and the mask of its nodes.

        The union has `node_features`, `edge_index`, `edge_features` and `batch`, the graph of every node.
        """
        nodes = _concatenate_ranges(self.node_bounds, indices)
        edges = _concatenate_ranges(self.edge_bounds, indices)
        x: ArrayDict = {
            "node_features": self.node_features[nodes.indices],
            "edge_index": self.edge_index[:, edges.indices] + nodes.offsets[edges.range_indices],
            "edge_features": self.edge_features[edges.indices],
            "batch": nodes.range_indices,
        }
        return x, self.explanation[nodes.indices]


def graph_arrays(dataset: Dataset) -> GraphArrays:
    """Return all graphs as concatenated arrays.

    Args:
        dataset: One split of a graph config, complete or filtered.

    Returns:
        The arrays, whose method `batch` joins any selection of the graphs.

    Raises:
        InvalidInputError: If `dataset` lacks the column `x` or `explanation`.

    Example:
        >>> x, mask = graph_arrays(hub_datasets.load("benzene")["test"]).batch(np.arange(8))
    """
    table = read_arrow_columns(dataset, ["x", "explanation"])
    node_features = pc.struct_field(table["x"], "node_features")
    edge_features = pc.struct_field(table["x"], "edge_features")
    edge_index = pc.struct_field(table["x"], "edge_index")
    node_counts = pc.list_value_length(node_features).to_numpy()
    edge_counts = pc.list_value_length(edge_features).to_numpy()

    explanation = np.zeros(node_counts.sum(), bool)
    node_has_mask = np.repeat(table["explanation"].is_valid().to_numpy(), node_counts)
    explanation[node_has_mask] = _flatten_lists(table["explanation"])
    return GraphArrays(
        node_features=_concatenate_matrices(node_features),
        edge_features=_concatenate_matrices(edge_features),
        edge_index=np.array([_flatten_lists(pc.list_element(edge_index, end)) for end in (0, 1)], np.int64),
        explanation=explanation,
        node_bounds=np.cumulative_sum(node_counts, dtype=np.int64, include_initial=True),
        edge_bounds=np.cumulative_sum(edge_counts, dtype=np.int64, include_initial=True),
    )


class _ConcatenatedRanges(NamedTuple):
    indices: Indices  # the elements of all ranges
    range_indices: Indices  # the range that every element belongs to
    offsets: Indices  # the start of every range in `indices`


def _concatenate_ranges(bounds: NDArray[np.int64], selection: Indices) -> _ConcatenatedRanges:
    """Concatenate `range(bounds[i], bounds[i + 1])` for every `i` in `selection`."""
    starts = bounds[:-1][selection]
    lengths = bounds[1:][selection] - starts
    range_indices = np.repeat(np.arange(len(lengths)), lengths)
    offsets = np.cumsum(lengths) - lengths
    indices = np.arange(len(range_indices)) + (starts - offsets)[range_indices]
    return _ConcatenatedRanges(indices=indices, range_indices=range_indices, offsets=offsets)


def _flatten_lists(lists: pa.ChunkedArray) -> NDArray[np.generic]:
    values: NDArray[np.generic] = pc.list_flatten(lists, recursive=True).to_numpy()
    return values


def _concatenate_matrices(matrices: pa.ChunkedArray) -> NDArray[np.generic]:
    rows = pc.list_flatten(matrices)
    column_count = len(rows[0]) if len(rows) > 0 else 0
    return _flatten_lists(rows).reshape(len(rows), column_count)


def _load_examples(dataset: Dataset, task: Task, options: LoaderOptions) -> Examples:
    graphs = graph_arrays(dataset)
    labels, annotated = read_labels(dataset)

    def get_batch(indices: Indices) -> ArrayBatch:
        x, mask = graphs.batch(indices)
        return x, labels[indices], mask

    return Examples(
        row_indices=np.arange(len(dataset)),
        labels=labels,
        annotated=annotated,
        get_batch=get_batch,
        has_batch_axis=False,
    )


LOADER = Loader(load_examples=_load_examples)
