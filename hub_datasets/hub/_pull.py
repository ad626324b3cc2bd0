"""`pull`: create or update a dataset directory from a version on the Hub."""

import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from hub_datasets.errors import CorruptFileError, InvalidInputError
from hub_datasets.hub.metric_space import install_metric
from hub_datasets.hub.pull_record import read_pull_record, write_pull_record
from hub_datasets.hub.remote import validate_destination
from hub_datasets.storage.manifest import Manifest, Shard, compute_file_sha256
from hub_datasets.storage.store import DatasetRoot, Store, open_hub_store
from hub_datasets.storage.transaction import commit_configs, open_staging_directory, sync_to_disk
lazy from hub_datasets.storage.verification import expand_collections, find_corrupt_shards  # it imports PyArrow

_DOWNLOAD_DIRECTORY = ".downloads"  # persists after a killed pull, so that the next one resumes
_DOWNLOAD_THREADS = 8


@dataclass(frozen=True, kw_only=True)
class PullResult:
    """The outcome of `pull`.

    Attributes:
        commit: The commit that was pulled.
        version: The tag that its card names.
        configs: The status of each config that was pulled or dropped, such as "new" or "up to date".
        kept: For each other config in the directory, the reason why it is unchanged.
        downloaded: The size of the downloaded shards, in bytes.
    """

    commit: str | None
    version: str | None
    configs: Mapping[str, str]
    kept: Mapping[str, str]
    downloaded: int


def pull(
    repo: str, tag: str | None = None, out: DatasetRoot = "gtx", configs: Sequence[str] = (), *, progress: bool = False
) -> PullResult:
    """Download a version into a dataset directory, and check its hashes. An error leaves the configs unchanged.

    Configs that were built in the directory are never replaced. Without `configs`, those that were pulled from `repo`
    and are absent from this version are dropped.

    Args:
        repo: The dataset's Hub id, such as "ORG/gtx".
        tag: A tag, branch or commit. Default: the latest version.
        out: The dataset directory.
        configs: Pull only these configs.
        progress: Show a progress bar.

    Returns:
        The commit, and the status of each config.

    Raises:
        InvalidInputError: `repo` or a name in `configs` is invalid, or a config was built during the pull.
        CorruptFileError: A file of the version does not match its hash.
        HubError: A request to the Hub failed.

    Example:
        >>> pull("ORG/gtx", "v1.0.0", configs=["hai"]).configs
        {'hai': 'new'}
    """
    validate_destination(repo, None, needs_token=False)
    root = Path(out)
    remote_store = open_hub_store(repo, tag, f"cannot pull {repo}")
    remote_names = expand_collections(remote_store, configs) if configs else remote_store.index
    remote_manifests = {name: _read_remote_manifest(remote_store, name) for name in remote_names}
    with open_staging_directory(root), FileLock(root / ".pull.lock"):
        local_store = Store(str(root))
        local_index = local_store.index
        pull_record = read_pull_record(root)
        locally_built_names = {name for name, path in local_index.items() if path not in pull_record}
        manifests = {name: manifest for name, manifest in remote_manifests.items() if name not in locally_built_names}
        dropped_names = []
        if not configs:
            previously_pulled_names = [name for name, path in local_index.items() if pull_record.get(path) == repo]
            dropped_names = [name for name in previously_pulled_names if name not in remote_manifests]

        missing_shards = _find_missing_shards(local_store, manifests)
        changed_manifests = {
            name: manifest
            for name, manifest in manifests.items()
            if manifest.path != local_index.get(name) or not set(manifest.shards).isdisjoint(missing_shards)
        }
        _download_shards(remote_store, missing_shards, root, progress)
        _require_unchanged_configs(root, local_index, [*manifests, *dropped_names])
        _commit_pull(root, repo, list(manifests.values()), dropped_names, pull_record)
    install_metric(root)

    statuses = dict.fromkeys(manifests, "up to date")
    statuses |= {name: "updated" if name in local_index else "new" for name in changed_manifests}
    statuses |= dict.fromkeys(dropped_names, "dropped, since this version lacks it")
    skip_reasons = {
        name: _get_skip_reason(path, name in locally_built_names, remote_manifests.get(name))
        for name, path in local_index.items()
        if name not in statuses
    }
    return PullResult(
        commit=remote_store.commit,
        version=remote_store.card["gtx"].get("version"),
        configs=statuses,
        kept=skip_reasons,
        downloaded=sum(shard.size for shard in missing_shards),
    )


