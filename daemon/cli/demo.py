"""`tidegate demo`."""

import asyncio
import shlex
import sys
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from tidegate.daemon.cli import options
from tidegate.daemon.cli.output import console, print_json, print_table
from tidegate.daemon.cli.status import render
from tidegate.daemon.core.view import View
from tidegate.daemon.history.status import status_of
from tidegate.events.words import plain

THIS_PROGRAM: Final = (sys.executable, "-P", "-c", "from tidegate.daemon.cli import main; main()")
RECENT_LINES: Final = 8


class _Silence:
    def act(self, caption: str) -> None: ...

    def decision(self, line: str) -> None: ...

    def frame(self, view: View) -> None: ...


class _Transcript(_Silence):
    """For a pipe or a file: one line after another."""

    def act(self, caption: str) -> None:
        print(f"\n== {plain(caption)}", flush=True)

    def decision(self, line: str) -> None:
        print(plain(line), flush=True)


class _Screen:
    """For a terminal: the act, the status and the latest decisions, redrawn in place."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._caption = self._status = Text()
        self._recent: deque[str] = deque(maxlen=RECENT_LINES)

    def act(self, caption: str) -> None:
        self._caption = Text(f"{plain(caption)}\n", "bold green")
        self._draw()

    def decision(self, line: str) -> None:
        self._recent.append(plain(line))

    def frame(self, view: View) -> None:
        self._status = render(status_of(view, datetime.now(UTC)))
        self._draw()

    def _draw(self) -> None:
        body = Text("\n\n", no_wrap=True, overflow="ellipsis")
        body = body.join([self._status, Text("\n".join(self._recent), "dim")])
        self._live.update(Group(self._caption, body), refresh=True)


@click.command()
@click.option(
    "--keep",
    type=options.PATH,
    metavar="DIR",
    help="Keep the log in this new directory, for `explain` and `timeline`.",
)
@options.as_json
def main(keep: Path | None, as_json: bool) -> None:
    """Watch a private Ray cluster scale up and down on this machine.

    It takes about a minute, and touches no other Ray.
    """
    from tidegate.daemon.runtime.demo import run_demo

    if console().is_terminal and not as_json:
        with Live(console=console(), auto_refresh=False, transient=True) as live:
            outcome = asyncio.run(run_demo(THIS_PROGRAM, _Screen(live), keep))
    else:
        outcome = asyncio.run(run_demo(THIS_PROGRAM, _Silence() if as_json else _Transcript(), keep))
    if as_json:
        print_json(outcome)
        return
    columns = outcome.needed, outcome.launched, outcome.removed
    rows = [[name, *(str(column[name]) for column in columns)] for name in outcome.needed]
    print_table(["Node type", "needed>", "launched>", "removed>"], rows)
    needed, launched, _ = (sum(column.values()) for column in columns)
    print(
        f"Launched {launched} nodes for work that needed {needed}. Every task finished, and no node is left."
    )
    if keep:
        print(f"See it again with: tidegate timeline --state-dir {shlex.quote(str(keep))} -o demo.html")
