"""`gtx add text`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gtx_eval.cli.add.options import Credit, DryRun, Licence, Name, Out, make_column_option, make_specification_option
from gtx_eval.cli.add.summary import print_private_summary, print_specification
lazy from conversion.add.text import add_text

app = typer.Typer()


@app.command("text")
def add_text_config(
    name: Name,
    source: Annotated[
        list[Path],
        typer.Option(help="The texts and their spans: SQuAD JSON, JSON, JSON Lines, CSV, Excel or Parquet files."),
    ],
    more_sources: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    out: Out = Path("gtx"),
    licence: Licence = "",
    credit: Credit = "",
    text: Annotated[
        str | None, make_column_option("The column of texts. Default: text, context or a similar name.")
    ] = None,
    label: Annotated[
        str | None, make_column_option("The column of class labels. Default: label or a similar name.")
    ] = None,
    spans: Annotated[
        str | None,
        make_column_option(
            "The column of ground-truth spans: rationales or answers. Default: spans or a similar name."
        ),
    ] = None,
    question: Annotated[
        str | None, make_column_option("The column of questions, for question answering. Default: question.")
    ] = None,
    id: Annotated[
        str | None, make_column_option("The column of row ids. Default: id, or else the row's index.")
    ] = None,
    domain: Annotated[
        str | None,
        make_column_option(
            "The column that names the language or site, or 'file' for each file's name. Default: domain."
        ),
    ] = None,
    group: Annotated[
        str | None,
        make_column_option(
            "The column that names groups of dependent rows, which stay in one split. 'file' uses each file's "
            "name. Default: group, or else rows with equal text."
        ),
    ] = None,
    split: Annotated[
        str | None,
        make_column_option(
            "The column that assigns rows to train, validation or test. 'none' ignores your splits. Default: "
            "split, or else the file names."
        ),
    ] = None,
    span_format: Annotated[
        Literal["spans", "positions"] | None,
        make_specification_option(
            "Whether a list of numbers is a start and an end (spans), or every marked position (positions)."
        ),
    ] = None,
    offsets: Annotated[
        Literal["characters", "utf-16", "bytes", "words"] | None,
        make_specification_option("The unit of span offsets. Default: characters (Unicode code points)."),
    ] = None,
    end_included: Annotated[
        bool, make_specification_option("Treat a span's end offset as inclusive. Default: exclusive.", "--end-included")
    ] = False,
    sheet: Annotated[str | None, make_specification_option("The sheet to read in each Excel workbook.")] = None,
    encoding: Annotated[
        str, make_specification_option("The encoding of text files, such as cp1252 or utf-16.")
    ] = "utf-8",
    dry_run: DryRun = False,
) -> None:
    """Add texts with labels and rationale spans, with spans alone, or with questions and answers."""
    result = add_text(
        name,
        [*source, *(more_sources or ())],
        label,
        spans,
        text=text,
        question=question,
        id=id,
        domain=domain,
        group=group,
        split=split,
        span_format=span_format,
        offsets=offsets,
        end_included=end_included,
        sheet=sheet,
        encoding=encoding,
        licence=licence,
        credit=credit,
        out=out,
        progress=True,
        dry_run=dry_run,
        on_specification=print_specification,
    )
    print_private_summary(result, out)
