"""How many nodes' worth of each type were in use within the idle timeout. That many stay warm.

Ray spreads work, so nodes stay a little busy long after fewer would do. Once that has lasted for the idle
timeout, the surplus ones go as soon as they are idle. Usage names no shapes, so no packing can be computed
from it. Instead a node counts as able to hold the most that it has been seen to hold.

No busy node is closed to hurry this: a closed raylet exits before it has stored its last task's result.
"""

from bisect import bisect_right
from typing import Final

from tidegate.daemon.core import timed
from tidegate.daemon.core.view import Node, Phase, TypeState, View

WHOLE: Final = 1_000
"""One node's worth."""
NEVER: Final = -(2**53)
OVER: Final = (Phase.SPENT, Phase.STOPPING, Phase.GONE)


def weigh(view: View, node: Node) -> None:
    """Due whenever a node's phase or usage changes."""
    state = view.types[node.node_type]
    share = _share(node)
    if share < node.share:
        _mark(view, state, _nodes(state.in_use))
    state.in_use += share - node.share
    node.share = share


def _share(node: Node) -> int:
    if node.idle_since_ms is not None or node.phase in OVER:
        return 0
    if not node.worked and not (node.usage and (node.usage.activity or node.usage.driver)):
        return 0 if node.origin and node.origin.cause == "demand" else WHOLE  # A queue may be gone by now.
    now = _load(node)
    node.fullest = max(node.fullest, now)
    return WHOLE * now // node.fullest if now and _runs_only_tasks(node) else WHOLE


def _load(node: Node) -> int:
    """The largest share in use of any of its resources."""
    most = 0
    for name, used in node.used.items():
        if (size := node.size.get(name)) and WHOLE * used > most * size:
            most = WHOLE * used // size
    return most


def _runs_only_tasks(node: Node) -> bool:
    usage = node.usage
    return usage is not None and bool(node.used) and not (usage.driver or usage.actors or usage.gangs)


def first_work(view: View, node: Node) -> None:
    """Nodes that join one after another may share a queue without ever working at the same time."""
    state = view.types[node.node_type]
    node_type = view.cluster.node_types.get(node.node_type) if view.cluster else None
    if node_type and node_type.idle_timeout_s:
        timed.take_due(state.newly_used, view.now_ms)
        timed.push(state.newly_used, view.now_ms + round(node_type.idle_timeout_s * 1000), 1)
        _mark(view, state, min(state.serving, timed.total(state.newly_used)))


def assume_all_used(view: View, state: TypeState) -> None:
    """For work that we could not see: before an adoption, while Ray was unreachable, or between reports."""
    _mark(view, state, state.serving)


def last_needed_ms(state: TypeState, nodes: int) -> int | None:
    """When so many nodes were last all in use, if ever. None if they are now, or if it is the last one."""
    if nodes <= max(1, _nodes(state.in_use)):
        return None
    lower = bisect_right(state.peaks, -nodes, key=lambda peak: -peak[1])
    return state.peaks[lower - 1][0] if lower else NEVER


def _nodes(shares: int) -> int:
    return -(-shares // WHOLE)


def _mark(view: View, state: TypeState, nodes: int) -> None:
    """Only a peak that no later one reaches matters, so the list is no longer than the type has had nodes."""
    while state.peaks and state.peaks[-1][1] <= nodes:
        state.peaks.pop()
    state.peaks.append((view.event_ms, nodes))
