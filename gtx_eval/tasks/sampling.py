"""Deterministic subsets and batches of sample indices."""

import numpy as np

from gtx_eval.tasks.base import Indices, SampleSet


def select_evenly_spaced(indices: Indices, max_count: int) -> Indices:
    """Select up to `max_count` evenly spaced elements of `indices`, in their order."""
    positions = np.linspace(0, len(indices) - 1, min(max_count, len(indices)))
    return indices[positions.round().astype(np.intp)]


def group_indices_by_class(samples: SampleSet) -> list[Indices]:
    """Return the indices of each class that occurs in `samples`, in the order of the labels."""
    return [np.asarray(indices, np.intp) for indices in samples.table.groupby("y").indices.values()]


def select_evenly_by_class(samples: SampleSet, max_count: int) -> Indices:
    """Select evenly spaced samples of each class: an equal fraction of `max_count`, and at least one."""
    class_indices = group_indices_by_class(samples)
    max_count_per_class = max(1, max_count // len(class_indices))
    return np.sort(np.concatenate([select_evenly_spaced(indices, max_count_per_class) for indices in class_indices]))


def split_into_batches(indices: Indices, batch_size: int) -> list[Indices]:
    """Split `indices` into consecutive batches, of which the last may be smaller."""
    return np.split(indices, range(batch_size, len(indices), batch_size))
