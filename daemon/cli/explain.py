"""`tidegate explain`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from tidegate.daemon.cli import logs, options
from tidegate.daemon.cli.logs import open_log, point
from tidegate.daemon.cli.output import print_json
from tidegate.daemon.core import report
from tidegate.daemon.history.explain import explain_demand, explain_node
from tidegate.daemon.history.lookup import find_in_log, find_in_view
from tidegate.daemon.history.problems import problems
from tidegate.daemon.history.status import node_status
from tidegate.daemon.runtime.live_log import LiveLog
from tidegate.daemon.runtime.place import Place
from tidegate.events.words import plain


@click.command()
@click.argument("node", required=False)
@click.option("--log", "file", type=options.PATH, metavar="FILE", help="An export. Default: the live log.")
@logs.until
@options.as_json
@logs.live_log
def main(node: str | None, file: Path | None, until: str | None, as_json: bool, where: Place) -> None:
    """Say why a node was launched, is kept or was removed.

    NODE is our id, its instance id, its address or Ray's node id. Without one, say why demand waits.
    """
    if node and node.endswith((".jsonl", ".gz")):
        raise click.UsageError(f"to read a file, write --log {node}")
    with open_log(file, where) as log:
        end = point(log, "--until", until)
        view = log.view(end)
        now, stopped = view.at, False
        if isinstance(log, LiveLog) and end is None:
            now, stopped = datetime.now(UTC), log.is_stopped()
    troubles = problems(view, now, where.private, stopped)
    answer: dict[str, object]
    if node is None:
        troubles = [each for each in troubles if each.kind != "estimate"]
        lines, answer = explain_demand(view, now), {"demand": report.demand(view)}
    else:
        if (found := find_in_view(view, node)) is None:
            with open_log(file, where) as log:
                found = find_in_log(log, node, view.seq)
        kept = report.keeps(view).get(found.id)
        troubles = [each for each in troubles if kept and each.kind in ("daemon", "shadow", "ray")]
        lines = explain_node(view, found, kept, now, where.private)
        answer = {"node": node_status(view, found, kept, now), "origin": found.origin, "steps": found.steps}
    notes = [[each.text, *(f"  {line}" for line in each.note.splitlines())] for each in troubles]
    lines = [*(line for note in notes for line in note), *lines]
    if as_json:
        print_json({"seq": view.seq, "sentences": lines, **answer})
    else:
        print("\n".join(map(plain, lines)))
