"""Finding room for open demand, and buying what is missing."""

import math
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core import demand, failures, lifecycle, sizing, turnover
from tidegate.daemon.core.draft import BATCH, Draft, batches
from tidegate.daemon.core.planner import Machine, Offer, Plan, Problem, Purchase, plan
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import shape_of
from tidegate.daemon.core.timing import PACE_MS, PACE_STEP_MS, REFRESH_MS
from tidegate.daemon.core.view import SERVING, Node, Phase, View
from tidegate.events import Bundles, DemandWaiting, LaunchRequested, RoomReserved, Waiting
from tidegate.events.limits import MAX_NODES

LEAST_PACE: Final = 5
WAITING_SHOWN: Final = 1_000
RESERVATIONS_PER_COMMAND: Final = 2_000
DRAINING: Final = "these tasks are short: present and starting nodes reach them about as soon as a new one"


def serve_demand(draft: Draft) -> None:
    view = draft.view
    tasks, deferred = _open_tasks(draft)
    gangs = [pending.gang for pending in demand.unserved_gangs(view)]
    short = any(
        node_type.min_workers > view.type_state(name).serving
        for name, node_type in draft.cluster.node_types.items()
        if node_type.min_workers
    )
    if not (tasks or gangs or short or view.requested):
        _publish(draft, deferred)
    elif gangs or short or view.requested or not _still_paced(draft):
        problem = replace(_means(draft), tasks=tasks, gangs=gangs, requested=view.requested)
        _carry_out(draft, plan(problem), {offer.name: offer for offer in problem.offers}, deferred)


def _open_tasks(draft: Draft) -> tuple[list[Bundles], list[Waiting]]:
    """The tasks and actors to plan for, and those whose turn will come soon enough as it is."""
    tasks, deferred = [], []
    for queue in draft.view.queues.values():
        if unserved := queue.unserved:
            if count := turnover.worth_buying(draft.view, queue):
                tasks.append(queue.shape.bundles(count))
            if count < unserved:
                rest = queue.shape.bundles(unserved - count)
                deferred.append(Waiting(bundles=rest, reason="queue_draining", detail=DRAINING))
                draft.is_due(draft.view.now_ms + REFRESH_MS)
    return tasks, deferred


def _still_paced(draft: Draft) -> bool:
    """Whether all open demand is known to wait for the pace, so that planning again would buy little."""
    view = draft.view
    if any(queue.unserved and queue.waits != "pacing" for queue in view.queues.values()):
        return False
    launched_ms = [state.paced[-1][0] - PACE_MS for state in view.types.values() if state.paced]
    if launched_ms and not draft.is_due(max(launched_ms) + PACE_STEP_MS):
        return True
    return any(_pace(draft, name) <= 0 for name in view.types)


def _means(draft: Draft) -> Problem:
    view, cluster = draft.view, draft.cluster
    existing = sum(state.existing for state in view.types.values())
    max_price = None
    if cluster.max_price_per_hour is not None:
        spending = sum(node.price for node in view.nodes.values())
        max_price = max(0, round(cluster.max_price_per_hour * MICRO) - spending)
    return Problem(
        offers=sizing.with_handicaps(draft, [_offer(draft, name) for name in sorted(cluster.node_types)]),
        machines=machines(view),
        max_nodes=max(0, min(cluster.max_workers, MAX_NODES) - existing),
        max_price=max_price,
    )


def _offer(draft: Draft, name: str) -> Offer:
    offer = lifecycle.offer(draft.view, name)
    assert offer is not None
    node_type, state = draft.cluster.node_types[name], draft.view.type_state(name)
    unavailable = ""
    if (pause := failures.pause_of(draft.view, name)) and not draft.is_due(pause.until_ms):
        unavailable = f"{pause.failure.kind} ({pause.failure.code})"
    at_most = max(0, node_type.max_workers - state.existing)
    at_least = min(at_most, max(0, node_type.min_workers - state.serving))
    return replace(offer, at_least=at_least, at_most=at_most, unavailable=unavailable)


def machines(view: View) -> list[Machine]:
    """The nodes that take work: busy ones first, then idle ones, then those that start soonest."""
    busy: list[Machine] = []
    idle: list[Machine] = []
    starting: list[Machine] = []
    for node in view.nodes.values():
        if takes_work(node):
            running = busy if node.idle_since_ms is None else idle
            (running if node.phase is Phase.RUNNING else starting).append(machine(node))
    return busy + idle + starting


