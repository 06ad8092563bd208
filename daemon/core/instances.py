"""Applies what the cloud said: attempts, their outcomes, and listings."""

from msgspec.structs import replace

from tidegate.daemon.core import demand, failures, raylets, warmth
from tidegate.daemon.core.lifecycle import admit, forget, move, names_of, review, spend
from tidegate.daemon.core.timing import CALL_MS, COOL_DOWN_MS, START_GRACE_MS, TERMINATE_RETRY_MS
from tidegate.daemon.core.view import STARTING, AttemptState, Node, Phase, View
from tidegate.events import (
    AttemptFailed,
    AttemptStarted,
    Instance,
    InstanceFound,
    InstanceLost,
    InstancesCreated,
    InterruptionNoticed,
    NodesTerminated,
    TerminationFailed,
)


def attempt_started(view: View, event: AttemptStarted) -> None:
    """The log settles races: an attempt keeps only the nodes and instances that were still to be had."""
    attempt = event.attempt
    nodes = [node for node in nodes_in(view, attempt.nodes) if node.phase is Phase.REQUESTED]
    if state := view.attempts.get(attempt.id):
        state.shared = True
    if not nodes or state or any(node.attempt == attempt.id for node in nodes):
        return
    reuse = unclaimed(view, attempt.reuse)[: len(nodes)]
    granted = replace(attempt, nodes=tuple(node.id for node in nodes), reuse=tuple(reuse))
    view.attempts[attempt.id] = AttemptState(granted, event.starts_ray)
    for node in nodes:
        node.attempt, node.starts_ray = attempt.id, event.starts_ray
        node.tries += 1
        move(view, node, Phase.CREATING)


def unclaimed(view: View, instance_ids: tuple[str, ...]) -> list[str]:
    claimed = {each for state in view.attempts.values() for each in state.attempt.reuse}
    return [each for each in instance_ids if each not in claimed and owner_of(view, each) is None]


def nodes_in(view: View, node_ids: tuple[str, ...]) -> list[Node]:
    return [node for node_id in node_ids if (node := view.nodes.get(node_id))]


def owner_of(view: View, instance_id: str) -> Node | None:
    return view.nodes.get(view.by_instance.get(instance_id, ""))


def unbound(view: View, attempt_id: str) -> list[Node]:
    """The nodes of an open attempt that still lack a machine."""
    state = view.attempts.get(attempt_id)
    return [node for node in nodes_in(view, state.attempt.nodes if state else ()) if node.instance is None]


def instances_created(view: View, event: InstancesCreated) -> None:
    for instance in event.instances:
        _see(view, replace(instance, attempt=event.attempt), listed=False)
    for node in unbound(view, event.attempt):
        forget(view, node, "not_created")
    view.attempts.pop(event.attempt, None)


def attempt_failed(view: View, event: AttemptFailed) -> None:
    state = view.attempts.get(event.attempt)
    if state is None or state.refusal:
        return
    failures.note(view, "launch", event.failure, event.node_type)
    if state.shared:
        state.refusal, state.until_ms = event, view.event_ms + CALL_MS
    else:
        _give_up(view, event)


def pass_refusals(view: View) -> None:
    for state in list(view.attempts.values()):
        if state.refusal and state.until_ms <= view.now_ms:
            _give_up(view, state.refusal)


def _give_up(view: View, event: AttemptFailed) -> None:
    nodes = unbound(view, event.attempt)
    del view.attempts[event.attempt]
    state = view.types[event.node_type]
    if event.failure.kind == "no_capacity":
        state.cold_zones[event.zone] = view.event_ms + COOL_DOWN_MS
    if event.final and nodes:
        state.failed += len(nodes)
        failures.back_off(view, event.node_type, event.failure, nodes[0].phase_ms)
    for node in nodes:
        if event.final:
            node.failure = event.failure
            forget(view, node, "not_created")
        else:
            move(view, node, Phase.REQUESTED)


