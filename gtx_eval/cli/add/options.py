"""The options that every `gtx add` command takes."""

from pathlib import Path
from typing import Annotated

import typer

Name = Annotated[
    str,
    typer.Argument(
        help="The name of the new config, as in load_dataset('gtx', NAME). An earlier one of that name is replaced.",
        metavar="NAME",
    ),
]
Out = Annotated[Path, typer.Option(help="The dataset directory in which the config is written.")]
Licence = Annotated[
    str,
    typer.Option(
        "--licence",
        "--license",
        help="The data's licence id, such as cc-by-4.0. gtx push publishes only data with an open licence.",
    ),
]
Credit = Annotated[str, typer.Option(help="Who created and labelled the data, for the dataset card.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print how the files would be read, and write nothing.")]


def make_column_option(description: str) -> object:
    """Create an option that names a column."""
    return typer.Option(help=description, metavar="COLUMN", rich_help_panel="Columns")


def make_specification_option(description: str, *names: str) -> object:
    """Create an option that sets a field of the specification."""
    return typer.Option(*names, help=description, rich_help_panel="Parsing (inferred where possible)")
