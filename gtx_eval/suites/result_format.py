"""One method's result on a suite, and its JSON file."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from gtx_eval.results.metrics import get_result_metric
from gtx_eval.suites.alignment import ALIGNMENT_METRICS
from gtx_eval.suites.definition import Suite, Task
from gtx_eval.suites.registry import get_suite
from hub_datasets.errors import FormatVersionError, InvalidInputError

FORMAT_VERSION = 1
FAITHFULNESS_METRICS = ("model_gain", "deletion_gap", "comprehensiveness", "sufficiency")
MAX_FILE_BYTES = 2**24
MAX_NAME_LENGTH = 200

_REQUIRED_MODEL_METRICS = ("model_gain", "deletion_gap", "model_calls")
_DIAGNOSTIC_METRICS = ("model_calls", "completeness_error", "convergence_error", "unconverged_fraction")
_SIGNIFICANT_DIGITS = 6

MethodKind = Literal["built_in", "baseline", "user", "maps"]


@dataclass(frozen=True, kw_only=True)
class MethodDescription:
    """What produced a result.

    Attributes:
        name: The name in tables.
        kind: A built-in method, a model-free baseline, a user's code, or maps from files.
        implementation: The built-in name, or the `module:name` of a user's code. Reading a result never imports it.
        arguments: The method's keyword arguments.
        source_hash: The hash of a user's source files.
    """

    name: str
    kind: MethodKind
    implementation: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    source_hash: str | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteResult:
    """One method's per-sample metrics on some or all tasks of a suite.

    Attributes:
        suite: The suite.
        method: The method.
        versions: The version of each library that computed the values.
        tasks: For each task, a table with a column for each metric and a row for each sample, in the suite's order.
            The faithfulness metrics are NaN after the task's faithfulness samples.
    """

    suite: Suite
    method: MethodDescription
    versions: Mapping[str, str]
    tasks: Mapping[str, pd.DataFrame]


def count_metric_values(task: Task, metric: str) -> int:
    """Return the number of leading samples that have a metric."""
    return task.faithfulness_count if metric in FAITHFULNESS_METRICS else len(task.samples)


def encode_result(result: SuiteResult) -> bytes:
    """Return the content of a result's file, with one line for each metric of each task."""
    header = {
        "format_version": FORMAT_VERSION,
        "suite": result.suite.name,
        "method": asdict(result.method),
        "versions": result.versions,
    }
    task_texts = []
    for name, task in result.suite.tasks.items():
        if name in result.tasks:
            lines = [
                f"   {json.dumps(metric)}: {_encode_values(values[: count_metric_values(task, metric)])}"
                for metric, values in result.tasks[name].items()
            ]
            task_texts.append(f'  "{name}": {{"sha256": "{task.sha256}", "metrics": {{\n{",\n".join(lines)}}}}}')
    header_lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in header.items()]
    return "\n".join(["{", *header_lines, ' "tasks": {', ",\n".join(task_texts), " }", "}", ""]).encode()


def read_result(path: str | Path, suite: Suite | None = None) -> SuiteResult:
    """Read a result file, and check its schema, its task hashes, and that each of its tasks is complete.

    Args:
        path: A file that `gtx suite run` wrote.
        suite: The suite that it must belong to. By default, the published suite that it names.

    Returns:
        The method's description, and its per-sample metrics on each task.

    Raises:
        InvalidInputError: A check fails. The message names the file and the key.
        FormatVersionError: A newer release wrote the file.

    Example:
        >>> result = read_result("results/gtx-v1/mine_explain.json")  # doctest: +SKIP
        >>> result.tasks["benzene"].mean()  # doctest: +SKIP
    """
    path = Path(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"a result has at most {MAX_FILE_BYTES:,} bytes, got {path.stat().st_size:,}")
        try:
            document = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"not valid JSON: {error}") from error
        return _parse_result(document, suite)
    except (InvalidInputError, FormatVersionError) as error:
        raise type(error)(f"{path}: {error}") from error


def validate_method_name(name: str) -> None:
    """Raise `InvalidInputError` unless `name` can be shown in a table."""
    if not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidInputError(
            f"a method's name must be 1 to {MAX_NAME_LENGTH} printable characters, got {name!r:.80}"
        )


def _encode_values(values: Sequence[float]) -> str:
    numbers = [float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None for value in values]
    return json.dumps(numbers, separators=(",", ":"))


