"""Readers of attributions saved by any framework. No pickle is ever loaded."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO
lazy from tokenize import TokenError

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import safetensors
lazy from PIL import Image

from gtx_eval.attribution_files.attribution_file import AttributionFile, LazySequence, format_names
from gtx_eval.attribution_files.memory import check_fits_in_memory
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import check_sample_count, to_array, to_attribution_array, to_sample_sequence
from gtx_eval.scoring.inputs.precision import tag_precision

type _ColumnReader = Callable[[str], object]

_FIELD_BY_COLUMN_NAME = {
    "attributions": "attributions",
    "attribution": "attributions",
    "id": "id",
    "ids": "id",
    "offsets": "offsets",
    "prompts": "prompts",
}
_INDEX_COLUMN_NAMES = ("index", "indices", "idx", "__index_level_0__")  # pandas saves its index under the last
_SAMPLE_SUFFIXES = (".npy", ".png", ".tif", ".tiff")
_SAFETENSORS_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",  # NumPy has no bfloat16, so it is read as integers and widened
    **{f"F{bit_count}": f"<f{bit_count // 8}" for bit_count in (16, 32, 64)},
    **{f"I{bit_count}": f"<i{bit_count // 8}" for bit_count in (8, 16, 32, 64)},
    **{f"U{bit_count}": f"<u{bit_count // 8}" for bit_count in (8, 16, 32, 64)},
}


def _read_with_error_context[Result](path: Path, read: Callable[[Path], Result]) -> Result:
    """Call `read(path)`, and convert every error that a corrupt file can cause to a `ScoringError` with the path."""
    try:
        return read(path)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ScoringError(f"cannot read {path}: it is corrupt, or not an .npz file ({error})") from None
    # NumPy parses an array's header as Python, which can raise the last three.
    except (ValueError, OSError, EOFError, RuntimeError, MemoryError, SyntaxError, TypeError, TokenError) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ScoringError(f"cannot read {path}: {cause}") from None


def _get_field(column_name: str) -> str | None:
    return _FIELD_BY_COLUMN_NAME.get(column_name.strip().lower())


def _sort_numbered_names(names: Sequence[str]) -> list[str] | None:
    """Return the names in numeric order if they are one prefix with consecutive numbers from 0 or 1, else None."""
    name_by_number = {}
    prefixes = set()
    for name in names:
        match = re.fullmatch(r"(\D*)(\d{1,9})", name)
        if match is None:
            return None
        prefixes.add(match[1])
        name_by_number[int(match[2])] = name
    numbers = sorted(name_by_number)
    if len(prefixes) != 1 or numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(names))):
        return None
    return [name_by_number[number] for number in numbers]


def _read_named_samples(names: Sequence[str], read_sample: _ColumnReader) -> AttributionFile:
    """Read one array per sample, whose name is its id or a number."""
    numbered_names = _sort_numbered_names(names)
    ids = numbered_names or list(names)
    return AttributionFile(LazySequence(read_sample, ids), list(ids), ids_are_inferred=numbered_names is not None)


def _read_strings(column: object) -> list[str]:
    values = column if isinstance(column, np.ndarray) else to_sample_sequence(column)
    items = values.ravel().tolist() if isinstance(values, np.ndarray) else values
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _infer_ids(string_columns: Sequence[str], read_column: _ColumnReader, allow_duplicates: bool) -> list[str] | None:
    """Find ids under another name, such as `sample_id` or a DataFrame's index. Without them, order would be assumed."""
    names_by_priority = sorted(string_columns, key=lambda name: "id" not in name.lower())
    columns = [_read_strings(read_column(name)) for name in names_by_priority]
    ids = max(columns, key=lambda column: len(set(column)), default=None)
    if ids and (allow_duplicates or len(set(ids)) == len(ids)):
        return ids
    return None


def _check_index_order(numeric_columns: Sequence[str], read_column: _ColumnReader) -> None:
    """Raise if an index column shows that a file without ids is shuffled."""
    for name in numeric_columns:
        if name.lower() in _INDEX_COLUMN_NAMES and (np.diff(np.asarray(read_column(name), float).ravel()) < 0).any():
            raise ScoringError(f"it has no 'id', and its {name!r} shows that its rows are not in the split's order")


def _read_columns(names: Sequence[str], read_column: _ColumnReader, string_columns: Sequence[str]) -> AttributionFile:
    """Read a table with one row per sample."""
    columns = {field: name for name in names if (field := _get_field(name))}
    if not columns and len(names) == 1:
        columns = {"attributions": names[0]}
    if "attributions" not in columns:
        raise ScoringError(f"it has no 'attributions', only {format_names(names) or 'nothing'}")
    attributions = to_sample_sequence(read_column(columns["attributions"]))
    offsets = None
    prompts = None
    if "offsets" in columns:
        offsets = to_sample_sequence(read_column(columns["offsets"]))
        if "prompts" in columns:
            prompts = _read_strings(read_column(columns["prompts"]))
    if "id" in columns:
        return AttributionFile(attributions, _read_strings(read_column(columns["id"])), offsets, prompts)
    id_candidates = [name for name in string_columns if name != columns.get("prompts")]
    ids = _infer_ids(id_candidates, read_column, allow_duplicates=offsets is not None)
    if ids and len(ids) == len(attributions):
        return AttributionFile(attributions, ids, offsets, prompts, ids_are_inferred=True)
    _check_index_order([name for name in names if name not in string_columns], read_column)
    return AttributionFile(attributions, offsets=offsets, prompts=prompts)


