import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gtx_eval.report.tables import TextTable, format_latex, format_markdown
from gtx_eval.report.terminal import print_table

PRINTABLE_TEXT = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1)


@given(PRINTABLE_TEXT.filter(str.strip))
def test_markdown_cell_parses_as_plain_text(cell):
    markdown = format_markdown(TextTable("title", ["note"], [["a", "b"], [cell, "z"]]))
    tokens = MarkdownIt().enable("table").parse(markdown)
    cell_tokens = [token.children for token in tokens if token.type == "inline"][-2]
    assert {token.type for token in cell_tokens} == {"text"}
    assert "".join(token.content for token in cell_tokens) == " ".join(cell.split())


def test_format_latex_escapes_caption_and_cells():
    latex = format_latex(TextTable("50% & more", [], [["a"], [r"\input{x}_$"], ["[1]"]]))
    assert r"\textbackslash{}input\{x\}\_\$ \\" in latex
    assert r"50\% \& more" in latex
    assert "\n{[}1]" in latex


def test_print_table_does_not_interpret_markup(capsys):
    print_table(TextTable("[red]title", ["[red]note"], [["[red]heading"], ["[red]cell"]]))
    assert capsys.readouterr().out.count("[red]") == 4


@pytest.mark.parametrize("width", [40, 80, 200])
def test_print_table_keeps_names_and_intervals_whole(width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    cells = [f"0.{index}00 [-0.{index}0, 0.99]" for index in range(8)]
    print_table(TextTable("title", [], [["Method", *"ABCDEFGH"], ["input_x_gradient (baseline)", *cells]]))
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= width
    for text in ("input_x_gradient", *(part for cell in cells for part in cell.split(" ", 1))):
        assert text in output