def _read_remote_manifest(remote_store: Store, name: str) -> Manifest:
    """Read a manifest, and require its files to be in its own subdirectory. `Store.file` validates their names."""
    manifest = remote_store.read_manifest(name)
    if manifest.config.name != name:
        raise CorruptFileError(f"{remote_store.root} lists the manifest of {manifest.config.name} as that of {name!r}")
    for shard in manifest.shards:
        if not str(shard.path).startswith(f"{name}/"):
            raise CorruptFileError(
                f"{remote_store.root} lists {shard.path!r} for {name}, which is outside that config's directory"
            )
    return manifest


def _find_missing_shards(local_store: Store, manifests: Mapping[str, Manifest]) -> list[Shard]:
    """Return the shards that `local_store` lacks, or has with another hash."""
    shards: list[Shard] = []
    for name, manifest in manifests.items():
        shards.extend(find_corrupt_shards(local_store, [manifest]) if name in local_store.index else manifest.shards)
    return shards


def _download_shards(remote_store: Store, shards: Sequence[Shard], root: Path, show_progress: bool) -> None:
    """Download `shards` on threads, and check their hashes. `push` has verified the rows that have these hashes."""
    progress_bar = tqdm(
        desc="Pulling",
        total=sum(shard.size for shard in shards),
        unit="B",
        unit_scale=True,
        disable=not (show_progress and shards),
    )

    def store_shard(shard: Shard) -> int:
        sync_to_disk(_download_shard(remote_store, shard, root / _DOWNLOAD_DIRECTORY))
        return shard.size

    with progress_bar, ThreadPoolExecutor(_DOWNLOAD_THREADS) as executor:
        for size in executor.map(store_shard, shards):  # an error cancels the pending downloads
            progress_bar.update(size)


def _download_shard(remote_store: Store, shard: Shard, download_directory: Path) -> Path:
    """Return the downloaded file once it has the hash of `shard`. `Store.get_file` would leave that to its reader."""
    path = Store(str(download_directory)).get_file(shard.path)  # validates the name
    for force_download in (False, True):  # the Hub client does not verify a file that it already has
        remote_store.download_file(shard.path, download_directory, force_download=force_download)
        if compute_file_sha256(path) == shard.sha256:
            return path
    raise CorruptFileError(f"{remote_store.root}/{shard.path} is corrupt on the Hub, so nothing was changed")


def _require_unchanged_configs(root: Path, expected_index: Mapping[str, str], names: Sequence[str]) -> None:
    current_index = Store(str(root)).index
    for name in names:
        if current_index.get(name) != expected_index.get(name):
            raise InvalidInputError(f"{name} was built in {root} during this pull: pull again, which will keep it")


def _commit_pull(
    root: Path, repo: str, manifests: Sequence[Manifest], dropped_names: Sequence[str], pull_record: Mapping[str, str]
) -> None:
    """Commit the downloads.

    The pull record is extended before the commit and pruned after it. If the process is killed in between, both the
    old and the new manifests are therefore recorded as pulled.
    """
    download_directory = root / _DOWNLOAD_DIRECTORY
    download_directory.mkdir(exist_ok=True)
    extended_record = dict(pull_record) | {manifest.path: repo for manifest in manifests}
    write_pull_record(root, extended_record, download_directory)
    commit_configs(root, download_directory, manifests, dropped_names)
    pruned_record = {path: extended_record[path] for path in Store(str(root)).index.values() if path in extended_record}
    write_pull_record(root, pruned_record, download_directory)
    shutil.rmtree(download_directory)


def _get_skip_reason(manifest_path: str, is_locally_built: bool, remote_manifest: Manifest | None) -> str:
    if not is_locally_built:
        return "it is from an earlier pull"
    if remote_manifest is None:
        return "it was built here"
    if remote_manifest.path == manifest_path:
        return "it was built here, and equals the Hub's"
    return "it was built here; for the Hub's, pull into another directory with --out"
