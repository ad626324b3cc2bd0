"""Reading and writing a run's directory."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from gtx_eval.results import files
from gtx_eval.results.comparison import contains_results
from gtx_eval.results.records import Record
from gtx_eval.results.serialization import (
    FORMAT_VERSION,
    JsonObject,
    SerializedRecord,
    deserialize_record,
    serialize_record,
)
from hub_datasets.errors import CorruptFileError, FormatVersionError, InvalidInputError

ARCHIVE_NOTE_PREFIX = "The earlier tables are kept in the subdirectory "
_TABLE_FILE_NAMES = {
    "run": ("results.csv", "pairs.csv", "samples.csv", "seeds.csv"),
    "shift": ("results.csv", "summary.csv", "differences.csv", "seeds.csv"),
}
_SHARED_FILE_NAMES = ("run.json", "examples.npz", *files.REPORT_FILE_NAMES)
_ALL_FILE_NAMES = (*_SHARED_FILE_NAMES, *_TABLE_FILE_NAMES["run"], *_TABLE_FILE_NAMES["shift"])
_TEXT_COLUMNS = ("config", "model", "method", "metric", "algorithm", "held_out", "a", "b", "id", "group", "domain")
_NUMBER_COLUMNS = ("value", "stderr", "ci_low", "ci_high", "chance", "difference", "p_value", "p_holm")
# A spreadsheet evaluates a cell that starts with one of these characters, unless an apostrophe precedes it.
_FORMULA_PATTERN = r"('*[=+\-@\t\r])"


def read_record(directory: Path) -> Record:
    """Read a finished `gtx run` or `gtx shift`, and verify its checksums.

    Raises:
        InvalidInputError: `directory` holds no finished run.
        FormatVersionError: A newer release wrote the run.
        CorruptFileError: A file is missing, or differs from what the run wrote.
    """
    document = _read_document(directory)
    try:
        table_names = {stem: f"{Path(stem).name}.csv" for stem in document["tables"]}
        contents = {name: (directory / name).read_bytes() for name in (*table_names.values(), "examples.npz")}
        checksums = _compute_checksums(document, contents)
        for name, expected_checksum in dict(document.get("sha256", {})).items():
            if checksums[name] != expected_checksum:
                raise CorruptFileError(f"{name} is not as the run wrote it")
        tables = {stem: _parse_table(contents[name]) for stem, name in table_names.items()}
        with np.load(io.BytesIO(contents["examples.npz"])) as arrays:
            return deserialize_record(SerializedRecord(document, tables, dict(arrays)))
    except (ValueError, KeyError, TypeError, FileNotFoundError, zipfile.BadZipFile) as error:
        raise CorruptFileError(f"{directory}: a file of this run is corrupt ({error}); repeat the run") from error


def read_previous_record(directory: Path, command: str) -> Record | None:
    """Check that `command` may write to `directory`, and return the valid record that it holds, if any.

    Raises:
        InvalidInputError: The command would replace a file that GTX did not write.
        FormatVersionError: A newer release wrote the directory.
    """
    try:
        record = read_record(directory) if (directory / "run.json").is_file() else None
    except CorruptFileError:
        record = None  # `write_record` archives its files
    files.find_edited_outputs(directory, (*_SHARED_FILE_NAMES, *_TABLE_FILE_NAMES[command]))
    return record


def write_record(directory: Path, record: Record, previous: Record | None) -> None:
    """Write `record`, and delete the report that it outdates.

    The earlier files are first copied to a subdirectory, which a note names, if they were edited or if `record` lacks
    one of the results of `previous`.
    """
    indexed_names = (files.list_outputs(directory) & set(_ALL_FILE_NAMES)) | files.list_report_files(directory)
    has_edited_files = bool(files.find_edited_outputs(directory, indexed_names))
    has_lost_results = previous is not None and not contains_results(record, previous)
    if has_edited_files or has_lost_results:
        archive = files.archive_outputs(directory, indexed_names, previous.list_artifacts() if previous else ())
        note = f"{ARCHIVE_NOTE_PREFIX}{archive.relative_to(directory).as_posix()}."
        record = replace(record, notes=[*record.notes, note])

    serialized = serialize_record(record)
    contents = {f"{stem}.csv": format_csv(table) for stem, table in serialized.tables.items()}
    array_file = io.BytesIO()
    np.savez_compressed(array_file, allow_pickle=False, **serialized.arrays)
    contents["examples.npz"] = array_file.getvalue()
    document = serialized.document | {"sha256": _compute_checksums(serialized.document, contents)}
    contents["run.json"] = json.dumps(document, indent=1, allow_nan=False).encode()
    files.write_outputs(directory, contents, obsolete_names=indexed_names)


def _read_document(directory: Path) -> JsonObject:
    path = directory / "run.json"
    if not path.is_file():
        raise InvalidInputError(f"{directory}: expected a finished run, but there is no run.json")
    try:
        document: JsonObject = json.loads(path.read_bytes())
        is_newer = document["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CorruptFileError(f"{path}: corrupt, or not written by gtx ({error})") from error
    if is_newer:
        raise FormatVersionError(
            f"{path}: expected format version {FORMAT_VERSION} or lower, got {document['format_version']}; upgrade gtx"
        )
    return document


def _compute_checksums(document: JsonObject, contents: Mapping[str, bytes]) -> dict[str, str]:
    """Hash the files and the rest of run.json, so that neither corruption nor a mix of two runs is read as a result."""
    unsigned_document = json.dumps({key: value for key, value in document.items() if key != "sha256"}).encode()
    return {
        name: files.compute_checksum(content) for name, content in {"run.json": unsigned_document, **contents}.items()
    }


def _replace_in_text_columns(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    if table.empty:
        return table
    names = [name for name in _TEXT_COLUMNS if name in table]
    return table.assign(
        **{name: table[name].astype(str).str.replace(pattern, replacement, regex=True) for name in names}
    )


def format_csv(table: pd.DataFrame) -> bytes:
    """Format `table` as CSV, with text cells that a spreadsheet does not evaluate."""
    text: str = _replace_in_text_columns(table, f"^{_FORMULA_PATTERN}", r"'\1").to_csv(index=False)
    return text.encode()


def _parse_table(content: bytes) -> pd.DataFrame:
    column_types = dict.fromkeys(_TEXT_COLUMNS, "string") | dict.fromkeys(_NUMBER_COLUMNS, "double")
    table = csv.read_csv(
        pa.BufferReader(content),
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(column_types=column_types),
    )
    return _replace_in_text_columns(table.to_pandas(), f"^'{_FORMULA_PATTERN}", r"\1")
