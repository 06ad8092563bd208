"""Which raylet runs on which machine, as raylets join and leave."""

from typing import Final

from tidegate.daemon.core import demand, failures
from tidegate.daemon.core.lifecycle import (
    expect_join,
    forget,
    is_outdated,
    move,
    names_of,
    review,
    set_used,
    spend,
)
from tidegate.daemon.core.reservations import refit
from tidegate.daemon.core.shapes import amounts_of
from tidegate.daemon.core.timing import SETTLE_MS, START_GRACE_MS
from tidegate.daemon.core.view import STARTING, Node, Phase, View
from tidegate.events import Failure, Raylet

NODE_ID_LABEL: Final = "ray.io/node-id"


def join(view: View, raylet: Raylet) -> None:
    if raylet.id in view.by_raylet:
        known = view.nodes.get(view.by_raylet[raylet.id])
        if known and known.raylet and known.raylet.id == raylet.id and known.raylet != raylet:  # Resized.
            known.raylet, known.size, known.labels = raylet, amounts_of(raylet.total), raylet.labels
            refit(view, known)
        return
    node = None if raylet.head else _machine_of(view, raylet)
    if node is None:
        name = "head" if raylet.head and "head" not in view.nodes else f"ray-{raylet.id}"
        node = view.nodes[name] = Node(id=name, managed=False, phase=Phase.RUNNING)
        if not raylet.head:
            view.strangers[name] = None
    _attach(view, node, raylet)


def _machine_of(view: View, raylet: Raylet) -> Node | None:
    if raylet.instance:
        candidates = [view.nodes.get(view.by_instance.get(raylet.instance, ""))]
    else:
        candidates = [view.nodes[node_id] for node_id in [*view.starting, *view.watched]]
    return next((node for node in candidates if node and not node.raylet and runs_on(raylet, node)), None)


def runs_on(raylet: Raylet, node: Node) -> bool:
    """By instance id, or by private address for a raylet that was started without one."""
    if raylet.instance:
        return raylet.instance in names_of(node)
    return node.instance is not None and node.instance.address == raylet.address != ""


def claim_stranger(view: View, node: Node) -> bool:
    """Give a node the unmatched raylet that turns out to be its own, if there is one."""
    for stranger in map(view.nodes.__getitem__, view.strangers):
        if stranger.raylet and runs_on(stranger.raylet, node):
            set_used(view, node, stranger.used)
            forget(view, stranger)
            node.usage, node.worked = stranger.usage, stranger.worked
            node.idle_since_ms = stranger.idle_since_ms
            _attach(view, node, stranger.raylet)
            return True
    return False


def _attach(view: View, node: Node, raylet: Raylet) -> None:
    view.by_raylet[raylet.id] = node.id
    node.raylet, node.size, node.labels = raylet, amounts_of(raylet.total), raylet.labels
    if node.origin and node.phase in STARTING and Phase.RUNNING not in node.history:
        _learn(view, node, view.event_ms - node.origin.at_ms)
    node.closing = node.usage is not None and node.usage.draining
    node.removal, node.joined_at = None, node.joined_at or view.at
    move(view, node, Phase.CLOSED if node.closing else Phase.RUNNING)
    refit(view, node)


def _learn(view: View, node: Node, boot_ms: int) -> None:
    """A type offers the most that any of its nodes had, so that one faulty machine misleads no plan."""
    state = view.types[node.node_type]
    state.boot_ms = boot_ms if state.boot_ms is None else (3 * state.boot_ms + boot_ms) // 4
    if is_outdated(view, node):
        return
    size = dict(state.size or {})
    for name, amount in node.size.items():
        if not name.startswith("node:"):
            size[name] = max(amount, size.get(name, 0))
    state.labels = {name: value for name, value in node.labels.items() if name != NODE_ID_LABEL}
    if size != state.size:
        state.size = size
        for other in map(view.nodes.__getitem__, view.starting):
            if other.node_type == node.node_type and other is not node:
                other.size = size
                refit(view, other)


def leave(view: View, raylet_id: str, *, head_replaced: bool = False) -> None:
    demand.drop_stand_in(view, raylet_id)
    node = view.nodes.get(view.by_raylet.pop(raylet_id, ""))
    if node is None or node.raylet is None or node.raylet.id != raylet_id:
        return
    if not node.managed:
        forget(view, node)
        return
    set_used(view, node, {})
    node.raylet, node.usage, node.idle_since_ms = None, None, None
    asked_to = node.phase in (Phase.DRAINING, Phase.CLOSED) and not node.closing
    node.started_ms = None if asked_to else view.event_ms - START_GRACE_MS  # Else it may have been restarted.
    if head_replaced and node.phase in (Phase.RUNNING, Phase.DRAINING):
        rejoin(view, node)
    elif node.phase in (Phase.SPENT, Phase.STOPPING):
        review(view, node)
    elif not claim_stranger(view, node):
        if node.phase is Phase.RUNNING and not node.worked and node.interrupted_ms is None:
            failures.node_failed(view, node, "join", Failure(kind="setup", code="raylet_died"))
        spend(view, node, node.removal or "raylet_died")
        if node.removal == "raylet_died":  # A GCS that has just restarted may merely omit it.
            node.retry_ms = view.event_ms + SETTLE_MS


def rejoin(view: View, node: Node) -> None:
    """Its raylet went with the old head, so Ray must be started on it again."""
    node.setup, node.removal = "wanted", None
    move(view, node, Phase.JOINING)
    expect_join(view, node)
    refit(view, node)
