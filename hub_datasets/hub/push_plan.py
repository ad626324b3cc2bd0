"""Planning of a push: the edit that turns a snapshot of the repository into the new version."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.diff import RowMoves, count_row_moves, describe_change
from hub_datasets.hub.redaction import PublicConfig, get_public_name
from hub_datasets.hub.remote import Edit, Snapshot, read_remote_file
from hub_datasets.storage.card import CARD_FILE, LICENSE_FILE, LICENSE_HEADING, render_card, render_license_file
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import STORED_PATH_PATTERN, Store


@dataclass(frozen=True, kw_only=True)
class DatasetEdit(Edit):
    """The edit of a dataset repository.

    Attributes:
        previous: The tag of the version that the edit is relative to.
        configs: The status of each config, such as "unchanged" or "withdrawn".
        left_out: For each local config that is not sent, the reason.
        moves: In a dry run, the rows of each changed config that move between splits.
    """

    previous: str | None
    configs: Mapping[str, str]
    left_out: Mapping[str, str]
    moves: Mapping[str, RowMoves]


@dataclass(frozen=True, kw_only=True)
class PushPlanner:
    """Plans the edit for each attempt of one push.

    Attributes:
        tag: The new version's name.
        configs: The configs to publish, by public name.
        removed_names: The configs and collections to withdraw.
        exclusion_reasons: For each local config that may not be published, the reason.
        is_selected_by_name: Whether the user named `configs`.
        pulled_names: The configs that were pulled from this repository and not rebuilt since.
        allow_partial: Whether a partial config may replace a complete one.
        dry_run: Whether to count the rows that move between splits.
    """

    tag: str | None
    configs: Mapping[str, PublicConfig]
    removed_names: Sequence[str]
    exclusion_reasons: Mapping[str, str]
    is_selected_by_name: bool
    pulled_names: frozenset[str]
    allow_partial: bool
    dry_run: bool
    # Each config's manifest on the Hub in the first attempt, for detecting a concurrent change.
    _initial_manifests: dict[str, Manifest | None] = field(default_factory=dict, init=False)

    def plan_edit(self, base: Snapshot) -> DatasetEdit:
        """Return the edit from `base` to the new version."""
        remote_store = Store(base.repo, base.commit)
        has_card = CARD_FILE in base.files
        gtx_header = remote_store.card["gtx"] if has_card else {}
        old_manifests = {name: remote_store.read_manifest(name) for name in gtx_header.get("manifests", {})}
        new_manifests, withdrawn = self._apply_removals(base.repo, old_manifests, gtx_header.get("withdrawn", {}))
        statuses = {
            name: "stays as it is on the Hub" if name in new_manifests else "withdrawn" for name in old_manifests
        }

        exclusion_reasons = dict(self.exclusion_reasons)
        additions: dict[str, Path | bytes] = {}
        row_moves = {}
        for name, config in self.configs.items():
            if reason := self._get_exclusion_reason(name, old_manifests, withdrawn):
                exclusion_reasons[name] = f"{reason}; to send it anyway, name it with --config"
                continue
            old_manifest = old_manifests.get(name)
            if not base.tagged:
                self._validate_replacement(base.repo, old_manifest, config.manifest)
            new_manifests[name] = config.manifest
            statuses[name] = describe_change(old_manifest, config.manifest)
            withdrawn = {key: tag for key, tag in withdrawn.items() if not matches_any_name(config.manifest, [key])}
            additions |= {path: file for path, file in config.files.items() if path not in base.files}
            if self.dry_run and old_manifest and old_manifest != config.manifest:
                row_moves[name] = count_row_moves(remote_store, old_manifest, config.manifest, config.files)

        for manifest in new_manifests.values():
            if manifest.path not in base.files:
                additions[manifest.path] = manifest.to_json()
        # Under an existing tag only the data is compared, since another release of gtx may word the card differently.
        if not (base.tagged and new_manifests == old_manifests):
            card = render_card(new_manifests.values(), base.repo, self.tag, withdrawn).encode()
            if not has_card or card != remote_store.get_file(CARD_FILE).read_bytes():
                additions[CARD_FILE] = card
        deletions = _list_obsolete_paths(base, old_manifests.values(), new_manifests.values())
        license_text = _get_license_update(base, new_manifests.values())
        if license_text:
            additions[LICENSE_FILE] = license_text
        elif license_text is not None:
            deletions.append(LICENSE_FILE)

        statuses = dict(sorted(statuses.items()))
        status_lines = [f"- {name}: {status}" for name, status in statuses.items()]
        return DatasetEdit(
            add=additions,
            delete=deletions,
            message="\n".join([f"Publish {self.tag}", *status_lines]),
            previous=gtx_header.get("version"),
            configs=statuses,
            left_out=exclusion_reasons,
            moves=row_moves,
        )

    def _apply_removals(
        self, repo: str, old_manifests: Mapping[str, Manifest], old_withdrawn: Mapping[str, str]
    ) -> tuple[dict[str, Manifest], dict[str, str]]:
        """Return the manifests that remain after `removed_names`, and the updated table of withdrawn configs."""
        for name in self.removed_names:
            is_published = any(matches_any_name(manifest, [name]) for manifest in old_manifests.values())
            if not is_published and name not in old_withdrawn:
                raise InvalidInputError(f"cannot remove {name}: {repo} has {', '.join(old_manifests) or 'nothing'}")
        remaining_manifests = {
            name: manifest
            for name, manifest in old_manifests.items()
            if not matches_any_name(manifest, self.removed_names)
        }
        withdrawn = dict(old_withdrawn)
        for name in sorted({*self.removed_names, *(old_manifests.keys() - remaining_manifests.keys())}):
            withdrawn.setdefault(name, self.tag or "the next version")
        return remaining_manifests, withdrawn

    def _get_exclusion_reason(
        self, name: str, old_manifests: Mapping[str, Manifest], withdrawn: Mapping[str, str]
    ) -> str | None:
        """Return why sending a config that the user did not name would revert a later change on the Hub, or None."""
        if self.is_selected_by_name:
            return None
        if name in withdrawn:
            return f"it was withdrawn in {withdrawn[name]}"
        config = self.configs[name]
        is_current = old_manifests.get(name) in (config.manifest, config.local_manifest)
        if name in self.pulled_names and old_manifests and not is_current:
            return "it was pulled, and has changed on the Hub since"
        return None

    def _validate_replacement(self, repo: str, old_manifest: Manifest | None, new_manifest: Manifest) -> None:
        name = new_manifest.config.name
        initial_manifest = self._initial_manifests.setdefault(name, old_manifest)
        if old_manifest not in (initial_manifest, new_manifest):
            raise InvalidInputError(
                f"someone else changed {name} in {repo} during this push. Compare with --dry-run; "
                "running the same command again replaces their version"
            )
        if old_manifest and not old_manifest.partial and new_manifest.partial and not self.allow_partial:
            raise InvalidInputError(
                f"{name} is partial ({new_manifest.total.rows:,} rows), but complete in {repo} "
                f"({old_manifest.total.rows:,} rows). Select the other configs with --config, "
                "or replace it with `allow_partial=True` (gtx push --allow-partial)"
            )


def matches_any_name(manifest: Manifest, names: Sequence[str]) -> bool:
    """Return whether `names` contains the config's public name or its collection."""
    collection = manifest.config.collection
    return get_public_name(manifest) in names or (bool(collection) and collection in names)


