"""`push`: publish a dataset directory as a tagged version."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.pull_record import read_pull_record
from hub_datasets.hub.push_plan import DatasetEdit, PushPlanner, matches_any_name
from hub_datasets.hub.redaction import get_public_name, get_publish_restriction, redact_configs
from hub_datasets.hub.remote import PublishResult, Snapshot, fetch_snapshot, publish_edit, validate_destination
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot, Store
from hub_datasets.storage.verification import expand_collections, find_corrupt_shards, require_valid_configs


def push(
    repo: str,
    tag: str | None = None,
    data: DatasetRoot = "gtx",
    configs: Sequence[str] = (),
    *,
    remove: Sequence[str] = (),
    public: bool = False,
    allow_partial: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> PublishResult[DatasetEdit]:
    """Verify a dataset directory, and publish it as a tagged version. After a failure, calling it again resumes.

    Args:
        repo: The dataset's Hub id, such as "ORG/gtx".
        tag: The new version's name. Optional only in a dry run.
        data: The dataset directory.
        configs: Push only these configs. The Hub's other configs remain in any case. The masks of SWaT and WADI are
            sent only if they are named here.
        remove: Withdraw these configs from the new version.
        public: Make the repository public, if it is new.
        allow_partial: Let a partial config replace a complete one.
        dry_run: Send nothing, and also count the rows that would move between splits.
        progress: Report each stage on stderr.

    Returns:
        The version's `commit`, and the `edit` with its `sizes`, `delete`, `configs`, `left_out` and `moves`.

    Raises:
        InvalidInputError: An argument is invalid, `tag` exists with other content, a config contains a local path or
            a token, or another push changed one of the configs.
        CorruptFileError: A config fails verification.
        HubError: A request to the Hub failed.
        PermissionError: There is no token.

    Example:
        >>> changes = push("ORG/gtx", dry_run=True).edit.configs
        >>> commit = push("ORG/gtx", "v1.0.0", configs=["hai"]).commit
    """
    if tag is None and not dry_run:
        raise InvalidInputError("`tag` (--tag) is required, except in a dry run: pass a name such as v1.0.0")
    validate_destination(repo, tag, needs_token=not dry_run)
    store = Store(str(data))
    manifests, exclusion_reasons = _select_configs(store, configs, remove)
    if progress and manifests:
        _report_progress(f"Verifying {len(manifests)} of the configs in {data}")
    _verify_configs(store, manifests, fetch_snapshot(repo, "dataset", tag))

    with tempfile.TemporaryDirectory(prefix="gtx-push-") as temporary_directory:
        public_configs = redact_configs(store, manifests.values(), Path(temporary_directory))
        pull_record = read_pull_record(Path(data))
        pulled_names = frozenset(
            name for name, config in public_configs.items() if pull_record.get(config.local_manifest.path) == repo
        )
        planner = PushPlanner(
            tag=tag,
            configs=public_configs,
            removed_names=remove,
            exclusion_reasons=exclusion_reasons,
            is_selected_by_name=bool(configs),
            pulled_names=pulled_names,
            allow_partial=allow_partial,
            dry_run=dry_run,
        )

        def plan_edit(base: Snapshot) -> DatasetEdit:
            edit = planner.plan_edit(base)
            will_upload = edit.add and base.commit and not (dry_run or base.tagged)
            if progress and will_upload:
                _report_progress(f"Sending {len(edit.add)} files, {sum(edit.sizes.values()):,} bytes")
            return edit

        return publish_edit(repo, "dataset", tag, plan_edit, public=public, dry_run=dry_run)


def _select_configs(
    store: Store, requested_names: Sequence[str], removed_names: Sequence[str]
) -> tuple[dict[str, Manifest], dict[str, str]]:
    """Return the manifests to publish by local name, and the reason for excluding each other requested config."""
    if not store.index and not removed_names:
        raise InvalidInputError(f"{store.root} holds no dataset: run `gtx convert NAME`, or set `data` (--data)")
    manifests = {}
    exclusion_reasons = {}
    for name in expand_collections(store, _resolve_public_names(store, requested_names)):
        manifest = store.read_manifest(name)
        if matches_any_name(manifest, removed_names):
            if requested_names:
                raise InvalidInputError(f"{name} is in both `configs` (--config) and `remove` (--remove)")
        elif reason := get_publish_restriction(manifest, is_named=bool(requested_names)):
            exclusion_reasons[name] = reason
        else:
            manifests[name] = manifest
    if not manifests and not removed_names:
        reasons = " ".join(f"{name}: {reason}." for name, reason in exclusion_reasons.items())
        raise InvalidInputError(f"nothing can be pushed. {reasons}")
    return manifests, exclusion_reasons


def _resolve_public_names(store: Store, names: Sequence[str]) -> list[str]:
    """Replace each public name, such as "swat_masks", with the local configs that are published under it."""
    if not names:
        return []
    public_names = {local_name: get_public_name(store.read_manifest(local_name)) for local_name in store.index}
    local_names = []
    for name in names:
        matches = [local_name for local_name, public_name in public_names.items() if public_name == name]
        local_names.extend(matches or [name])
    return local_names


def _verify_configs(store: Store, manifests: Mapping[str, Manifest], base: Snapshot) -> None:
    """Verify the configs. If the Hub has all shards of one, its rows were verified before, and hashes suffice."""
    for name, manifest in manifests.items():
        is_uploaded = all(shard.path in base.files for shard in manifest.shards)
        if not is_uploaded or find_corrupt_shards(store, [manifest]):
            require_valid_configs(store, [name])


def _report_progress(message: str) -> None:
    """Write to stderr, as a progress bar does. A log record would be invisible to a caller who set `progress`."""
    print(message, file=sys.stderr)
