"""The generated reference pages cover the public API and the command line."""

import re
import runpy
from importlib import import_module
from pathlib import Path
from typing import Annotated

import markdown
import pytest
import typer
from typer.core import TyperGroup

from gtx_eval.cli.main import app

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
HOOK = runpy.run_path(str(DOCS_DIRECTORY / "cli_reference.py"))


def iter_commands(group, group_path="gtx"):
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from iter_commands(command, f"{group_path} {name}")
        else:
            yield f"{group_path} {name}", command


COMMANDS = dict(iter_commands(typer.main.get_group(app)))


@pytest.mark.parametrize("path", COMMANDS)
def test_cli_page_lists_every_option_with_help(path):
    page = HOOK["on_page_markdown"]((DOCS_DIRECTORY / "cli.md").read_text())
    section = page.split(f"# {path}\n")[1].split("\n#")[0]
    for parameter in COMMANDS[path].params:
        if parameter.hidden:
            continue
        assert parameter.help, f"{parameter.name} has no help text"
        if parameter.param_type_name == "option":
            assert parameter.opts[0] in section


def test_render_commands_preserves_markup_in_help_as_text():
    example_app = typer.Typer()

    @example_app.command()
    def match(pattern: Annotated[str, typer.Option(help="Such as *.npy | *.npz, or <b>[a](b)</b>.")]):
        pass

    lines = HOOK["render_commands"](typer.main.get_group(example_app), "gtx")
    rendered = markdown.markdown("\n".join(lines), extensions=["tables", "fenced_code"])
    assert "<td>Such as *.npy | *.npz, or &lt;b&gt;[a](b)&lt;/b&gt;. [required]</td>" in rendered


@pytest.mark.parametrize("module_name", ["gtx_eval", "gtx_eval.plots", "hub_datasets", "hub_datasets.hub"])
def test_api_page_lists_every_public_function_and_class(module_name):
    documented_names = set(re.findall(r"^::: (\S+)", (DOCS_DIRECTORY / "api.md").read_text(), re.MULTILINE))
    public_names = {f"{module_name}.{name}" for name in import_module(module_name).__all__ if not name.isupper()}
    assert not public_names - documented_names - {"gtx_eval.plots"}
