"""Atomic writes, and the index of the files that GTX wrote in an output directory.

GTX replaces only files that it wrote. If one of those was edited since, it is archived first.
"""

import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hub_datasets.errors import InvalidInputError

ARCHIVE_DIRECTORY_NAME = "previous"
FIGURE_DIRECTORY_NAME = "figures"
_FORMAT_1_REPORT_FILE_NAMES = ("report.html", "table.md", "table.tex")
REPORT_FILE_NAMES = (*_FORMAT_1_REPORT_FILE_NAMES, "overview.csv")
_FIGURE_PATTERN = re.compile(rf"{FIGURE_DIRECTORY_NAME}/[\w-]+\.pdf")
_INDEX_FILE_NAME = ".gtx-outputs.json"
_MAX_FILE_STEM_LENGTH = 100
_REPORT_TITLE = b"<title>GTX: "


def make_file_stem(name: str) -> str:
    """Convert a name to a stem that is valid on any file system, and that needs no quotes in a shell."""
    return re.sub(r"[^A-Za-z0-9.=-]+", "_", name).strip("._-")[:_MAX_FILE_STEM_LENGTH] or "unnamed"


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write files atomically. None is replaced until all are written, so a full disk leaves the old ones."""
    temporary_paths = {path: path.with_name(f".{path.name}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_paths[path].write_bytes(content)
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    except OSError as error:
        raise OSError(f"{path}: {error.strerror}") from error
    finally:
        for temporary_path in filter(Path.exists, temporary_paths.values()):
            temporary_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and hold the lock that lets one run at a time use it."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise OSError(f"{directory}: another run is using this directory; wait, or choose another --out") from error
    with lock:
        yield


def list_outputs(directory: Path) -> set[str]:
    """Return the names of the files that GTX wrote in `directory`."""
    return set(_read_index(directory))


def list_report_files(directory: Path) -> set[str]:
    """Return the names of the page, the tables and the figures that GTX wrote in `directory`."""
    return {name for name in _read_index(directory) if name in REPORT_FILE_NAMES or _FIGURE_PATTERN.fullmatch(name)}


def find_edited_outputs(directory: Path, names: Iterable[str]) -> list[str]:
    """Return the files among `names` that GTX wrote, but whose content it cannot vouch for.

    Raises:
        InvalidInputError: One of the files exists, and GTX did not write it.
    """
    checksums = _read_index(directory)
    edited_names = []
    for name in names:
        path = directory / name
        if not path.exists():
            continue
        if name not in checksums or not path.is_file():
            raise InvalidInputError(f"{path} exists and was not written by gtx: move it, or choose another --out")
        if compute_checksum(path.read_bytes()) != checksums[name]:
            edited_names.append(name)
    return edited_names


def write_outputs(directory: Path, contents: Mapping[str, bytes], obsolete_names: Iterable[str] = ()) -> None:
    """Write files by name, enter them in the index, and delete the indexed files among `obsolete_names`."""
    checksums = _read_index(directory)
    checksums |= {name: compute_checksum(content) for name, content in contents.items()}
    # The index is replaced first, so that a crash cannot leave a file of ours that it does not list.
    index = {directory / _INDEX_FILE_NAME: json.dumps(checksums, indent=1).encode()}
    replace_files(index | {directory / name: content for name, content in contents.items()})
    deleted_names = (set(obsolete_names) & checksums.keys()) - contents.keys()
    for name in deleted_names:
        (directory / name).unlink(missing_ok=True)
        del checksums[name]
    if deleted_names:
        replace_files({directory / _INDEX_FILE_NAME: json.dumps(checksums, indent=1).encode()})


def archive_outputs(directory: Path, names: Iterable[str], artifact_paths: Iterable[str] = ()) -> Path:
    """Copy the indexed files among `names` to a new numbered subdirectory, and return it.

    Args:
        directory: The output directory.
        names: The files to copy. Those that do not exist are skipped.
        artifact_paths: Checkpoints and cache files, relative to `directory`. They are linked where possible.
    """
    parent = directory / ARCHIVE_DIRECTORY_NAME
    parent.mkdir(exist_ok=True)
    archive = next(path for number in itertools.count(1) if not (path := parent / str(number)).exists())
    with tempfile.TemporaryDirectory(prefix=".", dir=parent) as temporary_directory:
        staging_directory = Path(temporary_directory, archive.name)
        staging_directory.mkdir()
        for name in _read_index(directory).keys() & set(names):
            if (directory / name).is_file():
                (staging_directory / name).parent.mkdir(exist_ok=True)
                shutil.copy2(directory / name, staging_directory / name)
        for relative_path in set(artifact_paths):
            source = directory / relative_path
            if source.is_file() and ".." not in Path(relative_path).parts:
                _link_or_copy(source, staging_directory / relative_path)
        staging_directory.rename(archive)
    return archive


def write_report_files(directory: Path, contents: Mapping[str, bytes]) -> Path | None:
    """Write a report's files, and delete those of an earlier report with other tables.

    Returns:
        The subdirectory that keeps the earlier files, if they were edited or differ from the new ones.

    Raises:
        InvalidInputError: One of the files exists, and GTX did not write it.
    """
    names = list_report_files(directory) | contents.keys()
    edited_names = find_edited_outputs(directory, names)
    table_path = directory / "table.md"
    has_other_table = table_path.exists() and table_path.read_bytes() != contents["table.md"]
    archive = archive_outputs(directory, names) if edited_names or has_other_table else None
    # Figures of the same tables stay valid.
    write_outputs(directory, contents, obsolete_names=names if has_other_table else ())
    return archive


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and some network file systems have no hard links
        shutil.copy2(source, target)


def _read_index(directory: Path) -> dict[str, str]:
    """Return the checksum of each file that GTX wrote, or "" where it is not known.

    A directory of format 1, or a copy without hidden files, has no index. Its run.json and its report identify them.
    """
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((directory / _INDEX_FILE_NAME).read_bytes()))
    checksums: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        content = (directory / "run.json").read_bytes()
        document = json.loads(content)
        if "format_version" in document:
            checksums = dict.fromkeys(["examples.npz", *(f"{Path(stem).name}.csv" for stem in document["tables"])], "")
            checksums |= {name: value for name, value in document.get("sha256", {}).items() if name in checksums}
            checksums["run.json"] = compute_checksum(content)
    page_path = directory / "report.html"
    if page_path.is_file() and _REPORT_TITLE in page_path.read_bytes():
        checksums |= dict.fromkeys(_FORMAT_1_REPORT_FILE_NAMES, "")
    return checksums
