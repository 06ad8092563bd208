"""Which nodes may go now, and what keeps each of the others. The decider and `explain` both ask here."""

from collections.abc import Collection, Iterator
from functools import cached_property
from heapq import merge
from typing import Literal, NamedTuple

from tidegate.daemon.core import demand, raylets, warmth
from tidegate.daemon.core.lifecycle import is_outdated
from tidegate.daemon.core.planner import floor_holders
from tidegate.daemon.core.purchases import machine, takes_work
from tidegate.daemon.core.timing import REFRESH_MS
from tidegate.daemon.core.view import SERVING, Node, Phase, View
from tidegate.events import Cluster, Removal

KeepReason = Literal[
    "not_ours",
    "uninformed",
    "busy",
    "driver",
    "reserved",
    "settling",
    "starting",
    "idle_timeout",
    "no_idle_timeout",
    "drain_refused",
    "min_workers",
    "request_resources",
    "group",
    "unmatched_raylet",
    "finishing",
    "leaving",
]


class Kept(NamedTuple):
    reason: KeepReason
    until_ms: int | None = None


Verdict = Kept | Removal
CANCELLABLE = (Phase.REQUESTED, Phase.BOOTING)
SHARED = ("idle_timeout", "no_idle_timeout", "min_workers")
"""Reasons that also keep every node of the same type that has not been idle for as long."""


