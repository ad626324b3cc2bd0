"""Copies of the metric's directory where `evaluate.load` finds it: beside a dataset directory, or in a Space."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from huggingface_hub import SpaceCard
lazy from markdown_it import MarkdownIt

from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.remote import (
    Edit,
    PublishResult,
    Snapshot,
    publish_edit,
    select_changed_files,
    validate_destination,
)
from hub_datasets.storage.card import CARD_FILE

_METRIC_NAME = "gtx_alignment"
_SCRIPT_FILE = f"{_METRIC_NAME}.py"
_PACKAGED_DIRECTORY = Path(__file__).parents[2] / _METRIC_NAME
# The SHA-256 of each file in earlier releases. When a released file changes, add its previous hash.
_RELEASED_SHA256 = {
    _SCRIPT_FILE: {"e71d85ce10fd88283df37ce010a1b9dce05a9f3557ac7998120ff798b1ea0f47"},
    CARD_FILE: {"7f4c8b773e50072614cc8306085e29753a3c30ec0e1da2290bc58c24bb68540b"},
}
NEW_SPACE_FILES = {".gitattributes", CARD_FILE, "index.html", "style.css"}  # the Hub's template for a static Space
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; background: #fff }}
pre {{ background: #f4f4f4; padding: 1rem; overflow-x: auto }}
table {{ border-collapse: collapse }} td, th {{ border: 1px solid #ddd; padding: .3rem .6rem; text-align: left }}
</style>
{body}</html>
"""


def install_metric(dataset_directory: Path) -> None:
    """Copy the metric's directory beside `dataset_directory`, where `evaluate.load("gtx_alignment")` finds it.

    An existing copy is updated only if it is an unedited one from an earlier release.
    """
    # `Path.resolve` would follow a symbolic link to the dataset directory.
    destination = Path(os.path.abspath(dataset_directory)).parent / _METRIC_NAME  # noqa: PTH100
    # The data is already committed, so a read-only parent or a concurrent installation is not a failure.
    with suppress(OSError):
        if not destination.exists():
            with _stage_packaged_metric(destination.parent) as staged_directory:
                staged_directory.rename(destination)
        elif outdated_names := _find_outdated_files(destination):
            with _stage_packaged_metric(destination.parent) as staged_directory:
                for name in outdated_names:
                    (staged_directory / name).replace(destination / name)


@contextmanager
def _stage_packaged_metric(parent_directory: Path) -> Iterator[Path]:
    """Yield a temporary copy of the metric's directory, from which a move into `parent_directory` is atomic."""
    with tempfile.TemporaryDirectory(prefix=".gtx-", dir=parent_directory) as temporary_directory:
        staged_directory = Path(temporary_directory, _METRIC_NAME)
        shutil.copytree(_PACKAGED_DIRECTORY, staged_directory, ignore=shutil.ignore_patterns("__pycache__"))
        yield staged_directory


def _find_outdated_files(directory: Path) -> list[str]:
    """Return the names of the files that are from an earlier release, or none if the copy must not be changed."""
    is_part_of_package = (directory.parent / "hub_datasets").is_dir()  # a clone or installation of any release
    if is_part_of_package or directory.is_symlink():
        return []
    outdated_names = []
    for name, released_hashes in _RELEASED_SHA256.items():
        path = directory / name
        if path.is_symlink() or not path.is_file():
            return []
        sha256 = _compute_text_sha256(path)
        if sha256 == _compute_text_sha256(_PACKAGED_DIRECTORY / name):
            continue
        if sha256 not in released_hashes:
            return []
        outdated_names.append(name)
    return outdated_names


def _compute_text_sha256(path: Path) -> str:
    """Return the SHA-256 of a text file with LF line endings, which Git converts to CRLF on Windows."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def push_metric(repo: str, tag: str | None = None, *, public: bool = False) -> PublishResult[Edit]:
    """Publish the metric as a static Space, for `evaluate.load(repo)`.

    Args:
        repo: The Space's Hub id, "ORG/gtx_alignment".
        tag: A name for this version. "1.0.0" is stored as "v1.0.0", which `evaluate` loads under both names.
        public: Make the Space public, if it is new.

    Returns:
        The `commit` that holds the metric, and the `edit`, which is empty if the Space was up to date.

    Raises:
        InvalidInputError: `repo` or `tag` is invalid, or the Space holds other content.
        HubError: A request to the Hub failed.
        PermissionError: There is no token.

    Example:
        >>> commit = push_metric("ORG/gtx_alignment", public=True).commit
    """
    validate_destination(repo, tag)
    owner, _, name = repo.partition("/")
    if name != _METRIC_NAME:
        raise InvalidInputError(
            f"`repo` must be {owner}/{_METRIC_NAME}, since evaluate finds a script by its Space's name, got {repo!r}"
        )
    files = _render_space_files(repo)

    def plan_edit(base: Snapshot) -> Edit:
        if _SCRIPT_FILE not in base.files and base.files - NEW_SPACE_FILES:
            raise InvalidInputError(f"the Space {repo} holds something else, which this would overwrite")
        changed_files = select_changed_files(base, files)
        return Edit(add=changed_files, delete=(), message=f"Publish {_METRIC_NAME}")

    return publish_edit(repo, "space", _get_metric_tag(tag) if tag else None, plan_edit, public=public)


def _get_metric_tag(revision: str) -> str:
    """Return the tag that `evaluate.load` requests for `revision`: it prefixes a version number with "v"."""
    return f"v{revision}" if re.match(r"\d*\.\d*\.\d*", revision) else revision


def _render_space_files(repo: str) -> dict[str, bytes]:
    card = SpaceCard((_PACKAGED_DIRECTORY / CARD_FILE).read_text("utf-8"))
    card.data["app_file"] = "index.html"
    card.text += f'\n## From the Hub\n\n```python\nimport evaluate\n\nmetric = evaluate.load("{repo}")\n```\n'
    page = _PAGE_TEMPLATE.format(title=_METRIC_NAME, body=MarkdownIt().enable("table").render(card.text))
    return {
        _SCRIPT_FILE: (_PACKAGED_DIRECTORY / _SCRIPT_FILE).read_bytes(),
        CARD_FILE: str(card).encode(),
        "index.html": page.encode(),
    }
