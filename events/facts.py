"""What the daemon and its workers observe."""

from typing import Literal

from tidegate.events.base import Event, Fenced, Moment
from tidegate.events.values import (
    Attempt,
    Bundles,
    Cluster,
    Failure,
    Gang,
    Instance,
    Raylet,
    Step,
    Usage,
)


class DaemonStarted(Fenced, frozen=True, kw_only=True, tag="daemon_started"):
    """A daemon took charge, deposing any other."""

    format: int
    version: str
    solver: str
    shadow: bool = False
    """Its commands are recorded, but change neither the cloud nor the view."""


class Configured(Event, frozen=True, kw_only=True, tag="configured"):
    """The cluster file was read, at a start or after an edit."""

    cluster: Cluster


class ConfigRejected(Event, frozen=True, kw_only=True, tag="config_rejected"):
    """An edit broke the cluster file. The last good configuration stays."""

    failure: Failure


class PricesChanged(Event, frozen=True, kw_only=True, tag="prices_changed"):
    """The cloud quoted these dollars per hour, by node type."""

    prices: dict[str, float]


class Ticked(Moment, frozen=True, kw_only=True, tag="ticked"):
    """The decider woke without news from Ray: for a deadline, or for a worker's outcome."""


class LoadReported(Moment, frozen=True, kw_only=True, tag="load_reported"):
    """What changed in Ray. A large report comes in parts, and applies with its last."""

    full: bool = False
    """It lists everything: raylets and demand that it omits are gone."""
    session: str = ""
    """In a full report: Ray's cluster id, which changes when the head is replaced."""
    session_name: str = ""
    """In a full report: the name by which Ray's dashboards select metrics."""
    part: int = 0
    more: bool = False
    joined: tuple[Raylet, ...] = ()
    usage: tuple[Usage, ...] = ()
    left: tuple[str, ...] = ()
    pending: tuple[Bundles, ...] = ()
    """Tasks and actors: the new count of each shape that changed, 0 included."""
    gangs: tuple[Gang, ...] = ()
    gangs_left: tuple[str, ...] = ()
    requested: tuple[Bundles, ...] | None = None
    """All of `request_resources`, if it changed."""


class RayLost(Event, frozen=True, kw_only=True, tag="ray_lost"):
    """Ray cannot be read, or is not ours to scale. Nothing is decided until a full load report."""

    epoch: str
    reason: Literal["unreachable", "unauthenticated", "other_autoscaler", "too_large"]


class AttemptStarted(Event, frozen=True, kw_only=True, tag="attempt_started"):
    """A worker is about to ask the cloud for machines."""

    attempt: Attempt
    starts_ray: bool = False
    """The machines start Ray by themselves, so they need no set-up and cannot be cancelled."""


class InstancesCreated(Event, frozen=True, kw_only=True, tag="instances_created"):
    """The cloud answered an attempt. Nodes that got no instance are gone, and planned anew."""

    attempt: str
    instances: tuple[Instance, ...]


class AttemptFailed(Event, frozen=True, kw_only=True, tag="attempt_failed"):
    """The cloud refused an attempt, or did not answer."""

    attempt: str
    node_type: str
    zone: str = ""
    failure: Failure
    final: bool = True
    """No other zone is left to try, so its nodes are gone."""


class StepFinished(Event, frozen=True, kw_only=True, tag="step_finished"):
    """One step of a node's set-up ended, well or not."""

    node: str
    step: Step


class RayStarting(Event, frozen=True, kw_only=True, tag="ray_starting"):
    """A worker is about to start Ray on this node, unless the node was cancelled first."""

    node: str


class SetupFinished(Event, frozen=True, kw_only=True, tag="setup_finished"):
    """Every set-up and start command of this node succeeded."""

    node: str


class SetupFailed(Event, frozen=True, kw_only=True, tag="setup_failed"):
    """This node's set-up ended early."""

    node: str
    failure: Failure


class DrainAccepted(Event, frozen=True, kw_only=True, tag="drain_accepted"):
    """Ray gave up this node, or closed it to new work."""

    node: str
    raylet: str


class DrainRefused(Event, frozen=True, kw_only=True, tag="drain_refused"):
    """The node stays in service."""

    node: str
    reason: Literal["busy", "driver", "no_answer"]


class NodesTerminated(Event, frozen=True, kw_only=True, tag="nodes_terminated"):
    """The cloud took these nodes' machines back, or they never had one."""

    nodes: tuple[str, ...]


class TerminationFailed(Event, frozen=True, kw_only=True, tag="termination_failed"):
    """The cloud did not take this node's machine back. It will be asked again."""

    node: str
    failure: Failure


class InstanceFound(Event, frozen=True, kw_only=True, tag="instance_found"):
    """A listing showed a live instance that the view lacks, or has other details of."""

    instance: Instance


class InstanceLost(Event, frozen=True, kw_only=True, tag="instance_lost"):
    """A node's machine ended without our asking, or will never start."""

    node: str
    failure: Failure | None = None
    remains: bool = False
    """Something of it still exists, and must be given back."""


class InterruptionNoticed(Event, frozen=True, kw_only=True, tag="interruption_noticed"):
    """The cloud will take this node's machine."""

    node: str
    deadline_s: int


class CloudListed(Event, frozen=True, kw_only=True, tag="cloud_listed"):
    """The view agrees with a whole listing: the first of this epoch, or the first after a failure."""

    epoch: str


class ListingFailed(Event, frozen=True, kw_only=True, tag="listing_failed"):
    """The cloud could not be listed, which says nothing about its machines."""

    failure: Failure


class Unreadable(Event, frozen=True, kw_only=True, tag="unreadable"):
    """Never stored: what a reader sees in place of a message that is damaged, foreign or lost."""

    fenced: bool = False
    """Whether that message lies on the fenced subject."""
