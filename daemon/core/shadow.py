"""In shadow mode orders change nothing, so the decider would repeat them at every report."""

from collections.abc import Sequence

from tidegate.daemon.core.timing import HEARTBEAT_MS
from tidegate.daemon.core.view import View
from tidegate.events import Command, DrainRequested, LaunchRequested, Order, TerminationRequested

REPEAT_MS = 5 * HEARTBEAT_MS


def remember(view: View, order: Order) -> None:
    view.proposed = {gist: due_ms for gist, due_ms in view.proposed.items() if due_ms > view.now_ms}
    view.proposed[_gist(order)] = view.now_ms + REPEAT_MS


def news(view: View, commands: Sequence[Command]) -> list[Command]:
    return [
        command
        for command in commands
        if not isinstance(command, Order) or view.proposed.get(_gist(command), 0) <= view.now_ms
    ]


def _gist(order: Order) -> str:
    match order:
        case LaunchRequested():
            return f"launch {len(order.nodes)} {order.node_type} {order.reserved}"
        case TerminationRequested():
            return f"terminate {order.nodes}"
        case DrainRequested():
            return f"drain {order.node}"
    return f"set up {order.node}"
