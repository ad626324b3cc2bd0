"""A table of text cells as Markdown and as LaTeX. No cell is interpreted as markup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

LATEX_PREAMBLE = r"% Needs \usepackage{booktabs,graphicx}."

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these two would be arguments of the preceding line break.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)
# An underscore within a word, and a bracket that opens no link, need no escape.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*<>|&$~#]|(?<!\w)_|_(?!\w)|(?<=\])[(\[]")


@dataclass(frozen=True)
class TextTable:
    """A title, the sentences of its caption, and rows of cells. The first row is the header.

    `section_titles` holds the headings within the table, by the index of the row that each precedes.
    """

    title: str
    notes: Sequence[str]
    rows: Sequence[Sequence[str]]
    section_titles: Mapping[int, str] = field(default_factory=dict)


def format_markdown(table: TextTable) -> str:
    """Format `table` as a heading, a paragraph and a pipe table."""
    lines = []
    for index, row in enumerate(table.rows):
        if index in table.section_titles:
            lines.append(f"| **{_escape_markdown(table.section_titles[index])}** {'| ' * (len(row) - 1)}|")
        lines.append(f"| {' | '.join(map(_escape_markdown, row))} |")
    header, *body = lines
    delimiter = "|---" * len(table.rows[0]) + "|"
    heading = f"### {_escape_markdown(table.title)}"
    return "\n".join([heading, "", _escape_markdown(" ".join(table.notes)), "", header, delimiter, *body, ""])


def format_latex(table: TextTable) -> str:
    """Format `table` as a floating table with a caption, shrunk to the line width if it is wider.

    It needs the packages booktabs and graphicx.
    """
    row_lines = []
    for index, row in enumerate(table.rows):
        if index == 1 or index in table.section_titles:
            row_lines.append(r"\midrule")
        if index in table.section_titles:
            row_lines.append(rf"\textbf{{{table.section_titles[index].translate(_LATEX_ESCAPES)}}} \\")
        row_lines.append(" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\")
    caption = " ".join([f"{table.title}.", *table.notes]).translate(_LATEX_ESCAPES)
    alignments = "l" + "r" * (len(table.rows[0]) - 1)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\sbox0{{\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *row_lines,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
