"""A node's way through its phases, and the indexes that follow from it."""

from bisect import bisect_left, insort
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core import billing, warmth
from tidegate.daemon.core.planner import Offer, offer_of
from tidegate.daemon.core.reservations import refit, reopen_all
from tidegate.daemon.core.shapes import Amounts, add
from tidegate.daemon.core.view import SERVING, STARTING, Node, Phase, TypeState, View
from tidegate.events import Removal

GONE_KEPT: Final = 2_000
"""How many gone nodes the view remembers. The log remembers the rest."""


def offer(view: View, name: str) -> Offer | None:
    """A type as the file declares it, corrected by what its nodes were seen to have."""
    if view.cluster is None or name not in view.cluster.node_types:
        return None
    state = view.type_state(name)
    declared = offer_of(name, view.cluster.node_types[name], view.cloud_prices)
    if state.size is None or state.labels is None:
        return declared
    return replace(declared, size=state.size, labels=state.labels)


def admit(view: View, node: Node) -> None:
    """Take a new node of ours into the view."""
    assert view.cluster is not None
    view.nodes[node.id] = node
    view.gone.pop(node.id, None)
    count = view.types.setdefault(node.node_type, TypeState()).count
    count[node.phase] = count.get(node.phase, 0) + 1
    node.phase_ms = view.event_ms
    node.history[node.phase] = view.at
    expect_join(view, node)
    if expected := offer(view, node.node_type):
        node.digest = view.cluster.node_types[node.node_type].digest
        node.size, node.labels, node.price = expected.size, expected.labels, expected.price
    refit(view, node)
    review(view, node)


def expect_join(view: View, node: Node) -> None:
    assert view.cluster is not None
    set_deadline(view, node, view.event_ms + round(view.cluster.join_timeout_s * 1000))


def set_deadline(view: View, node: Node, deadline_ms: int) -> None:
    node.deadline_ms = deadline_ms
    view.join_due_ms = min(view.join_due_ms, deadline_ms) if view.starting else deadline_ms
    view.starting[node.id] = None


def move(view: View, node: Node, phase: Phase) -> None:
    if node.managed and phase is not node.phase:
        count = view.types[node.node_type].count
        count[node.phase] -= 1
        if phase is not Phase.GONE:
            count[phase] = count.get(phase, 0) + 1
    node.phase, node.phase_ms, node.retry_ms = phase, view.event_ms, 0
    node.history[phase] = view.at
    if phase not in STARTING:
        view.starting.pop(node.id, None)
    if phase not in SERVING:
        reopen_all(view, node)
    review(view, node)


def review(view: View, node: Node) -> None:
    """Bring the indexes and the bill up to date with the node."""
    if not node.managed:
        return
    watched = _needs_watching(view, node)
    if watched:
        view.watched[node.id] = None
    else:
        view.watched.pop(node.id, None)
    resting_ms = None if watched or node.phase is not Phase.RUNNING else node.idle_since_ms
    if resting_ms != node.resting_ms:
        _rest(view.types[node.node_type], node, resting_ms)
    warmth.weigh(view, node)
    if billing.activity_of(node) != node.activity:
        billing.meter(view, node)


def _needs_watching(view: View, node: Node) -> bool:
    if node.phase is Phase.RUNNING:
        special = node.idle_since_ms is not None and (node.group != "" or is_outdated(view, node))
        return special or node.interrupted_ms is not None
    if node.phase not in STARTING:
        return node.phase is not Phase.GONE
    needs_setup = node.setup == "wanted" and node.instance is not None
    return needs_setup or not node.reserved or node.interrupted_ms is not None or is_outdated(view, node)


def _rest(state: TypeState, node: Node, since_ms: int | None) -> None:
    if node.resting_ms is not None:
        del state.resting[bisect_left(state.resting, (node.resting_ms, node.id))]
    if since_ms is not None:
        insort(state.resting, (since_ms, node.id))
    node.resting_ms = since_ms


def set_used(view: View, node: Node, used: Amounts) -> None:
    """Keep the cluster's sum with it. Names such as `node:ADDRESS` never return, so zeros are dropped."""
    add(view.used, used)
    for name, amount in node.used.items():
        view.used[name] -= amount
        if not view.used[name]:
            del view.used[name]
    node.used = used


def spend(view: View, node: Node, reason: Removal) -> None:
    """The node is of no more use. If it has a machine, that must be given back."""
    node.removal = reason
    if node.instance is None:
        forget(view, node, reason)
    else:
        move(view, node, Phase.SPENT)


def forget(view: View, node: Node, reason: Removal | None = None) -> None:
    node.removal = node.removal or reason
    move(view, node, Phase.GONE)
    set_used(view, node, {})
    del view.nodes[node.id]
    view.strangers.pop(node.id, None)
    if not node.managed:
        return
    state = view.attempts.get(node.attempt)
    if state and not any(node_id in view.nodes for node_id in state.attempt.nodes):
        del view.attempts[node.attempt]
    view.types[node.node_type].terminated += node.instance is not None
    view.gone[node.id] = node
    if len(view.gone) > GONE_KEPT:
        oldest = view.gone.pop(next(iter(view.gone)))
        for name in names_of(oldest):
            if view.by_instance.get(name) == oldest.id:
                del view.by_instance[name]


def is_outdated(view: View, node: Node) -> bool:
    """Whether the cluster file has dropped its type or its host, or changed how such a node is made."""
    name = node.instance.node_type if node.instance else node.node_type
    node_type = view.cluster.node_types.get(name) if view.cluster and name == node.node_type else None
    return node_type is None or node_type.digest != node.digest


def names_of(node: Node) -> list[str]:
    """What the cloud and Ray call the node's machine."""
    return [name for name in (node.instance.id, node.instance.name) if name] if node.instance else []
