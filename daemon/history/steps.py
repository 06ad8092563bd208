"""What each event changed."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tidegate.daemon.core import report
from tidegate.daemon.core.view import Node, Phase, View
from tidegate.daemon.history.problems import problems
from tidegate.daemon.history.replay import fold
from tidegate.daemon.history.status import price_per_hour
from tidegate.events import Event, words


class Change(Struct, frozen=True):
    subject: str
    before: str | None
    after: str | None


class Step(Struct, frozen=True):
    event: Event
    changes: list[Change]


def steps(view: View, events: Iterable[Event]) -> Iterator[Step]:
    before = _facts(view)
    for event in events:
        after = _facts(fold(view, (event,)))
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        yield Step(event, [Change(name, before.get(name), after.get(name)) for name in changed])
        before = after


def _facts(view: View) -> dict[str, str]:
    facts = {f"node {node.id}": _state(node) for node in view.nodes.values()}
    states: dict[str, list[str]] = {}
    for each in report.demand(view):
        count, _, shape = words.bundles(each.bundles).partition(" x ")
        reason = f" ({each.reason})" if each.reason else ""
        states.setdefault(f"demand {shape}", []).append(f"{count} {each.state}{reason}")
    facts.update((name, ", ".join(parts)) for name, parts in states.items())
    facts.update((f"problem {each.subject}", each.summary) for each in problems(view, view.at))
    facts["price"] = f"{words.dollars(price_per_hour(view))}/h"
    return facts


def _state(node: Node) -> str:
    state = node.activity if node.phase is Phase.RUNNING and node.activity else node.phase.value
    held = sum(each.count for each in node.reserved.values()) if node.reserved else 0
    return f"{state}, {held} reserved" if held else state
