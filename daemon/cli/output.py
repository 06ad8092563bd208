"""Printing that every command shares. Names from users and from Ray stay text."""

import sys
from typing import Annotated

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from tidegate.events.words import plain as plain

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]

console = Console(markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def table(columns: list[str], rows: list[list[str]], title: str | None = None) -> Table:
    """A table of plain text. A column whose name ends in `>` is aligned right."""
    result = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in columns:
        result.add_column(
            name.rstrip(">"), justify="right" if name.endswith(">") else "left", overflow="fold"
        )
    for row in rows:
        result.add_row(*map(plain, row))
    return result
