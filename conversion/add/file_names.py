"""What the paths of several source files say: a unique name for each file, and its split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from conversion.files import get_file_stem
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")


def find_split_word(name: str) -> tuple[str | None, str]:
    """Return the split that a word of `name` denotes, or None, and `name` without that word."""
    for word in _WORD.finditer(name):
        split = parse_split_name(word[0])
        if split:
            remainder = name[: word.start()].rstrip(" _-.") + name[word.end() :]
            return split, remainder.strip(" _-.")
    return None, name


def infer_file_splits(paths: Sequence[Path], *, is_required: bool) -> list[str] | None:
    """Return each file's split, from the outermost of its directories and name that has a split's name as a word.

    Unless `is_required`, return None if fewer than two splits are named, as in `test_rig_1.csv` and `test_rig_2.csv`.

    Raises:
        InvalidInputError: Some paths name a split, and others do not.
    """
    splits: list[str] = []
    for parts in _list_relative_parts(paths):
        part_splits = (find_split_word(part)[0] for part in parts)
        splits.append(next(filter(None, part_splits), ""))
    if not is_required and len(set(splits) - {""}) < 2:
        return None
    if "" in splits:
        raise InvalidInputError(
            f"{paths[splits.index('')]} has no train, validation or test in its path: rename it, or pass --split none "
            "to have the splits assigned"
        )
    return splits


def make_file_names(paths: Sequence[Path], *, remove_splits: bool = False) -> list[str]:
    """Name each file by its stem, or, if two files share one, by its path below their common directory.

    With `remove_splits`, words such as "train" are removed, so `train/pump.csv` and `pump_test.csv` are both "pump".
    """
    relative_parts = _list_relative_parts(paths)
    if remove_splits:
        relative_parts = [_remove_split_word(parts) for parts in relative_parts]
    stem_counts = Counter(parts[-1] for parts in set(relative_parts))
    if max(stem_counts.values()) == 1:
        return [parts[-1] for parts in relative_parts]
    return ["/".join(filter(None, parts)) for parts in relative_parts]


def _remove_split_word(parts: tuple[str, ...]) -> tuple[str, ...]:
    for index, part in enumerate(parts):
        split, remainder = find_split_word(part)
        if split:
            remaining_parts = (*parts[:index], remainder, *parts[index + 1 :])
            return tuple(filter(None, remaining_parts)) or ("",)
    return parts


def _list_relative_parts(paths: Sequence[Path]) -> list[tuple[str, ...]]:
    """Return each file's directories below the common one, followed by its stem."""
    # Unlike `Path.resolve`, `abspath` retains the name of a symbolic link.
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    common_directory = os.path.commonpath([path.parent for path in absolute_paths])
    return [(*path.parent.relative_to(common_directory).parts, get_file_stem(path)) for path in absolute_paths]
