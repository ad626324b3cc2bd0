"""Download a config's public files into a cache."""

import logging
import os
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from conversion.download import DownloadError, download_file, is_valid_file
from hub_datasets.catalog import Config, Download
from hub_datasets.errors import InvalidInputError

_logger = logging.getLogger(__name__)


def fetch_sources(config: Config) -> Path:
    """Download the missing or invalid files of `config`, and return the directory that contains them."""
    source_advice = f"Then run: gtx convert {config.name} --source PATH"
    if not config.sources:
        raise InvalidInputError(f"{config.name} cannot be downloaded. {config.access} {source_advice}")
    cache_directory = Path(os.environ.get("GTX_CACHE") or user_cache_dir("gtx")).expanduser().absolute()
    directory = cache_directory / "downloads" / (config.collection or config.name)
    # Python shows a warning without any logging configuration, and users must see the licence.
    _logger.warning("%s. Licence: %s. %s", config.title or config.name, config.licence, config.credit)
    for source in config.sources:
        try:
            _cache_file(source, directory)
        except DownloadError as error:
            homepage = f"Homepage: {config.homepage}" if config.homepage else ""
            lines = (f"cannot download {source.url}: {error}.", config.access, homepage, source_advice)
            raise DownloadError("\n".join(filter(None, lines))) from None
    return directory


def _cache_file(source: Download, directory: Path) -> None:
    destination = directory / source.name
    if is_valid_file(destination, source.sha256):
        return  # without a lock, so that a complete cache may be read-only
    # Readers search `directory`, so partial files and locks are outside it.
    partial_path = directory.parent / ".partial" / directory.name / source.name
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{partial_path}.lock"):
        if not is_valid_file(destination, source.sha256):  # another process may have downloaded it
            _logger.info("Downloading %s into %s", source.name, directory)
            download_file(source, destination, partial_path)
