"""When a reservation on a running node counts as one that Ray will not honour.

A queue also stands still beside real room: Ray starts workers for only about ten tasks of a kind at a time,
and one can take minutes to install its environment. So only a split device is suspected soon.
"""

from collections.abc import Iterator

from tidegate.daemon.core.prices import ACCELERATOR_PRICES
from tidegate.daemon.core.shapes import UNIT, Amounts, Shape
from tidegate.daemon.core.timing import DECLINE_MS, STALL_MS, WORKER_START_MS
from tidegate.daemon.core.view import Node, Queue, Reservation, View

Decline = tuple[int, Node, Reservation]


def declines(view: View) -> Iterator[Decline]:
    """The reservations that Ray could honour now, and when each counts as declined."""
    for queue in view.queues.values():
        if 0 < queue.reserved <= queue.pending and queue.moved_ms + DECLINE_MS <= view.now_ms:
            yield from _of_queue(view, queue)
    for gang_id, pending in view.gangs.items():
        if pending.holders and not pending.stand_in and view.starting.keys().isdisjoint(pending.holders):
            nodes = [view.nodes[node_id] for node_id in pending.holders]
            joined_ms = max(node.phase_ms for node in nodes)
            for node in nodes:
                for held in node.reserved.values():
                    if held.gang == gang_id and node.used:
                        yield max(held.since_ms, joined_ms) + DECLINE_MS, node, held


def _of_queue(view: View, queue: Queue) -> Iterator[Decline]:
    """No other node would fare better than an empty one, so that is kept for as long as the bundle may come.

    But Ray can queue a fraction at a node whose devices will not take it, and never move it.
    """
    shape = queue.shape
    trapped = _has_fraction(shape.needs) and any(_may_not_fit(shape, node) for node in view.nodes.values())
    for node in [view.nodes[node_id] for node_id in queue.holders if node_id not in view.starting]:
        held = node.reserved[shape.key]
        since_ms = max(held.since_ms, node.phase_ms, queue.moved_ms)
        if node.used:
            yield since_ms + (DECLINE_MS if _may_not_fit(shape, node) else WORKER_START_MS), node, held
        elif trapped:
            yield since_ms + STALL_MS, node, held


def note_fractions(node: Node) -> None:
    """Due whenever its usage changes. Fractions that add up to whole devices may still lie on several."""
    if node.used.keys().isdisjoint(ACCELERATOR_PRICES):
        node.split = False
    elif _has_fraction(node.used):
        node.split = True


def _has_fraction(amounts: Amounts) -> bool:
    return any(amounts.get(device, 0) % UNIT for device in ACCELERATOR_PRICES)


def _may_not_fit(shape: Shape, node: Node) -> bool:
    """Whether what is free of the node's devices adds up to the shape's need, yet may be spread too thin."""
    for device in ACCELERATOR_PRICES:
        need, size = shape.needs.get(device, 0), node.size.get(device, 0)
        free = size - node.used.get(device, 0)
        if 0 < need <= free < min(need, UNIT) * size // UNIT and (need % UNIT or node.split):
            return True
    return False
