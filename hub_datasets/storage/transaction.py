"""Atomic changes to a dataset directory. Files are written to a staging directory, and replacing the card commits."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hub_datasets.storage.card import CARD_FILE, render_card
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import MANIFEST_ERRORS, Store

_logger = logging.getLogger(__name__)

_STAGING_PREFIX = ".staging-"
_STAGING_LOCK_NAME = "lock"
_STAGING_MARKER_NAME = "started"  # created once the lock is acquired


@contextmanager
def open_staging_directory(root: Path) -> Iterator[Path]:
    """Yield a temporary directory inside `root`, from which `commit_configs` moves files."""
    _ = Store(str(root)).card  # raises for a foreign or newer card before any work is done
    root_existed = root.exists()
    _delete_abandoned_staging_directories(root)
    try:
        root.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=root))
    except OSError as error:
        raise OSError(f"cannot write to {root}: {error.strerror}") from error

    try:
        with FileLock(staging_directory / _STAGING_LOCK_NAME):
            (staging_directory / _STAGING_MARKER_NAME).touch()
            yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        if not root_existed:
            with suppress(OSError):
                root.rmdir()  # succeeds only if it is empty


def commit_configs(
    root: Path, staging_directory: Path, manifests: Sequence[Manifest], remove: Sequence[str] = ()
) -> None:
    """Add or replace the configs of `manifests`, and drop the configs named in `remove`, in one atomic step.

    Every new shard must be at its `Shard.path` under `staging_directory`.
    """
    with FileLock(root / ".lock"):
        store = Store(str(root))
        changed_names = {*remove, *(manifest.config.name for manifest in manifests)}
        unchanged_manifests = [store.read_manifest(name) for name in store.index if name not in changed_names]
        _write_file(staging_directory / CARD_FILE, render_card([*unchanged_manifests, *manifests]).encode())
        for manifest in manifests:
            _move_config_files(store, staging_directory, manifest)
        _move_file(staging_directory / CARD_FILE, root / CARD_FILE)

        for manifest in manifests:
            try:
                _delete_superseded_files(store, manifest)
            except OSError as error:  # the commit is complete, and the next one retries the deletion
                _logger.debug("cannot delete the superseded files of %s: %s", manifest.config.name, error)


def sync_to_disk(path: Path) -> None:
    """Flush a file to disk. `commit_configs` also does so, and is faster if the file was flushed earlier."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _delete_abandoned_staging_directories(root: Path) -> None:
    """Delete the staging directories of killed processes, whose locks are free."""
    for marker_path in root.glob(f"{_STAGING_PREFIX}*/{_STAGING_MARKER_NAME}"):
        with suppress(Timeout, OSError), FileLock(marker_path.with_name(_STAGING_LOCK_NAME), timeout=0):
            shutil.rmtree(marker_path.parent, ignore_errors=True)


def _move_config_files(store: Store, staging_directory: Path, manifest: Manifest) -> None:
    """Move a manifest and its staged shards into `store`. A shard that is already there need not be staged."""
    _write_file(staging_directory / manifest.path, manifest.to_json())
    # The manifest moves first, so that a later commit can find and delete the shards if this process is killed.
    for path in (manifest.path, *(shard.path for shard in manifest.shards)):
        target_path = store.get_file(path)
        if (staging_directory / path).exists() or not target_path.exists():
            _move_file(staging_directory / path, target_path)


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)


def _move_file(source_path: Path, target_path: Path) -> None:
    sync_to_disk(source_path)
    target_path.parent.mkdir(exist_ok=True)
    source_path.replace(target_path)


def _delete_superseded_files(previous_store: Store, manifest: Manifest) -> None:
    """Delete all versions of a config except `manifest` and the previous one, which may still have readers.

    Only manifests, and shards that a manifest lists, are deleted.
    """
    name = manifest.config.name
    shard_paths_by_manifest: dict[str, set[str]] = {}
    for local_path in Path(previous_store.root, name).glob("manifest-*.json"):
        manifest_path = f"{name}/{local_path.name}"
        with suppress(*MANIFEST_ERRORS):
            shards = previous_store.read_manifest_file(manifest_path).shards
            shard_paths_by_manifest[manifest_path] = {shard.path for shard in shards}

    retained_manifest_paths = {manifest.path, previous_store.index.get(name, "")} & shard_paths_by_manifest.keys()
    retained_shard_paths = {
        shard_path for manifest_path in retained_manifest_paths for shard_path in shard_paths_by_manifest[manifest_path]
    }
    for manifest_path in shard_paths_by_manifest.keys() - retained_manifest_paths:
        unused_shard_paths = shard_paths_by_manifest[manifest_path] - retained_shard_paths
        for path in (*unused_shard_paths, manifest_path):
            if path.startswith(f"{name}/"):
                previous_store.get_file(path).unlink(missing_ok=True)
