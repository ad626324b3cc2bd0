"""Verification of a dataset's files against its manifests."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hub_datasets.errors import CorruptFileError, InvalidInputError
from hub_datasets.modalities import build_schema, count_rows, get_modality, has_inputs
from hub_datasets.storage.card import CARD_FILE
from hub_datasets.storage.loading import matches_shard_hash, read_shard
from hub_datasets.storage.manifest import Counts, Manifest, Shard
from hub_datasets.storage.store import MANIFEST_ERRORS, DatasetRoot, Store, open_store

_MAX_THREAD_COUNT = 4


class _ShardKeys(NamedTuple):
    """The values of a shard that are compared with those of other shards."""

    id_chunks: list[pa.Array]
    groups: set[str]


def verify_configs(
    root: DatasetRoot = "gtx", names: Sequence[str] = (), revision: str | None = None
) -> dict[str, list[str]]:
    """Verify stored configs.

    The checks cover the card's file lists, hashes, columns, counts, masks against inputs and labels, the uniqueness of
    ids, and that no group is in two splits.

    Args:
        root: The dataset directory, or a Hub id.
        names: The configs or collections to verify. Default: all.
        revision: A tag, branch or commit on the Hub.

    Returns:
        The problems of every config, by name. A valid config has an empty list.

    Raises:
        InvalidInputError: If `root` contains no dataset, or a name is not built in it.
    """
    store = open_store(root, revision)
    if not store.index:
        raise InvalidInputError(f"{store.root} holds no dataset: run `gtx convert NAME`")
    return {name: list(_iter_problems(store, name)) for name in expand_collections(store, names)}


def require_valid_configs(store: Store, names: Iterable[str]) -> None:
    """Raise CorruptFileError for the first problem of the configs in `names`."""
    for name in names:
        problem = next(_iter_problems(store, name), None)
        if problem is not None:
            raise CorruptFileError(f"{name} in {store.root} fails verification, so nothing was changed: {problem}")


def expand_collections(store: Store, names: Sequence[str]) -> list[str]:
    """Replace every collection in `names` with its members. An empty `names` selects all stored configs."""
    expanded_names: list[str] = []
    for name in names:
        if name in store.index:
            expanded_names.append(name)
        else:
            expanded_names.extend(store.read_manifest(name).members)
    return list(dict.fromkeys(expanded_names or store.index))


def find_corrupt_shards(store: Store, manifests: Iterable[Manifest]) -> list[Shard]:
    """Return the shards that are missing or fail their hash. This suffices if their rows were verified before."""

    def is_corrupt(shard: Shard) -> bool:
        return not matches_shard_hash(store.get_file(shard.path), shard)

    shards = [shard for manifest in manifests for shard in manifest.shards]
    with make_shard_executor() as executor:
        return list(compress(shards, executor.map(is_corrupt, shards)))


def make_shard_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREAD_COUNT))


def _iter_problems(store: Store, name: str) -> Iterator[str]:
    try:
        manifest = store.read_manifest(name)
        listed_manifests = [manifest]
        if manifest.config.collection:
            listed_manifests.append(store.read_manifest(manifest.config.collection))
    except (InvalidInputError, *MANIFEST_ERRORS) as error:
        yield str(error)
        return

    for listed_manifest in listed_manifests:
        listed_name = listed_manifest.config.name
        expected_files = {(shard.split, shard.path) for shard in listed_manifest.shards}
        if _get_card_files(store, listed_name) != expected_files:
            yield f"{CARD_FILE} does not list the files that the manifest of {listed_name} does"
    yield from _iter_shard_problems(store, manifest)


def _iter_shard_problems(store: Store, manifest: Manifest) -> Iterator[str]:
    """Yield the first problem of every shard, and the problems between shards."""
    with make_shard_executor() as executor:
        futures = [executor.submit(_verify_shard, store, manifest, shard) for shard in manifest.shards]

    id_chunks: list[pa.Array] = []
    split_by_group: dict[str, str] = {}
    for shard, future in zip(manifest.shards, futures, strict=True):
        try:
            keys = future.result()
        except CorruptFileError as error:  # its message names the shard
            yield str(error)
            continue
        except (InvalidInputError, OSError, pa.ArrowInvalid) as error:
            yield f"{shard.path}: {error}"
            continue

        id_chunks.extend(keys.id_chunks)
        for group in keys.groups:
            split_by_group.setdefault(group, shard.split)
        leaked_groups = [group for group in keys.groups if split_by_group[group] != shard.split]
        if leaked_groups:
            group = min(leaked_groups)
            yield f"the group {group} is in both {split_by_group[group]} and {shard.split}"

    ids = pa.chunked_array(id_chunks, pa.string())
    duplicate_count = len(ids) - pc.count_distinct(ids).as_py()
    if duplicate_count:
        yield f"{duplicate_count:,} rows have a duplicate id"


def _verify_shard(store: Store, manifest: Manifest, shard: Shard) -> _ShardKeys:
    """Return the ids and groups of a shard, or raise for its first problem."""
    schema = build_schema(manifest)
    modality = get_modality(manifest.config.modality)
    counts = Counts()
    keys = _ShardKeys(id_chunks=[], groups=set())
    for row_group in read_shard(store, shard):
        if not row_group.schema.equals(schema):
            raise CorruptFileError(f"{shard.path}: its columns are not those of a {manifest.config.modality} config")
        counts += count_rows(row_group, manifest)
        if has_inputs(manifest):
            modality.validate_inputs(row_group, manifest)
        keys.id_chunks.extend(row_group["id"].chunks)
        keys.groups.update(row_group["group"].unique().to_pylist())
    if counts != shard.counts:
        raise CorruptFileError(f"{shard.path}: it has {counts}, but its manifest records {shard.counts}")
    return keys


def _get_card_files(store: Store, name: str) -> set[tuple[str, str]] | None:
    """Return the (split, path) pairs that `load_dataset` reads from the card, or None if the entry is malformed."""
    try:
        data_files = {entry["config_name"]: entry["data_files"] for entry in store.card["configs"]}[name]
        return {(entry["split"], path) for entry in data_files for path in entry["path"]}
    except LookupError, TypeError:
        return None