def _get_field[Value](document: object, key: str, expected_type: type[Value], location: str = "") -> Value:
    value = document.get(key) if isinstance(document, dict) else None
    if not isinstance(value, expected_type):
        raise InvalidInputError(f"{location}{key} must be of type {expected_type.__name__}, got {value!r:.60}")
    return value


def _parse_result(document: object, suite: Suite | None) -> SuiteResult:
    format_version = _get_field(document, "format_version", int)
    suite_name = _get_field(document, "suite", str)
    if format_version != FORMAT_VERSION:
        raise FormatVersionError(f"format_version must be {FORMAT_VERSION}, got {format_version}: upgrade gtx-eval")
    suite = suite or get_suite(suite_name)
    if suite_name != suite.name:
        raise InvalidInputError(f"suite must be {suite.name}, got {suite_name!r:.60}")
    method = _parse_method(_get_field(document, "method", dict))
    versions = _get_field(document, "versions", dict)
    task_documents = _get_field(document, "tasks", dict)
    if not task_documents or not task_documents.keys() <= suite.tasks.keys():
        raise InvalidInputError(f"tasks must be among those of {suite.name}, got {list(task_documents)!r:.200}")
    return SuiteResult(
        suite=suite,
        method=method,
        versions={name: _get_field(versions, name, str, "versions.") for name in versions},
        tasks={name: _parse_task(entry, suite.tasks[name], method) for name, entry in task_documents.items()},
    )


def _parse_method(document: dict[str, Any]) -> MethodDescription:
    keys = [entry.name for entry in fields(MethodDescription)]
    if document.keys() != set(keys):
        raise InvalidInputError(f"method must have the keys {', '.join(keys)}, got {list(document)!r:.200}")
    validate_method_name(_get_field(document, "name", str, "method."))
    _get_field(document, "arguments", dict, "method.")
    if document["kind"] not in get_args(MethodKind):
        expected = ", ".join(get_args(MethodKind))
        raise InvalidInputError(f"method.kind must be one of {expected}, got {document['kind']!r:.60}")
    if document["kind"] != "maps":
        _get_field(document, "implementation", str, "method.")
    return MethodDescription(**document)


def _parse_task(document: object, task: Task, method: MethodDescription) -> pd.DataFrame:
    location = f"tasks.{task.name}."
    sha256 = _get_field(document, "sha256", str, location)
    if sha256 != task.sha256:
        raise InvalidInputError(
            f"{location}sha256 must be {task.sha256}, got {sha256!r:.70}: it was computed on other samples or models"
        )
    metrics = _get_field(document, "metrics", dict, location)
    required_names = [*ALIGNMENT_METRICS]
    valid_names = {*ALIGNMENT_METRICS}
    if method.kind != "maps":
        required_names += _REQUIRED_MODEL_METRICS
        valid_names |= {*FAITHFULNESS_METRICS, *_DIAGNOSTIC_METRICS}
    if unknown_names := metrics.keys() - valid_names:
        raise InvalidInputError(f"{location}metrics cannot have {min(unknown_names)!r:.60} for the kind {method.kind}")
    columns = {name: _parse_values(metrics, name, task) for name in dict.fromkeys([*required_names, *metrics])}
    return pd.DataFrame(columns, index=range(len(task.samples)))


def _parse_values(metrics: dict[str, object], metric: str, task: Task) -> np.ndarray:
    location = f"tasks.{task.name}.metrics."
    values = _get_field(metrics, metric, list, location)
    expected_count = count_metric_values(task, metric)
    if len(values) != expected_count:
        raise InvalidInputError(f"{location}{metric} must have {expected_count} values, got {len(values)}")
    minimum, maximum = get_result_metric(metric).value_range
    limit = float(np.finfo(np.float32).max)
    may_be_undefined = metric in _DIAGNOSTIC_METRICS and metric not in _REQUIRED_MODEL_METRICS
    for index, value in enumerate(values):
        is_valid_number = type(value) in (int, float) and max(minimum, -limit) <= value <= min(maximum, limit)
        if not is_valid_number and not (value is None and may_be_undefined):
            raise InvalidInputError(
                f"{location}{metric}[{index}] must be a finite number in [{minimum}, {maximum}], got {value!r:.60}"
            )
    return np.pad(np.array(values, float), (0, len(task.samples) - expected_count), constant_values=np.nan)
