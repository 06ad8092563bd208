"""The values that events are made of. Amounts are in Ray's units: CPUs, devices, bytes."""

from typing import Final, Literal

from msgspec import Struct

Resources = dict[str, float]
Labels = dict[str, str]
Selector = dict[str, str]
"""Label name to condition, in Ray's syntax: `a`, `!a`, `in(a,b)` or `!in(a,b)`."""

DEVICES: Final = frozenset(
    {"GPU", "TPU", "neuron_cores", "NPU", "HPU", "RBLN", "FURIOSA", "TTNPU", "MBLT", "MLU"}
)
"""Ray's unit-instance resources: a fraction of one must fit a single device."""


class Value(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Immutable, and encoded without the fields that have their default."""


class NodeType(Value, frozen=True, kw_only=True):
    """A kind of worker that may be bought."""

    resources: Resources
    labels: Labels = {}
    min_workers: int = 0
    max_workers: int
    idle_timeout_s: float | None = 300
    """None keeps idle nodes for ever."""
    priority: int = 0
    price_per_hour: float | None = None
    """From the cluster file. Without it the cloud's price counts, else an estimate."""
    spot: bool = False
    group_size: int = 1
    """How many nodes come and go together, as the hosts of one replica do."""
    digest: str = ""
    """Keyed digest of how a node is made. Nodes made under another one are outdated."""


class Cluster(Value, frozen=True, kw_only=True):
    """All of the cluster file that decisions depend on, and none of its secrets."""

    name: str
    provider: str
    node_types: dict[str, NodeType]
    head_type: str = ""
    """Workers of the head's type are bought only if its `max_workers` allows."""
    max_workers: int
    max_price_per_hour: float | None = None
    upscaling_speed: float | None = 1.0
    """None means no pacing."""
    join_timeout_s: float = 1800
    """From a launch until its raylet must have joined."""
    digest_key: str = ""
    """Names the key of the types' digests, which compare only under the same key."""


class Bundles(Value, frozen=True, kw_only=True):
    """So many requests of one shape."""

    resources: Resources
    count: int = 1
    selectors: tuple[Selector, ...] = ()
    """The label selector, then its fallbacks. Empty means any node."""
    gang: str = ""
    """In reservations and in waiting demand: the placement group that these belong to."""


STAND_IN = "stand-in-"
"""Begins the `gang` of the work of an interrupted node, which is bought for before Ray asks."""

Strategy = Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]


class Gang(Value, frozen=True, kw_only=True):
    """A pending placement group, with only the bundles that are not placed."""

    id: str
    strategy: Strategy
    bundles: tuple[Bundles, ...]


class Raylet(Value, frozen=True, kw_only=True):
    """A live Ray node, as it joined."""

    id: str
    """The start of `ray_node_id`, by which later reports name it."""
    ray_node_id: str = ""
    instance: str = ""
    """Its RAY_CLOUD_INSTANCE_ID, if it was started with one."""
    address: str = ""
    head: bool = False
    total: Resources
    """Without the resources that placement groups add."""
    labels: Labels = {}


class Usage(Value, frozen=True, kw_only=True):
    """What a raylet is doing."""

    raylet: str
    used: Resources = {}
    idle_ms: int | None = None
    """How long Ray has seen it idle. None while it is not."""
    draining: bool = False
    driver: bool = False
    """Whether a live driver runs there, which Ray does not count as activity."""
    actors: bool = False
    """Whether it hosts, or may host, a live actor."""
    gangs: tuple[str, ...] = ()
    """The placement groups that have a bundle there."""
    activity: tuple[str, ...] = ()
    """Ray's own words for what keeps it busy."""


FailureKind = Literal[
    "no_capacity",
    "quota",
    "throttled",
    "auth",
    "bad_config",
    "setup",
    "interrupted",
    "unknown",
]


class Failure(Value, frozen=True, kw_only=True):
    """An outside error, without its text. `unknown` means that the call may have taken effect."""

    kind: FailureKind
    code: str = ""
    note: str = ""
    """Where the text is: a key of `tidegate.events.private.PrivateFiles`."""


class Instance(Value, frozen=True, kw_only=True):
    """One worker machine, as its provider sees it."""

    id: str
    node_type: str
    state: Literal["pending", "running", "stopped", "gone"] = "running"
    """`stopped` and `gone` include the way there."""
    node: str = ""
    """Our id for it, where the provider can tell."""
    attempt: str = ""
    """The attempt that made or last restarted it. Empty if another autoscaler did."""
    name: str = ""
    """What its raylet reports as instance id, where that is not `id`."""
    address: str = ""
    zone: str = ""
    group: str = ""
    """Shared by the hosts of one replica."""
    failure: Failure | None = None
    """Why it ended, or why it will not start."""


class Attempt(Value, frozen=True, kw_only=True):
    """One request to the cloud. Its id is the idempotency token, and a tag on what it makes."""

    id: str
    """Lower-case letters, digits and hyphens, like node ids; at most 40 of them."""
    node_type: str
    nodes: tuple[str, ...]
    zone: str = ""
    reuse: tuple[str, ...] = ()
    """Existing instances to take, one for each of the first nodes. New ones make up the rest."""


StepKind = Literal["connect", "files", "initialization", "docker", "setup", "start"]


class Step(Value, frozen=True, kw_only=True):
    """One part of a node's set-up. Its command and output stay in the node's private file."""

    kind: StepKind
    number: int = 1
    """Position among the commands of its kind, from 1."""
    duration_ms: int = 0
    exit_code: int | None = 0
    """None if it ended without one: a timeout, or a lost connection."""


RivalReason = Literal[
    "dearer",
    "too_small",
    "labels",
    "accelerator",
    "max_workers",
    "unavailable",
    "lower_priority",
    "more_nodes",
    "empties_slower",
    "name",
]


class Rival(Value, frozen=True, kw_only=True):
    """A node type that lost to the one that was bought."""

    node_type: str
    reason: RivalReason
    price_per_hour: float | None = None
    """What the same bundles would cost on that type alone."""
    detail: str = ""


WaitReason = Literal[
    "no_type_fits",
    "node_gone",
    "pinned",
    "stalled",
    "max_workers",
    "type_max_workers",
    "max_price",
    "unavailable",
    "pacing",
    "queue_draining",
]
DEFERRALS: frozenset[WaitReason] = frozenset({"pacing", "queue_draining"})
"""These leave demand open. Every other reason blocks it."""


class Waiting(Value, frozen=True, kw_only=True):
    """Demand that no node was found or bought for, and why."""

    bundles: Bundles
    reason: WaitReason
    detail: str = ""
    """A sentence that says what to change."""
    requested: bool = False
    """Whether it comes from `request_resources`."""
