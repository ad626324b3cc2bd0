"""The SHA-256 of every built-in download, by URL."""

import csv
from importlib.resources import files

from hub_datasets.catalog.config import Download

_ROWS = csv.DictReader(files(__package__).joinpath("checksums.csv").read_text("utf-8").splitlines())
_SHA256_BY_URL = {row["url"]: row["sha256"] for row in _ROWS}


def get_checksum(url: str) -> str:
    return _SHA256_BY_URL[url]


def make_download(base_url: str, name: str) -> Download:
    """Return the file `name` under `base_url`, with its checksum from checksums.csv."""
    url = f"{base_url}/{name}"
    return Download(url, name, get_checksum(url))
