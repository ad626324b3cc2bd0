"""A MkDocs hook that generates the reference of every command from its parser, so that it equals `--help`."""

import html
import re
from collections.abc import Iterator

import typer
from typer.core import TyperCommand, TyperGroup

from gtx_eval.cli.main import app

PLACEHOLDER = "<!-- generated commands -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace `PLACEHOLDER` in a page with one section for each command."""
    if PLACEHOLDER not in markdown:
        return markdown
    return markdown.replace(PLACEHOLDER, "\n".join(render_commands(typer.main.get_group(app), "gtx")))


def render_commands(group: TyperGroup, group_path: str) -> Iterator[str]:
    """Yield the Markdown lines of every visible command in `group` and its subgroups."""
    for name, command in group.commands.items():
        if command.hidden:
            continue
        path = f"{group_path} {name}"
        yield f"{'#' * len(path.split())} {path}\n"
        yield f"{_escape_markdown(command.help or '')}\n"
        if isinstance(command, TyperGroup):
            yield from render_commands(command, path)
        else:
            yield from _render_parameters(command, path)


def _render_parameters(command: TyperCommand, path: str) -> Iterator[str]:
    """Yield the usage line, and one table for each panel of `--help`."""
    context = typer.Context(command)
    yield f"```text\n{' '.join([path, *command.collect_usage_pieces(context)])}\n```\n"
    rows_by_panel: dict[str, list[str]] = {}
    for parameter in command.params:
        record = parameter.get_help_record(context)
        if record is None:  # a hidden parameter
            continue
        usage, description = record
        panel = parameter.rich_help_panel or parameter.param_type_name.capitalize()
        row = f"| <code>{_escape_markdown(usage)}</code> | {_escape_markdown(description)} |"
        rows_by_panel.setdefault(panel, []).append(row)
    for panel, rows in rows_by_panel.items():
        yield "\n".join([f"| {panel} | Meaning |", "|---|---|", *rows, ""])


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
