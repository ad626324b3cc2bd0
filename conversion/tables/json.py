"""Reader for JSON and JSON Lines records, plain or gzipped. Cells retain their JSON types."""

import gzip
import json
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from conversion.files import JsonValue
from conversion.tables.table import Table
from hub_datasets.errors import InvalidInputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_GZIP_BLOCK_CHARACTERS = 1 << 25
_MAX_GZIP_RATIO = 100  # applies from the second block on
_NON_WHITESPACE = re.compile(r"[^ \t\n\r]")


class JsonRecords(NamedTuple):
    records: list[JsonValue]
    numbers: Sequence[int]  # the location of each record, from 1
    unit: Literal["record", "line"]  # what `numbers` counts


def is_json_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(JSON_SUFFIXES)


def read_text_file(path: Path, encoding: str) -> str:
    """Read a plain or gzipped text file, without its byte order mark."""
    try:
        text = _read_gzip_text(path, encoding) if path.suffix.lower() == ".gz" else path.read_text(encoding)
    except UnicodeError, LookupError:
        raise InvalidInputError(f"{path} is not {encoding} text: save it as UTF-8, or name its encoding") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InvalidInputError(f"{path} is truncated or corrupt: {error}") from None
    return text.removeprefix("\ufeff")


def _read_gzip_text(path: Path, encoding: str) -> str:
    """Decompress block by block, and stop early at a file that expands as only endless repetition does."""
    blocks = []
    with path.open("rb") as compressed_file, gzip.open(compressed_file, "rt", encoding=encoding) as file:
        while block := file.read(_GZIP_BLOCK_CHARACTERS):
            blocks.append(block)
            if (len(blocks) - 1) * _GZIP_BLOCK_CHARACTERS > _MAX_GZIP_RATIO * compressed_file.tell():
                raise InvalidInputError(
                    f"{path} expands to over {_MAX_GZIP_RATIO} times its size, as one endless line or only blank "
                    "lines do: if it holds records, decompress it first"
                )
    return "".join(blocks)


def read_json_records(path: Path, encoding: str) -> JsonRecords:
    """Read a JSON array, an object with an array in "data", or a sequence of JSON values such as JSON Lines."""
    text = read_text_file(path, encoding)
    decoder = json.JSONDecoder()
    values = []
    line_numbers = []
    line_number = 1
    start = 0
    end = 0
    try:
        while match := _NON_WHITESPACE.search(text, end):
            line_number += text.count("\n", start, match.start())
            start = match.start()
            value, end = decoder.raw_decode(text, start)
            values.append(value)
            line_numbers.append(line_number)
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path}, line {error.lineno}: truncated, or not JSON ({error.msg})") from None
    except RecursionError:
        raise InvalidInputError(f"{path}, line {line_number}: the JSON is nested too deeply") from None

    if len(values) == 1:
        records = values[0].get("data") if isinstance(values[0], dict) else values[0]
        if isinstance(records, list):
            return JsonRecords(records, range(1, len(records) + 1), "record")
    return JsonRecords(values, line_numbers, "line")


def transpose_records(
    records: Sequence[JsonValue], numbers: Sequence[int], source_name: str, unit: str
) -> tuple[Table, dict[str, list[JsonValue]]]:
    """Convert records to a header and columns, with None for an absent key. Errors cite `unit` and `numbers`."""
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict):
            raise InvalidInputError(
                f'{source_name}, {unit} {number}: expected an object such as {{"text": ..., "label": ...}}, '
                f"got {type(record).__name__}"
            )
    keys = dict.fromkeys(key for record in records for key in record)
    table = Table.from_header(source_name, [str(key).strip() for key in keys])
    return table, {str(key).strip(): [record.get(key) for record in records] for key in keys}
