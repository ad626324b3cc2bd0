"""`gtx add grids`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from gtx_eval.cli.add.options import Credit, DryRun, Licence, Name, Out
from gtx_eval.cli.add.summary import print_private_summary, print_specification
lazy from conversion.add.grids import add_grids
lazy from hub_datasets.errors import InvalidInputError

app = typer.Typer()


def _array_option(description: str) -> object:
    return typer.Option(help=description, metavar="ARRAY", rich_help_panel="Arrays")


@app.command("grids")
def add_grids_command(
    name: Name,
    source: Annotated[list[Path], typer.Option(help="Patches or rasters: .npz files, or a directory of .npy files.")],
    more_sources: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="FILE")] = None,
    out: Out = Path("gtx"),
    licence: Licence = "",
    credit: Credit = "",
    dry_run: DryRun = False,
    target: Annotated[str | None, _array_option("The array of regression targets. Default: targets, or y.")] = None,
    valid: Annotated[
        str | None, _array_option("The array that is nonzero where a cell has a valid target. Default: valid.")
    ] = None,
    domain: Annotated[
        str | None, _array_option("The array that gives each patch's region. Default: domain, or region.")
    ] = None,
    group: Annotated[
        str | None,
        _array_option("The array that names groups of dependent patches, which stay in one split. Default: group."),
    ] = None,
    split: Annotated[
        str | None,
        _array_option(
            "The array that assigns patches to train, validation or test. 'none' ignores it. Default: split."
        ),
    ] = None,
    channel: Annotated[
        list[str] | None,
        _array_option("A raster to use as an input channel or, for patches, the name of the next channel. Repeatable."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            help="Each channel's known signed importance, such as 1,-0.5,0. gtx shift compares attributions with it."
        ),
    ] = None,
    patch_size: Annotated[
        int, typer.Option(help="The side length, in cells, of the patches that rasters are cut into.")
    ] = 16,
    blocks: Annotated[
        str | None, typer.Option(help="Divide rasters into ROWSxCOLUMNS rectangular domains, such as 2x2.")
    ] = None,
    nodata: Annotated[float | None, typer.Option(help="The value that marks missing data, besides NaN.")] = None,
) -> None:
    """Add geospatial rasters or patches, with a regression target in each cell."""
    result = add_grids(
        name,
        [*source, *(more_sources or ())],
        target,
        valid=valid,
        domain=domain,
        group=group,
        split=split,
        channels=channel or None,
        reference=None if reference is None else _parse_reference(reference),
        patch_size=patch_size,
        blocks=_parse_blocks(blocks) if blocks else None,
        nodata=nodata,
        licence=licence,
        credit=credit,
        out=out,
        progress=True,
        dry_run=dry_run,
        on_specification=print_specification,
    )
    print_private_summary(result, out)


def _parse_reference(text: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise InvalidInputError(f"--reference must be one number per channel, such as 1,-0.5,0, got {text!r}") from None


def _parse_blocks(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)[xX](\d+)", text)
    if match is None:
        raise InvalidInputError(f"--blocks must be rows and columns, such as 2x3, got {text!r}")
    return int(match[1]), int(match[2])
