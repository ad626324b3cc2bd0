"""A table of text cells in the terminal. No cell is interpreted as markup, and no number is split across lines."""

import re
from collections.abc import Sequence

from rich.box import SIMPLE_HEAD
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from gtx_eval.report.tables import TextTable

# The space before an interval, or before a qualifier such as "(baseline)".
_LINE_BREAK_PATTERN = re.compile(r" (?=[(\[])")
_COLUMN_SPACING = 2


def print_table(table: TextTable) -> None:
    """Print the title and the notes, and the rows if there are any below the header.

    If the rows are wider than the terminal, intervals move below their values. Columns that still do not fit follow in
    further tables.
    """
    console = Console(highlight=False)
    console.print(Text(table.title, style="bold"))
    if table.notes:
        console.print(Text(" ".join(table.notes)))
    header, *body = table.rows
    if not body:
        return
    widths = _measure_columns(header, body)
    if sum(widths) + _COLUMN_SPACING * len(widths) > console.width:
        body = [[_LINE_BREAK_PATTERN.sub("\n", cell) for cell in row] for row in body]
        widths = _measure_columns(header, body)
        widths[0] = min(widths[0], console.width // 2)
    for columns in _group_columns(widths, console.width):
        rich_table = Table(box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        for column in columns:
            justify: JustifyMethod = "right" if column else "left"
            rich_table.add_column(Text(header[column]), justify=justify, overflow="fold", width=widths[column])
        for index, row in enumerate(body, start=1):
            if index in table.section_titles:
                rich_table.add_row(Text(table.section_titles[index], style="bold"))
            rich_table.add_row(*(Text(row[column]) for column in columns))
        console.print("", rich_table, "")


def _measure_columns(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[int]:
    """Return the width of each column: that of its longest line, or of the longest word of its heading."""
    return [
        max(map(cell_len, [*heading.split(), *(line for cell in cells for line in cell.split("\n"))]))
        for heading, *cells in zip(header, *body, strict=True)
    ]


def _group_columns(widths: Sequence[int], max_width: int) -> list[list[int]]:
    """Divide the columns into tables of at most `max_width` characters. Each table starts with column 0."""
    groups = [[0]]
    for column in range(1, len(widths)):
        total_width = sum(widths[index] + _COLUMN_SPACING for index in groups[-1]) + widths[column]
        if total_width > max_width and len(groups[-1]) > 1:
            groups.append([0])
        groups[-1].append(column)
    return groups
