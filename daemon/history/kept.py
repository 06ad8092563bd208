"""What keeps a node, in words."""

from datetime import datetime
from typing import Final

from tidegate.daemon.core import report
from tidegate.daemon.core.keeping import KeepReason, Kept
from tidegate.daemon.core.view import STARTING, Node, View
from tidegate.daemon.history.points import ahead
from tidegate.events import phrases, sentences, words

FIXED: Final[dict[KeepReason, str]] = {
    "not_ours": "it is not ours to remove",
    "uninformed": "nothing is removed while Ray's load or the cloud's machines are unknown",
    "driver": "a live driver runs on it",
    "settling": "demand that was reserved on it may come back",
    "starting": "it is starting Ray, and must have joined",
    "no_idle_timeout": "its type has no idle timeout",
    "drain_refused": "Ray did not agree to drain it, and is asked again",
    "group": "another host of its group is still needed",
    "unmatched_raylet": "a live raylet that matches no machine might be running on it",
    "finishing": "it is closed to new work, and finishes what it has",
}


def kept_by(view: View, node: Node, kept: Kept, now: datetime) -> str:
    """A clause, such as `it is idle, and its timeout runs out at 14:05:03 (in 40 s)`."""
    reason = FIXED.get(kept.reason) or _particular(view, node, kept.reason)
    if kept.until_ms is None:
        return reason
    word = {"starting": "by", "idle_timeout": "at", "drain_refused": "at"}.get(kept.reason, "until")
    return f"{reason} {word} {ahead(view.wall(kept.until_ms), now)}"


def arrival(view: View, node: Node, now: datetime) -> str:
    """When a starting node should join."""
    expected_ms = report.expected_ms(view, node)
    if expected_ms is not None and view.wall(expected_ms) >= now:
        return f"should join at {ahead(view.wall(expected_ms), now)}"
    late = "is later than others of its type, and " if expected_ms is not None else ""
    return f"{late}must join by {ahead(view.wall(node.deadline_ms), now)}"


def _particular(view: View, node: Node, reason: KeepReason) -> str:
    match reason:
        case "busy":
            activity = [each.rstrip(".") for each in node.usage.activity] if node.usage else []
            used = f" with {words.resources(node.usage.used)}" if node.usage and node.usage.used else ""
            return f"Ray reports it busy{used}" + (
                f": {sentences.listing(activity, '; ')}" if activity else ""
            )
        case "reserved":
            held = sentences.demand(
                each.shape.bundles(each.count, each.gang) for each in node.reserved.values()
            )
            return f"it is reserved for {held}"
        case "idle_timeout":
            return "it is idle, and its idle timeout runs out"
        case "min_workers" if view.cluster:
            return f"min_workers of {node.node_type} is {view.cluster.node_types[node.node_type].min_workers}"
        case "request_resources":
            return f"request_resources asks for {sentences.demand(view.requested)}"
    if node.removal is None or node.phase in STARTING:
        return "nothing keeps it, and it is about to be removed"
    return f"it is being removed: {phrases.REMOVALS[node.removal]}"
