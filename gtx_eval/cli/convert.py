"""`gtx convert` and `gtx upgrade`."""

from pathlib import Path
from typing import Annotated

import typer

from gtx_eval.cli import hub
from gtx_eval.cli.options import DataOption, RevisionOption
from gtx_eval.cli.output import print_dataset_summary
from gtx_eval.cli.overhead import disable_pandas_detection_in_arrow, retain_freed_memory, skip_collection_at_exit
lazy import conversion
lazy from hub_datasets.errors import InvalidInputError
lazy from hub_datasets.hub.remote import validate_destination

app = typer.Typer()


@app.command("convert")
def convert_dataset(
    name: Annotated[
        str,
        typer.Argument(help="The built-in dataset (config) to convert, such as demo or hai. gtx list shows all names."),
    ],
    source: Annotated[
        Path | None,
        typer.Option(help="The file, archive or directory of the publisher's raw data. Default: download it."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The dataset directory in which the config is written.")] = Path("gtx"),
    raw: Annotated[
        bool,
        typer.Option("--raw", help="Write a time series as the config NAME_raw: unscaled, with missing values as NaN."),
    ] = False,
    push: Annotated[
        str | None,
        typer.Option(
            help="After converting, publish the config in this Hub dataset repository. Requires --tag.",
            metavar="ORG/gtx",
        ),
    ] = None,
    tag: Annotated[str | None, typer.Option(help="With --push: the tag of the new version, such as v1.0.0.")] = None,
    public: Annotated[bool, typer.Option("--public", help="With --push: make a new repository public.")] = False,
) -> None:
    """Convert a built-in dataset from its publisher's raw files to a Hugging Face dataset with masks."""
    if bool(push) != bool(tag) or (public and not push):
        raise InvalidInputError("to publish, give both --push and --tag, as in --push ORG/gtx --tag v1.0.0")
    retain_freed_memory()
    if push:
        validate_destination(push, tag)
    disable_pandas_detection_in_arrow()
    manifests = conversion.convert(name, source, out, raw, progress=True)
    print_dataset_summary(manifests, out)
    if push:
        hub.push(push, tag, out, [manifest.config.name for manifest in manifests], public=public)
    skip_collection_at_exit()


@app.command("upgrade")
def upgrade_dataset(
    out: Annotated[Path, typer.Option(help="The dataset directory to write. It may be the same as --data.")],
    data: DataOption = "gtx",
    revision: RevisionOption = None,
) -> None:
    """Copy a dataset directory, and rewrite its time series in the current format. No raw files are needed."""
    upgraded_manifests = conversion.upgrade(data, out=out, revision=revision)
    for manifest in upgraded_manifests:
        print(f"{manifest.config.name}: {manifest.total.rows:,} rows upgraded to format {manifest.format}")
    print(f"Every config of {data} is in {out}, with current columns.")
