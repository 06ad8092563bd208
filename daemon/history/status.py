"""The cluster at a glance: what `status --json` and `replay --json` print."""

from collections import Counter
from datetime import datetime
from typing import Final, Literal, get_args

from msgspec import Struct

from tidegate.daemon.core import report
from tidegate.daemon.core.keeping import KeepReason, Kept
from tidegate.daemon.core.prices import MICRO, price_of
from tidegate.daemon.core.view import STARTING, Activity, Incident, Node, Phase, View
from tidegate.daemon.history.kept import arrival, kept_by
from tidegate.daemon.history.problems import Problem, note_of, problems
from tidegate.events import Bundles, Failure, Resources, Step, sentences
from tidegate.events.private import PrivateFiles

State = Literal["requested", "booting", "busy", "idle", "leaving"]
"""The phases as an operator groups them."""
Spent = dict[Activity, float]

INCIDENTS: Final = {
    "launch": "Launching {type} failed",
    "setup": "Set-up of {node} ({type}) failed",
    "join": "{node} ({type}) failed",
    "instance": "Lost the machine of {node} ({type})",
    "termination": "Terminating {node} ({type}) failed",
    "listing": "Listing the cloud failed",
    "config": "An edit broke the cluster file",
}


class NodeStatus(Struct, frozen=True, kw_only=True):
    id: str
    type: str
    managed: bool
    phase: Phase
    state: State | Literal["gone"]
    since: datetime
    instance: str
    address: str
    resources: Resources
    used: Resources
    kept_by: KeepReason | None
    kept_until: datetime | None
    why: str
    price_per_hour: float
    spent: Spent


class TypeStatus(Struct, frozen=True, kw_only=True):
    nodes: dict[State, int]
    min_workers: int
    max_workers: int
    launched: int
    price_per_hour: float | None
    """Of one node. None for a type that the cluster file no longer has."""
    price_source: str | None
    spent: Spent


class RecentFailure(Struct, frozen=True, kw_only=True):
    seq: int
    at: datetime
    node: str
    node_type: str
    failure: Failure
    text: str
    note: str


class Status(Struct, frozen=True, kw_only=True):
    cluster: str
    provider: str
    seq: int
    at: datetime
    problems: list[Problem]
    price_per_hour: float
    max_price_per_hour: float | None
    spent: Spent
    node_types: dict[str, TypeStatus]
    nodes: list[NodeStatus]
    demand: list[report.Standing]
    requested: tuple[Bundles, ...]
    failures: list[RecentFailure]


def status_of(
    view: View, now: datetime, private: PrivateFiles | None = None, stopped: bool = False
) -> Status:
    """`stopped` says that no daemon answers."""
    keeps, types = report.keeps(view), _types(view, now)
    return Status(
        cluster=view.cluster.name if view.cluster else "",
        provider=view.cluster.provider if view.cluster else "",
        seq=view.seq,
        at=view.at,
        problems=problems(view, now, private, stopped),
        price_per_hour=price_per_hour(view),
        max_price_per_hour=view.cluster.max_price_per_hour if view.cluster else None,
        spent={each: sum(row.spent[each] for row in types.values()) for each in get_args(Activity)},
        node_types=types,
        nodes=[node_status(view, node, keeps[node.id], now) for node in view.nodes.values()],
        demand=report.demand(view),
        requested=view.requested,
        failures=[_failure(view, incident, private) for incident in view.incidents],
    )


def price_per_hour(view: View) -> float:
    """Of the workers that have a machine."""
    return sum(node.price for node in view.nodes.values() if node.activity) / MICRO


def state_of(node: Node) -> State:
    if node.phase is Phase.RUNNING:
        return "busy" if node.idle_since_ms is None else "idle"
    if node.phase in STARTING:
        return "booting" if node.instance else "requested"
    return "leaving"


def failed_step(node: Node) -> Step | None:
    return node.steps[-1] if node.steps and node.steps[-1].exit_code != 0 else None


def node_status(view: View, node: Node, kept: Kept | None, now: datetime) -> NodeStatus:
    why = kept_by(view, node, kept, now) if kept else ""
    if kept and kept.reason == "reserved" and node.phase in STARTING:
        why += f"; {arrival(view, node, now)}"
    return NodeStatus(
        id=node.id,
        type=node.node_type,
        managed=node.managed,
        phase=node.phase,
        state="gone" if node.phase is Phase.GONE else state_of(node),
        since=min(node.history.values(), default=view.at),
        instance=(node.instance.name or node.instance.id) if node.instance else "",
        address=(node.raylet and node.raylet.address) or (node.instance and node.instance.address) or "",
        resources=node.raylet.total if node.raylet else {},
        used=node.usage.used if node.usage else {},
        kept_by=kept.reason if kept else None,
        kept_until=view.wall(kept.until_ms) if kept and kept.until_ms is not None else None,
        why=why,
        price_per_hour=node.price / MICRO,
        spent=_whole(report.node_spend(node, now)),
    )


def _whole(spent: Spent) -> Spent:
    return {"booting": 0.0, "busy": 0.0, "idle": 0.0, **spent}


def _types(view: View, now: datetime) -> dict[str, TypeStatus]:
    declared = view.cluster.node_types if view.cluster else {}
    spent = report.spend(view, now)
    counts = Counter((node.node_type, state_of(node)) for node in view.nodes.values() if node.managed)
    rows = {}
    for name in {**{name: None for name, each in declared.items() if each.max_workers}, **spent}:
        node_type = declared.get(name)
        price = price_of(name, node_type, view.cloud_prices) if node_type else None
        rows[name] = TypeStatus(
            nodes={state: counts[name, state] for state in get_args(State)},
            min_workers=node_type.min_workers if node_type else 0,
            max_workers=node_type.max_workers if node_type else 0,
            launched=view.type_state(name).launched,
            price_per_hour=price.per_hour if price else None,
            price_source=price.source if price else None,
            spent=_whole(spent.get(name, {})),
        )
    return rows


def _failure(view: View, incident: Incident, private: PrivateFiles | None) -> RecentFailure:
    node = view.node(incident.node)
    step = failed_step(node) if node and incident.what == "setup" else None
    cause = sentences.step(step) if step else sentences.failure(incident.failure)
    what = INCIDENTS[incident.what].format(node=incident.node, type=incident.node_type)
    return RecentFailure(
        seq=incident.seq,
        at=incident.at,
        node=incident.node,
        node_type=incident.node_type,
        failure=incident.failure,
        text=f"{what}: {cause}",
        note=note_of(incident.failure, private),
    )
