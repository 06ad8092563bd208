"""From Ray's miscounted reports to what is really pending. See docs/design.md for the reasoning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from tidegate.daemon.core import timed
from tidegate.daemon.core.declines import declines
from tidegate.daemon.core.planner import matches
from tidegate.daemon.core.reservations import account_for, release, release_gang, release_newest, reopen
from tidegate.daemon.core.shapes import UNIT, Amounts, Shape, add, resources_of, times_within
from tidegate.daemon.core.timing import DECLINE_MS, DIP_MS, FREED_MS, REFRESH_MS, SETTLE_MS, STALLED_MS
from tidegate.daemon.core.view import Node, PendingGang, Phase, Queue, View
from tidegate.events import Bundles, Gang
from tidegate.events.values import STAND_IN

ANY_NUMBER: Final = 2**40
NOT_MOVED: Final = ("node:", "object_store_memory")


def count_pending(view: View, shape: Shape, count: int) -> None:
    queue = view.queues.get(shape.key)
    if queue is None:
        if not count:
            return
        queue = view.queues[shape.key] = Queue(shape, moved_ms=view.now_ms)
        _credit(view, [queue], [rise for at_ms, rise in view.rises if at_ms > view.now_ms - REFRESH_MS])
    if count < queue.pending:
        queue.moved_ms = view.now_ms
        queue.stalled.clear()
    elif count > queue.pending:
        queue.rose_ms = view.now_ms
    if queue.pending >= queue.known:
        queue.peak = queue.pending
    timed.push(queue.arrived, view.now_ms + SETTLE_MS, count - max(queue.peak, queue.pending, queue.known))
    queue.pending = count


def set_gang(view: View, gang: Gang) -> None:
    """A group shows at once, but room that was freed for it only at the next refresh."""
    known = view.gangs.get(gang.id)
    if known is None or known.gang != gang:
        drop_gang(view, gang.id)
        contested = any(name in view.used for bundles in gang.bundles for name in bundles.resources)
        view.gangs[gang.id] = PendingGang(gang, landing_until_ms=view.now_ms + FREED_MS if contested else 0)


def drop_gang(view: View, gang_id: str) -> None:
    if pending := view.gangs.pop(gang_id, None):
        release_gang(view, pending)


def stand_in_for(view: View, node: Node) -> None:
    """Ask for room for an interrupted node's work now, as one bundle."""
    needs = {name: amount for name, amount in node.used.items() if not name.startswith(NOT_MOVED)}
    if node.raylet and needs:
        whole = {
            name: -(-amount // UNIT) * UNIT if amount > UNIT else amount for name, amount in needs.items()
        }
        gang = Gang(
            id=STAND_IN + node.raylet.id, strategy="PACK", bundles=(Bundles(resources=resources_of(whole)),)
        )
        view.gangs.setdefault(gang.id, PendingGang(gang, until_ms=node.interrupted_ms))


def drop_stand_in(view: View, raylet_id: str) -> None:
    drop_gang(view, STAND_IN + raylet_id)


def in_doubt(view: View) -> bool:
    """Whether any demand may yet need a node that has no reservation.

    That is so while it is landing, for the settling time after its whole queue has vanished, and while it is
    reserved on room whose usage may not show yet.
    """
    since_ms = view.now_ms - SETTLE_MS
    owners: list[Queue | PendingGang] = [*view.queues.values(), *view.gangs.values()]
    holders = (view.nodes[node_id] for owner in owners for node_id in owner.holders)
    return (
        any(queue.landing or not queue.pending for queue in view.queues.values())
        or any(pending.landing_until_ms > view.now_ms for pending in view.gangs.values())
        or any(node.phase is Phase.RUNNING and node.phase_ms > since_ms for node in holders)
    )


def usage_rose(view: View, rises: Sequence[tuple[Node, Amounts]]) -> None:
    """Usage names no shape. So every shape that it might be is in doubt, and the likeliest has landed."""
    recent = view.rises
    if recent and recent[0][0] <= view.now_ms - 2 * REFRESH_MS:
        recent[:] = [entry for entry in recent if entry[0] > view.now_ms - REFRESH_MS]
    recent += [(view.now_ms, rise) for _, rise in rises]
    if not view.queues:
        return
    queues = [queue for queue in view.queues.values() if queue.shape.needs]
    least = _least([queue.shape.needs for queue in queues])
    rises = [(node, rise) for node, rise in rises if times_within(least, rise, 1)]
    by_selectors: dict[str, list[Queue]] = {}
    for queue in queues:
        by_selectors.setdefault(str(queue.shape.selectors), []).append(queue)
    for alike in by_selectors.values():
        _credit(view, alike, [rise for node, rise in rises if matches(alike[0].shape.selectors, node.labels)])
    unexplained = [(node, _land_reserved(view, node, rise)) for node, rise in rises]
    for node, rest in unexplained:
        if any(rest.values()) and times_within(least, rest, 1):
            _land_unreserved(view, node, rest, queues)


def _least(needs: Sequence[Amounts]) -> Amounts:
    """What every one of these shapes needs, at the least."""
    shared = [name for name in needs[0] if all(name in each for each in needs)] if needs else []
    return {name: min(each[name] for each in needs) for name in shared}


def _credit(view: View, queues: Sequence[Queue], rises: Sequence[Amounts]) -> None:
    alike = [(dict(rise), times) for rise, times in Counter(tuple(rise.items()) for rise in rises).items()]
    for queue in queues:
        if needs := queue.shape.needs:
            count = sum(times_within(needs, rise, ANY_NUMBER) * times for rise, times in alike)
            timed.push(queue.landed, view.now_ms + SETTLE_MS, count)


def _land_reserved(view: View, node: Node, rise: Amounts) -> Amounts:
    rest = rise.copy()
    for held in list(node.reserved.values()):
        if held.shape.needs and not held.gang and (count := times_within(held.shape.needs, rest, held.count)):
            queue = view.queues[held.shape.key]
            _landed(view, queue, release(view, node, queue, count), rest)
    return rest


def _land_unreserved(view: View, node: Node, rest: Amounts, queues: Sequence[Queue]) -> None:
    for queue in queues:
        count = times_within(queue.shape.needs, rest, max(queue.pending, queue.known))
        if count and matches(queue.shape.selectors, node.labels):
            released = release_newest(view, queue, count - queue.sure, keep_until_ms=view.now_ms + SETTLE_MS)
            account_for(queue, count - released)
            _landed(view, queue, count, rest)


def _landed(view: View, queue: Queue, count: int, rest: Amounts) -> None:
    add(rest, queue.shape.needs, -count)
    timed.take(queue.dropped, count)
    queue.moved_ms = view.now_ms


def settle(view: View) -> None:
    """Let time pass for all demand."""
    for gang_id, pending in list(view.gangs.items()):
        if pending.until_ms is not None and pending.until_ms <= view.now_ms:
            drop_gang(view, gang_id)
        elif pending.owed and not view.shadow:
            release_gang(view, pending)
    for queue in list(view.queues.values()):
        _settle_queue(view, queue)
    for _, node, held in [entry for entry in declines(view) if entry[0] <= view.now_ms]:
        if node.used:
            node.declined.append(held.shape.key)
        else:
            timed.push(view.queues[held.shape.key].stalled, view.now_ms + STALLED_MS, held.count)
        reopen(view, node, held)
        if not held.gang:
            _settle_queue(view, view.queues[held.shape.key])
    shrunk = [queue for queue in view.queues.values() if queue.reserved > queue.pending]
    if shrunk and _has_new_demand(view):
        for queue in shrunk:  # Room that is probably free is used before any is bought.
            spare = queue.reserved - queue.pending
            queue.sure += release_newest(view, queue, spare, keep_until_ms=view.now_ms + SETTLE_MS)


def _settle_queue(view: View, queue: Queue) -> None:
    now_ms = view.now_ms
    change = max(0, queue.known - queue.pending) - timed.total(queue.dropped)
    timed.push(queue.dropped, now_ms + SETTLE_MS, change)
    timed.take(queue.dropped, -change, newest=True)
    if given_up := timed.take_due(queue.dropped, now_ms):
        # If the count has dipped and risen since, what it lacks now may be a second, later error.
        release_newest(view, queue, given_up - queue.sure, keep_until_ms=queue.rose_ms + SETTLE_MS)
        queue.sure, queue.peak = max(0, queue.sure - given_up), queue.pending

    if queue.pending or now_ms >= queue.moved_ms + DIP_MS:  # A whole queue can vanish for a moment.
        unknown = max(0, queue.pending - queue.known)
        timed.take(queue.arrived, timed.total(queue.arrived) - unknown, newest=True)
        queue.sure += timed.take_due(queue.arrived, now_ms)
    timed.take_due(queue.landed, now_ms)
    timed.take_due(queue.stalled, now_ms)
    beyond_doubt = max(0, queue.pending - queue.known - timed.total(queue.landed))
    timed.take(queue.arrived, beyond_doubt)
    queue.sure += beyond_doubt
    if not queue.pending and not queue.known and now_ms >= queue.moved_ms + SETTLE_MS:
        del view.queues[queue.shape.key]


def _has_new_demand(view: View) -> bool:
    waiting = {entry.bundles.gang for entry in view.waiting}
    return any(queue.unserved and not queue.waits for queue in view.queues.values()) or any(
        pending.gang.id not in waiting for pending in unserved_gangs(view)
    )


def unserved_gangs(view: View) -> list[PendingGang]:
    return [each for each in view.gangs.values() if not each.holders and each.landing_until_ms <= view.now_ms]


def next_change_ms(view: View) -> Iterator[int]:
    """The times at which `settle` would change something."""
    for queue in view.queues.values():
        if queue.reserved:
            yield queue.moved_ms + DECLINE_MS
        if queue.dropped:
            yield queue.dropped[0][0]
        if queue.landing:
            yield from (entries[0][0] for entries in (queue.landed, queue.arrived) if entries)
    for pending in view.gangs.values():
        yield from (pending.landing_until_ms, pending.until_ms or 0)
    yield from (due_ms for due_ms, _, _ in declines(view))
