"""The cluster as the log describes it. Plain data: `evolve` changes it, everything else reads it.

Times ending in `_ms` are on the view's own clock, which runs only while a daemon does and never
jumps. `View.wall` turns one into a date. Every dict is in an order that the log alone decides.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from tidegate.daemon.core.shapes import Amounts, Shape
from tidegate.daemon.core.timed import Timed, total
from tidegate.events import (
    Attempt,
    AttemptFailed,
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
    WaitReason,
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
IncidentKind = Literal["launch", "setup", "join", "instance", "termination", "listing", "config"]


class Reservation(Struct):
    """Pending bundles of one shape that a node has room for."""

    shape: Shape
    count: int
    gang: str = ""
    since_ms: int = 0


class Origin(Struct, frozen=True):
    """Why a node was bought."""

    seq: int
    at_ms: int
    cause: Cause
    reserved: tuple[Bundles, ...]
    rivals: tuple[Rival, ...]
    at: datetime = UNSTAMPED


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
    joined_at: datetime | None = None
    """When its first raylet joined."""
    origin: Origin | None = None
    """None if it was adopted."""
    digest: str = ""
    group: str = ""
    attempt: str = ""
    tries: int = 0
    starts_ray: bool = False
    """Whether its machine runs Ray without being told to, as a pod does."""
    instance: Instance | None = None
    steps: list[Step] = []
    setup: Literal["wanted", "requested", "done"] = "wanted"
    deadline_ms: int = 0
    """While it starts: when it must have joined."""
    started_ms: int | None = None
    """A raylet that joined since then, and matches no machine, might be this node's."""
    retry_ms: int = 0
    """No set-up, drain or termination is asked for before this."""

    raylet: Raylet | None = None
    usage: Usage | None = None
    size: Amounts = {}
    labels: Labels = {}
    used: Amounts = {}
    free: Amounts = {}
    """Neither used nor reserved."""
    idle_since_ms: int | None = None
    resting_ms: int | None = None
    """Its place in its type's `resting`, if it has one."""
    worked: bool = False
    """Whether it has ever been seen to run anything."""
    reserved: dict[str, Reservation] = {}
    wanted_until_ms: int = 0
    """It lost a reservation that may come back, and is kept until then, or until it gets work."""
    split: bool = False
    """Whether fractions of its devices have been in use since all of them were last free."""
    declined: list[str] = []
    """Keys of shapes that Ray would not place here."""

    closing: bool = False
    """Whether Ray may have closed it to new work. Ray then accepts any drain, which proves nothing."""
    interrupted_ms: int | None = None
    """When the cloud has said that it will take the machine."""
    removal: Removal | None = None
    failure: Failure | None = None

    share: int = 0
    """How much of a node's worth it has in use, in thousandths."""
    fullest: int = 0
    """The highest load that it has had, in thousandths."""
    spared: bool = False
    """It was surplus, but could not go early. Until it works again, it waits out its own idle timeout."""

    price: int = 0
    """Millionths of a dollar per hour."""
    activity: Activity | None = None
    """What its time is being billed as, while it has a machine."""
    metered_at: datetime = UNSTAMPED
    spent: dict[Activity, float] = {}
    """Dollars, up to `metered_at`."""


class Fall(Struct):
    """Tasks that seem to have ended. As many count as still seem so after the settling time."""

    at_ms: int
    run_ms: int
    ended: int
    real: bool
    """Cancelling also shrinks a queue. So it must go on shrinking, or what ran must have stopped."""


class Gauge(Struct, kw_only=True):
    """A measurement of how fast one shape's queue drains."""

    shape: Shape
    began_ms: int
    at_ms: int = 0
    queued_ms: int = 0
    """When any of it was last pending."""
    outlived: bool = False
    """Whether its queue is gone."""
    running: int = 0
    """How many of the shape the cluster's usage could be."""
    others: int
    """How many of those ran before the queue formed, and so may be other work."""
    most_own: int = 0
    unfinished: int = 0
    """Pending and running, when the count of ended tasks last started."""
    run_ms: int = 0
    """The time spent running since then, summed over tasks."""
    fall: Fall | None = None
    proven_ended: int = 0
    proven_run_ms: int = 0

    @property
    def own(self) -> int:
        return max(0, self.running - self.others)


class Queue(Struct):
    """Ray's pending count of one shape, and what we make of it."""

    shape: Shape
    pending: int = 0
    reserved: int = 0
    holders: dict[str, None] = {}
    """The nodes that it is reserved on, oldest first."""
    landed: Timed = []
    """Usage of its shape that appeared lately, which Ray may still count as pending too."""
    arrived: Timed = []
    """Unreserved rises of the count. One that lasts until it is due is surely new demand."""
    sure: int = 0
    """Bundles that are known to wait and have no reservation, even while the count omits them."""
    peak: int = 0
    """The count before it fell below what is known. A rise back to it is no new demand."""
    dropped: Timed = []
    """Known bundles beyond the count. One that lasts until it is due is given up."""
    moved_ms: int = 0
    """When it last shrank, or a bundle landed."""
    rose_ms: int = 0
    stalled: Timed = []
    """Bundles that Ray would not even move to an empty node. They buy no other until they are due."""
    waits: WaitReason | None = None

    @property
    def known(self) -> int:
        return self.reserved + self.sure

    @property
    def landing(self) -> int:
        return min(total(self.landed), max(0, self.pending - self.known))

    @property
    def unserved(self) -> int:
        """What the planner is asked to find room for."""
        return max(0, self.pending - self.reserved - self.landing - total(self.stalled))


