"""Folding recorded events into a view, and telling which nodes each of them concerns."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Protocol

from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.snapshot import Snapshot
from tidegate.daemon.core.view import Node, View
from tidegate.daemon.history.points import Point
from tidegate.events import AttemptFailed, Event, InstanceFound, InstancesCreated, LoadReported
from tidegate.events.errors import TidegateError
from tidegate.events.sentences import nodes_of

IMPOSSIBLE = (LookupError, ArithmeticError, AssertionError, ValueError)
"""How the core fails on an event that no daemon would have written, as in a file edited by hand."""


class Recording(Protocol):
    """The live log, or an export of it. Ranges include both of their ends."""

    @property
    def start(self) -> Snapshot | None:
        """All that came before its first event, if it does not reach back to the beginning."""

    @property
    def begins(self) -> datetime:
        """The time of its `start`, else of its first event."""

    @property
    def last_seq(self) -> int | None:
        """None for a file that does not say where it ends."""

    def events(self, since: Point | None = None, until: Point | None = None) -> Iterator[Event]: ...

    def resume(self, since: Point | None = None, until: Point | None = None) -> tuple[View, Iterator[Event]]:
        """The view just before `since`, and the events from there on."""

    def view(self, until: Point | None = None) -> View: ...


def fold(view: View, events: Iterable[Event]) -> View:
    try:
        for event in events:
            evolve(view, event)
    except IMPOSSIBLE as error:
        raise TidegateError(f"event {view.seq} cannot follow the events before it: {error!r}") from error
    return view


def trace(view: View, events: Iterable[Event]) -> Iterator[tuple[Event, dict[str, Node]]]:
    """Apply each event, then yield it with the nodes that it concerns."""
    for event in events:
        before = _concerned(view, event)
        fold(view, (event,))
        yield event, before | _concerned(view, event)


def _concerned(view: View, event: Event) -> dict[str, Node]:
    ids: Iterable[str] = ()
    if isinstance(event, LoadReported):
        raylets = [*event.left, *(each.id for each in event.joined), *(each.raylet for each in event.usage)]
        ids = view.by_raylet.values() if event.full else [view.by_raylet.get(each, "") for each in raylets]
    elif isinstance(event, AttemptFailed | InstancesCreated) and event.attempt in view.attempts:
        ids = view.attempts[event.attempt].attempt.nodes
    elif isinstance(event, InstanceFound):
        ids = [view.by_instance.get(event.instance.id, "")]
    failed = view.incidents if view.incidents and view.incidents[-1].seq == event.seq else ()
    ids = [*ids, *nodes_of(event), *(each.node for each in failed if each.seq == event.seq)]
    return {node.id: node for node in map(view.node, ids) if node}
