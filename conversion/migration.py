"""Rewrite the stored configs of an earlier format version, without their raw files."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from conversion.writer import ShardPlan, write_shards
from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.metric_space import install_metric
from hub_datasets.modalities import build_schema, has_inputs
from hub_datasets.modalities.series import TEXT_METADATA_FORMAT, encode_metadata
from hub_datasets.storage.constant_events import ConstantEventFinder
from hub_datasets.storage.loading import read_shard
from hub_datasets.storage.manifest import FORMAT_VERSION, Manifest
from hub_datasets.storage.store import DatasetRoot, Store, open_store
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
from hub_datasets.storage.verification import require_valid_configs


def upgrade(data: DatasetRoot = "gtx", *, out: DatasetRoot, revision: str | None = None) -> list[Manifest]:
    """Copy every config of a dataset directory, and rewrite each series of format 1 with the current columns.

    Rows, splits, inputs and masks do not change. A rewritten config gets a new digest, so a stored run restores its
    models only from the original. Other configs keep their bytes and digests. On any error, `out` stays as it was.

    Args:
        data: The dataset directory, or a Hub id.
        out: The dataset directory to write. It may be `data` itself.
        revision: A tag, branch or commit on the Hub.

    Returns:
        The manifests of the rewritten configs.

    Raises:
        InvalidInputError: `data` has no config, or `out` has a different config with one of the same names.
        CorruptFileError: A file of `data` is missing or does not match its checksum.

    Example:
        >>> manifests = upgrade("gtx", out="gtx-v2")
    """
    store = open_store(data, revision)
    if not store.index:
        raise InvalidInputError(f"`data` must be a dataset directory, but {store.root} has no config")
    output_directory = Path(out)
    is_in_place = store.commit is None and output_directory.resolve() == Path(data).resolve()
    require_valid_configs(store, store.index)
    upgraded_manifests = []
    copied_manifests = []
    with open_staging_directory(output_directory) as staging_directory:
        for manifest in map(store.read_manifest, store.index):
            if manifest.config.modality == "series" and manifest.format < TEXT_METADATA_FORMAT:
                upgraded_manifests.append(_rewrite_series(store, manifest, staging_directory))
            elif not is_in_place:
                _copy_shards(store, manifest, staging_directory)
                copied_manifests.append(manifest)
        manifests = [*upgraded_manifests, *copied_manifests]
        if not is_in_place:
            _check_name_conflicts(output_directory, manifests)
        if manifests:
            commit_configs(output_directory, staging_directory, manifests)
    install_metric(output_directory)
    return upgraded_manifests


def _rewrite_series(store: Store, manifest: Manifest, staging_directory: Path) -> Manifest:
    draft = replace(manifest, format=FORMAT_VERSION, shards=())
    schema = build_schema(draft)
    constant_event_finder = ConstantEventFinder()

    def encode_rows(table: pa.Table) -> pa.Table:
        if has_inputs(manifest):
            constant_event_finder.add_rows(table)
        return encode_metadata(table).cast(schema)

    row_groups = {
        split: [map(encode_rows, read_shard(store, shard)) for shard in manifest.shards if shard.split == split]
        for split in manifest.counts
    }
    plan = ShardPlan(shards=row_groups, row_count=manifest.total.rows, domains=manifest.domains)
    shards = write_shards(plan, draft, staging_directory, lambda row_count: None)
    constant_events = constant_event_finder.list_events(manifest.feature_names) if has_inputs(manifest) else None
    return replace(draft, shards=shards, constant_events=constant_events)


def _copy_shards(store: Store, manifest: Manifest, staging_directory: Path) -> None:
    for shard in manifest.shards:
        source_path = store.get_file(shard.path)  # validates `shard.path`
        destination = staging_directory / shard.path
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(source_path, destination)


def _check_name_conflicts(output_directory: Path, manifests: list[Manifest]) -> None:
    existing_paths = Store(str(output_directory)).index
    for manifest in manifests:
        name = manifest.config.name
        if existing_paths.get(name, manifest.path) != manifest.path:
            raise InvalidInputError(
                f"`out` ({output_directory}) already has a different config named {name!r}: choose another directory"
            )
