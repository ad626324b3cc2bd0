"""The group of the `gtx add` commands."""

import typer

from gtx_eval.cli.add import grids, images, series, text

_add_commands = typer.Typer(no_args_is_help=True, help="Convert your own data and masks to a config (named dataset).")
for _module in (series, images, text, grids):
    _add_commands.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_add_commands, name="add")
