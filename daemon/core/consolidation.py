"""Closes busy nodes that Ray would otherwise keep half filled. That cannot be undone, so it comes last."""

from tidegate.daemon.core import failures, warmth
from tidegate.daemon.core.draft import Draft
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.view import Node, Phase, View
from tidegate.events import DrainRequested
from tidegate.events.limits import MAX_NODES


def consolidate(draft: Draft) -> None:
    """Close the emptiest nodes of a type that has more than must stay warm, and no idle one to give up."""
    view = draft.view
    if view.queues or view.gangs or view.requested or draft.commands:
        return
    for name, state in view.types.items():
        if state.in_use and (count := _surplus(draft, name)) > 0:
            nodes = [node for node in view.nodes.values() if node.node_type == name and _closable(view, node)]
            for node in sorted(nodes, key=warmth.load)[:count]:
                draft.command(DrainRequested, node=node.id, reason="consolidated", close=True)
            if nodes:
                draft.is_due(view.now_ms + 1)  # Another type's turn comes with these counted.
                return


def _surplus(draft: Draft, name: str) -> int:
    view, node_type, state = draft.view, draft.cluster.node_types.get(name), draft.view.types[name]
    if not node_type or node_type.idle_timeout_s is None or node_type.group_size > 1:
        return 0
    timeout_ms = round(node_type.idle_timeout_s * 1000)
    if state.refilled_ms + timeout_ms <= view.now_ms:
        return 0  # Its nodes are emptying by themselves.
    warm, until_ms = warmth.warm(view, state, timeout_ms)
    draft.is_due(until_ms)
    surplus = state.serving - max(warm, node_type.min_workers)
    if surplus <= 0 or failures.pause_of(view, name):
        return 0
    watched = map(view.nodes.__getitem__, view.watched)
    if any(node.node_type == name and node.phase is Phase.RUNNING for node in watched):
        return 0
    return min(surplus, _replaceable(draft, name))


def _replaceable(draft: Draft, name: str) -> int:
    """How many more nodes could be closed, with every closed one replaced at once within the limits."""
    view, cluster = draft.view, draft.cluster
    claimed = {key: 2 * each.existing - each.serving for key, each in view.types.items()}
    room = min(
        cluster.node_types[name].max_workers - claimed[name],
        min(cluster.max_workers, MAX_NODES) - sum(claimed.values()),
    )
    if cluster.max_price_per_hour is None or room <= 0:
        return room
    prices = {node.node_type: node.price for node in view.nodes.values()}
    left = round(cluster.max_price_per_hour * MICRO) - sum(prices.get(k, 0) * n for k, n in claimed.items())
    return min(room, left // max(1, prices[name]))


def _closable(view: View, node: Node) -> bool:
    return node.phase is Phase.RUNNING and node.retry_ms <= view.now_ms and warmth.runs_only_tasks(node)
