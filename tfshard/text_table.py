"""Lays out rows as a plain text table."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfshard.errors import printable


def table_text(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Returns the table with one line for each row, however wide, so that it can be searched.

    The first `text_columns` are aligned to the left. The others hold numbers.
    """
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="left" if number < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # a str would be read as markup
    text = io.StringIO()
    plain = Console(file=text, width=sys.maxsize, height=1, color_system=None, force_jupyter=False)
    plain.print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))
