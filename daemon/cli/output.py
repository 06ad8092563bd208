"""Printing that every command shares. Names from users and from Ray stay text."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from tidegate.events.words import plain as plain

if TYPE_CHECKING:
    from rich.console import Console


@cache
def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {plain(warning)}", file=sys.stderr)


def print_table(columns: list[str], rows: Iterable[list[str]], title: str | None = None) -> None:
    """A table of plain text. A column whose name ends in `>` is aligned right."""
    from rich import box
    from rich.table import Table

    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in columns:
        table.add_column(name.rstrip(">"), justify="right" if name.endswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table)
