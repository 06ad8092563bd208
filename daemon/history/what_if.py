"""What another cluster file would have decided, each time from the nodes that really existed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core.decide import decide
from tidegate.daemon.core.evolve import is_decision_point
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.events import (
    Cluster,
    Command,
    DemandWaiting,
    DrainRequested,
    Event,
    LaunchRequested,
    NodeType,
    TerminationRequested,
    phrases,
    words,
)
from tidegate.events.sentences import sentence


class Choice(Struct):
    """One side of a decision."""

    launch: dict[str, int]
    price_per_hour: float
    """Of the nodes that it launches."""
    sentences: list[str]


class Comparison(Struct):
    seq: int
    at: datetime
    same: bool
    recorded: Choice
    instead: Choice


def what_if(view: View, events: Iterable[Event], other: Cluster) -> Iterator[Comparison]:
    """Each decision at which either file launches, removes or refuses something.

    What the other file decides never happens, so it would decide it again and again. That is left out.
    """
    told: set[str] = set()
    for seq, at, recorded, instead in _decisions(view, events, other):
        real, supposed = _choice(recorded), _choice(instead)
        if real.sentences or not told.issuperset(supposed.sentences):
            yield Comparison(seq, at, real == supposed, real, supposed)
        told = set(supposed.sentences)


def _decisions(
    view: View, events: Iterable[Event], other: Cluster
) -> Iterator[tuple[int, datetime, list[Command], Sequence[Command]]]:
    last: tuple[int, datetime, list[Command], Sequence[Command]] | None = None
    for event in events:
        fold(view, (event,))
        if last and isinstance(event, Command):
            last[2].append(event)
        elif is_decision_point(view, event) and view.cluster:
            if last:
                yield last
            last = event.seq, event.at, [], decide(_under(view, view.cluster, other)).commands
    if last:
        yield last


def _under(view: View, real: Cluster, other: Cluster) -> View:
    """The same nodes under the other file. What was learned of a type holds unless the file changes it."""
    node_types, states = dict(other.node_types), dict(view.types)
    for name in node_types.keys() & real.node_types.keys():
        node_types[name] = replace(node_types[name], digest=real.node_types[name].digest)
        if name in states and _offers(node_types[name]) != _offers(real.node_types[name]):
            states[name] = replace(states[name], size=None, labels=None)
    return replace(view, cluster=replace(other, node_types=node_types), types=states)


def _offers(node_type: NodeType) -> object:
    return node_type.resources, node_type.labels


def _choice(commands: Iterable[Command]) -> Choice:
    launch: Counter[str] = Counter()
    prices: dict[str, float] = {}
    rest = []
    for command in commands:
        match command:
            case LaunchRequested():
                launch[command.node_type] += len(command.nodes)
                prices[command.node_type] = command.price_per_hour
            case TerminationRequested():
                rest += [f"Terminate {node}: {phrases.REMOVALS[command.reason]}" for node in command.nodes]
            case DrainRequested() | DemandWaiting(waiting=[_, *_]):
                rest.append(sentence(command))
    bought = [f"Launch {count} x {name} at {words.dollars(prices[name])}/h" for name, count in launch.items()]
    return Choice(dict(launch), round(sum(prices[name] * launch[name] for name in launch), 6), bought + rest)
