"""The report pipeline: read the records, arrange their results, and write or print them."""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gtx_eval.report.leaderboard import build_leaderboards
from gtx_eval.report.notes import list_failures, list_notes
from gtx_eval.report.overview import build_overview
from gtx_eval.report.shift_comparison import build_shift_comparisons
from gtx_eval.report.tables import LATEX_PREAMBLE, format_latex, format_markdown
from gtx_eval.report.terminal import print_table
from gtx_eval.results import Record, read_record, write_report_files
from gtx_eval.results.io import format_csv
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.report.page import render_page

logger = logging.getLogger(__name__)

_PAGE_FILE_NAME = "report.html"


def write_report(
    run_directories: Sequence[str | Path],
    output_directory: str | Path,
    *,
    include_restricted_inputs: bool = False,
    pdf: bool = False,
) -> Path:
    """Write report.html, table.md and table.tex for one or several runs, as `gtx report` does.

    With several datasets or models, the tables start with one of methods by dataset, which overview.csv also holds.
    Methods are ranked together only if they explained the same samples with the same checkpoint. If the output
    directory holds a report with other tables, that report is first copied to a subdirectory, which is logged.

    Args:
        run_directories: The directories of finished `gtx run` or `gtx shift` commands, in any combination.
        output_directory: The directory for the files.
        include_restricted_inputs: Whether the page draws samples of built-in data that may not be redistributed.
        pdf: Whether each figure is also saved as a PDF file in the subdirectory figures/.

    Returns:
        The path of report.html.

    Raises:
        InvalidInputError: A directory holds no finished run, or the report would replace a file that GTX did not write.
        CorruptFileError: A file of a run is missing or differs from what the run wrote.
        FormatVersionError: A newer release wrote a run.

    Example:
        >>> write_report(["runs/demo", "runs/demo_shortcut-shift"], "runs/both")  # doctest: +SKIP
        PosixPath('runs/both/report.html')
    """
    if isinstance(run_directories, str | Path) or not run_directories:
        raise InvalidInputError(f"`run_directories` must be a list of at least one directory, got {run_directories!r}")
    output_directory = Path(output_directory)
    records = _read_records(run_directories)
    if not include_restricted_inputs:
        records = {name: _drop_restricted_inputs(record) for name, record in records.items()}

    leaderboards = build_leaderboards(records)
    shift_comparisons = build_shift_comparisons(records)
    page, pdf_files = render_page(records, leaderboards, shift_comparisons, saves_pdf=pdf)
    contents = {_PAGE_FILE_NAME: page.encode(), **pdf_files}
    tables = [table for leaderboard in leaderboards for table in leaderboard.build_tables()]
    if overview := build_overview(leaderboards):
        tables.insert(0, overview.build_table())
        contents["overview.csv"] = format_csv(overview.build_data_frame())
    for comparison in shift_comparisons:
        tables += [comparison.build_held_out_table(), comparison.build_gap_table()]
    contents["table.md"] = "\n".join(map(format_markdown, tables)).encode()
    contents["table.tex"] = "\n".join([LATEX_PREAMBLE, *map(format_latex, tables)]).encode()
    archive_directory = write_report_files(output_directory, contents)
    if archive_directory is not None:
        logger.warning("The earlier report and its tables are kept in %s.", archive_directory)
    return output_directory / _PAGE_FILE_NAME


def print_results(run_directory: str | Path) -> bool:
    """Print a run's main tables and notes to standard output, and its failures to standard error.

    Args:
        run_directory: The directory of a finished `gtx run` or `gtx shift`.

    Returns:
        Whether a model or a method failed.

    Raises:
        InvalidInputError: The directory holds no finished run.
        CorruptFileError: A file of the run is missing or differs from what the run wrote.
        FormatVersionError: A newer release wrote the run.

    Example:
        >>> has_failures = print_results("runs/demo")  # doctest: +SKIP
    """
    run_directory = Path(run_directory)
    records = {run_directory.name: read_record(run_directory)}
    for leaderboard in build_leaderboards(records):
        for table in leaderboard.build_tables():
            print_table(table)
    for comparison in build_shift_comparisons(records):
        if comparison.is_overview:
            print_table(comparison.build_terminal_table())
    print(*list_notes(records), f"Report: {run_directory / _PAGE_FILE_NAME}", sep="\n")
    failures = list_failures(records)
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return bool(failures)


def print_overview(run_directories: Sequence[str | Path]) -> None:
    """Print the table of methods by dataset, if the runs have results of several datasets or models."""
    if overview := build_overview(build_leaderboards(_read_records(run_directories))):
        print_table(overview.build_table())


def _read_records(run_directories: Sequence[str | Path]) -> Mapping[str, Record]:
    """Read each run once, by its directory's name. The names are numbered if two are equal."""
    paths = list(dict.fromkeys(Path(directory).resolve() for directory in run_directories))
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
    return {name: read_record(path) for name, path in zip(names, paths, strict=True)}


def _drop_restricted_inputs(record: Record) -> Record:
    return record.drop_examples() if record.dataset.is_restricted else record
