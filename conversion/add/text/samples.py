"""Converting rows to samples by their specification: spans in characters, ids, splits, groups and labels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

lazy from scipy.cluster.hierarchy import DisjointSet

from conversion.add.text.rows import TextRow
from conversion.add.text.specification import SourceRows, TextSpecification, TextTask
from conversion.add.values import encode_labels
from conversion.formats.offsets import OffsetConvention
from conversion.messages import format_count, format_truncated_list
from conversion.parsed import Span, TextSample
from conversion.splits import SplitName, get_most_held_out_split
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name

type _RowSample = tuple[TextRow, TextSample]


def read_text_samples(
    specification: TextSpecification,
    sources: Sequence[SourceRows],
    class_names: Sequence[str] | None,
    notes: list[str],
) -> tuple[list[TextSample], list[str]]:
    """Return the samples, and the class names, which are empty unless the task is classification."""
    needs_id_prefix = _do_ids_collide(sources)
    parse_split = cache(parse_split_name)
    pairs: list[_RowSample] = []
    for source in sources:
        for row in source.rows:
            explanation, *alternatives = _locate_masks(row, source.specification.convention)
            sample_id = f"{len(pairs):06d}" if row.id is None else row.id
            sample = TextSample(
                id=f"{source.file_name}/{sample_id}" if needs_id_prefix else sample_id,
                x={"question": row.question, "context": row.context.text},
                explanation=explanation,
                alternatives=alternatives,
                domain=row.domain,
                source_split=row.source_split,
                split=parse_split(row.source_split) if specification.keeps_splits and row.source_split else None,
            )
            pairs.append((row, sample))
    _note_cut_words(pairs, notes)
    pairs = _join_rows_by_id(pairs, notes)
    _keep_user_splits(pairs, notes)
    _assign_groups(pairs, notes)
    classes = _assign_labels(pairs, specification.task, class_names, notes)
    return [sample for _, sample in pairs], classes


def _locate_masks(row: TextRow, convention: OffsetConvention) -> list[list[Span]]:
    try:
        return [[row.context.locate(span, convention) for span in mask] for mask in row.masks]
    except InvalidInputError as error:
        raise InvalidInputError(f"{row.location}: {error}") from None


def _note_cut_words(pairs: Sequence[_RowSample], notes: list[str]) -> None:
    cut_flags = [
        row.context.cuts_word(span)
        for row, sample in pairs
        if not row.has_character_offsets
        for span in sample["explanation"] or ()
    ]
    if any(cut_flags):
        notes.append(f"{sum(cut_flags):,} of {len(cut_flags):,} spans begin or end inside a word.")


def _get_row_content(row: TextRow) -> tuple[str | None, ...]:
    """Return all that rows with one id must agree on."""
    return row.context.text, row.question, row.label, row.domain, row.group, row.source_split


def _do_ids_collide(sources: Sequence[SourceRows]) -> bool:
    """Return whether two files use one id for different rows, as when each numbers its rows from 0."""
    earlier_rows: dict[str | None, TextRow] = {}
    for source in sources:
        for row in source.rows:
            if row.id in earlier_rows and _get_row_content(row) != _get_row_content(earlier_rows[row.id]):
                return True
        if source is not sources[-1]:
            earlier_rows |= {row.id: row for row in source.rows if row.id is not None}
    return False


def _join_rows_by_id(pairs: Sequence[_RowSample], notes: list[str]) -> list[_RowSample]:
    """Join the rows that share an id and differ only in their spans, since some tools save a row for each span."""
    pairs_by_id: dict[str, _RowSample] = {}
    for row, sample in pairs:
        first_row, first_sample = pairs_by_id.setdefault(sample["id"], (row, sample))
        if first_row is row:
            continue
        if _get_row_content(row) != _get_row_content(first_row):
            raise InvalidInputError(
                f"{row.location} repeats the id {sample['id']!r} of {first_row.location}, and differs from it"
            )
        assert first_sample["explanation"] is not None
        first_sample["explanation"] += sample["explanation"] or []
        first_sample["alternatives"] += sample["alternatives"]
    joined_count = len(pairs) - len(pairs_by_id)
    if joined_count:
        rows = format_count(joined_count, "row")
        notes.append(f"{rows} with an earlier row's id and text: joined to it, with all their spans.")
    return list(pairs_by_id.values())


def _keep_user_splits(pairs: Sequence[_RowSample], notes: list[str]) -> None:
    """Move the copies of an input that the user's splits separate to the most held-out of them."""
    user_splits = {sample["split"] or "train" for _, sample in pairs}
    if len(user_splits) < 2:
        return
    if len(user_splits) == 3:
        notes.append("The source's own splits are kept.")
    else:
        notes.append(f"The source's {get_most_held_out_split(user_splits)} rows are kept as test.")
    splits_by_input: dict[tuple[str, str], set[SplitName]] = defaultdict(set)
    for row, sample in pairs:
        splits_by_input[row.question, row.context.text.strip()].add(sample["split"] or "train")
    moved_count = 0
    for row, sample in pairs:
        split = get_most_held_out_split(splits_by_input[row.question, row.context.text.strip()])
        # A row cannot leave the group that the user gave it.
        if row.group is None and split != (sample["split"] or "train"):
            sample["split"] = split
            moved_count += 1
    if moved_count:
        rows = format_count(moved_count, "row")
        notes.append(f"{rows} with the input of a held-out row: moved to its split, so that it is not trained on.")