def instance_found(view: View, event: InstanceFound) -> None:
    _see(view, event.instance, listed=True)
    if not unbound(view, event.instance.attempt):
        view.attempts.pop(event.instance.attempt, None)


def _see(view: View, instance: Instance, *, listed: bool) -> None:
    if owner := owner_of(view, instance.id):
        if listed:
            _bind(view, owner, instance)
        return
    state, node = view.attempts.get(instance.attempt), view.nodes.get(instance.node)
    if node is None or node.attempt != instance.attempt or node.instance is not None:
        node = next(iter(unbound(view, instance.attempt)), None)
    if state and node:
        view.types[node.node_type].launched += 1
        if state.starts_ray:
            node.setup, node.started_ms = "done", node.phase_ms
        move(view, node, Phase.JOINING if state.starts_ray else Phase.BOOTING)
        _bind(view, node, instance)
    elif listed or not _was_ours(view, instance):
        _adopt(view, instance)


def _was_ours(view: View, instance: Instance) -> bool:
    """A repeated outcome can name a machine that has come and gone since."""
    last = view.gone.get(view.by_instance.get(instance.id, ""))
    return last is not None and last.attempt == instance.attempt


def _adopt(view: View, instance: Instance) -> None:
    """Ray may run on a machine that the view does not know, so it is given time to show."""
    if view.cluster is None:
        return
    name = instance.node if instance.node and not view.node(instance.node) else instance.id
    node = Node(id=name, node_type=instance.node_type, phase=Phase.JOINING, attempt=instance.attempt)
    node.started_ms, node.retry_ms = -1, view.event_ms + START_GRACE_MS
    admit(view, node)
    warmth.assume_all_used(view, view.types[node.node_type])
    _bind(view, node, instance)
    if node.raylet is None and instance.attempt and _is_stray(view, instance.attempt):
        node.started_ms = view.event_ms
        spend(view, node, "stray")


def _is_stray(view: View, attempt_id: str) -> bool:
    """Whether the attempt was given up, and nothing will start Ray on its machines.

    Attempts are named after their first node and its try, so the view knows its own from those of a lost log.
    """
    node_id, _, number = attempt_id.rpartition("-")
    first = view.node(node_id)
    if first is None or first.starts_ray or attempt_id in view.attempts:
        return False
    return number.isdecimal() and int(number) <= first.tries


def _bind(view: View, node: Node, instance: Instance) -> None:
    node.instance = instance
    node.group = instance.group or node.group
    view.by_instance.update(dict.fromkeys(names_of(node), node.id))
    review(view, node)
    if node.raylet is None:
        raylets.claim_stranger(view, node)


def instance_lost(view: View, event: InstanceLost) -> None:
    node = view.nodes.get(event.node)
    if node is None or (event.remains and (node.raylet or node.phase not in STARTING)):
        return
    if event.failure and node.phase in STARTING:
        failures.node_failed(view, node, "instance", event.failure)
    elif event.failure:
        node.failure = event.failure
        failures.note(view, "instance", event.failure, node.node_type, node.id)
    if event.remains:
        node.started_ms = None
        spend(view, node, "not_created" if event.failure else "vanished")
    else:
        demand.drop_stand_in(view, node.raylet.id if node.raylet else "")
        forget(view, node, "vanished")


def interruption_noticed(view: View, event: InterruptionNoticed) -> None:
    if node := view.nodes.get(event.node):
        node.interrupted_ms = view.event_ms + event.deadline_s * 1000
        demand.stand_in_for(view, node)
        review(view, node)


def nodes_terminated(view: View, event: NodesTerminated) -> None:
    for node in nodes_in(view, event.nodes):
        forget(view, node)


def termination_failed(view: View, event: TerminationFailed) -> None:
    node = view.nodes.get(event.node)
    if node and node.phase is Phase.STOPPING:
        failures.note(view, "termination", event.failure, node.node_type, node.id)
        move(view, node, Phase.SPENT)
        node.retry_ms = view.event_ms + TERMINATE_RETRY_MS