def _list_obsolete_paths(
    base: Snapshot, old_manifests: Iterable[Manifest], new_manifests: Iterable[Manifest]
) -> list[str]:
    """Return the manifests and shards in `base` that the new version does not use."""
    if base.tagged:
        stored_paths = _collect_paths(old_manifests) & base.files
    else:
        # This includes the files that an interrupted push committed, or had yet to delete.
        stored_paths = set(filter(STORED_PATH_PATTERN.fullmatch, base.files))
    return sorted(stored_paths - _collect_paths(new_manifests))


def _collect_paths(manifests: Iterable[Manifest]) -> set[str]:
    paths = set()
    for manifest in manifests:
        paths.add(manifest.path)
        paths.update(shard.path for shard in manifest.shards)
    return paths


def _get_license_update(base: Snapshot, manifests: Iterable[Manifest]) -> bytes | None:
    """Return the new content of the LICENSE file: empty to delete the file, or None to leave it unchanged.

    A file that gtx did not generate is never changed.
    """
    if base.tagged:
        return None
    old_text = read_remote_file(base, LICENSE_FILE) if LICENSE_FILE in base.files else b""
    new_text = render_license_file(manifests).encode()
    is_generated = not old_text or old_text.startswith(LICENSE_HEADING.encode())
    return new_text if is_generated and new_text != old_text else None