def _read_named_arrays(arrays: Mapping[str, np.ndarray]) -> AttributionFile:
    """Read arrays that are either the columns of a table, or one per sample."""
    if len(arrays) < 2 or any(map(_get_field, arrays)):
        string_columns = [name for name, array in arrays.items() if array.dtype.kind in "US" and array.ndim]
        return _read_columns(list(arrays), arrays.__getitem__, string_columns)
    return _read_named_samples(list(arrays), arrays.__getitem__)


def _check_npy_header(file: IO[bytes]) -> None:
    """Raise unless `file` is in the .npy format and free of pickled objects, and rewind it."""
    if np.lib.format.read_magic(file) == (1, 0):
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        _, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ScoringError(
            "it has pickled objects, which are never loaded. Save plain arrays, and ids as np.array(ids, dtype=str)"
        )
    file.seek(0)


def _read_array(file: IO[bytes]) -> np.ndarray:
    _check_npy_header(file)
    return np.lib.format.read_array(file, allow_pickle=False)


def _read_npy(path: Path) -> AttributionFile:
    with path.open("rb") as file:
        _check_npy_header(file)
    return AttributionFile(to_sample_sequence(np.load(path, mmap_mode="r", allow_pickle=False)))


def _read_npz(path: Path) -> AttributionFile:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_fits_in_memory(sum(member.file_size for member in members))  # `zipfile` never returns more than this
        for member in members:
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = _read_array(file)
    return _read_named_arrays(arrays)


def _read_parquet(path: Path) -> AttributionFile:
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        string_columns = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        return _read_columns(schema.names, lambda name: file.read([name]).column(0), string_columns)


def _read_safetensors(path: Path) -> AttributionFile:
    check_fits_in_memory(2 * path.stat().st_size)  # the file's bytes, and the tensors copied from them
    try:
        tensors = safetensors.deserialize(path.read_bytes())  # its NumPy reader rejects bfloat16
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ScoringError(str(error)) from None
    arrays = {
        name: np.array(json.loads(text))
        for name, text in metadata.items()
        if _FIELD_BY_COLUMN_NAME.get(name) in ("id", "prompts")
    }
    for name, tensor in tensors:
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise ScoringError(f"{name!r} has the unsupported type {tensor['dtype']}: save it as float32")
        array = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        if tensor["dtype"] == "BF16":
            array = tag_precision((array.astype(np.uint32) << 16).view(np.float32), "bfloat16")
        arrays[name] = array
    return _read_named_arrays(arrays)


def _read_sample_file(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return _read_array(file)
    try:
        with Image.open(path) as image:
            return to_attribution_array(image)
    except Image.DecompressionBombError as error:
        raise ScoringError(str(error)) from None


def _read_directory(directory: Path) -> AttributionFile:
    paths: dict[str, Path] = {}
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if is_hidden or path.suffix.lower() not in _SAMPLE_SUFFIXES:
            continue
        name = relative_path.with_suffix("").as_posix()
        if name in paths:
            raise ScoringError(f"it has two attribution files for {name!r}")
        paths[name] = path
    if not paths:
        raise ScoringError(f"it contains no {', '.join(_SAMPLE_SUFFIXES)} files")
    return _read_named_samples(list(paths), lambda name: _read_with_error_context(paths[name], _read_sample_file))


_READER_BY_SUFFIX = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".safetensors": _read_safetensors,
}


def _read_and_validate(path: Path) -> AttributionFile:
    path.stat()  # report a missing file before an unknown suffix
    read = _read_directory if path.is_dir() else _READER_BY_SUFFIX.get(path.suffix.lower())
    if read is None:
        raise ScoringError(
            f"expected {', '.join(_READER_BY_SUFFIX)} or a directory. Pickles, such as .pt files, are never loaded"
        )
    file = read(path)
    if not len(file.attributions):
        raise ScoringError("it contains no attributions")
    first_attribution = file.attributions[0]
    if first_attribution is not None and not to_array(first_attribution).ndim:
        raise ScoringError("it contains one number for each sample, not an array: the first axis must be the sample")
    for name, values in (("ids", file.ids), ("offsets", file.offsets), ("prompts", file.prompts)):
        if values is not None:
            check_sample_count(name, len(values), len(file.attributions), "attributions")
    return file


def read_maps(path: str | PathLike[str]) -> AttributionFile:
    """Read saved attributions.

    An .npy file and a directory are read incrementally. The other formats must fit in memory.

    Args:
        path: An .npy, .npz, Parquet or .safetensors file, or a directory with one .npy, .png or .tiff file per sample.

    Returns:
        The `attributions`, with their `ids`, `offsets` and `prompts` if the file has them.

    Raises:
        ScoringError: If the file is missing, corrupt, pickled or larger than memory, or has no attributions.

    Example:
        >>> file = read_maps("attributions.npz")  # doctest: +SKIP
        >>> score(file.attributions, masks, ids=file.ids)  # doctest: +SKIP
    """
    return _read_with_error_context(Path(path), _read_and_validate)
