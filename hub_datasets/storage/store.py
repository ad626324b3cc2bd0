"""Reading one version of a dataset directory or Hub repository."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

lazy from huggingface_hub import HfApi, hf_hub_download

from hub_datasets.catalog import CONFIGS
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import CorruptFileError, FormatVersionError, InvalidInputError
from hub_datasets.hub.client import call_hub
from hub_datasets.storage.card import CARD_FILE, parse_card
from hub_datasets.storage.manifest import HASH_DIGITS, Manifest, add_collections, compute_file_sha256

DatasetRoot = str | os.PathLike[str]

STORED_PATH_PATTERN = re.compile(
    rf"[A-Za-z0-9][\w-]*/[\w-]+-(?P<hash>[0-9a-f]{{{HASH_DIGITS}}})\.(parquet|json)", re.ASCII
)
HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# What `Store.read_manifest_file` raises for a manifest that cannot be used. Other configs may still be readable.
MANIFEST_ERRORS = (CorruptFileError, FormatVersionError)
_COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Store:
    """One version of a dataset: a directory at the time its card is first read, or a Hub repository at `commit`."""

    root: str
    commit: str | None = None

    @cached_property
    def card(self) -> JsonObject:
        """The card's YAML header. It is empty for a directory without a card."""
        card_path = self.get_file(CARD_FILE)
        if not card_path.exists():
            return {}
        return parse_card(card_path.read_text("utf-8", "replace"), f"{self.root}/{CARD_FILE}")

    @property
    def index(self) -> dict[str, str]:
        """The manifest path of every stored config, by name."""
        return self.card["gtx"]["manifests"] if self.card else {}

    def get_file(self, path: str) -> Path:
        """Return the local path of the card, a manifest or a shard, downloading it if the store is on the Hub."""
        path_match = STORED_PATH_PATTERN.fullmatch(str(path))
        if path != CARD_FILE and not path_match:
            raise CorruptFileError(f"{self.root} lists {path!r}, which is not the name of a shard or manifest")
        if self.commit is None:
            return Path(self.root, path)

        local_path = self.download_file(path)
        # The Hub client does not verify a file that is already in its cache.
        if path_match and not compute_file_sha256(local_path).startswith(path_match["hash"]):
            self.download_file(path, force_download=True)
        return local_path

    def download_file(self, path: str, download_directory: Path | None = None, *, force_download: bool = False) -> Path:
        """Download a file into `download_directory` or the Hub client's cache, without checking its name or hash."""
        download = partial(
            hf_hub_download,
            self.root,
            path,
            repo_type="dataset",
            revision=self.commit,
            local_dir=download_directory,
            force_download=force_download,
        )
        return Path(str(call_hub(f"cannot download {path} from {self.root}", download)))

    def read_manifests(self) -> dict[str, Manifest]:
        """Read the manifests of all configs, including collections."""
        return add_collections(map(self.read_manifest, self.index))

    def read_manifest(self, name: str) -> Manifest:
        """Read the manifest of the config or collection `name`."""
        if name in self.index:
            return self.read_manifest_file(self.index[name])
        member_names = [member for member in self.index if member in CONFIGS and CONFIGS[member].collection == name]
        if not member_names:
            raise InvalidInputError(self._describe_missing_config(name))
        return add_collections(map(self.read_manifest, member_names))[name]

    def read_manifest_file(self, path: str) -> Manifest:
        """Read the manifest at `path`, and check its content against the hash in its name."""
        local_path = self.get_file(path)
        corrupt_file_error = CorruptFileError(
            f"{self.root}/{path} is missing or corrupt: build {path.split('/')[0]} again, "
            f"or drop it by deleting the line that names this file from {CARD_FILE}"
        )
        try:
            content = local_path.read_bytes()
        except FileNotFoundError as error:
            raise corrupt_file_error from error
        if not path.endswith(f"{hashlib.sha256(content).hexdigest()[:HASH_DIGITS]}.json"):
            raise corrupt_file_error

        try:
            return Manifest.from_json(content)
        except FormatVersionError as error:
            raise FormatVersionError(f"{self.root}/{path}: {error}") from error
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, AttributeError, InvalidInputError) as error:
            raise corrupt_file_error from error

    def _describe_missing_config(self, name: str) -> str:
        if f"{name}_masks" in self.index:
            return f"{self.root} has only {name}_masks, without inputs: run `gtx convert {name}` on your own copy"
        message = f"{name} is not built in {self.root}, which has {', '.join(self.index) or 'nothing'}"
        source_name = name.removesuffix("_raw")
        if source_name not in CONFIGS:
            return message
        raw_option = " --raw" if name.endswith("_raw") else ""
        return f"{message}; run `gtx convert {source_name}{raw_option}`"


def open_store(root: DatasetRoot = "gtx", revision: str | None = None) -> Store:
    """Open a dataset directory or, if `root` is a string such as `org/gtx` that names no directory, a Hub id."""
    if isinstance(root, str) and HUB_ID_PATTERN.fullmatch(root) and not Path(root).is_dir():
        return open_hub_store(root, revision, f"{root} is not a directory, and cannot be read from the Hub")
    if revision:
        raise InvalidInputError(
            f"{root} is a directory, which has no revision {revision}: pass a Hub id, or omit `revision` (--revision)"
        )
    return Store(str(root))


def open_hub_store(repo: str, revision: str | None, failure_message: str) -> Store:
    """Open a Hub repository at one commit, so that a concurrent push cannot mix the files of two versions."""
    if revision and _COMMIT_PATTERN.fullmatch(revision):
        return Store(repo, revision)
    if revision:
        failure_message = f"{failure_message} at {revision}"
    repository_info = call_hub(failure_message, lambda: HfApi().dataset_info(repo, revision=revision))
    return Store(repo, repository_info.sha)


def read_manifest(name: str, root: DatasetRoot = "gtx", revision: str | None = None) -> Manifest:
    """Read the manifest of a config.

    Args:
        name: A built config.
        root: The dataset directory, or a Hub id.
        revision: A tag, branch or commit on the Hub.

    Returns:
        The config's record, feature and class names, counts, scaling statistics and shards.

    Raises:
        InvalidInputError: If `name` is not built in `root`.
        CorruptFileError: If the card or the manifest is corrupt.
        FormatVersionError: If a newer release wrote `root`.

    Example:
        >>> hub_datasets.read_manifest("demo").config.licence
        'apache-2.0'
    """
    return open_store(root, revision).read_manifest(name)


def feature_names(name: str, root: DatasetRoot = "gtx", revision: str | None = None) -> list[str]:
    """Read the names of a series' sensors, a graph's node features or a grid's channels.

    Args:
        name: A built config.
        root: The dataset directory, or a Hub id.
        revision: A tag, branch or commit on the Hub.

    Returns:
        One name per feature, in the order of `x`. The list is empty for images and text.

    Raises:
        InvalidInputError: If `name` is not built in `root`.
        CorruptFileError: If the card or the manifest is corrupt.
        FormatVersionError: If a newer release wrote `root`.

    Example:
        >>> len(hub_datasets.feature_names("demo"))
        10
    """
    return list(read_manifest(name, root, revision).feature_names)
