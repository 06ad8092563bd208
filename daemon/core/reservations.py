"""The books: which pending bundles are assigned to which node, and what room that leaves."""

from collections.abc import Iterable

from tidegate.daemon.core import timed
from tidegate.daemon.core.planner import matches
from tidegate.daemon.core.shapes import add, shape_of
from tidegate.daemon.core.timing import NOTICE_MS, SETTLE_MS
from tidegate.daemon.core.view import Node, PendingGang, Queue, Reservation, View
from tidegate.events import Bundles


def reserve(view: View, node: Node, some: Iterable[Bundles]) -> None:
    for bundles in some:
        shape = shape_of(bundles)
        owner = view.gangs.get(bundles.gang) if bundles.gang else view.queues.get(shape.key)
        if owner is None:
            continue
        if isinstance(owner, Queue):
            owner.reserved += bundles.count
            account_for(owner, bundles.count)
        else:
            owed = owner.owed if owner.holders else sum(each.count for each in owner.gang.bundles)
            owner.owed = owed - bundles.count
        owner.holders[node.id] = None
        held = node.reserved.setdefault(bundles.gang + shape.key, Reservation(shape, 0, bundles.gang))
        held.count += bundles.count
        held.since_ms = view.event_ms
        add(node.free, shape.needs, -bundles.count)


def account_for(queue: Queue, count: int) -> None:
    """So many of the queue's arrivals, oldest first, were given a node or have landed."""
    timed.take(queue.arrived, count - queue.sure)
    queue.sure = max(0, queue.sure - count)


def release(view: View, node: Node, queue: Queue, most: int) -> int:
    """Release up to `most` of the node's reservations for a queue, and say how many that was."""
    held = node.reserved[queue.shape.key]
    count = min(most, held.count)
    held.count -= count
    queue.reserved -= count
    add(node.free, queue.shape.needs, count)
    if not held.count:
        del node.reserved[queue.shape.key], queue.holders[node.id]
        _watch(view, node)
    return count


def _watch(view: View, node: Node) -> None:
    if node.id in view.starting:
        view.watched[node.id] = None


def release_newest(view: View, queue: Queue, most: int, *, keep_until_ms: int = 0) -> int:
    """Release from the nodes that were reserved last, which are the likeliest to be cancelled."""
    left = most
    while left > 0 and queue.holders:
        node = view.nodes[next(reversed(queue.holders))]
        left -= release(view, node, queue, left)
        node.wanted_until_ms = max(node.wanted_until_ms, keep_until_ms)
    return most - left


def release_gang(view: View, pending: PendingGang) -> None:
    """Its nodes are kept for a while: the group is being placed on them, or planned again."""
    for node_id in pending.holders:
        node = view.nodes[node_id]
        node.wanted_until_ms = view.event_ms + (NOTICE_MS if pending.stand_in else SETTLE_MS)
        for key in [key for key, held in node.reserved.items() if held.gang == pending.gang.id]:
            held = node.reserved.pop(key)
            add(node.free, held.shape.needs, held.count)
        _watch(view, node)
    pending.holders, pending.owed = {}, 0


def reopen(view: View, node: Node, held: Reservation) -> None:
    """The reservation was wrong, and its bundles certainly need another node."""
    if held.gang:
        release_gang(view, view.gangs[held.gang])
    else:
        queue = view.queues[held.shape.key]
        queue.sure += release(view, node, queue, held.count)


def reopen_all(view: View, node: Node) -> None:
    while node.reserved:
        reopen(view, node, next(iter(node.reserved.values())))


def refit(view: View, node: Node) -> None:
    """Count the node's room anew, and evict the reservations that it can no longer honour.

    What displaced a bundle may be the bundle itself, unrecognised, so it counts as landing.
    """
    node.free = free = node.size.copy()
    add(free, node.used, -1)
    if not node.reserved:
        return
    for held in node.reserved.values():
        add(free, held.shape.needs, -held.count)
    for key, held in reversed(list(node.reserved.items())):
        if key not in node.reserved:
            continue
        needs = held.shape.needs
        excess = max((-(free[name] // needs[name]) for name in needs if name in node.size), default=0)
        if not matches(held.shape.selectors, node.labels) or not offers_all(node, needs):
            reopen(view, node, held)
        elif excess > 0 and held.gang:
            view.gangs[held.gang].landing_until_ms = view.event_ms + SETTLE_MS
            release_gang(view, view.gangs[held.gang])
        elif excess > 0:
            queue = view.queues[key]
            timed.push(queue.landed, view.event_ms + SETTLE_MS, release(view, node, queue, excess))


def offers_all(node: Node, names: Iterable[str]) -> bool:
    """Ray's `node:` resources need not be listed: some are implicit on every node."""
    return all(name in node.size or name.startswith("node:") for name in names)
