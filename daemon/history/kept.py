"""What keeps a node, in words."""

from datetime import datetime
from typing import Final

from tidegate.daemon.core import report
from tidegate.daemon.core.keeping import KeepReason, Kept
from tidegate.daemon.core.view import Node, View
from tidegate.daemon.history.points import ahead
from tidegate.events import phrases, sentences, words

KEEPS: Final[dict[KeepReason, str]] = {
    "not_ours": "it is not ours to remove",
    "uninformed": "nothing is removed while Ray's load or the cloud's machines are unknown",
    "busy": "Ray reports it busy{what}",
    "driver": "a live driver runs on it",
    "reserved": "it is reserved for {what}",
    "settling": "demand that is in doubt may need it, until {time}",
    "starting": "it is starting Ray, and must have joined by {time}",
    "idle_timeout": "it is idle, and its idle timeout runs out at {time}",
    "no_idle_timeout": "its type has no idle timeout",
    "drain_refused": "Ray did not agree to drain it, and is asked again at {time}",
    "min_workers": "min_workers of {what}",
    "request_resources": "request_resources asks for {what}",
    "group": "another host of its group is still needed",
    "unmatched_raylet": "a live raylet that matches no machine might be running on it",
    "finishing": "it is closed to new work, and finishes what it has",
    "leaving": "it is being removed{what}",
}


def kept_by(view: View, node: Node, kept: Kept, now: datetime) -> str:
    """A clause, such as `it is idle, and its idle timeout runs out at 14:05:03 (in 40 s)`."""
    time = "" if kept.until_ms is None else ahead(view.wall(kept.until_ms), now)
    return KEEPS[kept.reason].format(time=time, what=_what(view, node, kept.reason))


def arrival(view: View, node: Node, now: datetime) -> str:
    """When a starting node should join."""
    expected_ms = report.expected_ms(view, node)
    if expected_ms is not None and view.wall(expected_ms) >= now:
        return f"should join at {ahead(view.wall(expected_ms), now)}"
    late = "is later than others of its type, and " if expected_ms is not None else ""
    return f"{late}must join by {ahead(view.wall(node.deadline_ms), now)}"


def _what(view: View, node: Node, reason: KeepReason) -> str:
    match reason:
        case "busy" if node.usage:
            used = f" with {words.resources(node.usage.used)}" if node.usage.used else ""
            said = {f"Resource: {name} currently in use." for name in node.usage.used}
            activity = sentences.listing([a.rstrip(".") for a in node.usage.activity if a not in said], "; ")
            return f"{used}: {activity}" if activity else used
        case "reserved":
            held = node.reserved.values()
            return sentences.demand(each.shape.bundles(each.count, each.gang) for each in held)
        case "min_workers" if view.cluster:
            return f"{node.node_type} is {view.cluster.node_types[node.node_type].min_workers}"
        case "request_resources":
            return sentences.demand(view.requested)
        case "leaving" if node.removal:
            return f": {phrases.REMOVALS[node.removal]}"
    return ""
