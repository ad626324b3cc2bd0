"""The search for a publisher's files in a user's source."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError


def find_source_files(config: Config, source: Path, file_names: Sequence[str] = ()) -> dict[str, Path]:
    """Map each of `file_names` that exists to its path: `source` itself, or a file up to two levels below it.

    `file_names` are in lower case, and default to those of `config.sources`.
    """
    expected_names = file_names or [PurePosixPath(download.name).name for download in config.sources]
    candidates = [*source.glob("*/*"), *source.iterdir()] if source.is_dir() else [source]
    paths_by_name = {path.name.lower(): path for path in candidates}
    paths = {name: paths_by_name[name] for name in expected_names if name in paths_by_name}
    if not paths:
        raise InvalidInputError(
            f"{source} is not, and does not hold, a file with the publisher's name. {config.access}"
        )
    return paths
