"""A directory of results: `SUITE/METHOD.json`, to which later commands add tasks."""

import itertools
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gtx_eval.results.files import ARCHIVE_DIRECTORY_NAME, make_file_stem, replace_files
from gtx_eval.suites.definition import Suite
from gtx_eval.suites.registry import DEFAULT_SUITE_NAME, list_suites
from gtx_eval.suites.result_format import SuiteResult, encode_result, read_result
from hub_datasets.errors import InvalidInputError

_logger = logging.getLogger(__name__)


def store_result(result: SuiteResult, suite_directory: Path) -> Path:
    """Add a result's tasks to its method's file, and return that file.

    An earlier file keeps its other tasks only if the method's code, its arguments and the libraries are the same.
    Otherwise it moves to the subdirectory `previous`.
    """
    path, previous = _find_result_file(result, suite_directory)
    if previous and (previous.method, previous.versions) == (result.method, result.versions):
        result = replace(result, tasks={**previous.tasks, **result.tasks})
    elif previous:
        archive_paths = (path.parent / ARCHIVE_DIRECTORY_NAME / f"{path.stem}-{n}.json" for n in itertools.count(1))
        archive_path = next(candidate for candidate in archive_paths if not candidate.exists())
        replace_files({archive_path: path.read_bytes()})
        _logger.warning("%s is from other code or library versions, so it moves to %s.", path, archive_path)
    replace_files({path: encode_result(result)})
    return path


def infer_suite_name(paths: Iterable[str | Path]) -> str:
    """Return the suite of the results at `paths`: the default suite if they have it, and otherwise their only one."""
    names: set[str] = set()
    for path in map(Path, paths):
        subdirectory_names = {name for name in list_suites() if _list_json_files(path / name)}
        files = _list_json_files(path) if path.is_dir() else [path]
        names |= subdirectory_names or {read_result(file).suite.name for file in files}
    if not names or DEFAULT_SUITE_NAME in names:
        return DEFAULT_SUITE_NAME
    if len(names) > 1:
        raise InvalidInputError(f"the results are of {' and '.join(sorted(names))}: select one with --suite")
    return names.pop()


def list_result_files(paths: Iterable[str | Path], suite_name: str) -> list[Path]:
    """List the files among `paths`, and the results of one suite in the directories among them."""
    files = []
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
            continue
        directory = path / suite_name if (path / suite_name).is_dir() else path
        directory_files = _list_json_files(directory)
        if not directory_files:
            raise InvalidInputError(f"{path} has no result of {suite_name}: expected {suite_name}/METHOD.json")
        files += directory_files
    return list({file.resolve(): file for file in files}.values())


def read_reference_results(suite: Suite) -> list[SuiteResult]:
    """Read the results that ship with a suite."""
    paths = _list_json_files(suite.reference_directory) if suite.reference_directory else []
    return [read_result(path, suite) for path in paths]


def _list_json_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.json"))


def _find_result_file(result: SuiteResult, directory: Path) -> tuple[Path, SuiteResult | None]:
    """Return the method's file with its content. A file of another method, or not a result, is left as it is."""
    stem = make_file_stem(result.method.name)
    for number in itertools.count(1):
        path = directory / (f"{stem}.json" if number == 1 else f"{stem}-{number}.json")
        if not path.exists():
            return path, None
        try:
            previous = read_result(path, result.suite)
        except ValueError as error:
            _logger.warning("%s. It is left as it is.", error)
            continue
        if previous.method.name == result.method.name:
            return path, previous
    raise AssertionError("itertools.count is infinite")
