"""Extraction of zip and tar archives."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from conversion.files import is_hidden
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MAX_EXTRACTED_BYTES = 200 * 2**30
_BUFFER_BYTES = 1 << 20
_ZIP_ENCRYPTION_FLAG = 0x1
_CORRUPTION_ERRORS = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError)


class ArchiveMember(NamedTuple):
    name: str
    size: int
    stream: IO[bytes] | None  # None for a directory


def unpacked(
    source: Path, temporary_directory: Path, config: Config, include: Callable[[str], bool] | None = None
) -> Path:
    """Extract `source` if it is an archive, or a directory that contains only an archive of `config.sources`.

    Args:
        source: A file or directory.
        temporary_directory: The parent of the extracted directory.
        config: The config that is being converted.
        include: A predicate on a member's POSIX path. By default, every member is extracted.

    Returns:
        The extracted directory, or `source` if there is nothing to extract.

    Raises:
        InvalidInputError: The archive is corrupt or too large, or a member would be written outside the directory.

    Example:
        >>> directory = unpacked(source, temporary_directory, config, lambda name: name.endswith(".csv"))
    """
    archive = _find_archive(source, config)
    if archive is None:
        return source
    output_directory = temporary_directory / archive.name
    output_directory.mkdir()
    with open_archive(archive) as members:
        _extract_members(archive, members, output_directory, include)
    return output_directory


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


@contextmanager
def open_archive(archive: Path) -> Iterator[Iterator[ArchiveMember]]:
    """Provide an iterator over the members of `archive`, and report corruption as an `InvalidInputError`."""
    members = _iter_zip_members(archive) if archive.suffix.lower() == ".zip" else _iter_tar_members(archive)
    try:
        with closing(members):
            yield members
    except _CORRUPTION_ERRORS as error:
        raise InvalidInputError(f"{archive} is truncated or corrupt: {str(error).splitlines()[0]}") from error


def _find_archive(source: Path, config: Config) -> Path | None:
    if source.is_dir():
        entries = [entry for entry in source.iterdir() if not is_hidden(entry.name)]
        download_names = {download.name for download in config.sources}
        if len(entries) != 1 or entries[0].name not in download_names:
            return None
        return _find_archive(entries[0], config)
    return source if source.name.lower().endswith(ARCHIVE_SUFFIXES) else None


def _extract_members(
    archive: Path, members: Iterator[ArchiveMember], output_directory: Path, include: Callable[[str], bool] | None
) -> None:
    total_bytes = 0
    for member in members:
        member_path = PureWindowsPath(member.name)  # accepts both "/" and "\"
        if member_path.anchor or ".." in member_path.parts:
            raise InvalidInputError(f"{archive}: its member {member.name!r} would escape the output directory")
        total_bytes += member.size
        if total_bytes > _MAX_EXTRACTED_BYTES:
            raise InvalidInputError(f"{archive} unpacks to more than {_MAX_EXTRACTED_BYTES >> 30} GB")
        if member.stream is None or (include and not include(member_path.as_posix())):
            continue
        destination = output_directory.joinpath(*member_path.parts)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with destination.open("wb") as file:
            shutil.copyfileobj(member.stream, file, _BUFFER_BYTES)


def _iter_zip_members(path: Path) -> Generator[ArchiveMember]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.flag_bits & _ZIP_ENCRYPTION_FLAG:
                raise InvalidInputError(f"{path} is encrypted: extract it, and pass the directory")
            yield ArchiveMember(entry.filename, entry.file_size, None if entry.is_dir() else archive.open(entry))


def _iter_tar_members(path: Path) -> Generator[ArchiveMember]:
    with tarfile.open(path) as archive:
        for entry in archive:
            if not (entry.isfile() or entry.isdir()):
                raise InvalidInputError(
                    f"{path}: its member {entry.name!r} is a link or device, which could escape the output directory"
                )
            yield ArchiveMember(entry.name, entry.size, archive.extractfile(entry))
        # tarfile accepts a file that is truncated between two members. A complete one ends with blocks of zeros.
        if archive.fileobj and not archive.fileobj.read(_BUFFER_BYTES):
            raise EOFError("the end-of-archive marker is missing")
