"""Ray's state, read again and again, as reports of what changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from msgspec.structs import replace

from tidegate.daemon.ray import shapes, wire
from tidegate.daemon.ray.gcs import RayProblem
from tidegate.daemon.ray.tenants import Places, gangs_on
from tidegate.events import Gang, LoadReported, Raylet, Usage
from tidegate.events.codec import encode
from tidegate.events.limits import MAX_EVENT_BYTES, MAX_NODES, MAX_SHAPES

ID_DIGITS: Final = 12
IDLE_JITTER_MS: Final = 400
"""An idle time that falls behind by more than this was reset: the node worked between two reads."""
ENVELOPE_BYTES: Final = 1_000
"""Room in an event for all but its lists."""
IMPLICIT: Final = "node:__internal_implicit_resource_"
"""Every node has one of each such resource, but shows it only while it is in use."""

NO_CHANGE: Final = LoadReported(epoch="", uptime_ms=0)
_LISTS: Final = ("left", "joined", "usage", "pending", "gangs_left", "gangs")


@dataclass(frozen=True)
class Census:
    """What is read apart from the state, and less often."""

    drivers: Places = field(default_factory=Places)
    actors: Places | None = None
    """None if they could not be listed, so that any busy node may host one."""
    stored_request: bytes = b""


@dataclass(slots=True)
class _Node:
    state: wire.Message
    raylet: Raylet
    usage: Usage
    """As last reported, but without the idle time."""
    idle_since_ms: int | None


class LoadDiffer:
    """Remembers what it has reported of one cluster. Its first report is full."""

    def __init__(self, session: str, request: "ResourceRequest") -> None:
        self._session = session
        self._request = request
        self._full = True
        self._census = Census()
        self._nodes: dict[bytes, _Node] = {}
        self._pending: shapes.Counts = {}
        self._raw_pending: list[wire.Message] = []
        self._gangs: dict[str, tuple[wire.Message, Gang | None]] = {}
        self._requested: shapes.Counts | None = None

    def changes(self, state: wire.Message, census: Census, now_ms: int) -> list[LoadReported]:
        """The parts of one report, or none if nothing changed. After an error, start afresh."""
        requested = self._request.update(state, census.stored_request)
        report = replace(
            NO_CHANGE,
            full=self._full,
            session=self._session if self._full else "",
            session_name=state.cluster_session_name if self._full else "",
            requested=None if requested == self._requested else shapes.as_bundles(requested),
            **self._node_changes(state, census, now_ms),
            **self._pending_changes(state),
            **self._gang_changes(state),
        )
        self._full, self._census, self._requested = False, census, requested
        return [] if report == NO_CHANGE else split(report)

    def _node_changes(self, state: wire.Message, census: Census, now_ms: int) -> dict[str, Any]:
        before, self._nodes = self._nodes, {}
        joined, usages = [], []
        same_census = census == self._census
        for node in state.node_states:
            if node.status == wire.NodeStatus.DEAD:
                continue
            idle_ms = node.idle_duration_ms if node.status == wire.NodeStatus.IDLE else None
            idle_since_ms = None if idle_ms is None else now_ms - idle_ms
            # The rest of a node seldom changes, and compares quickly.
            node.idle_duration_ms = node.node_state_version = 0
            known = before.pop(node.node_id, None)
            if known and node == known.state:
                raylet = known.raylet
                usage = known.usage if same_census else replace(known.usage, **_tenants(node, census))
            else:
                raylet, usage = _describe(node, census)
            is_new = not known or raylet != known.raylet
            if is_new:
                joined.append(raylet)
            if not known or is_new or usage != known.usage or _restarted(known.idle_since_ms, idle_since_ms):
                usages.append(replace(usage, idle_ms=idle_ms))
            else:
                idle_since_ms = known.idle_since_ms
            self._nodes[node.node_id] = _Node(node, raylet, usage, idle_since_ms)
        _check_limit(len(self._nodes), MAX_NODES, "nodes")
        left = tuple(node.raylet.id for node in before.values())
        return {"joined": tuple(joined), "usage": tuple(usages), "left": left}

    def _pending_changes(self, state: wire.Message) -> dict[str, Any]:
        raw = list(state.pending_resource_requests)
        unchanged, self._raw_pending = raw == self._raw_pending, raw
        if unchanged:
            return {}
        before, self._pending = self._pending, shapes.counted(raw)
        _check_limit(len(self._pending), MAX_SHAPES, "shapes of pending tasks and actors")
        counts = dict.fromkeys(before, 0) | self._pending
        return {"pending": shapes.as_bundles({k: n for k, n in counts.items() if n != before.get(k)})}

    def _gang_changes(self, state: wire.Message) -> dict[str, Any]:
        before, self._gangs = self._gangs, {}
        changed = []
        for raw in state.pending_gang_resource_requests:
            gang_id = raw.details.partition(":")[0]
            known_raw, known = before.get(gang_id, (None, None))
            gang = known if raw == known_raw else shapes.gang_of(raw)
            if gang:
                self._gangs[gang_id] = raw, gang
                changed += [gang] if gang != known else []
        return {"gangs": tuple(changed), "gangs_left": tuple(g for g in before if g not in self._gangs)}


class ResourceRequest:
    """`request_resources`. A driver leaves it in one of two places, so the one that changed last counts."""

    def __init__(self) -> None:
        self._stored = b""
        self._constraints: list[wire.Message] = []
        self._counts: shapes.Counts = {}

    def update(self, state: wire.Message, stored: bytes) -> shapes.Counts:
        constraints = list(state.cluster_resource_constraints)
        if stored != self._stored:
            self._counts = shapes.stored_request(stored)
        if constraints != self._constraints:
            self._counts = shapes.counted(r for each in constraints for r in each.resource_requests)
        self._stored, self._constraints = stored, constraints
        return self._counts


def split(report: LoadReported) -> list[LoadReported]:
    """Parts that each fit into one event."""
    if len(encode(report)) + ENVELOPE_BYTES <= MAX_EVENT_BYTES:
        return [report]
    first = replace(report, **dict.fromkeys(_LISTS, ()))
    rest = replace(first, requested=None)
    parts = [replace(rest, **{name: chunk}) for name in _LISTS for chunk in _chunks(getattr(report, name))]
    _check_limit(len(encode(first)), MAX_EVENT_BYTES - ENVELOPE_BYTES, "bytes of request_resources")
    return [replace(part, part=n, more=n < len(parts)) for n, part in enumerate([first, *parts])]


def _chunks(items: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    room = MAX_EVENT_BYTES - ENVELOPE_BYTES
    start = filled = 0
    for index, item in enumerate(items):
        size = len(encode(item)) + 1
        _check_limit(size, room, "bytes in one node, request or placement group")
        if filled + size > room:
            yield items[start:index]
            start, filled = index, 0
        filled += size
    if items:
        yield items[start:]


def _describe(node: wire.Message, census: Census) -> tuple[Raylet, Usage]:
    offered, available = node.total_resources, node.available_resources
    total = {name: offered[name] for name in offered if not shapes.GROUP_RESOURCE.search(name)}
    # The object store's level moves all the time, and no task asks for it.
    used = ((k, v - available.get(k, 0)) for k, v in total.items() if k != "object_store_memory")
    raylet = Raylet(
        id=node.node_id.hex()[:ID_DIGITS],
        ray_node_id=node.node_id.hex(),
        instance=node.instance_id,
        address=node.node_ip_address,
        head=wire.HEAD in total,
        total=shapes.amounts(item for item in total.items() if not item[0].startswith(IMPLICIT)),
        labels=dict(sorted(node.labels.items())),
    )
    activity = () if node.status == wire.NodeStatus.IDLE else node.node_activity  # Stale when idle.
    return raylet, Usage(
        raylet=raylet.id,
        used=shapes.amounts(used),
        draining=node.status == wire.NodeStatus.DRAINING,
        gangs=gangs_on(node),
        activity=tuple(sorted(line for line in activity if not shapes.GROUP_RESOURCE.search(line))),
        **_tenants(node, census),
    )


def _tenants(node: wire.Message, census: Census) -> dict[str, Any]:
    busy = node.status != wire.NodeStatus.IDLE
    return {
        "driver": census.drivers.include(node),
        "actors": busy and (census.actors is None or census.actors.include(node)),
    }


def _restarted(reported_ms: int | None, idle_since_ms: int | None) -> bool:
    if reported_ms is None or idle_since_ms is None:
        return reported_ms != idle_since_ms
    return idle_since_ms - reported_ms > IDLE_JITTER_MS


def _check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise RayProblem("too_large", f"Ray reports {count:,} {what}, and tidegate handles at most {most:,}")
