"""The order in which features, or groups of features, are removed."""

import numpy as np
from numpy.typing import NDArray

type Relevance = NDArray[np.float64]  # one value per group; -inf for a group that is never removed


def rank_features(attributions: NDArray[np.floating], tie_order: NDArray[np.integer]) -> NDArray[np.int32]:
    """Rank along the last axis, from 0 for the highest value. Equal values rank as in `tie_order`, a permutation."""
    order = tie_order[np.argsort(-attributions[..., tie_order], kind="stable")]
    ranks = np.empty(attributions.shape, np.int32)
    np.put_along_axis(ranks, order, np.arange(len(tie_order), dtype=np.int32), -1)
    return ranks


def select_top_groups(relevance: Relevance, counts: NDArray[np.integer], seed: int) -> NDArray[np.bool_]:
    """Mark the most relevant groups, in one row for each of `counts`. Ties follow a random order, drawn from `seed`."""
    # Trailing groups that are never removed are a batch's padding, on which the order must not depend.
    unpadded_count = len(np.trim_zeros(relevance != -np.inf, "b"))
    tie_order = np.arange(len(relevance))
    tie_order[:unpadded_count] = np.random.default_rng(seed).permutation(unpadded_count)
    return rank_features(relevance, tie_order) < counts[:, None]


def count_removable_groups(relevance: Relevance) -> int:
    """Count the groups whose relevance is not -inf."""
    return int(np.count_nonzero(relevance != -np.inf))


def average_by_group(attribution: NDArray[np.floating], groups: NDArray[np.integer], group_count: int) -> Relevance:
    """Return each group's mean attribution, or -inf if it has no feature. Features in a negative group are skipped.

    With a sum, a constant map would rank long words above short ones.
    """
    attribution, groups = np.broadcast_arrays(attribution, groups)
    is_grouped = groups >= 0
    indices = groups[is_grouped]
    sizes = np.bincount(indices, minlength=group_count)
    totals = np.bincount(indices, attribution[is_grouped], group_count)
    return np.divide(totals, sizes, out=np.full(group_count, -np.inf), where=sizes > 0)
