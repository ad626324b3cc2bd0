"""Grouping of rows, and the assignment of groups to the train, validation and test splits."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

type SplitName = Literal["train", "validation", "test"]

SPLIT_PRECEDENCE: tuple[SplitName, ...] = ("test", "validation", "train")  # from the most held out
MAX_BLOCK_ROWS = 5_000  # of a group of normal rows
_MIN_EVENT_SEPARATION_ROWS = 200  # events with fewer normal rows between them are in one group
_EVENT_MARGIN_ROWS = 1_000  # normal rows on each side of an event that are in its group


class GroupMember(NamedTuple):
    """A sample, or a range of series rows, that belongs to a group."""

    group: str
    domain: str
    label: int
    is_held_out: bool = False  # whether it is in the publisher's evaluation set
    split: SplitName | None = None  # the user's own assignment


def get_most_held_out_split(splits: Iterable[SplitName | None]) -> SplitName | None:
    """Return the split in which copies of one input, which the user assigned to `splits`, leak into no training."""
    distinct_splits = set(splits)
    return next((split for split in SPLIT_PRECEDENCE if split in distinct_splits), None)


def assign_splits(
    members: Iterable[GroupMember], *, has_negatives: bool = True, allocate_test: bool = True
) -> dict[str, str]:
    """Assign each group to a split, stratified by domain and label, in the SHA-256 order of the group names.

    The user's own assignment is kept if it has "test" or "validation" beside other members. Without "test", its
    "validation" becomes `test`. Unless it has both, `validation` is allocated from the other groups.

    Args:
        members: The members of all groups. Held-out groups are assigned to `test`.
        has_negatives: Whether the label 0 means that there is nothing to explain.
        allocate_test: Whether other groups are assigned to `test` too.

    Returns:
        The split of each group name.

    Raises:
        InvalidInputError: The publisher or the user has put one group in two splits.
    """
    members_by_group = defaultdict(set)
    for member in members:
        members_by_group[member.group].add(member)
    kept_splits = _map_user_splits({member.split for group in members_by_group.values() for member in group})
    allocate_test = allocate_test and not kept_splits

    splits: dict[str, str] = {}
    groups_by_stratum = defaultdict(list)
    for group, group_members in members_by_group.items():
        held_out_flags = {member.is_held_out for member in group_members}
        if len(held_out_flags) > 1:
            raise InvalidInputError(f"the group {group!r} is in both the publisher's training and evaluation sets")
        user_split = _get_user_split(group, group_members) if kept_splits else None
        if True in held_out_flags:
            splits[group] = "test"
        elif user_split in kept_splits:
            splits[group] = kept_splits[user_split]
        else:
            domain = min(member.domain for member in group_members)
            label = max(member.label for member in group_members)
            groups_by_stratum[domain, label].append(group)

    for (_, label), groups in groups_by_stratum.items():
        groups.sort(key=lambda group: hashlib.sha256(group.encode()).digest())
        allocation = allocate_splits(len(groups), is_positive=has_negatives and label > 0, allocate_test=allocate_test)
        splits.update(zip(groups, allocation, strict=True))
    return splits


def _map_user_splits(user_splits: set[SplitName | None]) -> dict[SplitName | None, SplitName]:
    """Return the stored split of each of the user's splits that is kept as it is."""
    if len(user_splits) < 2:
        return {}
    if {"test", "validation"} <= user_splits and len(user_splits) > 2:
        return {"test": "test", "validation": "validation", "train": "train", None: "train"}
    evaluation_split = get_most_held_out_split(user_splits)
    return {} if evaluation_split == "train" else {evaluation_split: "test"}


def _get_user_split(group: str, members: Iterable[GroupMember]) -> SplitName:
    user_splits = {member.split or "train" for member in members}
    if len(user_splits) > 1:
        raise InvalidInputError(
            f"the group {group!r} is in your splits {' and '.join(sorted(user_splits))}, so it would leak: "
            "correct the groups, or pass --split none to have the splits assigned by group"
        )
    return user_splits.pop()


def allocate_splits(group_count: int, *, is_positive: bool, allocate_test: bool = True) -> list[str]:
    """Return `group_count` split names in the ratio 70:10:20, or 70:10 without `test`.

    Three groups fill every split. With fewer, positive groups fill `test` first, and other groups `train`.
    """
    if not allocate_test:
        validation_count = max(1, (group_count + 4) // 8) if group_count > 1 else 0
        return ["train"] * (group_count - validation_count) + ["validation"] * validation_count
    if group_count < 3:
        priority = ["test", "train"] if is_positive else ["train", "test"]
        return priority[:group_count]
    validation_count = max(1, (group_count + 5) // 10)
    test_count = max(1, (group_count + 2) // 5)
    train_count = group_count - validation_count - test_count
    return ["train"] * train_count + ["validation"] * validation_count + ["test"] * test_count


def compute_group_ranges(labels: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Partition a recording into (start, stop) ranges: events with their margins, and blocks of the other rows."""
    row_count = len(labels)
    positive_rows = np.flatnonzero(labels)
    separations = np.flatnonzero(np.diff(positive_rows) > _MIN_EVENT_SEPARATION_ROWS)
    event_starts = np.r_[positive_rows[:1], positive_rows[separations + 1]]
    event_stops = np.r_[positive_rows[separations], positive_rows[-1:]] + 1

    # A margin ends at the midpoint between two events at the latest.
    midpoints = np.r_[0, (event_stops[:-1] + event_starts[1:]) // 2, row_count]
    group_starts = np.maximum(event_starts - _EVENT_MARGIN_ROWS, midpoints[:-1]).tolist()
    group_stops = np.minimum(event_stops + _EVENT_MARGIN_ROWS, midpoints[1:]).tolist()

    boundaries = {0, row_count, *group_starts, *group_stops}
    for start, stop in zip([0, *group_stops], [*group_starts, row_count], strict=True):
        # The blocks have equal lengths, because a short remainder might contain no window.
        block_count = math.ceil((stop - start) / MAX_BLOCK_ROWS)
        boundaries.update(start + (stop - start) * index // block_count for index in range(block_count))
    return list(pairwise(sorted(boundaries)))
