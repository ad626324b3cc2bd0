"""Conversion of tensors, images, Arrow columns and lists to NumPy arrays or sequences of samples."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeIs

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from PIL import Image

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.containers import is_from_library, unwrap_explanation
from gtx_eval.scoring.inputs.images import decode_attribution, decode_mask, decode_pixels, is_image
from gtx_eval.scoring.inputs.precision import get_precision, tag_precision
from gtx_eval.scoring.inputs.references import is_dataset_column, read_arrow_columns
from gtx_eval.scoring.types import SampleSequence

type _ImageDecoder = Callable[[Image.Image], np.ndarray]


@dataclass(frozen=True)
class NullableMasks:
    """Masks of one shape in one array, of which those without `is_annotated` are null."""

    masks: np.ndarray
    is_annotated: np.ndarray

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: int) -> np.ndarray | None:
        return self.masks[index] if self.is_annotated[index] else None

    def __iter__(self) -> Iterator[np.ndarray | None]:
        return map(self.__getitem__, range(len(self)))


def is_null(mask: object) -> bool:
    """Check for None, or for the scalar NaN that pandas and NumPy substitute for it."""
    return mask is None or (isinstance(mask, float) and mask != mask)


def is_sample_sequence(samples: object) -> TypeIs[SampleSequence]:
    """Check that `samples` has a length, as opposed to an iterator."""
    return hasattr(samples, "__len__")


def check_sample_count(name: str, count: int, expected_count: int, expected_name: str = "masks") -> None:
    if count != expected_count:
        raise ScoringError(
            f"got {count:,} {name} but {expected_count:,} {expected_name}: the first axis must be the sample in both"
        )


def _unwrap_value(value: object, decode_image: _ImageDecoder) -> object:
    """Convert another library's object to one that `np.asarray` reads correctly."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
            return tag_precision(tensor.float().numpy(), get_precision(tensor))
        return tensor.numpy()
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # an undecoded `datasets.Image`
        with Image.open(io.BytesIO(value["bytes"]) if value["bytes"] else value["path"]) as image:
            return decode_image(image)
    if is_image(value):
        return decode_image(value)
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [to_array(item) for item in value]
    return unwrap_explanation(value)


def to_array(value: object, decode_image: _ImageDecoder = decode_pixels) -> np.ndarray:
    """Convert one sample, or several of one shape, to an array of real numbers."""
    if not isinstance(value, np.ndarray):
        value = _unwrap_value(value, decode_image)
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ScoringError("a masked array hides some of its values: pass its data, and valid=~array.mask")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        raise ScoringError("expected a rectangular array, but its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        first_item = array.flat[0] if array.size else None
        if isinstance(first_item, Mapping) and "start" in first_item:
            raise ScoringError("the mask is character spans, so pass encoding= (a fast tokenizer's output) or offsets=")
        raise ScoringError(f"expected real numbers, got {first_item!r:.60}")
    return array


def to_attribution_array(value: object) -> np.ndarray:
    """Convert an attribution as `to_array` does, but reject an image whose pixel values are not scores."""
    return to_array(value, decode_attribution)


def to_mask_array(value: object) -> np.ndarray:
    """Convert a mask as `to_array` does, with an image's transparent or black pixels as 0."""
    return to_array(value, decode_mask)


def _combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _read_arrow_column(column: pa.Array | pa.ChunkedArray) -> SampleSequence:
    """Convert nested lists of one shape to a dense array, and any other column to a list."""
    column = _combine_chunks(column)
    if isinstance(column, pa.FixedShapeTensorArray):
        return np.asarray(column.to_numpy_ndarray())
    values = column.drop_null()
    shape = [len(values)]
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while values.type.num_fields == 1 and not pa.types.is_struct(values.type) and len(values):
        lengths = pc.list_value_length(values)
        if lengths.null_count or pc.count_distinct(lengths).as_py() > 1:
            break
        values = values.flatten()
        shape.append(lengths[0].as_py())
    if pa.types.is_nested(values.type) or (len(shape) == 1 and column.null_count):
        return list(column.to_pylist())
    non_null_rows: np.ndarray = values.to_numpy(zero_copy_only=False).reshape(shape)
    if not column.null_count:
        return non_null_rows
    is_annotated = column.is_valid().to_numpy(zero_copy_only=False)
    masks = np.zeros((len(column), *shape[1:]), non_null_rows.dtype)
    masks[is_annotated] = non_null_rows
    return NullableMasks(masks, is_annotated)


def to_samples(value: object) -> Iterable[object]:
    """Convert a batch to an array whose first axis is the sample, or to another iterable of samples."""
    if is_dataset_column(value):
        value = read_arrow_columns(value.source, [value.column_name]).column(0)
    if is_from_library(value, "pyarrow"):
        return _read_arrow_column(value)
    if hasattr(value, "detach"):
        return to_array(value)
    if isinstance(value, Sequence | NullableMasks) and not isinstance(value, str):
        return value
    if hasattr(value, "__array__") and (array := np.asanyarray(value)).ndim:
        return array if array.dtype.kind in "OUSM" else to_array(array)
    if isinstance(value, str | Mapping | set | np.ndarray) or not isinstance(value, Iterable):
        raise ScoringError(f"expected an array or a list of samples, got {type(value).__name__}")
    return value


def to_sample_sequence(value: object) -> SampleSequence:
    """Convert a batch as `to_samples` does, and read an iterator into a list."""
    samples = to_samples(value)
    return samples if is_sample_sequence(samples) else list(samples)


def _to_hashable(label: object) -> object:
    if hasattr(label, "tolist"):
        label = label.tolist()
    return tuple(label) if isinstance(label, list) else label


def _read_arrow_labels(column: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
    """Read a string column with one Python object per distinct value. Return None for any other column."""
    if str(column.type) != "string" or column.null_count:
        return None
    encoded = _combine_chunks(column).dictionary_encode()
    return np.asarray(encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()])


def to_labels(value: object) -> np.ndarray:
    """Convert one label per sample to a new one-dimensional array."""
    if is_from_library(value, "pyarrow") and (strings := _read_arrow_labels(value)) is not None:
        return strings
    labels = to_sample_sequence(value)
    if isinstance(labels, np.ndarray) and labels.ndim == 1:
        return labels.copy()
    return np.fromiter(map(_to_hashable, labels), object)
