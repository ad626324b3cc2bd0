"""Conversion of patches to samples, in which identical patches are one group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash
lazy from scipy.cluster.hierarchy import DisjointSet

from conversion.add.grids.patches import Patches
from conversion.add.grids.sources import ArraySet
from conversion.messages import format_count, prefix_errors
from conversion.parsed import GridSample
from conversion.splits import get_most_held_out_split
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name

_DEFAULT_DOMAIN = "data"
_BATCH_CELLS = 1 << 20


class _PatchSummary(NamedTuple):
    valid_cell_count: int
    is_constant: bool  # whether each channel has one value
    digest: bytes  # of the inputs


def make_samples(patch_sets: Sequence[tuple[ArraySet, Patches]], notes: list[str]) -> list[GridSample]:
    """Create the samples, and append notes on invalid cells and identical patches."""
    samples: list[GridSample] = []
    summaries: list[_PatchSummary] = []
    for array_set, patches in patch_sets:
        with prefix_errors(array_set.location):
            set_summaries = list(_summarize_patches(patches))
            if not any(summary.valid_cell_count for summary in set_summaries):
                raise InvalidInputError("no cell is valid: each is marked 0, or lacks a channel or the target")
            samples.extend(_iter_samples(array_set, patches))
        summaries.extend(set_summaries)

    cell_count = sum(patches.y.size for _, patches in patch_sets)
    invalid_count = cell_count - sum(summary.valid_cell_count for summary in summaries)
    if invalid_count:
        notes.append(f"{invalid_count:,} of {cell_count:,} cells are not valid. Missing values are stored as 0.")
    empty_count = sum(not summary.valid_cell_count for summary in summaries)
    if empty_count:
        notes.append(f"{format_count(empty_count, 'patch')} with no valid cell: kept.")
    _group_identical_patches(samples, summaries, notes)
    return samples


def _summarize_patches(patches: Patches) -> Iterator[_PatchSummary]:
    batch_size = _BATCH_CELLS // patches.x[0].size + 1
    for start in range(0, len(patches.ids), batch_size):
        x, _, is_valid = patches.read(slice(start, start + batch_size))
        valid_counts = is_valid.sum(axis=(1, 2)).tolist()
        constant_flags = np.all(x == x[:, :, :1, :1], axis=(1, 2, 3)).tolist()
        digests = [xxhash.xxh3_128_digest(patch.tobytes()) for patch in x]
        yield from map(_PatchSummary, valid_counts, constant_flags, digests, strict=True)


def _iter_samples(array_set: ArraySet, patches: Patches) -> Iterator[GridSample]:
    patch_count = len(patches.ids)
    ids = [f"{array_set.name}/{patch_id}" if array_set.name else patch_id for patch_id in patches.ids]
    domains = patches.metadata["domain"] or [_DEFAULT_DOMAIN] * patch_count
    groups = patches.metadata["group"] or ids
    source_splits = patches.metadata["split"] or [array_set.split or ""] * patch_count
    splits = {name: parse_split_name(name) for name in dict.fromkeys(source_splits)}
    for name, split in splits.items():
        if name and not split:
            raise InvalidInputError(
                f"`split` must be train, validation or test, got {name!r}. Correct it, or pass --split none to have "
                "the splits assigned."
            )
    for index in range(patch_count):
        yield GridSample(
            id=ids[index],
            domain=domains[index],
            group=groups[index],
            source_split=source_splits[index] or None,
            split=splits[source_splits[index]],
            read=partial(patches.read, index),
        )


def _group_identical_patches(samples: list[GridSample], summaries: Sequence[_PatchSummary], notes: list[str]) -> None:
    """Merge the groups that have identical inputs, and move each merged group to its most held-out split.

    A constant patch, such as open sea, can occur anywhere, so it does not merge the user's own groups or splits.
    """
    has_assignment = any(sample["split"] or sample["group"] != sample["id"] for sample in samples)
    groups_by_digest = defaultdict(list)
    for sample, summary in zip(samples, summaries, strict=True):
        if summary.valid_cell_count and not (summary.is_constant and has_assignment):
            groups_by_digest[summary.digest].append(sample["group"])
    duplicate_lists = [groups for groups in groups_by_digest.values() if len(set(groups)) > 1]
    if not duplicate_lists:
        return

    merged_groups = DisjointSet(group for groups in duplicate_lists for group in groups)
    for first_group, *other_groups in duplicate_lists:
        for group in other_groups:
            merged_groups.merge(first_group, group)
    samples_by_root = defaultdict(list)
    for sample in samples:
        if sample["group"] in merged_groups:
            samples_by_root[merged_groups[sample["group"]]].append(sample)

    moved_count = 0
    for members in samples_by_root.values():
        group = min(sample["group"] for sample in members)
        split = get_most_held_out_split(sample["split"] for sample in members)
        for sample in members:
            moved_count += sample["split"] != split
            sample["group"] = group
            sample["split"] = split
    notes.append(f"{sum(map(len, duplicate_lists)):,} patches have an identical copy, which is in the same group.")
    if moved_count:
        notes.append(f"{format_count(moved_count, 'patch')} moved to the held-out split of an identical copy.")
