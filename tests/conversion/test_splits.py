import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion.splits import GroupMember, allocate_splits, assign_splits, compute_group_ranges
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name


def make_labels(row_count, *event_ranges):
    labels = np.zeros(row_count, bool)
    for start, stop in event_ranges:
        labels[start:stop] = True
    return labels


def test_assign_splits_follows_hash_order_within_each_domain_and_label():
    members = [
        GroupMember(f"{domain}{label}-{index}", domain, label)
        for domain in "ab"
        for label in (0, 1)
        for index in range(10)
    ]
    splits = assign_splits(members)
    for stratum in ("a0", "a1", "b0", "b1"):
        groups = [f"{stratum}-{index}" for index in range(10)]
        groups.sort(key=lambda group: hashlib.sha256(group.encode()).hexdigest())
        assert [splits[group] for group in groups] == ["train"] * 7 + ["validation"] + ["test"] * 2
    assert assign_splits(reversed(members[:20])).items() <= splits.items()


def test_assign_splits_assigns_held_out_groups_to_test():
    members = [GroupMember(str(index), "en", 1, is_held_out=index >= 16) for index in range(19)]
    splits = assign_splits(members, allocate_test=False)
    assert Counter(splits.values()) == {"train": 14, "validation": 2, "test": 3}
    assert {splits[group] for group in ("16", "17", "18")} == {"test"}
    with pytest.raises(InvalidInputError, match="'18' is in both"):
        assign_splits([*members, GroupMember("18", "en", 1)], allocate_test=False)


def test_allocate_splits_prioritizes_by_label_with_fewer_than_three_groups():
    assert [allocate_splits(count, is_positive=True) for count in (1, 2)] == [["test"], ["test", "train"]]
    assert [allocate_splits(count, is_positive=False) for count in (1, 2)] == [["train"], ["train", "test"]]


@given(st.integers(3, 5_000), st.booleans())
def test_allocate_splits_matches_target_fractions(group_count, is_positive):
    sizes = Counter(allocate_splits(group_count, is_positive=is_positive))
    assert sizes.total() == group_count
    assert len(sizes) == 3
    assert abs(sizes["validation"] - group_count / 10) < 1
    assert abs(sizes["test"] - group_count / 5) < 1


def test_compute_group_ranges_merges_events_under_200_rows_apart():
    labels = make_labels(4_000, (1_500, 1_510), (1_709, 1_720))
    assert compute_group_ranges(labels) == [(0, 500), (500, 2_720), (2_720, 4_000)]


def test_compute_group_ranges_separates_other_events_at_midpoint():
    labels = make_labels(4_000, (1_500, 1_510), (1_710, 1_720))
    assert compute_group_ranges(labels) == [(0, 500), (500, 1_610), (1_610, 2_720), (2_720, 4_000)]


def test_compute_group_ranges_divides_normal_rows_equally():
    assert compute_group_ranges(make_labels(10_002)) == [(0, 3_334), (3_334, 6_668), (6_668, 10_002)]


@given(st.integers(1, 20_000), st.lists(st.tuples(st.integers(0, 20_000), st.integers(1, 7_000)), max_size=6))
def test_compute_group_ranges_partitions_rows_without_splitting_events(row_count, events):
    labels = make_labels(row_count, *((start, start + length) for start, length in events))
    ranges = compute_group_ranges(labels)
    assert [start for start, _ in ranges] + [row_count] == [0] + [stop for _, stop in ranges]
    for start, stop in ranges:
        positive_rows = np.flatnonzero(labels[start:stop])
        if len(positive_rows):
            assert positive_rows[0] <= 1_000
            assert stop - start - positive_rows[-1] - 1 <= 1_000
            assert not labels[stop : start + positive_rows[-1] + 201].any()
        else:
            assert 0 < stop - start <= 5_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Testing", "test"),
        ("val2017", "validation"),
        ("dev-v1.1", "validation"),
        ("reviewsTrain", "train"),
        ("latest", None),
        ("train_test", None),
    ],
)
def test_parse_split_name_matches_whole_words(text, expected):
    assert parse_split_name(text) == expected


@pytest.mark.parametrize(
    ("user_splits", "expected"),
    [
        (["train", "validation", "test"], [{"train"}, {"validation"}, {"test"}]),
        (["train", "test"], [{"train", "validation"}, {"test"}]),
        (["train", "validation"], [{"train", "validation"}, {"test"}]),
        (["validation", "test"], [{"train", "validation"}, {"test"}]),
        ([None, "test"], [{"train", "validation"}, {"test"}]),
        (["test"], [{"train", "validation", "test"}]),
    ],
)
def test_assign_splits_keeps_user_assignment(user_splits, expected):
    members = [GroupMember(f"{split}{index}", "site", 0, split=split) for split in user_splits for index in range(10)]
    splits = assign_splits(members)
    assert [{splits[f"{split}{index}"] for index in range(10)} for split in user_splits] == expected


def test_assign_splits_rejects_group_in_two_user_splits():
    members = [GroupMember("patient", "site", 0, split=split) for split in ("train", "test")]
    with pytest.raises(ValueError, match=r"'patient' is in your splits test and train.*--split none"):
        assign_splits(members)
