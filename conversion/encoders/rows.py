"""Shard planning for the modalities that store one sample in each row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched

import pyarrow as pa

from conversion.parsed import Parsed, Sample
from conversion.splits import GroupMember, assign_splits
from conversion.writer import ShardPlan
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities import build_schema
from hub_datasets.storage.manifest import Manifest


def plan_row_shards[SampleT: Sample](
    parsed: Parsed[SampleT],
    draft: Manifest,
    encode_sample: Callable[[SampleT], Mapping[str, object]],
    *,
    row_group_rows: int,
    shard_rows: int,
) -> ShardPlan:
    """Assign the samples to splits and shards. They are encoded later, one row group at a time.

    Args:
        parsed: The reader's output.
        draft: The manifest without shards.
        encode_sample: A function that returns the columns whose stored form differs from the sample's.
        row_group_rows: The maximum number of rows in a row group.
        shard_rows: The maximum number of rows in a shard.
    """
    config = parsed.config
    schema = build_schema(draft)
    samples = list(parsed.samples)
    _validate_unique_ids(samples, config.name)

    members = [_make_group_member(sample, parsed) for sample in samples]
    splits = assign_splits(members, has_negatives=config.has_negatives, allocate_test=not parsed.test_splits)
    indices_by_split = defaultdict(list)
    for index, member in enumerate(members):
        indices_by_split[splits[member.group]].append(index)

    def encode_row(sample: SampleT, member: GroupMember) -> dict[str, object]:
        row = {"group": member.group, "domain": member.domain, **sample, **encode_sample(sample)}
        row["annotated"] = row.get("explanation") is not None
        return row

    def iter_row_groups(shard_indices: Sequence[int]) -> Iterator[pa.Table]:
        for indices in batched(shard_indices, row_group_rows, strict=False):
            rows = [encode_row(samples[index], members[index]) for index in indices]
            # Unlike `Table.from_pylist`, this transposes the rows in C++.
            yield pa.Table.from_arrays(pa.array(rows, pa.struct(schema)).flatten(), schema=schema)

    shards = {
        split: [iter_row_groups(shard_indices) for shard_indices in batched(indices, shard_rows, strict=False)]
        for split, indices in indices_by_split.items()
    }
    return ShardPlan(shards=shards, row_count=len(samples), domains=sorted({member.domain for member in members}))


def _validate_unique_ids(samples: Sequence[Sample], config_name: str) -> None:
    for sample_id, count in Counter(sample["id"] for sample in samples).most_common(1):
        if count > 1:
            raise InvalidInputError(f"{config_name}: {count} samples have the id {sample_id!r}")


def _make_group_member(sample: Sample, parsed: Parsed) -> GroupMember:
    # A regression sample has no class to stratify by.
    label = 0 if parsed.config.task == "regression" else int(sample["y"])
    return GroupMember(
        group=sample.get("group", sample["id"]),
        domain=sample.get("domain", parsed.config.name),
        label=label,
        is_held_out=sample.get("source_split") in parsed.test_splits,
        split=sample.get("split"),
    )
