"""Committing and tagging a version in a repository on the Hub, resumable after any failure."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Literal

lazy from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    constants,
    get_session,
    get_token,
    hf_hub_download,
    hf_raise_for_status,
)
lazy from huggingface_hub.errors import RepositoryNotFoundError
lazy from huggingface_hub.utils import build_hf_headers

from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.client import HubRequestError, RetryPolicy, call_hub, guard_requests
from hub_datasets.storage.card import CARD_FILE
from hub_datasets.storage.store import HUB_ID_PATTERN

type RepoType = Literal["dataset", "space"]

_MAX_COMMIT_FILES = 50  # the Hub advises 50 to 100, to stay within its 60 s timeout
_CONFLICT_STATUSES = (409, 412)  # another client created the tag, or committed, first
_TAG_PATTERN = re.compile(r"(?!(main|HEAD|[0-9a-f]{40}|.*\.lock)$)[A-Za-z0-9]+([._+-][A-Za-z0-9]+)*")


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A repository at one commit.

    Attributes:
        repo: The Hub id.
        repo_type: The type of the repository.
        commit: The commit, or None if the repository does not exist or is not visible with the token.
        files: The paths of the commit's files.
        private: Whether the repository is private.
        tagged: Whether the requested tag exists. If so, `commit` is the tag's, and otherwise the head.
    """

    repo: str
    repo_type: RepoType
    commit: str | None = None
    files: frozenset[str] = frozenset()
    private: bool = True
    tagged: bool = False


