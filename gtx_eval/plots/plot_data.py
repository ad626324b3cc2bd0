"""The input of a modality's plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from tokenizers import Encoding

from gtx_eval.scoring.inputs.arrays import to_attribution_array, to_mask_array
from gtx_eval.scoring.inputs.preprocessing import apply_sign
from gtx_eval.scoring.options import Options
lazy from hub_datasets.errors import InvalidInputError

type Sign = Literal["abs", "positive", "raw"]
type Coverage = Literal["full"] | float | Sequence[int]
type TokenOffsets = ArrayLike | Sequence[tuple[int, int] | None]


class TokenizerOutput(Protocol):
    """The result of calling a fast tokenizer, such as a `transformers.BatchEncoding`."""

    @property
    def encodings(self) -> Sequence[Encoding]: ...


@dataclass(frozen=True, kw_only=True)
class PlotData:
    """One sample. The fields are the arguments of `plot_sample`, with `sign` already applied to `attribution`."""

    x: object
    mask: object
    attribution: NDArray[np.floating] | None
    covers: Coverage
    feature_names: Sequence[str] | None
    offsets: TokenOffsets | None
    encoding: TokenizerOutput | None
    prompt: str | None

    def get_boolean_mask(self, *allowed_shapes: tuple[int, ...]) -> NDArray[np.bool_] | None:
        """Convert the mask, if there is one, to a boolean array with one of `allowed_shapes`."""
        if self.mask is None:
            return None
        mask = to_mask_array(self.mask).astype(bool)
        validate_shape("mask", mask, *allowed_shapes)
        return mask

    def get_feature_names(self, feature_count: int) -> list[str]:
        """Return `feature_names` if it has `feature_count` entries, and otherwise the features' indices."""
        if self.feature_names is not None and len(self.feature_names) == feature_count:
            return [str(name) for name in self.feature_names]
        return [str(index) for index in range(feature_count)]


def read_attribution(attribution: object, sign: Sign) -> NDArray[np.floating] | None:
    """Convert one attribution map, if there is one, to an array with `sign` applied."""
    options = Options(sign=sign)
    return None if attribution is None else apply_sign(to_attribution_array(attribution), options.sign)


def validate_shape(parameter_name: str, array: NDArray[np.generic] | None, *allowed_shapes: tuple[int, ...]) -> None:
    """Raise `InvalidInputError` unless `array` is None or has one of `allowed_shapes`."""
    if array is not None and array.shape not in allowed_shapes:
        expected = " or ".join(map(str, allowed_shapes))
        raise InvalidInputError(f"`{parameter_name}` must have shape {expected}, got {array.shape}.")
