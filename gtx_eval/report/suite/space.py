"""Publishing a leaderboard as a static Space."""

from collections.abc import Mapping

lazy from huggingface_hub import SpaceCardData

from gtx_eval.report.suite.page import GENERATOR_TAG
from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.metric_space import NEW_SPACE_FILES
from hub_datasets.hub.remote import Edit, Snapshot, publish_edit, read_remote_file, select_changed_files
from hub_datasets.storage.card import CARD_FILE

PAGE_FILE_NAME = "index.html"

_TEMPLATE_PAGE_HEADING = b"Welcome to your static Space"  # in the page with which the Hub creates a static Space


def push_leaderboard(repo: str, suite_name: str, files: Mapping[str, bytes], *, public: bool) -> str | None:
    """Write the leaderboard's files to a Space that is new or holds an earlier leaderboard, and return the commit."""
    card_data = SpaceCardData(title=f"GTX leaderboard: {suite_name}", sdk="static", app_file=PAGE_FILE_NAME)
    card = f"---\n{card_data.to_yaml()}\n---\n\nWritten by `gtx leaderboard`.\n".encode()

    is_new_space = False

    def plan_edit(base: Snapshot) -> Edit:
        nonlocal is_new_space
        is_new_space |= base.commit is None
        page = read_remote_file(base, PAGE_FILE_NAME) if PAGE_FILE_NAME in base.files else _TEMPLATE_PAGE_HEADING
        has_leaderboard = GENERATOR_TAG.encode() in page
        has_only_template = base.files <= NEW_SPACE_FILES and (is_new_space or _TEMPLATE_PAGE_HEADING in page)
        if not has_leaderboard and not has_only_template:
            raise InvalidInputError(f"the Space {repo} holds something else, which this would overwrite")
        # An earlier leaderboard keeps its card, which its owner may have edited.
        contents = files if has_leaderboard else {**files, CARD_FILE: card}
        changed_files = select_changed_files(base, contents)
        return Edit(add=changed_files, delete=(), message=f"Publish the leaderboard of {suite_name}")

    return publish_edit(repo, "space", None, plan_edit, public=public).commit
