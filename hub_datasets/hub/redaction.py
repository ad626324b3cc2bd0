"""The public form of a config: no restricted inputs, image metadata, private names, local paths or tokens."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
lazy from huggingface_hub import get_token

from hub_datasets.catalog import CONFIGS
from hub_datasets.catalog.licences import validate_licence
from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.shard_rewriting import strip_image_shard, write_shard
from hub_datasets.modalities import build_schema, get_modality, has_inputs, image
from hub_datasets.storage.manifest import Manifest, Shard
from hub_datasets.storage.notes import redact_stored_notes
from hub_datasets.storage.store import Store
from hub_datasets.storage.verification import make_shard_executor

_MASKS_ONLY_NAMES = ("swat", "wadi", "wadi_a2")  # published without their inputs, as NAME_masks
_INPUT_TEXT_COLUMNS = ("x.question", "x.context")  # the inputs themselves, which may mention any path
_LOCAL_PATH_PATTERN = r"/(home|Users|root|tmp|mnt|media|scratch|Volumes)/|[A-Za-z]:[\\/]+[\w ]+[\\/]"
_TOKEN_PATTERN = r"hf_[A-Za-z0-9]{30,}"
_MAX_EXCERPT_LENGTH = 200


@dataclass(frozen=True)
class PublicConfig:
    """A config as it is published. `files` maps each shard path of `manifest` to a local file."""

    manifest: Manifest
    files: Mapping[str, Path]
    local_manifest: Manifest


def get_public_name(manifest: Manifest) -> str:
    """Return the name of the config on the Hub."""
    base_name = manifest.config.name.removesuffix("_raw")
    return f"{base_name}_masks" if base_name in _MASKS_ONLY_NAMES else manifest.config.name


def get_publish_restriction(manifest: Manifest, is_named: bool) -> str | None:
    """Return why this config is not published, or None. `is_named` is whether the user selected it by name."""
    config = manifest.config
    base_name = config.name.removesuffix("_raw")
    if has_inputs(manifest) and config.name in [f"{name}_masks" for name in _MASKS_ONLY_NAMES]:
        return "its name is reserved for a built-in config's masks"
    if base_name.removesuffix("_masks") in _MASKS_ONLY_NAMES:
        if is_named:
            return None
        return f"its source may not be redistributed; to publish its labels and masks, pass --config {config.name}"
    # The catalog counts too, since a manifest may be older than a correction to it.
    if not (config.redistributable and CONFIGS.get(base_name, config).redistributable):
        return "it has no licence to redistribute"
    return None


def redact_configs(store: Store, manifests: Iterable[Manifest], output_directory: Path) -> dict[str, PublicConfig]:
    """Return the public form of verified configs by public name. Rewritten shards go under `output_directory`."""
    # Of several sources for one config of masks, the last wins: built here, complete and scaled, if there is one.
    sorted_manifests = sorted(
        manifests, key=lambda manifest: (has_inputs(manifest), not manifest.partial, not manifest.raw)
    )
    manifests_by_public_name = {get_public_name(manifest): manifest for manifest in sorted_manifests}
    for name, manifest in manifests_by_public_name.items():
        validate_licence(manifest.config.licence, name)
    configs = {}
    for name, local_manifest in sorted(manifests_by_public_name.items()):
        (output_directory / name).mkdir()
        if name != local_manifest.config.name:
            manifest = _write_masks(store, local_manifest, output_directory)
        else:
            manifest = _strip_images(store, _redact_names(local_manifest), output_directory)
        files = {
            shard.path: store.get_file(shard.path) if shard in local_manifest.shards else output_directory / shard.path
            for shard in manifest.shards
        }
        # An equal manifest keeps its stored bytes, and so its path.
        if manifest == local_manifest:
            manifest = local_manifest
        configs[name] = PublicConfig(manifest, files, local_manifest)
        _require_no_private_text(configs[name])
    return configs


def _redact_names(manifest: Manifest) -> Manifest:
    """Replace the names of a user's source files with numbers, and remove names from stored notes."""
    if manifest.config.reader:
        return manifest
    sources = {f"file {number}": digest for number, digest in enumerate(sorted(manifest.sources.values()), 1)}
    return replace(manifest, sources=sources, notes=tuple(redact_stored_notes(manifest.notes, manifest.format)))


def _strip_images(store: Store, manifest: Manifest, output_directory: Path) -> Manifest:
    """Return the manifest with a rewritten copy of each shard that has image metadata."""
    if get_modality(manifest.config.modality) is not image.MODALITY:
        return manifest
    with make_shard_executor() as executor:
        shards = executor.map(
            lambda shard: strip_image_shard(shard, store.get_file(shard.path), output_directory), manifest.shards
        )
        return replace(manifest, shards=tuple(shards))


def _write_masks(store: Store, manifest: Manifest, output_directory: Path) -> Manifest:
    """Write the shards of `NAME_masks`, which has every column except `x`, and return its manifest."""
    config = manifest.config
    description = f"{config.description} Only the labels and masks are here, without the readings."
    # Fields are listed, not copied: the scaling and the notes both describe the inputs.
    draft = Manifest(
        replace(config, name=get_public_name(manifest), description=description, redistributable=True),
        feature_names=manifest.feature_names,
        domains=manifest.domains,
        partial=manifest.partial,
        sources=manifest.sources,
        format=manifest.format,
    )
    schema = build_schema(draft)

    def write_mask_shard(shard: Shard) -> Shard:
        with pq.ParquetFile(store.get_file(shard.path)) as source:
            tables = (source.read_row_group(index, schema.names).cast(schema) for index in range(source.num_row_groups))
            return write_shard(shard, tables, schema, output_directory / draft.config.name, write_page_index=True)

    with make_shard_executor() as executor:
        return replace(draft, shards=tuple(executor.map(write_mask_shard, manifest.shards)))


def _require_no_private_text(config: PublicConfig) -> None:
    """Raise `InvalidInputError` if the manifest, or a string column of a user's config, has a local path or a token."""
    manifest = config.manifest
    token_pattern = _TOKEN_PATTERN
    if token := get_token():
        token_pattern += f"|{re.escape(token)}"
    directory_patterns = [re.escape(f"{directory}/") for directory in (Path.home(), Path.cwd()) if directory.name]
    path_pattern = "|".join([_LOCAL_PATH_PATTERN, *directory_patterns])
    pattern = rf"(^|[^\w.])({path_pattern})|{token_pattern}"

    def validate_strings(location: str, strings: pa.Array) -> None:
        matches = strings.filter(pc.match_substring_regex(strings, pattern))
        if len(matches):
            excerpt = re.sub(token_pattern, "(token)", matches[0].as_py()).strip()[:_MAX_EXCERPT_LENGTH]
            raise InvalidInputError(
                f"{manifest.config.name} has a local path or a token in {location}: {excerpt!r}. "
                "Add it again without that"
            )

    manifest_lines = json.dumps(manifest.to_dict(), indent=0, ensure_ascii=False).splitlines()
    validate_strings("its manifest", pa.array(manifest_lines))
    if manifest.config.reader:  # a built-in reader chooses the ids, groups and domains itself
        return
    for shard in manifest.shards:
        with pq.ParquetFile(config.files[shard.path]) as file:
            string_columns = [column.path for column in file.schema if column.logical_type.type == "STRING"]
            table = file.read([path for path in string_columns if path not in _INPUT_TEXT_COLUMNS]).flatten()
        for name in table.column_names:
            validate_strings(f"the column {name}", table[name].unique())
