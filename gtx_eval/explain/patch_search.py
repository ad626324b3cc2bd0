"""Exact nearest-neighbour search among images, and among the patches of their feature maps."""

import torch
from torch import Tensor

# Bounds the memory of a block of distances, which then also fits in a CPU's cache.
_MAX_DISTANCE_COUNT = 2**21


def find_nearest_samples(queries: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` candidates with the least Euclidean distance to each query, nearest first."""
    return torch.cdist(queries.flatten(1), candidates.flatten(1)).argsort(dim=1, stable=True)[:, :count]


def find_nearest_patches(feature_map: Tensor, candidate_maps: Tensor) -> Tensor:
    """Replace each position's feature vector by the nearest one at any position of any candidate map.

    Args:
        feature_map: Shape (channels, height, width).
        candidate_maps: Shape (maps, channels, height, width).

    Returns:
        A tensor of the shape of `feature_map`.
    """
    queries = feature_map.flatten(1).T
    candidates = candidate_maps.movedim(1, -1).flatten(0, 2)
    # Centring limits the cancellation in |c|^2 - 2 q.c, which orders the candidates as the distance does.
    mean = queries.mean(0)
    centered = candidates - mean
    squared_norms = centered.square().sum(1)
    blocks = (queries - mean).split(max(1, _MAX_DISTANCE_COUNT // len(candidates)))
    indices = torch.cat([torch.addmm(squared_norms, block, centered.T, alpha=-2).min(1).indices for block in blocks])
    return candidates[indices].T.reshape(feature_map.shape)
