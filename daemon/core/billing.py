"""What each node has cost, by what it was doing. Billed by the wall clock, as clouds bill."""

from datetime import datetime

from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.view import Activity, Node, Phase, View


def unmetered(node: Node, at: datetime) -> float:
    """Dollars since the node was last metered."""
    if node.activity is None:
        return 0.0
    return max(0.0, (at - node.metered_at).total_seconds()) * node.price / MICRO / 3600


def meter(view: View, node: Node) -> None:
    """Book the time so far. Due whenever the node's price or activity changes."""
    if node.activity is not None:
        dollars = unmetered(node, view.at)
        for spent in (node.spent, view.types[node.node_type].spent):
            spent[node.activity] = spent.get(node.activity, 0.0) + dollars
    node.activity, node.metered_at = activity_of(node), view.at


def activity_of(node: Node) -> Activity | None:
    if node.instance is None or node.phase is Phase.GONE:
        return None
    if node.usage is None:
        return "idle" if Phase.RUNNING in node.history else "booting"
    return "busy" if node.usage.idle_ms is None else "idle"
