"""The entry point: the table of command groups, logging, and the printing of users' errors."""

import logging
import os
import sys

import typer

from gtx_eval.cli import add, browse, convert, hub, run, score, shift, suite
from gtx_eval.runtime import tune_garbage_collector
lazy from gtx_eval.scoring.errors import ScoringError
lazy from hub_datasets.errors import GtxError

# In the order of `gtx --help`.
_COMMAND_GROUPS = (convert.app, add.app, browse.app, score.app, run.app, suite.app, shift.app, hub.app)
_LOGGER_NAMES = ("conversion", "gtx_eval", "hub_datasets")

app = typer.Typer(
    help="Does a feature attribution point at what really caused the label?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command_group in _COMMAND_GROUPS:
    app.add_typer(_command_group)


def main() -> None:
    """Run the command line. An error that a user can correct has no traceback, unless GTX_TRACEBACK is set."""
    tune_garbage_collector()
    _configure_logging()
    try:
        app()
    except Exception as error:
        # Named in the `except` clause, the lazy classes would be imported on every `SystemExit`, as after `--help`.
        if isinstance(error, GtxError | ScoringError | OSError) and not os.environ.get("GTX_TRACEBACK"):
            sys.exit(f"error: {error}")
        raise


def _configure_logging() -> None:
    """Send the messages of our own packages, from INFO up, to standard error."""
    handler = logging.StreamHandler()
    for name in _LOGGER_NAMES:
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.handlers = [handler]
        logger.propagate = False
