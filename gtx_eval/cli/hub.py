"""`gtx push`, `gtx pull` and `gtx push-metric`."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
lazy from huggingface_hub.utils import disable_progress_bars
lazy from tqdm import tqdm

from gtx_eval.cli.output import replace_control_characters
from gtx_eval.cli.overhead import skip_collection_at_exit
lazy from hub_datasets import hub
lazy from hub_datasets.hub.push_plan import DatasetEdit
lazy from hub_datasets.hub.remote import PublishResult

app = typer.Typer()

_RepoArgument = Annotated[
    str, typer.Argument(help="The id of the dataset repository on the Hugging Face Hub.", metavar="ORG/gtx")
]
_ConfigsOption = Annotated[
    list[str] | None,
    typer.Option("--config", help="Transfer only this config (named dataset). Repeatable. Default: all."),
]
_PublicOption = Annotated[
    bool, typer.Option("--public", help="If the repository does not exist, create it as public. Default: private.")
]


@app.command()
def push(
    repo: _RepoArgument,
    tag: Annotated[
        str | None, typer.Option(help="The tag of the new version, such as v1.0.0. Required, except with --dry-run.")
    ] = None,
    data: Annotated[Path, typer.Option(help="The dataset directory to publish.")] = Path("gtx"),
    configs: _ConfigsOption = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(help="Remove this config from the new version. Earlier versions keep it. Repeatable."),
    ] = None,
    public: _PublicOption = False,
    allow_partial: Annotated[
        bool,
        typer.Option(
            "--allow-partial",
            help="Let a config that was converted from an incomplete source replace a complete one on the Hub.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would change on the Hub, and upload nothing.")
    ] = False,
) -> None:
    """Verify the dataset directory, and publish it on the Hub as a tagged version."""
    result = hub.push(
        repo,
        tag,
        data,
        configs or (),
        remove=remove or (),
        public=public,
        allow_partial=allow_partial,
        dry_run=dry_run,
        progress=True,
    )
    for line in _describe_configs(result.edit):
        print(replace_control_characters(line))
    if result.base.tagged:
        print(f"{repo} already has exactly this as {tag}, so nothing was changed.")
    elif dry_run:
        _print_dry_run(result, public)
    else:
        print(f"Published {tag} of {repo} with {_describe_upload(result.edit)}, as commit {result.commit}.")
        print(_describe_visibility(is_private=result.base.private, is_public_requested=public))
        print(f'Load it with load_dataset("{repo}", NAME, revision="{tag}")')


@app.command()
def pull(
    repo: _RepoArgument,
    tag: Annotated[
        str | None,
        typer.Option("--tag", "--revision", help="The tag of the version to download. Default: the latest version."),
    ] = None,
    configs: _ConfigsOption = None,
    out: Annotated[Path, typer.Option("--out", "--data", help="The dataset directory to create or update.")] = Path(
        "gtx"
    ),
) -> None:
    """Download a published dataset from the Hub and verify it. Locally converted configs are not replaced."""
    disable_progress_bars()  # those of the individual files, since `hub.pull` shows one for the total
    tqdm.set_lock(threading.RLock())  # its default lock starts a process, to track a semaphore
    result = hub.pull(repo, tag, out, configs or (), progress=True)
    for name, status in result.configs.items():
        print(replace_control_characters(f"{name}: {status}"))
    for name, reason in result.kept.items():
        print(replace_control_characters(f"{name}: kept, since {reason}"))
    print(
        replace_control_characters(
            f"Pulled {tag or result.version} of {repo} ({result.downloaded:,} bytes of shards downloaded)."
        )
    )
    print(f'Load it with load_dataset("{out.as_posix()}", NAME)')
    skip_collection_at_exit()


@app.command()
def push_metric(
    repo: Annotated[
        str,
        typer.Argument(
            help="The id of the Space on the Hugging Face Hub. Its name must be gtx_alignment.",
            metavar="ORG/gtx_alignment",
        ),
    ],
    tag: Annotated[
        str | None, typer.Option(help="A tag for this version of the metric, such as v1.0.0. Default: no tag.")
    ] = None,
    public: _PublicOption = False,
) -> None:
    """Publish the gtx_alignment metric on the Hub as a static Space, from which evaluate.load can load it."""
    result = hub.push_metric(repo, tag, public=public)
    status = "Already up to date:" if result.edit.is_empty else "Published"
    print(f"{status} {repo}, as commit {result.commit}.")
    print(_describe_visibility(is_private=result.base.private, is_public_requested=public))
    load_arguments = [f'"{repo}"']
    if tag:
        load_arguments.append(f'revision="{tag}"')
    if result.base.private:
        load_arguments.append("download_config=datasets.DownloadConfig(token=True)")
    print(f"Load it with evaluate.load({', '.join(load_arguments)})")


def _print_dry_run(result: PublishResult[DatasetEdit], is_public_requested: bool) -> None:
    edit = result.edit
    for path, size in edit.sizes.items():
        print(f"  send   {path} ({size:,} bytes)")
    for path in edit.delete:
        print(replace_control_characters(f"  delete {path}"))
    comparison = f"Against {edit.previous}" if edit.previous else "As the first version"
    changes = f"send {_describe_upload(edit)} and delete {len(edit.delete):,}"
    print(replace_control_characters(f"{comparison}, this would {changes}. Nothing was sent."))
    if result.base.commit is None:
        visibility = "public" if is_public_requested else "private"
        print(f"{result.base.repo} would be created, {visibility}: it does not exist, or is hidden from you.")


def _describe_configs(edit: DatasetEdit) -> Iterator[str]:
    """Yield the lines on each config's status and, after a dry run, on its rows that change splits."""
    for name, status in edit.configs.items():
        yield f"{name}: {status}"
        if name not in edit.moves:
            continue
        moves = edit.moves[name]
        for (old_split, new_split), row_count in moves.items():
            yield f"  {row_count:,} rows {_describe_move(old_split, new_split)}"
        if not any(old_split and new_split for old_split, new_split in moves):
            yield "  no row moves between splits"
    for name, reason in edit.left_out.items():
        yield f"{name}: LEFT OUT, since {reason}"


def _describe_move(old_split: str | None, new_split: str | None) -> str:
    if old_split is None:
        return f"join {new_split}"
    if new_split is None:
        return f"leave {old_split}"
    return f"move from {old_split} to {new_split}"


def _describe_upload(edit: DatasetEdit) -> str:
    return f"{len(edit.add):,} files ({sum(edit.sizes.values()):,} bytes)"


def _describe_visibility(*, is_private: bool, is_public_requested: bool) -> str:
    if not is_private:
        return "The repository is public."
    if is_public_requested:
        return "The repository is still private: --public is for new ones, so change that in its settings on the Hub."
    return "The repository is private."
