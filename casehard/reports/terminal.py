"""Lines, lists and tables. Text from an image is never read as markup, and its control characters are escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from casehard.reports.escaping import printable


def line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def titled(console: Console, title: str, entries: Iterable[str]) -> None:
    """Prints a title and its entries, or nothing if there are none."""
    for number, entry in enumerate(entries):
        if not number:
            console.print()
            line(console, title, "bold")
        console.file.write(f"  {printable(entry)}\n")


def table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[Text | str]], numbers: bool = False
) -> None:
    """Prints a table. With `numbers`, all columns but the first are aligned to the right."""
    grid = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        grid.add_column(header, justify="right" if numbers and position else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console.print()
    console.print(grid)
