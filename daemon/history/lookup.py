"""Finding a node by any name that an operator may have for it."""

from collections.abc import Iterable, Iterator
from typing import Final

from tidegate.daemon.core.view import Node, View
from tidegate.daemon.history.replay import Recording, trace
from tidegate.events import Event
from tidegate.events.errors import TidegateError
from tidegate.events.sentences import nodes_of

SHORTEST_RAY_ID: Final = 8


def find_in_view(view: View, name: str) -> Node | None:
    """Machines and addresses are used again, so a name means the last node that had it."""
    newest_first = [*reversed(view.nodes.values()), *reversed(view.gone.values())]
    return view.node(name) or next((node for node in newest_first if is_called(node, name)), None)


def find_in_log(log: Recording, name: str, until: int) -> Node:
    """For a node that the view has forgotten, or one whose raylet it has."""
    view, events = log.resume(None, until)
    found = find_in_view(view, name)
    for _, nodes in trace(view, events):
        found = next((node for node in nodes.values() if is_called(node, name)), found)
    if found is None:
        raise TidegateError(
            f"no node in this log is called {name}. `tidegate status --all` lists the live ones"
        )
    return found


def is_called(node: Node, name: str) -> bool:
    """By our id, the cloud's id or name, its address, or the start of Ray's node id."""
    instance, raylet = node.instance, node.raylet
    if name == node.id or (instance and name in (instance.id, instance.name, instance.address)):
        return True
    if raylet is None:
        return False
    ray_id = raylet.ray_node_id or raylet.id
    return name in (raylet.id, raylet.address) or (len(name) >= SHORTEST_RAY_ID and ray_id.startswith(name))


def about(names: Iterable[str], view: View, events: Iterable[Event]) -> Iterator[Event]:
    """The events that concern these nodes, load reports and refused attempts included."""
    wanted = set(names)
    for event, nodes in trace(view, events):
        found = [node.id for node in nodes.values() if any(is_called(node, name) for name in wanted)]
        wanted.update(found)
        if found or not wanted.isdisjoint(nodes_of(event)):
            yield event