@dataclass(frozen=True, kw_only=True)
class Edit:
    """The changes that turn a snapshot into the new version.

    Attributes:
        add: The local file or the content for each path to write.
        delete: The paths to delete.
        message: The commit message.
        sizes: The size in bytes of each entry of `add`. It is recorded at once, since a file may be temporary.
    """

    add: Mapping[str, Path | bytes]
    delete: Sequence[str]
    message: str
    sizes: dict[str, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for path, source in self.add.items():
            self.sizes[path] = len(source) if isinstance(source, bytes) else source.stat().st_size

    @property
    def is_empty(self) -> bool:
        """Whether the edit changes no file."""
        return not (self.add or self.delete)


@dataclass(frozen=True)
class PublishResult[E: Edit]:
    """The outcome of a push.

    Attributes:
        base: The repository before the edit.
        edit: The changes that were made or, in a dry run, would be made.
        commit: The commit that holds the version. None after a dry run of a version that does not exist.
    """

    base: Snapshot
    edit: E
    commit: str | None


def validate_destination(repo: str, tag: str | None, needs_token: bool = True) -> None:
    """Validate `repo`, `tag` and the presence of a token, without a request."""
    if not HUB_ID_PATTERN.fullmatch(repo):
        raise InvalidInputError(f"`repo` must be a Hub id such as ORG/gtx, got {repo!r}")
    if tag is not None and not _TAG_PATTERN.fullmatch(tag):
        raise InvalidInputError(f"`tag` (--tag) must be a version name such as v1.0.0, got {tag!r}")
    if needs_token and not get_token():
        raise PermissionError(f"pushing to {repo} needs a token that can write: run `hf auth login`, or set HF_TOKEN")


def publish_edit[E: Edit](
    repo: str,
    repo_type: RepoType,
    tag: str | None,
    plan_edit: Callable[[Snapshot], E],
    *,
    public: bool,
    dry_run: bool = False,
) -> PublishResult[E]:
    """Apply the edit that `plan_edit` returns, and tag the result.

    Every attempt plans from the repository's current state. A lost response, a killed process and another client's
    commit are therefore handled alike: the new edit is the remaining work, which may be empty.
    """
    base = fetch_snapshot(repo, repo_type, tag)
    if base.commit is None and not dry_run:
        _validate_card(base, plan_edit(base))  # first, so that an invalid card leaves no empty repository
        _create_repository(repo, repo_type, public)
        base = fetch_snapshot(repo, repo_type, tag)
    edit = plan_edit(base)
    reported_base = base
    reported_edit = edit
    retry_policy = RetryPolicy()
    while not (dry_run or base.tagged):
        _validate_card(base, edit)
        commit = base.commit
        try:
            for paths in _split_into_commits(edit):
                commit = _commit_paths(base, edit, paths, commit)
                retry_policy = RetryPolicy()
            if tag:
                with guard_requests(f"cannot create the tag {tag} in {repo}"):
                    HfApi().create_tag(repo, repo_type=repo_type, tag=tag, revision=commit)
            return PublishResult(reported_base, reported_edit, commit)
        except HubRequestError as error:
            is_conflict = error.response is not None and error.response.status_code in _CONFLICT_STATUSES
            if not (error.is_transient or is_conflict):
                raise
            retry_policy.wait_or_raise(error)
        base = fetch_snapshot(repo, repo_type, tag)
        edit = plan_edit(base)
        if not edit.is_empty:  # otherwise the previous attempt committed, and its edit is the one to report
            reported_base = base
            reported_edit = edit
    if base.tagged and not edit.is_empty:
        raise InvalidInputError(f"{repo} already has a different {tag}, and a tag is never moved: choose a new one")
    return PublishResult(reported_base, reported_edit, base.commit if base.tagged else None)


def fetch_snapshot(repo: str, repo_type: RepoType, tag: str | None) -> Snapshot:
    """Return the repository at `tag` if that exists, and otherwise at its head."""
    api = HfApi()
    failure_message = f"cannot read {repo} on the Hub"
    try:
        refs = call_hub(failure_message, lambda: api.list_repo_refs(repo, repo_type=repo_type))
    except HubRequestError as error:
        if isinstance(error.__cause__, RepositoryNotFoundError):
            return Snapshot(repo=repo, repo_type=repo_type)
        raise
    if any(branch.name == tag for branch in refs.branches):
        raise InvalidInputError(f"`tag` (--tag) must not be the name of a branch of {repo}, got {tag!r}")
    is_tagged = any(ref.name == tag for ref in refs.tags)
    revision = tag if is_tagged else None
    info = call_hub(failure_message, lambda: api.repo_info(repo, repo_type=repo_type, revision=revision))
    files = call_hub(failure_message, lambda: api.list_repo_files(repo, repo_type=repo_type, revision=info.sha))
    return Snapshot(
        repo=repo,
        repo_type=repo_type,
        commit=info.sha,
        files=frozenset(files),
        private=bool(info.private),
        tagged=is_tagged,
    )


def read_remote_file(base: Snapshot, path: str) -> bytes:
    """Return the content of a file in the snapshot."""
    download = partial(hf_hub_download, base.repo, path, repo_type=base.repo_type, revision=base.commit)
    return Path(str(call_hub(f"cannot download {path} from {base.repo}", download))).read_bytes()


def select_changed_files(base: Snapshot, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return those of `files` that `base` lacks or has with other content."""
    return {
        path: content
        for path, content in files.items()
        if path not in base.files or read_remote_file(base, path) != content
    }


def _create_repository(repo: str, repo_type: RepoType, is_public: bool) -> None:
    space_sdk = "static" if repo_type == "space" else None
    call_hub(
        f"cannot create {repo}",
        lambda: HfApi().create_repo(
            repo, repo_type=repo_type, private=not is_public, exist_ok=True, space_sdk=space_sdk
        ),
    )


def _validate_card(base: Snapshot, edit: Edit) -> None:
    """Have the Hub validate the card's metadata, which the client otherwise does after the upload."""
    card = edit.add.get(CARD_FILE)
    if not isinstance(card, bytes):
        return

    def request_validation() -> None:
        body = {"content": card.decode(), "repoType": base.repo_type}
        response = get_session().post(f"{constants.ENDPOINT}/api/validate-yaml", json=body, headers=build_hf_headers())
        if response.status_code == 400:
            raise InvalidInputError("; ".join(error["message"] for error in response.json()["errors"]))
        hf_raise_for_status(response)

    call_hub(f"cannot validate the card for {base.repo}, which is unchanged", request_validation)


def _split_into_commits(edit: Edit) -> list[tuple[str, ...]]:
    """Order the paths so that the card, which defines the version, lists only existing files in every commit."""
    paths = [*sorted(edit.add, key=lambda path: path == CARD_FILE), *edit.delete]
    return list(batched(paths, _MAX_COMMIT_FILES, strict=False))


def _commit_paths(base: Snapshot, edit: Edit, paths: Sequence[str], parent_commit: str | None) -> str:
    """Upload and commit the part of `edit` that concerns `paths`, and return the new commit."""
    api = HfApi()

    def upload_files() -> list[CommitOperationAdd]:
        additions = [CommitOperationAdd(path, edit.add[path]) for path in paths if path in edit.add]
        # Without `gitignore_content`, a .gitignore on the Hub would silently drop files from the commit.
        api.preupload_lfs_files(
            base.repo, additions, repo_type=base.repo_type, free_memory=False, gitignore_content="#"
        )
        return additions

    additions = call_hub(f"cannot upload to {base.repo}", upload_files)
    deletions = [CommitOperationDelete(path) for path in paths if path not in edit.add]
    title, _, description = edit.message.partition("\n")
    if CARD_FILE in edit.add and CARD_FILE not in paths:
        title = f"{title} ({len(paths)} files)"
        description = ""
    with guard_requests(f"cannot commit to {base.repo}"):
        return api.create_commit(
            base.repo,
            [*additions, *deletions],
            repo_type=base.repo_type,
            commit_message=title,
            commit_description=description,
            parent_commit=parent_commit,
        ).oid