def takes_work(node: Node) -> bool:
    """Buying and keeping must count the same nodes, or one cancels what the other has just bought."""
    sound = node.phase is Phase.RUNNING or (node.phase in SERVING and node.failure is None)
    return sound and node.interrupted_ms is None


def machine(node: Node) -> Machine:
    return Machine(
        id=node.id,
        size=node.size,
        free=node.free,
        labels=node.labels,
        running=node.phase is Phase.RUNNING,
        gangs=node.usage.gangs if node.usage else (),
        declined=node.declined,
        reserved=[(held.shape, held.count) for held in node.reserved.values()] if node.reserved else (),
    )


def _carry_out(draft: Draft, planned: Plan, offers: dict[str, Offer], deferred: list[Waiting]) -> None:
    draft.reserved_on.update(planned.placed)
    widest = max(map(len, planned.placed.values()), default=1)
    for batch in batches(list(planned.placed.items()), max(1, RESERVATIONS_PER_COMMAND // max(1, widest))):
        draft.command(RoomReserved, reserved=dict(batch))
    allowed: dict[str, int] = {}
    held_back: dict[str, Bundles] = {}
    plain_work_waits = False
    for purchase in sorted(planned.purchases, key=lambda each: _goes_last(offers[each.node_type])):
        count, name = purchase.count, purchase.node_type
        if purchase.cause == "demand" and offers[name].group_size == 1:
            pace = 0 if plain_work_waits and _goes_last(offers[name]) else _pace(draft, name)
            count = max(0, min(count, allowed.setdefault(name, pace)))
            allowed[name] -= count
            _hold_back(held_back, purchase, purchase.count - count)
            plain_work_waits |= count < purchase.count and not _goes_last(offers[name])
        _launch(draft, purchase, count, offers[name])
    detail = "upscaling_speed paces launches; raise it to start more nodes at once"
    paced = [Waiting(bundles=bundles, reason="pacing", detail=detail) for bundles in held_back.values()]
    _publish(draft, [*deferred, *planned.blocked, *paced])
    if paced:
        draft.is_due(draft.view.now_ms + PACE_MS)


def _goes_last(offer: Offer) -> bool:
    """Ray fills a GPU node that joins first with CPU work, and its GPU work then needs another."""
    return offer.accelerator


def _pace(draft: Draft, name: str) -> int:
    """How many nodes of a type may be launched now for tasks and actors."""
    speed, state = draft.cluster.upscaling_speed, draft.view.type_state(name)
    if speed is None:
        return MAX_NODES
    most = max(LEAST_PACE, math.ceil(min(speed, MAX_NODES) * max(1, state.count.get(Phase.RUNNING, 0))))
    return most - sum(count for due_ms, count in state.paced if not draft.is_due(due_ms))


def _hold_back(held_back: dict[str, Bundles], purchase: Purchase, nodes: int) -> None:
    for bundles in purchase.reserved if nodes else ():
        shape = shape_of(bundles)
        before = held_back[shape.key].count if shape.key in held_back else 0
        held_back[shape.key] = shape.bundles(before + bundles.count * nodes)


def _launch(draft: Draft, purchase: Purchase, count: int, offer: Offer) -> None:
    for nodes in batches(draft.new_nodes(count), max(1, BATCH // offer.group_size) * offer.group_size):
        draft.command(
            LaunchRequested,
            node_type=purchase.node_type,
            nodes=nodes,
            reserved=purchase.reserved,
            cause=purchase.cause,
            price_per_hour=offer.price / MICRO,
            rivals=purchase.rivals,
        )


def _publish(draft: Draft, waiting: Sequence[Waiting]) -> None:
    """Record why demand waits whenever the reasons change. The counts follow from the load reports."""
    shown = tuple(waiting[:WAITING_SHOWN])
    if list(map(_gist, shown)) != list(map(_gist, draft.view.waiting)):
        draft.command(DemandWaiting, waiting=shown)


def _gist(entry: Waiting) -> object:
    bundles = entry.bundles if entry.requested or entry.bundles.gang else shape_of(entry.bundles).key
    return bundles, entry.reason, entry.detail
