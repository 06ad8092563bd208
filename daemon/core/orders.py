"""Applies commands, and the outcomes of set-ups and drains.

The view may have moved on since a command was decided, and an outcome may come twice. So each of
these acts only in the phases that it was meant for.
"""

from typing import Final

from tidegate.daemon.core import failures, timed
from tidegate.daemon.core.instances import nodes_in, pass_refusals
from tidegate.daemon.core.lifecycle import admit, forget, move, review, set_deadline, spend
from tidegate.daemon.core.reservations import reserve
from tidegate.daemon.core.shapes import shape_of
from tidegate.daemon.core.timing import (
    ATTEMPT_MS,
    DRAIN_MS,
    DRAIN_RETRY_MS,
    PACE_MS,
    START_GRACE_MS,
    TERMINATE_MS,
)
from tidegate.daemon.core.view import SERVING, Node, Origin, Phase, View
from tidegate.events import (
    DemandWaiting,
    DrainAccepted,
    DrainRefused,
    DrainRequested,
    Failure,
    LaunchRequested,
    RayStarting,
    RoomReserved,
    SetupFailed,
    SetupFinished,
    SetupRequested,
    StepFinished,
    TerminationRequested,
)

STEPS_KEPT: Final = 200
LEAVING: Final = (Phase.DRAINING, Phase.CLOSED)
SETTING_UP: Final = (Phase.BOOTING, Phase.JOINING)


def _in(view: View, node_id: str, *phases: Phase) -> Node | None:
    node = view.nodes.get(node_id)
    return node if node and node.phase in phases else None


def launch_requested(view: View, event: LaunchRequested) -> None:
    node_type = view.cluster.node_types.get(event.node_type) if view.cluster else None
    group_size = node_type.group_size if node_type else 1
    origin = Origin(event.seq, view.event_ms, event.cause, event.reserved, event.rivals, event.at)
    for index, node_id in enumerate(event.nodes):
        group = event.nodes[index - index % group_size] if group_size > 1 else ""
        node = Node(id=node_id, node_type=event.node_type, phase=Phase.REQUESTED, origin=origin, group=group)
        admit(view, node)
        reserve(view, node, event.reserved)
        review(view, node)
    if event.cause == "demand":
        paced = view.types[event.node_type].paced
        timed.take_due(paced, view.now_ms)
        timed.push(paced, view.now_ms + PACE_MS, len(event.nodes))


def room_reserved(view: View, event: RoomReserved) -> None:
    for node_id, bundles in event.reserved.items():
        if node := _in(view, node_id, *SERVING):
            reserve(view, node, bundles)


def demand_waiting(view: View, event: DemandWaiting) -> None:
    view.waiting = event.waiting
    tasks = (entry for entry in event.waiting if not entry.requested and not entry.bundles.gang)
    reasons = {shape_of(entry.bundles).key: entry.reason for entry in tasks}
    for key, queue in view.queues.items():
        queue.waits = reasons.get(key)


def setup_requested(view: View, event: SetupRequested) -> None:
    if node := _in(view, event.node, *SETTING_UP):
        node.setup = "requested"
        review(view, node)


def step_finished(view: View, event: StepFinished) -> None:
    if node := view.node(event.node):
        node.steps.append(event.step)
        del node.steps[:-STEPS_KEPT]


def ray_starting(view: View, event: RayStarting) -> None:
    if node := _in(view, event.node, Phase.BOOTING):
        node.started_ms = view.now_ms
        move(view, node, Phase.JOINING)


def setup_finished(view: View, event: SetupFinished) -> None:
    if (node := view.nodes.get(event.node)) and node.setup == "requested":
        node.setup = "done"


def setup_failed(view: View, event: SetupFailed) -> None:
    node = view.nodes.get(event.node)
    if node is None or node.setup != "requested" or node.phase not in SERVING:
        return
    node.setup = "done"
    failures.node_failed(view, node, "setup", event.failure)
    if node.phase is Phase.BOOTING or (node.phase is Phase.JOINING and event.failure.code == "raylet_died"):
        spend(view, node, "setup_failed")
    elif node.phase is Phase.JOINING:  # Ray may be starting all the same.
        set_deadline(view, node, min(node.deadline_ms, view.event_ms + START_GRACE_MS))


def drain_requested(view: View, event: DrainRequested) -> None:
    if node := _in(view, event.node, Phase.RUNNING, Phase.DRAINING):
        node.removal, node.closing = event.reason, node.closing or event.close
        move(view, node, Phase.DRAINING)


def drain_accepted(view: View, event: DrainAccepted) -> None:
    node = _in(view, event.node, Phase.RUNNING, Phase.DRAINING)
    if node and node.raylet and node.raylet.id == event.raylet:
        move(view, node, Phase.CLOSED)


def drain_refused(view: View, event: DrainRefused) -> None:
    if node := _in(view, event.node, Phase.DRAINING):
        if node.removal == "consolidated" and event.reason == "busy":
            node.removal, node.spared = None, True
        elif event.reason != "no_answer":
            node.removal, node.closing = None, False
            node.idle_since_ms = None if node.idle_since_ms is None else view.event_ms
        move(view, node, Phase.RUNNING)
        node.retry_ms = view.event_ms + DRAIN_RETRY_MS


def termination_requested(view: View, event: TerminationRequested) -> None:
    for node in nodes_in(view, event.nodes):
        if node.phase is Phase.REQUESTED:
            forget(view, node, event.reason)
        elif node.phase in (Phase.BOOTING, Phase.SPENT, Phase.STOPPING):
            node.removal = event.reason
            move(view, node, Phase.STOPPING)
            node.retry_ms = view.event_ms + TERMINATE_MS


def drain_deadline_ms(node: Node) -> int | None:
    """When we stop waiting for Ray's answer, or for an idle raylet to exit."""
    if node.phase is Phase.DRAINING or (node.phase is Phase.CLOSED and not node.closing and not node.used):
        return node.phase_ms + DRAIN_MS
    return None


def pass_deadlines(view: View) -> None:
    pass_refusals(view)
    if view.starting and view.join_due_ms <= view.now_ms:
        _give_up_on_late_nodes(view)
    if view.drain_due_ms <= view.now_ms:
        _give_up_on_late_drains(view)


def _give_up_on_late_drains(view: View) -> None:
    view.drain_due_ms = view.now_ms + DRAIN_MS
    for node in [node for node_id in view.watched if (node := view.nodes[node_id]).phase in LEAVING]:
        due_ms = drain_deadline_ms(node)
        if due_ms is None or due_ms > view.now_ms:
            view.drain_due_ms = min(view.drain_due_ms, node.phase_ms + DRAIN_MS)
        elif node.phase is Phase.DRAINING:
            move(view, node, Phase.RUNNING)
        else:
            node.started_ms = view.now_ms
            spend(view, node, node.removal or "idle")


def _give_up_on_late_nodes(view: View) -> None:
    for node in [view.nodes[node_id] for node_id in view.starting]:
        if node.phase is Phase.CREATING and node.deadline_ms <= view.now_ms:
            node.deadline_ms = node.phase_ms + ATTEMPT_MS  # Its machine may yet come, and count as one.
        if node.deadline_ms > view.now_ms:
            continue
        if node.failure:
            spend(view, node, "setup_failed")
        else:
            failures.node_failed(view, node, "join", Failure(kind="setup", code="join_timeout"))
            spend(view, node, "join_timeout")
    view.join_due_ms = min((view.nodes[node_id].deadline_ms for node_id in view.starting), default=0)