class Keeper:
    """One round of verdicts. Each removal counts towards the limits that the next node is judged by."""

    def __init__(self, view: View, cluster: Cluster, reserved_on: Collection[str] = ()) -> None:
        self._view = view
        self._cluster = cluster
        self._reserved_on = reserved_on
        self._serving = {name: state.serving for name, state in view.types.items()}
        self._running = {name: state.count.get(Phase.RUNNING, 0) for name, state in view.types.items()}
        self._total = sum(self._serving.values())
        self._over_limit = self._total > cluster.max_workers or any(
            count > cluster.node_types[name].max_workers
            for name, count in self._serving.items()
            if name in cluster.node_types
        )

    def verdicts(self, *, every: bool = False) -> Iterator[tuple[list[Node], Verdict]]:
        """For each node in service that might go, or group of them, the first to go first.

        Unless `every` is asked for, a type's resting nodes end with one whose reason holds for the rest too.
        """
        seen: set[str] = set()
        settled: set[str] = set()
        resting = (self._resting(name, settled) for name, state in self._view.types.items() if state.resting)
        for node in merge(self._watched, *resting, key=self._rank):
            if node.id not in seen:
                group = self._groups[node.group] if node.group else [node]
                seen.update(each.id for each in group)
                members = [each for each in group if each.phase in SERVING]
                verdict = self._judge(members, broken=len(members) < len(group))
                if not isinstance(verdict, Kept):
                    self._serving[node.node_type] -= len(members)
                    self._running[node.node_type] -= sum(each.phase is Phase.RUNNING for each in members)
                    self._total -= len(members)
                elif verdict.reason in SHARED and node.resting_ms is not None and not (every or node.spared):
                    settled.add(node.node_type)
                yield members, verdict

    def _resting(self, node_type: str, settled: Collection[str] = ()) -> Iterator[Node]:
        for _, node_id in self._view.types[node_type].resting:
            if node_type in settled:
                return
            yield self._view.nodes[node_id]

    @cached_property
    def _watched(self) -> list[Node]:
        view = self._view
        node_ids = view.watched | view.starting if self._over_limit else view.watched
        nodes = [node for node_id in reversed(node_ids) if (node := view.nodes[node_id]).phase in SERVING]
        return sorted(nodes, key=self._rank)

    def _rank(self, node: Node) -> tuple[int, ...]:
        """First to go first: the least advanced, the outdated, the dearest, the longest idle."""
        return (
            node.phase is not Phase.REQUESTED,
            node.phase is not Phase.BOOTING,
            not is_outdated(self._view, node),
            -node.price,
            node.idle_since_ms or 0,
        )

    def _judge(self, members: list[Node], *, broken: bool) -> Verdict:
        unwanted = self._unwanted(members[0]) or ("raylet_died" if broken else None)
        for node in members:
            if kept := self._own_reason(node, unwanted):
                return kept if len(members) == 1 or kept.until_ms else Kept("group")
        if unwanted:
            return unwanted
        name = members[0].node_type
        if self._serving[name] - len(members) < self._cluster.node_types[name].min_workers:
            return Kept("min_workers")
        if self._view.requested and any(node.id in self._floor for node in members):
            return Kept("request_resources")
        if members[0].phase is not Phase.RUNNING:
            return "unneeded"
        idle_s = (self._view.now_ms - (members[0].idle_since_ms or 0) + 1) / 1000
        return "idle" if idle_s > (self._cluster.node_types[name].idle_timeout_s or 0) else "consolidated"

    def _unwanted(self, node: Node) -> Removal | None:
        """Why a node should go as soon as it safely can, whatever the demand."""
        if node.interrupted_ms is not None:
            return "interrupted"
        if is_outdated(self._view, node):
            return "outdated"
        most = self._cluster.node_types[node.node_type].max_workers
        if self._serving[node.node_type] > most or self._total > self._cluster.max_workers:
            return "over_limit"
        return None

    def _own_reason(self, node: Node, unwanted: Removal | None) -> Kept | None:
        now_ms = self._view.now_ms
        if node.phase is Phase.RUNNING and node.idle_since_ms is None:
            return at_work(node)
        if (node.reserved or node.id in self._reserved_on) and not (unwanted and node.phase in CANCELLABLE):
            return Kept("reserved")
        if node.idle_since_ms is None and node.phase not in CANCELLABLE:
            return Kept("starting", node.deadline_ms)
        if node.idle_since_ms is not None:
            due_ms = node.idle_since_ms + REFRESH_MS if unwanted else self._cold_ms(node, node.idle_since_ms)
            if due_ms is None:
                return Kept("no_idle_timeout")
            if due_ms > now_ms:
                return Kept("idle_timeout", due_ms)
            if node.retry_ms > now_ms:
                return Kept("drain_refused", node.retry_ms)
            if any(raylets.runs_on(other.raylet, node) for other in strangers(self._view) if other.raylet):
                return Kept("unmatched_raylet")
        if node.wanted_until_ms > now_ms and not unwanted:
            return Kept("settling", node.wanted_until_ms)
        if node.wanted_until_ms and node.phase in CANCELLABLE and not unwanted and self._in_doubt:
            return Kept("settling", now_ms + REFRESH_MS)
        return None

    @cached_property
    def _in_doubt(self) -> bool:
        return demand.in_doubt(self._view)

    def _cold_ms(self, node: Node, idle_since_ms: int) -> int | None:
        """When an idle node may go: after its timeout, or once its type has had one too many for as long."""
        timeout_s = self._cluster.node_types[node.node_type].idle_timeout_s
        if timeout_s is None:
            return None
        timeout_ms = round(timeout_s * 1000)
        spare_ms = warmth.last_needed_ms(self._view.types[node.node_type], self._running[node.node_type])
        if spare_ms is None or node.group or node.spared:
            return idle_since_ms + timeout_ms
        return min(idle_since_ms + timeout_ms, max(spare_ms + timeout_ms, idle_since_ms + REFRESH_MS))

    @cached_property
    def _groups(self) -> dict[str, list[Node]]:
        return groups(self._view)

    @cached_property
    def _floor(self) -> set[str]:
        """The floor rests on nodes that stay anyway before it holds any other."""
        view = self._view
        might_go = {
            node.id: node for node in merge(self._watched, *map(self._resting, view.types), key=self._rank)
        }
        order = [node for node in view.nodes.values() if node.id not in might_go] + [*might_go.values()][::-1]
        return floor_holders(view.requested, [machine(node) for node in order if takes_work(node)])


def at_work(node: Node) -> Kept:
    usage = node.usage
    return Kept("driver" if usage and usage.driver and usage.idle_ms is not None else "busy")


def strangers(view: View) -> list[Node]:
    return [view.nodes[node_id] for node_id in view.strangers]


def groups(view: View) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in view.nodes.values():
        if node.group:
            found.setdefault(node.group, []).append(node)
    return found


def may_have_raylet(view: View, node: Node) -> bool:
    """Whether a live raylet that matches no machine could be on this one."""
    since_ms = node.started_ms
    return since_ms is not None and any(other.phase_ms >= since_ms for other in strangers(view))
