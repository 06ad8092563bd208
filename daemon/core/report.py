"""The view's answers to an operator's questions, for `status`, `explain` and the metrics."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core import billing, keeping
from tidegate.daemon.core.keeping import Keeper, Kept
from tidegate.daemon.core.shapes import shape_of
from tidegate.daemon.core.view import STARTING, Activity, Node, PendingGang, Phase, Queue, View
from tidegate.events import DEFERRALS, Bundles, Waiting, WaitReason

STALLED: Final = (
    "Ray queues a fraction of a GPU where the free fractions add up to it, even if no one device has that "
    "much, and leaves it there. Use fractions that divide a device evenly."
)

State = Literal["reserved", "landing", "blocked", "open"]


class Standing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Pending bundles that are in one state for one reason."""

    bundles: Bundles
    state: State
    nodes: dict[str, int] = {}
    """If reserved: how many on which node."""
    reason: WaitReason | None = None
    detail: str = ""
    requested: bool = False


def demand(view: View) -> list[Standing]:
    """Every pending bundle once, and the part of `request_resources` that cannot be had."""
    reasons: dict[str, list[Waiting]] = {}
    for entry in view.waiting:
        if not entry.requested:
            reasons.setdefault(entry.bundles.gang or shape_of(entry.bundles).key, []).append(entry)
    return [
        *(each for key, queue in view.queues.items() for each in _queue(view, queue, reasons.get(key, []))),
        *(each for key, gang in view.gangs.items() for each in _gang(view, gang, reasons.get(key, []))),
        *(_waiting(entry, entry.bundles) for entry in view.waiting if entry.requested),
    ]


def _queue(view: View, queue: Queue, reasons: list[Waiting]) -> Iterator[Standing]:
    shape = queue.shape
    if queue.reserved:
        nodes = {node_id: view.nodes[node_id].reserved[shape.key].count for node_id in queue.holders}
        yield Standing(bundles=shape.bundles(queue.reserved), state="reserved", nodes=nodes)
    if queue.landing:
        yield Standing(bundles=shape.bundles(queue.landing), state="landing")
    left = queue.unserved
    if stalled := max(0, queue.pending - queue.reserved - queue.landing) - left:
        yield Standing(bundles=shape.bundles(stalled), state="blocked", reason="stalled", detail=STALLED)
    for entry in reasons:
        if count := left if entry is reasons[-1] else min(left, entry.bundles.count):
            yield _waiting(entry, shape.bundles(count))
            left -= count
    if left:
        yield Standing(bundles=shape.bundles(left), state="open")


def _gang(view: View, pending: PendingGang, reasons: list[Waiting]) -> Iterator[Standing]:
    gang = pending.gang
    counts: dict[str, Bundles] = {}
    for bundles in gang.bundles:
        key = gang.id + shape_of(bundles).key
        before = counts[key].count if key in counts else 0
        counts[key] = replace(bundles, gang=gang.id, count=before + bundles.count)
    for key, bundles in counts.items():
        if pending.holders:
            held = {node_id: view.nodes[node_id].reserved.get(key) for node_id in pending.holders}
            nodes = {node_id: each.count for node_id, each in held.items() if each}
            yield Standing(bundles=bundles, state="reserved", nodes=nodes)
        elif pending.landing_until_ms > view.now_ms:
            yield Standing(bundles=bundles, state="landing")
        else:
            yield _waiting(reasons[0], bundles) if reasons else Standing(bundles=bundles, state="open")


def _waiting(entry: Waiting, bundles: Bundles) -> Standing:
    state: State = "open" if entry.reason in DEFERRALS else "blocked"
    return Standing(
        bundles=bundles, state=state, reason=entry.reason, detail=entry.detail, requested=entry.requested
    )


def keeps(view: View) -> dict[str, Kept]:
    """What keeps each node of the view, and until when if that is known."""
    kept = {node.id: _plainly(view, node) for node in view.nodes.values()}
    if view.informed and view.cluster:
        for nodes, verdict in Keeper(view, view.cluster).verdicts(every=True):
            for node in nodes:
                kept[node.id] = verdict if isinstance(verdict, Kept) else Kept("leaving")
    return kept


def _plainly(view: View, node: Node) -> Kept:
    if not node.managed:
        return Kept("not_ours")
    if not view.informed:
        return Kept("uninformed")
    if node.phase is Phase.RUNNING:
        return keeping.at_work(node)
    if node.phase in STARTING:
        return Kept("reserved")
    if node.phase is Phase.CLOSED:
        return Kept("finishing", node.interrupted_ms)
    if node.phase is Phase.SPENT and keeping.may_have_raylet(view, node):
        return Kept("unmatched_raylet")
    return Kept("leaving")


def expected_ms(view: View, node: Node) -> int | None:
    """When a starting node should join, going by the earlier ones of its type."""
    boot_ms = view.type_state(node.node_type).boot_ms
    return node.origin.at_ms + boot_ms if node.phase in STARTING and node.origin and boot_ms else None


def node_spend(node: Node, at: datetime) -> dict[Activity, float]:
    spent = dict(node.spent)
    if node.activity:
        spent[node.activity] = spent.get(node.activity, 0.0) + billing.unmetered(node, at)
    return spent


def spend(view: View, at: datetime) -> dict[str, dict[Activity, float]]:
    """Dollars by node type, from the start of the log until `at`."""
    totals = {name: dict(state.spent) for name, state in view.types.items()}
    for node in view.nodes.values():
        if node.activity:
            spent = totals[node.node_type]
            spent[node.activity] = spent.get(node.activity, 0.0) + billing.unmetered(node, at)
    return totals