def _assign_groups(pairs: Sequence[_RowSample], notes: list[str]) -> None:
    """Group the rows of one split that have the same text, unless the user gave them a group."""
    groups_by_text: dict[tuple[str, SplitName], str] = {}
    repeat_count = 0
    for row, sample in pairs:
        if row.group is not None:
            sample["group"] = row.group
            continue
        sample["group"] = groups_by_text.setdefault(
            (row.context.text.strip(), sample["split"] or "train"), sample["id"]
        )
        repeat_count += sample["group"] != sample["id"] and not row.question
    if repeat_count:
        notes.append(f"{format_count(repeat_count, 'row')} with an earlier row's text: kept, in the same split.")
    _merge_groups_with_equal_inputs(pairs, notes)
    shared_count = sum(split != "train" and (text, "train") in groups_by_text for text, split in groups_by_text)
    if shared_count:
        notes.append(f"The source's held-out rows share {format_count(shared_count, 'text')} with its training rows.")


def _merge_groups_with_equal_inputs(pairs: Sequence[_RowSample], notes: list[str]) -> None:
    """Merge the user's groups of one split that contain the same question and text."""
    if all(row.group is None for row, _ in pairs):
        return
    groups_by_input: dict[tuple[str, str, SplitName], str] = {}
    groups: DisjointSet = DisjointSet()
    merge_count = 0
    for row, sample in pairs:
        if row.group is not None:
            input_key = (row.question, row.context.text.strip(), sample["split"] or "train")
            groups.add(row.group)
            merge_count += groups.merge(groups_by_input.setdefault(input_key, row.group), row.group)
    if not merge_count:
        return
    for row, sample in pairs:
        if row.group is not None:
            sample["group"] = groups[row.group]
    notes.append(f"{format_count(merge_count, 'group')} with a text of another group: merged with it.")


def _assign_labels(
    pairs: Sequence[_RowSample], task: TextTask, class_names: Sequence[str] | None, notes: list[str]
) -> list[str]:
    """Set each sample's `y`, and return the class names."""
    spanless_count = sum(not sample["explanation"] for _, sample in pairs)
    if task != "classification":
        for _, sample in pairs:
            sample["y"] = int(bool(sample["explanation"]))
        if task == "detection":
            notes.append("Detection: a text with a span is positive, and one without is negative.")
        elif spanless_count:
            notes.append(f"{format_count(spanless_count, 'question')} with no span: taken as unanswerable.")
        return []

    labels = [row.label or "" for row, _ in pairs]
    classes, class_indices = encode_labels(labels, class_names, notes)
    if len(classes) < 2:
        raise InvalidInputError(
            f"classification needs two classes or more, and every text is {classes[0]!r}: "
            "pass --label none to label each text by whether it has a span"
        )
    for (_, sample), label in zip(pairs, labels, strict=True):
        sample["y"] = class_indices[label]
        sample["explanation"] = sample["explanation"] or None
    notes.append(f"Classification into {format_truncated_list(classes)}.")
    if 0 < spanless_count < len(pairs):
        notes.append(f"{format_count(spanless_count, 'text')} with no span: unannotated.")
    return classes
