"""Why, in plain sentences. A line that begins with spaces belongs to the one before it."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Final

from tidegate.daemon.core import report
from tidegate.daemon.core.keeping import Kept
from tidegate.daemon.core.prices import MICRO, price_of
from tidegate.daemon.core.view import STARTING, Node, Phase, View
from tidegate.daemon.history.kept import arrival, kept_by
from tidegate.daemon.history.points import when
from tidegate.daemon.history.problems import note_of
from tidegate.daemon.history.status import failed_step, state_of
from tidegate.events import phrases, sentences
from tidegate.events.private import PrivateFiles
from tidegate.events.words import bundles, counted, dollars, duration

OUTPUT_LINES: Final = 15
MAX_HOLDERS: Final = 5
COMMAND: Final = re.compile(r"(\[[\d:]+\] )?\$ ")
"""How a command begins in a node's private file, where its output follows it."""


def explain_node(
    view: View, node: Node, kept: Kept | None, now: datetime, private: PrivateFiles | None = None
) -> list[str]:
    """Only with `private` does the text hold commands, their output or the cloud's own words."""
    if not node.managed:
        role = "the head" if node.raylet and node.raylet.head else "a node that joined Ray by other means"
        return [f"{node.id} is {role}. It counts as capacity, and is never removed."]
    return [
        _identity(node),
        *_origin(node),
        *_boot(view, node, now),
        *_failure(node, private),
        *_fate(view, node, kept, now),
        _cost(view, node, now),
    ]


def _identity(node: Node) -> str:
    machine = ""
    if made := node.instance:
        details = [
            made.name or made.id,
            made.address and f"at {made.address}",
            made.zone and f"in {made.zone}",
        ]
        machine = f", on machine {' '.join(filter(None, details))}"
    if node.phase is Phase.GONE:
        return f"{node.id} was a worker of type {node.node_type}{machine}."
    return f"{node.id} is a worker of type {node.node_type}{machine}. It is {state_of(node)}."


def _began(node: Node) -> datetime:
    return node.origin.at if node.origin else min(node.history.values())


def _origin(node: Node) -> Iterator[str]:
    if (origin := node.origin) is None:
        yield f"It was not bought in this log: it was found in the cloud and adopted at {when(_began(node))}."
        return
    held = f": {', '.join(map(bundles, origin.reserved))}" if origin.reserved else ""
    yield f"It was bought at {when(origin.at)} (event {origin.seq}) for {phrases.CAUSES[origin.cause]}{held}."
    if origin.rivals:
        yield f"Type {node.node_type} was chosen because:"
        yield from (f"  {sentences.rival(each)}" for each in origin.rivals)


def _boot(view: View, node: Node, now: datetime) -> Iterator[str]:
    if node.origin is None:
        return
    began, made = _began(node), node.history.get(Phase.BOOTING) or node.history.get(Phase.JOINING)
    parts = [f"  getting a machine took {_between(began, made)}"] if made else []
    parts += [f"  {sentences.step(step)}" for step in node.steps]
    end = ":" if parts else "."
    if node.joined_at:
        yield f"It joined Ray {_between(began, node.joined_at)} after it was bought:"
        if (started := node.history.get(Phase.JOINING)) and made and started <= node.joined_at:
            if started > made and not node.steps:
                parts.append(f"  booting and set-up took {_between(made, started)}")
            since = "Ray was told to start" if started > made else "the machine was made"
            parts.append(f"  its raylet joined {_between(started, node.joined_at)} after {since}")
    elif node.phase in STARTING:
        yield f"It has been starting for {_between(began, now)}, and {arrival(view, node, now)}{end}"
    else:
        yield f"It never joined Ray{end}"
    yield from parts


def _failure(node: Node, private: PrivateFiles | None) -> Iterator[str]:
    if node.failure is None or node.failure.code == node.removal:
        return
    step, note = failed_step(node), note_of(node.failure, private)
    output = _last_output(private.tail(node.id) or "") if private and node.failure.kind == "setup" else []
    if not (step and node.origin):  # Else the account of its boot ends with that step.
        yield f"It failed: {sentences.step(step) if step else sentences.failure(node.failure)}."
    if not (step and step.exit_code and output):
        yield from (f"  {line}" for line in note.splitlines() if line not in output)
    if private and output:
        yield f"Its last command and output, from {private.path(node.id)}:"
        yield from (f"  {line}" for line in output)
    elif step or (node.failure.note and not note):
        yield "  The details stay out of the log. `tidegate explain` on the head node shows them."


