"""The contents of an attribution file, whatever its format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from gtx_eval.scoring.types import SampleSequence

_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class AttributionFile:
    """Saved attributions, with one entry per sample or token window in every sequence.

    Attributes:
        attributions: An array whose first axis is the sample, or a sequence of arrays.
        ids: The sample ids, if the file has them.
        offsets: For text, the (start, end) of every token.
        prompts: The tokenized texts, if `offsets` refer to them and not to the contexts.
        ids_are_inferred: Whether `ids` might not be sample ids, because they are numbered names such as `map_0`, or
            come from a string column that is not named `id`.
    """

    attributions: SampleSequence
    ids: list[str] | None = None
    offsets: SampleSequence | None = None
    prompts: list[str] | None = None
    ids_are_inferred: bool = False


class LazySequence[Key, Item](Sequence[Item]):
    """The sequence of `read_item(key)` for `keys`, evaluated on every access."""

    def __init__(self, read_item: Callable[[Key], Item], keys: Sequence[Key]) -> None:
        self._read_item = read_item
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Item]:
        return map(self._read_item, self._keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        if isinstance(index, slice):
            return LazySequence(self._read_item, self._keys[index])
        return self._read_item(self._keys[index])


def format_names(names: Sequence[str]) -> str:
    """Format ids or column names for an error message, truncated to the first few."""
    text = ", ".join(f"{name!r:.80}" for name in names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        text += f" and {len(names) - _MAX_LISTED_NAMES:,} more"
    return text
