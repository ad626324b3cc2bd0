"""A graph layout whose distances approximate shortest-path lengths, so that a molecule's rings appear as rings."""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array, csgraph

_ITERATION_COUNT = 200
# Paths bend, so the distance between their endpoints grows more slowly than their length.
_PATH_LENGTH_EXPONENT = 0.9


def _compute_target_distances(node_count: int, edges: NDArray[np.integer]) -> NDArray[np.float64]:
    adjacency = coo_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))), (node_count, node_count))
    distances: NDArray[np.float64] = csgraph.shortest_path(adjacency.tocsr(), directed=False, unweighted=True)
    # A finite distance keeps disconnected components close to each other.
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() / 2 + 2
    distances **= _PATH_LENGTH_EXPONENT
    return distances


def _compute_initial_positions(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply classical multidimensional scaling, with noise that separates nodes with identical neighbors."""
    node_count = len(distances)
    centering_matrix = np.eye(node_count) - 1 / node_count
    eigenvalues, eigenvectors = np.linalg.eigh(-0.5 * centering_matrix @ distances**2 @ centering_matrix)
    components = eigenvectors * np.sqrt(eigenvalues.clip(0))
    leading_components = components[:, ::-1][:, :2]
    positions = np.random.default_rng(0).normal(0, 0.05, (node_count, 2))
    positions[:, : leading_components.shape[1]] += leading_components
    return positions


def compute_graph_layout(node_count: int, edges: NDArray[np.integer]) -> NDArray[np.float64]:
    """Compute (node_count, 2) positions by stress majorization, from `edges` of shape (edge_count, 2)."""
    target_distances = _compute_target_distances(node_count, edges)
    positions = _compute_initial_positions(target_distances)
    weights = np.divide(1, target_distances**2, out=np.zeros_like(target_distances), where=target_distances > 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, 1e-10, hermitian=True)
    for _ in range(_ITERATION_COUNT):
        complex_positions = positions[:, 0] + 1j * positions[:, 1]
        distances = np.abs(complex_positions[:, None] - complex_positions).clip(1e-9)
        coefficients = weights * target_distances / distances
        positions = inverse_laplacian @ (coefficients.sum(axis=1)[:, None] * positions - coefficients @ positions)
    return positions
