"""The cluster as the log describes it. Plain data: `evolve` changes it, everything else reads it.

Times ending in `_ms` are on the view's own clock, which runs only while a daemon does and never
jumps. `View.wall` turns one into a date. Every dict is in an order that the log alone decides.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from tidegate.daemon.core.shapes import Amounts, Shape
from tidegate.events import (
    Attempt,
    Bundles,
    Cause,
    Cluster,
    DaemonStarted,
    Failure,
    Gang,
    Instance,
    Labels,
    LoadReported,
    Raylet,
    Removal,
    Rival,
    Step,
    Usage,
    Waiting,
)
from tidegate.events.base import UNSTAMPED


class Phase(StrEnum):
    """A node's life, in order."""

    REQUESTED = "requested"  # Decided on; the cloud has not been asked.
    CREATING = "creating"  # An attempt is stored.
    BOOTING = "booting"  # It has a machine, and Ray has not been told to start.
    JOINING = "joining"  # Ray may start on it at any moment.
    RUNNING = "running"
    DRAINING = "draining"  # Ray is being asked to give it up.
    CLOSED = "closed"  # It finishes its work and takes no more.
    SPENT = "spent"  # Of no more use, and about to be terminated.
    STOPPING = "stopping"
    GONE = "gone"


STARTING = frozenset({Phase.REQUESTED, Phase.CREATING, Phase.BOOTING, Phase.JOINING})
SERVING = STARTING | {Phase.RUNNING}
"""The phases in which a node counts as capacity."""

Activity = Literal["booting", "busy", "idle"]


class Reservation(Struct):
    """Pending bundles of one shape that a node has room for."""

    shape: Shape
    count: int
    gang: str = ""
    since_ms: int = 0


class Origin(Struct, frozen=True):
    """Why a node was bought."""

    seq: int
    cause: Cause
    reserved: tuple[Bundles, ...]
    rivals: tuple[Rival, ...]


class Node(Struct, kw_only=True):
    """A worker of ours, or a raylet that joined by other means."""

    id: str
    node_type: str = ""
    managed: bool = True
    """False for the head and for other people's raylets, which only count as capacity."""
    phase: Phase
    phase_ms: int = 0
    history: dict[Phase, datetime] = {}
    """When it last entered each phase."""
    origin: Origin | None = None
    """None if it was adopted."""
    digest: str = ""
    group: str = ""
    attempt: str = ""
    instance: Instance | None = None
    steps: list[Step] = []
    setup: Literal["wanted", "requested", "done"] = "wanted"
    deadline_ms: int = 0
    """While it starts: when it must have joined."""
    retry_ms: int = 0
    """No set-up, drain or termination is asked for before this."""

    raylet: Raylet | None = None
    usage: Usage | None = None
    size: Amounts = {}
    labels: Labels = {}
    used: Amounts = {}
    idle_since_ms: int | None = None
    worked: bool = False
    """Whether it has ever been seen to run anything."""
    reserved: dict[str, Reservation] = {}
    declined: dict[str, int] = {}
    """Keys of shapes that Ray would not place here, each with the time at which that was seen."""

    closing: bool = False
    """Whether the drain under way closes it, rather than asking if it is idle."""
    interrupted_ms: int | None = None
    """When the cloud has said that it will take the machine."""
    removal: Removal | None = None
    failure: Failure | None = None

    price: int = 0
    """Millionths of a dollar per hour."""
    activity: Activity | None = None
    """What its time is being billed as, while it has a machine."""
    metered_at: datetime = UNSTAMPED
    spent: dict[Activity, float] = {}
    """Dollars, up to `metered_at`."""


class Queue(Struct):
    """Ray's pending count of one shape, and what we make of it."""

    shape: Shape
    pending: int = 0
    reserved: int = 0


class PendingGang(Struct):
    """A placement group that Ray has not placed."""

    gang: Gang
    reserved: bool = False


class Backoff(Struct):
    """A node type, or one zone of it, that is left alone for a while."""

    failure: Failure
    until_ms: int
    strikes: int = 1


class TypeState(Struct):
    """What has been learned about a node type."""

    size: Amounts | None = None
    """What its nodes really offered."""
    labels: Labels = {}
    boot_ms: int | None = None
    backoff: Backoff | None = None
    cold_zones: dict[str, int] = {}
    """Zones without capacity, each with the time at which it is tried again."""
    paced: list[tuple[int, int]] = []
    """Recent launches for tasks and actors, as time and count."""
    launched: int = 0
    terminated: int = 0
    failed: int = 0
    spent: dict[Activity, float] = {}
    """Dollars, up to each node's `metered_at`."""


class AttemptState(Struct):
    attempt: Attempt
    started_ms: int
    starts_ray: bool
    open: bool = True


class Incident(Struct, frozen=True):
    """A recent failure, for `status`."""

    seq: int
    at: datetime
    what: Literal["launch", "setup", "join", "instance", "termination", "listing", "config"]
    failure: Failure
    node_type: str = ""
    node: str = ""


class View(Struct, kw_only=True):
    """Everything that decisions depend on."""

    seq: int = 0
    at: datetime = UNSTAMPED
    """The wall clock of the last event."""
    fence: int = 0
    now_ms: int = 0
    now_at: datetime = UNSTAMPED
    """The wall clock at `now_ms`."""
    daemon: DaemonStarted | None = None
    epoch_ms: int = 0
    numbered: int = 0
    """How many node ids this epoch has given out."""

    cluster: Cluster | None = None
    config_failure: Failure | None = None
    cloud_prices: dict[str, float] = {}
    types: dict[str, TypeState] = {}

    ray_problem: str | None = "not_read"
    """None while the load is known: else `not_read`, or the reason of a `ray_lost`."""
    session: str = ""
    parts: list[LoadReported] = []
    listed: bool = False
    listing_failure: Failure | None = None

    nodes: dict[str, Node] = {}
    gone: dict[str, Node] = {}
    """The most recent ones only."""
    by_raylet: dict[str, str] = {}
    by_instance: dict[str, str] = {}
    attempts: dict[str, AttemptState] = {}

    queues: dict[str, Queue] = {}
    gangs: dict[str, PendingGang] = {}
    requested: tuple[Bundles, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    incidents: list[Incident] = field(default_factory=list)

    def wall(self, clock_ms: int) -> datetime:
        return self.now_at + timedelta(milliseconds=clock_ms - self.now_ms)

    def node(self, node_id: str) -> Node | None:
        return self.nodes.get(node_id) or self.gone.get(node_id)
