"""`gtx_eval.write_leaderboard`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gtx_eval.report.suite.board import SuiteBoard
from gtx_eval.report.suite.page import render_page
from gtx_eval.report.suite.space import PAGE_FILE_NAME, push_leaderboard
from gtx_eval.report.suite.tables import list_text_tables, make_summary_table
from gtx_eval.report.tables import LATEX_PREAMBLE, TextTable, format_latex, format_markdown
from gtx_eval.results.files import archive_outputs, find_edited_outputs, write_outputs
from gtx_eval.results.io import format_csv
from gtx_eval.suites.definition import Suite
from gtx_eval.suites.registry import resolve_suite
from gtx_eval.suites.result_format import read_result
from gtx_eval.suites.result_store import infer_suite_name, list_result_files
from hub_datasets.errors import InvalidInputError
from hub_datasets.hub.remote import validate_destination

_CSV_DECIMALS = 8


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    """The outcome of `write_leaderboard`.

    Attributes:
        page_path: The page.
        estimates: The rows of leaderboard.csv.
        pairs: The rows of pairs.csv.
        summary: The overall ranking, as text.
        commit: The commit of the Space, if it was pushed.
    """

    page_path: Path
    estimates: pd.DataFrame
    pairs: pd.DataFrame
    summary: TextTable
    commit: str | None


def write_leaderboard(
    results: str | Path | Sequence[str | Path] = (),
    *,
    suite: str | Suite | None = None,
    tasks: str | Sequence[str] | None = None,
    out: str | Path = "leaderboard",
    push: str | None = None,
    public: bool = False,
) -> Leaderboard:
    """Rank results among a suite's reference results, as `gtx leaderboard` does. It needs neither data nor torch.

    It writes index.html, leaderboard.md, leaderboard.tex, leaderboard.csv and pairs.csv.

    Args:
        results: Result files, or directories that `run_suite` wrote. Without any, the board has the references.
        suite: The suite's name. By default, "gtx-v1", unless `results` has only those of one other suite.
        tasks: Names of tasks or modalities. By default, the tasks that any of `results` has, or all without one.
        out: The directory of the files.
        push: Also publish them as a static Space with this Hub id.
        public: Make that Space public, if it is new.

    Returns:
        The page's path, and the tables.

    Raises:
        InvalidInputError: A result is invalid or of another suite, or `out` has a file of the same name that GTX did
            not write.
        HubError: A request to the Hub failed.

    Example:
        >>> board = write_leaderboard(suite="gtx-v1-mini")  # doctest: +SKIP
        >>> board.estimates.query("task == 'overall' and metric == 'score'")  # doctest: +SKIP
    """
    if push:
        validate_destination(push, tag=None)
    elif public:
        raise InvalidInputError("public (--public) applies to a Space, so it needs push (--push)")
    paths = [results] if isinstance(results, str | Path) else results
    suite = resolve_suite(suite or infer_suite_name(paths))
    submitted = {path: read_result(path, suite) for path in list_result_files(paths, suite.name)}
    board = SuiteBoard(suite, submitted, [tasks] if isinstance(tasks, str) else tasks or ())
    tables = list_text_tables(board)
    texts = {
        PAGE_FILE_NAME: render_page(board),
        "leaderboard.md": "\n".join(map(format_markdown, tables)),
        "leaderboard.tex": "\n".join([LATEX_PREAMBLE, *map(format_latex, tables)]),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files["leaderboard.csv"] = format_csv(board.standings.estimates.round(_CSV_DECIMALS))
    files["pairs.csv"] = format_csv(board.standings.pairs.round(_CSV_DECIMALS))
    directory = Path(out)
    if find_edited_outputs(directory, files):
        archive_outputs(directory, files)
    write_outputs(directory, files)
    return Leaderboard(
        page_path=directory / PAGE_FILE_NAME,
        estimates=board.standings.estimates,
        pairs=board.standings.pairs,
        summary=make_summary_table(board),
        commit=push_leaderboard(push, suite.name, files, public=public) if push else None,
    )
