"""The decider: from the view to commands."""

from collections.abc import Sequence

from msgspec import Struct

from tidegate.daemon.core import demand, keeping, orders, shadow
from tidegate.daemon.core.draft import Draft, batches
from tidegate.daemon.core.keeping import Keeper, Kept
from tidegate.daemon.core.purchases import serve_demand
from tidegate.daemon.core.timing import HEARTBEAT_MS, SETTLE_MS
from tidegate.daemon.core.view import SERVING, Node, Phase, View
from tidegate.events import Command, DrainRequested, Removal, SetupRequested, TerminationRequested


class Decision(Struct, frozen=True):
    commands: Sequence[Command] = ()
    wake_ms: int = 0
    """When to decide again, if nothing happens before."""


def decide(view: View) -> Decision:
    """The same view always gives the same decision, and is left as it was."""
    if not (view.informed and view.cluster and view.daemon):
        return Decision(wake_ms=view.now_ms + HEARTBEAT_MS)
    draft = Draft(view, view.cluster, view.daemon.epoch)
    serve_demand(draft)
    if view.starting:
        for due_ms in [view.join_due_ms, *(state.until_ms for state in view.attempts.values())]:
            draft.is_due(due_ms)
    if view.watched or view.starting or any(state.resting for state in view.types.values()):
        _tend_nodes(draft)
    for due_ms in demand.next_change_ms(view):
        draft.is_due(due_ms)
    if draft.commands:  # They start timers of their own, none shorter than this.
        draft.is_due(view.now_ms + SETTLE_MS)
    return Decision(shadow.news(view, draft.commands) if view.shadow else draft.commands, draft.wake_ms)


def _tend_nodes(draft: Draft) -> None:
    view = draft.view
    terminate: dict[Removal, list[str]] = {}
    for nodes, verdict in Keeper(view, draft.cluster, draft.reserved_on).verdicts():
        for node in nodes:
            if isinstance(verdict, Kept):
                draft.is_due(verdict.until_ms or 0)
                _keep(draft, node)
            elif node.phase is Phase.RUNNING:
                draft.command(DrainRequested, node=node.id, reason=verdict)
            else:
                terminate.setdefault(verdict, []).append(node.id)
    for group in _spent(draft):
        terminate.setdefault(group[0].removal or "stray", []).extend(node.id for node in group)
    for reason, node_ids in terminate.items():
        for batch in batches(tuple(node_ids)):
            draft.command(TerminationRequested, nodes=batch, reason=reason)


def _keep(draft: Draft, node: Node) -> None:
    view = draft.view
    closable = node.phase is Phase.RUNNING and not (node.usage and node.usage.driver)
    if closable and node.interrupted_ms is not None and draft.is_due(node.retry_ms):
        left_s = max(1, (node.interrupted_ms - view.now_ms) // 1000)
        draft.command(DrainRequested, node=node.id, reason="interrupted", close=True, deadline_s=left_s)
    needs_setup = node.setup == "wanted" and node.phase in orders.SETTING_UP and not view.shadow
    if needs_setup and draft.is_due(node.retry_ms) and not keeping.may_have_raylet(view, node):
        draft.command(SetupRequested, node=node.id)


def _spent(draft: Draft) -> list[list[Node]]:
    """The machines to give back now. The hosts of a group go together."""
    view = draft.view
    due: dict[str, Node] = {}
    for node in map(view.nodes.__getitem__, view.watched):
        if node.phase in SERVING:
            continue
        if node.phase in orders.LEAVING:
            draft.is_due(orders.drain_deadline_ms(node) or 0)
        elif draft.is_due(node.retry_ms) and not keeping.may_have_raylet(view, node):
            due[node.id] = node
    alone = [[node] for node in due.values() if not node.group]
    if len(alone) == len(due):
        return alone
    return alone + [group for group in keeping.groups(view).values() if _all_over(group, due)]


def _all_over(group: list[Node], due: dict[str, Node]) -> bool:
    return all(node.id in due for node in group)
