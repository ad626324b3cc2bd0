"""The spellings of the three splits in publishers' and users' data."""

import re

from hub_datasets.storage.manifest import Split

_SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development", "valset", "devset"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def parse_split_name(text: str) -> Split | None:
    """Return the split that a cell, a file's stem or a directory's name spells, such as "Testing" or "val_2017".

    Returns:
        None if `text` names no split, or more than one.
    """
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    splits = {_SPLIT_SPELLINGS[word] for word in words if word in _SPLIT_SPELLINGS}
    return splits.pop() if len(splits) == 1 else None
