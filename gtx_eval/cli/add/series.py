"""`gtx add series`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gtx_eval.cli.add.options import Credit, DryRun, Licence, Name, Out, make_column_option, make_specification_option
from gtx_eval.cli.add.summary import print_private_summary, print_specification
from gtx_eval.cli.overhead import retain_freed_memory
lazy from conversion.add.series import add_series

app = typer.Typer()


@app.command("series")
def add_series_command(
    name: Name,
    source: Annotated[
        list[Path], typer.Option(help="The sensor readings: CSV, Excel or Parquet files, or a directory of them.")
    ],
    more_sources: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="FILE")] = None,
    events: Annotated[
        Path | None,
        typer.Option(
            help="A table of anomalies or attacks, with the columns start, end and targets (the sensors that caused "
            "each)."
        ),
    ] = None,
    out: Out = Path("gtx"),
    licence: Licence = "",
    credit: Credit = "",
    raw: Annotated[
        bool, typer.Option("--raw", help="Write the config NAME_raw: unscaled, with missing values as NaN.")
    ] = False,
    dry_run: DryRun = False,
    time: Annotated[
        list[str] | None, make_column_option("The timestamp column. Pass it twice for separate date and time columns.")
    ] = None,
    label: Annotated[
        str | None,
        make_column_option(
            "The column that says whether a row is anomalous. Default: one named label, attack or anomaly; "
            "without one, rows inside an event are positive."
        ),
    ] = None,
    domain: Annotated[
        str | None,
        make_column_option(
            "The column that names the machine or site, or 'file' for each file's name. Each domain is scaled and "
            "split separately."
        ),
    ] = None,
    group: Annotated[
        str | None,
        make_column_option(
            "The column that names groups of dependent rows, which stay in one split. 'file' uses each file's "
            "name. Default: each event with the rows around it."
        ),
    ] = None,
    split: Annotated[
        str | None,
        make_column_option(
            "The column that assigns rows to train, validation or test. 'file' reads the split from each path, "
            "and 'none' ignores your splits."
        ),
    ] = None,
    sensor: Annotated[
        list[str] | None,
        make_column_option(
            "Keep this column as a sensor, although it looks like a label or a row counter. Repeatable."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, make_column_option("Drop this column instead of reading it as a sensor. Repeatable.")
    ] = None,
    start: Annotated[str | None, make_column_option("The column of start times in --events. Default: start.")] = None,
    end: Annotated[
        str | None, make_column_option("The column of inclusive end times in --events. Default: end.")
    ] = None,
    targets: Annotated[
        str | None,
        make_column_option("The column in --events that lists the sensors that caused each event. Default: targets."),
    ] = None,
    positive_label: Annotated[
        list[str] | None,
        make_specification_option("A value of the label column that means an anomaly, such as -1. Repeatable."),
    ] = None,
    time_format: Annotated[
        str | None,
        make_specification_option(
            "The format of timestamps: a strptime format such as '%d/%m/%y %H', serial (spreadsheet days), or the "
            "unit of Unix times, such as seconds or milliseconds."
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        make_specification_option(
            "Whether the date 01/02/2024 is 1 February or 2 January.", "--day-first/--month-first"
        ),
    ] = None,
    timezone: Annotated[
        str | None, make_specification_option("The time zone of timestamps that state none, such as Europe/Berlin.")
    ] = None,
    repeated_hour: Annotated[
        Literal["first", "second"] | None,
        make_specification_option(
            "Which occurrence a timestamp means in the hour that repeats when daylight saving time ends."
        ),
    ] = None,
    max_gap: Annotated[
        str | None,
        make_specification_option(
            "The longest time step that a window may span, such as 5min. Default: 10 times the median step."
        ),
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, make_specification_option("The decimal separator of numbers.")] = None,
    keep_repeats: Annotated[
        bool, make_specification_option("Accept rows with equal timestamps, and keep their order.", "--keep-repeats")
    ] = False,
    sheet: Annotated[
        str | None, make_specification_option("The sheet to read in each Excel workbook of --source.")
    ] = None,
    encoding: Annotated[
        str, make_specification_option("The encoding of text files, such as cp1252 or utf-16.")
    ] = "utf-8",
) -> None:
    """Add a time series: sensor readings, and a table of events that names the sensors behind each anomaly."""
    retain_freed_memory()
    result = add_series(
        name,
        [*source, *(more_sources or ())],
        events,
        time=time,
        label=label,
        domain=domain,
        group=group,
        split=split,
        sensors=sensor or (),
        ignore=ignore or (),
        start=start,
        end=end,
        targets=targets,
        positive_label=positive_label or (),
        time_format=time_format,
        day_first=day_first,
        timezone=timezone,
        repeated_hour=repeated_hour,
        max_gap=max_gap,
        decimal=decimal,
        keep_repeats=keep_repeats,
        sheet=sheet,
        encoding=encoding,
        licence=licence,
        credit=credit,
        out=out,
        raw=raw,
        progress=True,
        dry_run=dry_run,
        on_specification=print_specification,
    )
    print_private_summary(result, out)
