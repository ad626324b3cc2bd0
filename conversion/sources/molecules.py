"""Reader for the tasks of google-research/graph-attribution. Their pickles may construct NumPy arrays only."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from conversion.parsed import GraphInput, GraphSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

_ATOM_TYPES = ("C", "N", "O", "S", "F", "P", "Cl", "Br", "Na", "Ca", "I", "B", "H", "other")
_ALLOWED_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        current_module = module.replace("numpy.core.", "numpy._core.")  # NumPy 1 wrote the former
        if (current_module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"refused to run {module}.{name}, which is not one of NumPy's constructors")
        return super().find_class(current_module, name)


def read_molecules(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[GraphSample]]:
    """Read one task from its directory, the directory `data`, or a clone of the publisher's repository."""
    candidates = (source / "data" / config.name, source / config.name)
    directory = next((candidate for candidate in candidates if candidate.is_dir()), source)
    paths = [directory / download.name for download in config.sources]
    for path in paths:
        if not path.is_file():
            raise InvalidInputError(f"{path} is missing. {config.access}")
    graphs_path, labels_path, masks_path, indices_path = paths

    graphs = read_npz_array(graphs_path, "datadict_list")
    labels = read_npz_array(labels_path, "y")  # the `label` column of the logic tasks' CSV belongs to another task
    attributions = read_npz_array(masks_path, "datadict_list")
    if not len(graphs) == len(labels) == len(attributions):
        raise InvalidInputError(
            f"{directory} has {len(graphs):,} graphs, {len(labels):,} labels and {len(attributions):,} masks"
        )
    test_indices = _read_test_indices(indices_path, len(graphs))

    samples = []
    for index, (graph, label, attribution) in enumerate(zip(graphs, labels, attributions, strict=True)):
        try:
            masks = attribution["nodes"] != 0  # (atoms, valid masks)
            sample = GraphSample(
                id=f"{config.name}/{index:05d}",
                x=_parse_graph(graph, len(masks)),
                y=int(label),
                explanation=masks.any(axis=1),
                alternatives=masks.T,
                source_split="test" if index in test_indices else "train",
            )
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # the pickle has another structure
            raise InvalidInputError(
                f"{directory}: graph {index} or its mask is not in the publisher's format ({error})"
            ) from error
        samples.append(sample)
    return [Parsed(config, samples, feature_names=_ATOM_TYPES, test_splits=["test"], files=paths)]


def _read_test_indices(path: Path, graph_count: int) -> set[int]:
    train_indices = read_npz_array(path, "train_index")
    test_indices = read_npz_array(path, "test_index")
    if not np.array_equal(np.sort(np.r_[train_indices, test_indices]), np.arange(graph_count)):
        raise InvalidInputError(f"{path} does not list each of the {graph_count:,} graphs once")
    return set(test_indices.tolist())


def _parse_graph(graph: Mapping[str, NDArray[np.number]], atom_count: int) -> GraphInput:
    expected_shape = (atom_count, len(_ATOM_TYPES))
    if graph["nodes"].shape != expected_shape:
        raise InvalidInputError(f"expected node features of shape {expected_shape}, got {graph['nodes'].shape}")
    edge_index = np.array([graph["senders"], graph["receivers"]], np.int32)
    return GraphInput(node_features=graph["nodes"], edge_index=edge_index, edge_features=graph["edges"])


def read_npz_array(path: Path, key: str) -> NDArray[Any]:
    """Read one array of an .npz file, flattened. An object array may contain only arrays and built-in containers."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
            if npy_format.read_magic(file) == (1, 0):
                _, _, dtype = npy_format.read_array_header_1_0(file)
            else:
                _, _, dtype = npy_format.read_array_header_2_0(file)
            if dtype.hasobject:
                return np.asarray(_ArrayUnpickler(io.BytesIO(file.read())).load()).ravel()
            file.seek(0)
            return npy_format.read_array(file, allow_pickle=False).ravel()
    except Exception as error:  # a corrupt pickle can raise any exception
        raise InvalidInputError(f"{path}: cannot read {key}: {error}") from error
