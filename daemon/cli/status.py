"""`tidegate status`."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Final

import click
from rich.cells import cell_len
from rich.text import Text

from tidegate.daemon.cli import logs, options
from tidegate.daemon.cli.output import console, print_json
from tidegate.daemon.core.report import Standing
from tidegate.daemon.history.points import when
from tidegate.daemon.history.replay import fold
from tidegate.daemon.history.status import NodeStatus, Status, status_of
from tidegate.daemon.runtime.live_log import LiveLog, open_live
from tidegate.daemon.runtime.place import Place
from tidegate.events import phrases, sentences
from tidegate.events.private import PrivateFiles
from tidegate.events.words import bundles, counted, dollars, plain

REFRESH_S: Final = 1
MAX_ROWS: Final = 20
MAX_FAILURES: Final = 5
STYLES: Final = {
    "requested": "yellow",
    "booting": "yellow",
    "busy": "blue",
    "idle": "cyan",
    "leaving": "magenta",
    "reserved": "green",
    "landing": "cyan",
    "open": "yellow",
    "blocked": "red",
}

list_all = options.flag("--all", "every", help="List every node, shape and recent failure.")


@click.command()
@options.flag("--watch", "-w", help="Keep it up to date, until Ctrl-C.")
@list_all
@options.as_json
@logs.live_log
def main(watch: bool, every: bool, as_json: bool, where: Place) -> None:
    """Show nodes, demand, recent failures and spend."""
    with open_live(where) as log:
        statuses = _each_second(log, where.private)
        if watch and sys.stdout.isatty() and not as_json:
            from rich.live import Live

            with Live(console=console(), screen=True, auto_refresh=False) as live:
                for status in statuses:
                    live.update(render(status, None if every else MAX_ROWS), refresh=True)
        for status in statuses:
            show(status, as_json, every)
            if not watch:
                return


def _each_second(log: LiveLog, private: PrivateFiles) -> Iterator[Status]:
    view = log.view()
    while True:
        yield status_of(view, datetime.now(UTC), private, log.is_stopped())
        log.pause(REFRESH_S)
        fold(view, log.news(view.seq))


def show(status: Status, as_json: bool, every: bool) -> None:
    if as_json:
        print_json(status)
    elif sys.stdout.isatty():
        console().print(render(status, None if every else MAX_ROWS), soft_wrap=True)
    else:
        print(render(status, None if every else MAX_ROWS).plain, flush=True)


def render(status: Status, max_nodes: int | None = MAX_ROWS) -> Text:
    """At most so many nodes and shapes, or all of them. The nodes that simply work come last."""
    parts = [
        _heading(status),
        _types(status),
        _demand(status, max_nodes),
        _failures(status, max_nodes),
        _nodes(status, max_nodes),
    ]
    return Text("\n\n").join(Text("\n").join(lines) for lines in parts if lines)


def _heading(status: Status) -> list[Text]:
    workers = counted(sum(node.managed for node in status.nodes), "worker")
    cap = (
        f" of at most {dollars(status.max_price_per_hour)}/h" if status.max_price_per_hour is not None else ""
    )
    money = f"{dollars(status.price_per_hour)}/h{cap}, {dollars(sum(status.spent.values()))} spent"
    name = plain(f"{status.cluster} on {status.provider}" if status.cluster else "No cluster file yet")
    lines = [
        Text.assemble(
            (name, "bold"), f": {workers}, {money}  ", (f"event {status.seq}, {when(status.at)}", "dim")
        )
    ]
    for problem in status.problems:
        style = (
            "dim"
            if problem.kind in ("estimate", "shadow")
            else "bold red"
            if not problem.node_type
            else "yellow"
        )
        lines += [Text(plain(f"! {problem.text}"), style), *_note(problem.note)]
    return lines


def _types(status: Status) -> list[Text]:
    head = [
        "Node type",
        "starting>",
        "busy>",
        "idle>",
        "leaving>",
        "min-max>",
        "$/h each>",
        "$ booting>",
        "$ busy>",
        "$ idle>",
    ]
    rows = []
    for name, row in status.node_types.items():
        nodes = row.nodes
        counts = [nodes["requested"] + nodes["booting"], nodes["busy"], nodes["idle"], nodes["leaving"]]
        price = (
            "-"
            if row.price_per_hour is None
            else "~" * (row.price_source == "estimate") + dollars(row.price_per_hour)
        )
        limits = f"{row.min_workers}-{row.max_workers}"
        rows.append([name, *map(str, counts), limits, price, *map(dollars, row.spent.values())])
    return _columns(head, rows) if rows else []


def _demand(status: Status, most: int | None) -> list[Text]:
    blocked_first = sorted(status.demand, key=lambda each: each.state != "blocked")
    rows = [[bundles(each.bundles), each.state, _why(each)] for each in blocked_first[:most]]
    lines = (
        _columns(["Demand", "state", ""], rows, len(status.demand))
        if rows
        else [Text("No pending demand", "dim")]
    )
    if status.requested:
        lines.append(Text(plain(f"request_resources asks for {sentences.demand(status.requested)}")))
    return lines


def _why(standing: Standing) -> str:
    if standing.reason:
        return phrases.WAITS[standing.reason] + (" (request_resources)" if standing.requested else "")
    return f"on {sentences.listing([*standing.nodes])}" if standing.nodes else ""


def _nodes(status: Status, most: int | None) -> list[Text]:
    def row(node: NodeStatus) -> list[str]:
        return [node.id, node.state, node.type or "-", node.address or node.instance or "-", node.why]

    ordered = sorted(status.nodes, key=lambda node: (not node.managed, node.state == "busy"))
    rows = [row(node) for node in ordered[:most]]
    return _columns(["Node", "state", "type", "address", "kept because"], rows, len(ordered)) if rows else []


def _failures(status: Status, most: int | None) -> list[Text]:
    lines = [Text("Recent failures", "bold")] if status.failures else []
    repeats = [list(alike) for _, alike in groupby(status.failures, key=lambda each: each.text)]
    for alike in repeats if most is None else repeats[-MAX_FAILURES:]:
        last, times = alike[-1], f" ({len(alike)} times)" if len(alike) > 1 else ""
        lines += [
            Text.assemble((when(last.at), "dim"), "  ", (plain(last.text + times), "red")),
            *_note(last.note),
        ]
    return lines


def _note(text: str) -> list[Text]:
    return [Text(plain(f"    {line}"), "dim") for line in text.splitlines()]


def _columns(head: Sequence[str], rows: list[list[str]], of: int = 0) -> list[Text]:
    """Aligned lines. Unlike a table they never fold a name, and ten thousand of them print at once."""
    cells = [[name.rstrip(">") for name in head], *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines: list[Text] = []
    for row in cells:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = [
            pad + cell if name.endswith(">") else cell + pad
            for name, cell, pad in zip(head, row, pads, strict=True)
        ]
        line = Text("  ".join(padded).rstrip(), "" if lines else "bold")
        if row[1] in STYLES:
            line.stylize(STYLES[row[1]], len(padded[0]), len(padded[0]) + 2 + len(row[1]))
        lines.append(line)
    if of > len(rows):
        lines.append(Text(f"and {of - len(rows):,} more: --all lists them", "dim"))
    return lines
