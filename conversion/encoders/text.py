"""The encoder of text."""

from collections.abc import Iterable
from pathlib import Path

from conversion.encoders.rows import plan_row_shards
from conversion.parsed import Parsed, Span, TextSample
from conversion.writer import ShardPlan
from hub_datasets.storage.manifest import Manifest

_ROW_GROUP_CHARACTERS = 1 << 24
_MAX_ROW_GROUP_ROWS = 10_000
_ROW_GROUPS_PER_SHARD = 32


def plan_text_shards(parsed: Parsed[TextSample], draft: Manifest, temporary_directory: Path) -> ShardPlan:
    """Plan shards and row groups from the mean context length."""
    parsed.samples = list(parsed.samples)
    mean_length = sum(len(sample["x"]["context"]) for sample in parsed.samples) // max(len(parsed.samples), 1)
    row_group_rows = min(max(_ROW_GROUP_CHARACTERS // (mean_length + 1), 1), _MAX_ROW_GROUP_ROWS)
    shard_rows = _ROW_GROUPS_PER_SHARD * row_group_rows
    return plan_row_shards(parsed, draft, _encode_sample, row_group_rows=row_group_rows, shard_rows=shard_rows)


def _encode_sample(sample: TextSample) -> dict[str, object]:
    """Merge the overlapping spans of each mask, and drop duplicate masks."""
    spans = sample.get("explanation")
    if spans is None:
        return {"alternatives": []}
    masks = (spans, *sample.get("alternatives", ()))
    if len(masks) == 1:
        return {"explanation": merge_spans(spans), "alternatives": ()}
    explanation, *alternatives = dict.fromkeys(map(merge_spans, masks))
    return {"explanation": explanation, "alternatives": alternatives}


def merge_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sort `spans` and merge those that overlap. An empty span is retained, so that validation can reject it."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1] and start < end:
            previous_start, previous_end = merged[-1]
            merged[-1] = (previous_start, max(previous_end, end))
        else:
            merged.append((start, end))
    return tuple(merged)