class PendingGang(Struct):
    """A placement group that Ray has not placed."""

    gang: Gang
    holders: dict[str, None] = {}
    """The nodes that it is reserved on: for all of its bundles, or for none."""
    owed: int = 0
    """Bundles that later commands of the same decision reserve, unless a crash or a failure comes between."""
    landing_until_ms: int = 0
    until_ms: int | None = None

    @property
    def stand_in(self) -> bool:
        """It is not Ray's, but the work on an interrupted node, which Ray will ask for at `until_ms`."""
        return self.until_ms is not None


class Backoff(Struct):
    """A node type that is left alone for a while."""

    failure: Failure
    since_ms: int
    until_ms: int
    strikes: int = 1


class TypeState(Struct):
    """What has been learned about a node type."""

    count: dict[Phase, int] = {}
    size: Amounts | None = None
    """What its nodes really offered."""
    labels: Labels | None = None
    boot_ms: int | None = None
    backoff: Backoff | None = None
    cold_zones: dict[str, int] = {}
    """Zones without capacity, each with the time at which it is tried again."""
    paced: Timed = []
    """Recent launches for tasks and actors."""
    resting: list[tuple[int, str]] = []
    """Its idle nodes that only wait for time to pass, each with since when, longest idle first."""
    in_use: int = 0
    """The sum of its nodes' shares."""
    peaks: list[tuple[int, int]] = []
    """When that many nodes' worth were last in use: oldest and highest first."""
    newly_used: Timed = []
    """Its nodes that got their first work within the idle timeout."""
    launched: int = 0
    terminated: int = 0
    failed: int = 0
    spent: dict[Activity, float] = {}
    """Dollars, up to each node's `metered_at`."""

    @property
    def serving(self) -> int:
        return sum(count for phase, count in self.count.items() if phase in SERVING)

    @property
    def existing(self) -> int:
        """What the limits count: a machine costs money until it is gone."""
        return sum(self.count.values())


class AttemptState(Struct):
    """A request to the cloud that has no outcome yet."""

    attempt: Attempt
    starts_ray: bool
    shared: bool = False
    """More than one worker has taken it up, so a refusal to one says nothing of the other's request."""
    refusal: AttemptFailed | None = None
    until_ms: int = 0
    """When a shared attempt's refusal counts, if no machine has appeared by then."""


class Incident(Struct, frozen=True):
    """A recent failure, for `status`."""

    seq: int
    at: datetime
    what: IncidentKind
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
    event_ms: int = 0
    """When the last event happened. Only moments move `now_ms`, so a worker's fact is ahead of it."""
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
    ray_lost_ms: int = 0
    session: str = ""
    parts: list[LoadReported] = []
    listed: bool = False
    listing_failure: Failure | None = None

    nodes: dict[str, Node] = {}
    gone: dict[str, Node] = {}
    """The most recent ones only."""
    watched: dict[str, None] = {}
    """Our nodes that every decision looks at: not those that work, rest, or boot for reserved work."""
    starting: dict[str, None] = {}
    join_due_ms: int = 0
    """No starting node's deadline is earlier."""
    drain_due_ms: int = 0
    """Nor is that of any drain."""
    strangers: dict[str, None] = {}
    """Raylets other than the head's that match no machine of ours."""
    by_raylet: dict[str, str] = {}
    by_instance: dict[str, str] = {}
    attempts: dict[str, AttemptState] = {}

    queues: dict[str, Queue] = {}
    gangs: dict[str, PendingGang] = {}
    requested: tuple[Bundles, ...] = ()
    rises: list[tuple[int, Amounts]] = []
    """Usage that has just appeared, for shapes whose pending count shows a little later."""
    used: Amounts = {}
    """Of all raylets together."""
    gauges: dict[str, Gauge] = {}
    task_ms: dict[str, int] = {}
    """By shape: how long one task ran, when its queue last drained."""
    waiting: tuple[Waiting, ...] = ()
    incidents: list[Incident] = []
    proposed: dict[str, int] = {}
    """In shadow mode: recent commands, which are not made again before the given time."""

    @property
    def informed(self) -> bool:
        """Whether the configuration, the load and the cloud's machines are all known."""
        return self.cluster is not None and self.ray_problem is None and self.listed

    @property
    def shadow(self) -> bool:
        return self.daemon is not None and self.daemon.shadow

    def type_state(self, name: str) -> TypeState:
        return self.types.get(name) or TypeState()

    def wall(self, clock_ms: int) -> datetime:
        return self.now_at + timedelta(milliseconds=clock_ms - self.now_ms)

    def node(self, node_id: str) -> Node | None:
        return self.nodes.get(node_id) or self.gone.get(node_id)