def _last_output(text: str) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()]
    lines = lines[max((i for i, line in enumerate(lines) if COMMAND.match(line)), default=0) :]
    return lines if len(lines) <= OUTPUT_LINES else [lines[0], "...", *lines[-OUTPUT_LINES:]]


def _fate(view: View, node: Node, kept: Kept | None, now: datetime) -> Iterator[str]:
    if node.interrupted_ms is not None and node.phase is not Phase.GONE:
        yield f"The cloud will take its machine at {when(view.wall(node.interrupted_ms))}."
    if kept is None:
        why = phrases.REMOVALS[node.removal] if node.removal else "its machine was terminated"
        ended = node.history[Phase.GONE]
        yield f"It was removed at {when(ended)}, after {_between(_began(node), ended)}: {why}."
        if node.removal == "idle" and Phase.CLOSED in node.history:
            yield f"  Ray agreed to drain it at {when(node.history[Phase.CLOSED])}"
    elif kept.reason == "leaving":
        yield f"Now {kept_by(view, node, kept, now)}."
    else:
        yield f"It is kept because {kept_by(view, node, kept, now)}."
        if node.removal:
            yield f"It is to be removed: {phrases.REMOVALS[node.removal]}."


def _cost(view: View, node: Node, now: datetime) -> str:
    spent = report.node_spend(node, now)
    if not spent:
        return "It has no machine, and so no cost." if node.phase in STARTING else "It cost nothing."
    node_type = view.cluster.node_types.get(node.node_type) if view.cluster else None
    guessed = node_type and price_of(node.node_type, node_type, view.cloud_prices).source == "estimate"
    price = f"{'an estimated ' if guessed else ''}{dollars(node.price / MICRO)}/h"
    split = ", ".join(f"{dollars(amount)} {activity}" for activity, amount in sorted(spent.items()))
    verb = "cost" if node.phase is Phase.GONE else "has cost"
    return f"It {verb} {dollars(sum(spent.values()))} at {price}: {split}."


def _between(start: datetime, end: datetime) -> str:
    return duration(max(0.0, (end - start).total_seconds()))


def explain_demand(view: View, now: datetime) -> list[str]:
    standings = sorted(report.demand(view), key=lambda each: each.state != "blocked")
    return [line for each in standings for line in _standing(view, each, now)] or ["No demand is waiting."]


def _standing(view: View, standing: report.Standing, now: datetime) -> Iterator[str]:
    what = bundles(standing.bundles) + (" from request_resources" if standing.requested else "")
    if standing.state == "reserved":
        yield f"{what} is reserved on {counted(len(standing.nodes), 'node')}:"
        yield from _holders(view, standing.nodes, now)
    elif standing.state == "landing":
        yield f"{what} has probably just started: Ray still counts it as pending, so no node is bought yet."
    elif standing.reason:
        verb = "is blocked" if standing.state == "blocked" else "waits"
        yield f"{what} {verb}: {phrases.WAITS[standing.reason]}."
        yield from [f"  {standing.detail}"] if standing.detail else []
    else:
        planned = "at the next decision" if view.informed else "when scaling resumes"
        yield f"{what} is open: it is planned {planned}."


def _holders(view: View, counts: dict[str, int], now: datetime) -> Iterator[str]:
    def line(node: Node) -> str:
        state = arrival(view, node, now) if node.phase in STARTING else "is running and has room"
        return f"  {counts[node.id]} on {node.id} ({node.node_type or 'not ours'}), which {state}"

    nodes = [view.nodes[node_id] for node_id in counts]
    if len(nodes) <= MAX_HOLDERS + 2:
        yield from map(line, nodes)
    else:
        yield from map(line, nodes[:MAX_HOLDERS])
        between = nodes[MAX_HOLDERS:-1]
        yield f"  {sum(counts[node.id] for node in between):,} on {counted(len(between), 'further node')}"
        yield line(nodes[-1])
