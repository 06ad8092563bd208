"""The metrics that follow from the view. Where Ray's autoscaler has the same one, it has Ray's name."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Final, get_args

from tidegate.daemon.core import report
from tidegate.daemon.core.failures import pause_of
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import UNIT, Amounts, add
from tidegate.daemon.core.view import STARTING, Phase, View
from tidegate.events import Cluster

RECENT: Final = timedelta(minutes=30)

METRICS: Final = {
    "autoscaler_active_nodes":                       ("Nodes with a live raylet.", "NodeType"),
    "autoscaler_pending_nodes":                      ("Nodes that are starting.", "NodeType"),
    "autoscaler_recently_failed_nodes":              ("Nodes that failed in the last half hour.", "NodeType"),
    "autoscaler_cluster_resources":                  ("Resources of live nodes.", "resource"),
    "autoscaler_pending_resources":                  ("Resources of starting nodes.", "resource"),
    "autoscaler_running_workers_nodes":              ("Workers that have a machine.",),
    "autoscaler_updating_nodes":                     ("Workers being set up.",),
    "autoscaler_started_nodes_total":                ("Machines launched.",),
    "autoscaler_stopped_nodes_total":                ("Machines that ended.",),
    "autoscaler_successful_updates_total":           ("Set-ups that succeeded.",),
    "autoscaler_failed_updates_total":               ("Set-ups that failed.",),
    "autoscaler_node_launch_exceptions_total":       ("Launch requests that the cloud refused.",),
    "autoscaler_config_validation_exceptions_total": ("Edits that broke the cluster file.",),
    "tidegate_healthy":                ("1 while /healthz says so.",),
    "tidegate_readable":               ("1 while a source can be read.", "source"),
    "tidegate_nodes":                  ("Workers by phase.", "NodeType", "phase"),
    "tidegate_pending_bundles":        ("Pending demand by state.", "state", "reason"),
    "tidegate_price_dollars_per_hour": ("What the workers cost now.", "NodeType"),
    "tidegate_spent_dollars_total":    ("What the workers have cost.", "NodeType", "activity"),
    "tidegate_boot_seconds":           ("From launch to joining Ray, as a moving mean.", "NodeType"),
    "tidegate_failed_nodes_total":     ("Nodes that never came to work.", "NodeType"),
    "tidegate_backing_off":            ("1 while a type is passed over.", "NodeType"),
    "tidegate_events_total":           ("Events since this process started.", "type"),
    "tidegate_last_event":             ("The number of the last event.",),
}  # fmt: skip
"""Each with its meaning, then its labels."""

Figure = tuple[str, float, *tuple[str, ...]]
"""A metric, an amount and the values of its labels. Amounts under the same labels add up."""


def figures(view: View, cluster: Cluster, now: datetime) -> Iterator[Figure]:
    yield "tidegate_last_event", view.seq
    yield "tidegate_readable", view.ray_problem is None, "ray"
    yield "tidegate_readable", view.listed and not view.listing_failure, "cloud"
    yield "tidegate_readable", not view.config_failure, "cluster_file"
    for state in get_args(report.State):
        yield "tidegate_pending_bundles", 0, state, ""
    for each in report.demand(view):
        yield "tidegate_pending_bundles", each.bundles.count, each.state, each.reason or ""
    for name, spent in report.spend(view, now).items():
        for activity, dollars in spent.items():
            yield "tidegate_spent_dollars_total", dollars, name, activity
    for name in cluster.node_types | view.types:
        yield from _of_type(view, name)
    yield from _of_nodes(view, cluster.head_type or "head", now)


def _of_type(view: View, name: str) -> Iterator[Figure]:
    state = view.type_state(name)
    yield "autoscaler_active_nodes", 0, name
    yield "autoscaler_recently_failed_nodes", 0, name
    yield "tidegate_price_dollars_per_hour", 0, name
    yield "autoscaler_pending_nodes", sum(state.count.get(phase, 0) for phase in STARTING), name
    yield "autoscaler_started_nodes_total", state.launched
    yield "autoscaler_stopped_nodes_total", state.terminated
    yield "tidegate_failed_nodes_total", state.failed, name
    yield "tidegate_backing_off", pause_of(view, name) is not None, name
    if state.boot_ms:
        yield "tidegate_boot_seconds", state.boot_ms / 1000, name
    for phase, count in state.count.items():
        yield "tidegate_nodes", count, name, phase.value


def _of_nodes(view: View, head_type: str, now: datetime) -> Iterator[Figure]:
    live: Amounts = {"CPU": 0}
    starting: Amounts = {}
    machines = updating = 0
    for node in view.nodes.values():
        if node.raylet:
            yield (
                "autoscaler_active_nodes",
                1,
                node.node_type or (head_type if node.raylet.head else "unmanaged"),
            )
            add(live, node.size)
        elif node.phase in STARTING:
            add(starting, node.size)
            updating += node.setup == "requested"
        if node.activity:
            machines += 1
            yield "tidegate_price_dollars_per_hour", node.price / MICRO, node.node_type
    yield "autoscaler_running_workers_nodes", machines
    yield "autoscaler_updating_nodes", updating
    for name in live | starting:
        if not name.startswith("node:"):
            yield "autoscaler_cluster_resources", live.get(name, 0) / UNIT, name
            yield "autoscaler_pending_resources", starting.get(name, 0) / UNIT, name
    for node in view.gone.values():
        if node.failure and now - node.history[Phase.GONE] < RECENT:
            yield "autoscaler_recently_failed_nodes", 1, node.node_type
