"""The types of the scorer's arguments. Other libraries' objects are described by protocols, and never imported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike


class SupportsArrayInterface(Protocol):
    """An object that NumPy can view as an array, such as a PIL image."""

    @property
    def __array_interface__(self) -> Mapping[str, object]: ...


class SampleSequence(Protocol):
    """Samples with random access: an array whose first axis is the sample, a list, or a lazy sequence."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> object: ...
    def __iter__(self) -> Iterator[object]: ...


@runtime_checkable
class SeriesWindows(Protocol):
    """Windows of a time series, as `hub_datasets.windows` returns them. Slicing gives a dict of columns."""

    @property
    def explanation(self) -> np.ndarray: ...
    @property
    def annotated(self) -> np.ndarray: ...
    def __getitem__(self, index: slice, /) -> Mapping[str, object]: ...


class TokenSequence(Protocol):
    """One tokenized text: a `tokenizers.Encoding`."""

    @property
    def tokens(self) -> list[str]: ...
    @property
    def offsets(self) -> list[tuple[int, int]]: ...
    @property
    def sequence_ids(self) -> list[int | None]: ...
    @property
    def n_sequences(self) -> int: ...
    @property
    def overflowing(self) -> Sequence[TokenSequence]: ...
    def __len__(self) -> int: ...


class TokenizerOutput(Protocol):
    """The output of a fast tokenizer: a `transformers.BatchEncoding`."""

    @property
    def encodings(self) -> Sequence[TokenSequence] | None: ...
    def __contains__(self, key: str, /) -> bool: ...
    def __getitem__(self, key: str, /) -> object: ...


type SamplesLike = ArrayLike | Iterable[object] | SupportsArrayInterface
type MasksLike = SamplesLike | SeriesWindows
type Covers = str | float | ArrayLike
type Validation = float | Mapping[str, float] | tuple[SamplesLike, MasksLike]
