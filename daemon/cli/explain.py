"""`tidegate explain`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from tidegate.daemon.cli.logs import LiveLog, Until, open_log, point
from tidegate.daemon.cli.options import ClusterName, Nats, Shadow, StateDir, place
from tidegate.daemon.cli.output import AsJson, print_json
from tidegate.daemon.core import report
from tidegate.daemon.history.explain import explain_demand, explain_node
from tidegate.daemon.history.lookup import find_in_log, find_in_view
from tidegate.daemon.history.problems import problems
from tidegate.daemon.history.status import node_status
from tidegate.events.words import plain


def main(
    node: Annotated[
        str | None, typer.Argument(help="Our id for a node, its instance id, its address or Ray's node id.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--log", metavar="FILE", help="An export. Default: the live log.")
    ] = None,
    until: Until = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    nats: Nats = None,
    cluster: ClusterName = None,
    shadow: Shadow = False,
) -> None:
    """Say why a node was launched, is kept or was removed. Without one, say why demand waits."""
    if node and node.endswith((".jsonl", ".gz")):
        raise typer.BadParameter(f"to read a file, write --log {node}")
    where = place(state_dir, nats, cluster, shadow)
    with open_log(file, where) as log:
        end = point(log, "--until", until)
        view = log.view(end)
        present = isinstance(log, LiveLog) and end is None
        now = datetime.now(UTC) if present else view.at
        troubles = problems(
            view, now, where.private, present and isinstance(log, LiveLog) and log.is_stopped()
        )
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
