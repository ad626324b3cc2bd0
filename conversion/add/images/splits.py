"""The user's own assignment of images to splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from conversion.add.images.annotation_files import ANNOTATION_SOURCE
from conversion.add.images.label_table import COLUMN_SOURCE
from conversion.add.images.records import DIRECTORY_SOURCE, ImageRecord
from conversion.add.images.samples import ImageTask
from conversion.add.images.split_lists import LIST_SOURCE
from conversion.messages import format_count, format_truncated_list
from conversion.parsed import ImageSample
from conversion.splits import SplitName, get_most_held_out_split
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.notes import Note
from hub_datasets.storage.split_names import parse_split_name

NO_SOURCE = "none"
SPLIT_KEYWORDS = (DIRECTORY_SOURCE, LIST_SOURCE, ANNOTATION_SOURCE, NO_SOURCE)  # values of `split` that are no column


def select_split_source(records: Sequence[ImageRecord], requested_source: str | None) -> str | None:
    """Set each record's `source_split`, and return where the splits are stated, or None if they are nowhere.

    Args:
        records: The images.
        requested_source: One of `SPLIT_KEYWORDS`, `COLUMN_SOURCE`, or None to use all sources, which must agree.
    """
    stated_sources = {source for record in records for source in record.source_splits}
    sources = [source for source in (COLUMN_SOURCE, *SPLIT_KEYWORDS) if source in stated_sources]
    if requested_source not in (None, NO_SOURCE):
        if requested_source not in sources:
            raise InvalidInputError(f"`split` (--split): the source has no splits by {requested_source}")
        sources = [requested_source]
    for record in records:
        names = {source: record.source_splits[source] for source in sources if source in record.source_splits}
        if names and requested_source != NO_SOURCE:
            _validate_split_names(record.id, names)
        record.source_split = next(iter(names.values()), None)
    return sources[0] if sources and requested_source != NO_SOURCE else None


def _validate_split_names(image_id: str, names_by_source: Mapping[str, str]) -> None:
    splits = {name: parse_split_name(name) for name in names_by_source.values()}
    for name, split in splits.items():
        if split is None:
            raise InvalidInputError(
                f"the split of {image_id} must be train, validation or test, got {name!r}: "
                "correct it, or pass --split none to have the splits assigned by group"
            )
    if len(set(splits.values())) > 1:
        choices = (
            f"--split {'COLUMN' if source == COLUMN_SOURCE else source} ({name})"
            for source, name in names_by_source.items()
        )
        raise InvalidInputError(f"the source puts {image_id} in different splits: pass {' or '.join(choices)}")


def can_train_on_source_splits(samples: Sequence[ImageSample], task: ImageTask) -> bool:
    """Return whether the training images have a positive, or two classes, if any images do."""
    splits = [_parse_source_split(sample.get("source_split")) for sample in samples]
    training_split = "train" if "train" in splits else "validation"
    training_labels = {sample["y"] for sample, split in zip(samples, splits, strict=True) if split == training_split}
    if task == "detection":
        return any(training_labels) or not any(sample["y"] for sample in samples)
    return len(training_labels) > 1


def keep_source_splits(samples: Sequence[ImageSample], records: Sequence[ImageRecord], notes: list[str]) -> None:
    """Set each sample's "split" to the user's. Copies that are in several splits all go to the most held-out one."""
    splits_by_user_group = defaultdict(set)
    for record in records:
        splits_by_user_group[record.group or record.id].add(_parse_source_split(record.source_split))
    # `assign_splits` rejects a group of the user's own that is in two splits.
    has_conflict = any(len(splits) > 1 for splits in splits_by_user_group.values())

    splits_by_group = defaultdict(set)
    for sample in samples:
        sample["split"] = _parse_source_split(sample.get("source_split"))
        splits_by_group[sample["group"]].add(sample["split"])
    if has_conflict:
        return
    moved_ids = []
    for sample in samples:
        split = get_most_held_out_split(splits_by_group[sample["group"]])
        if split != sample["split"]:
            moved_ids.append(sample["id"])
            sample["split"] = split
    if moved_ids:
        message = f"{format_count(len(moved_ids), 'row')} with a copy in a held-out split: moved to that split."
        notes.append(Note(message, format_truncated_list(moved_ids, 3)))


def _parse_source_split(name: str | None) -> SplitName:
    """Parse a validated name. An image outside of every split is a training image."""
    return parse_split_name(name or "") or "train"
