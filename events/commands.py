"""What the decider decides."""

from typing import Literal

from tidegate.events.base import Command
from tidegate.events.values import Bundles, Rival, Waiting

Cause = Literal["demand", "placement_group", "request_resources", "min_workers"]

Removal = Literal[
    "idle",
    "unneeded",
    "outdated",
    "over_limit",
    "consolidated",
    "interrupted",
    "join_timeout",
    "setup_failed",
    "raylet_died",
    "not_created",
    "vanished",
    "stray",
]


class LaunchRequested(Command, frozen=True, kw_only=True, tag="launch_requested"):
    """Buy these nodes. Each of them holds all of `reserved`."""

    node_type: str
    nodes: tuple[str, ...]
    reserved: tuple[Bundles, ...] = ()
    cause: Cause
    price_per_hour: float
    """Of one node."""
    rivals: tuple[Rival, ...] = ()


class SetupRequested(Command, frozen=True, kw_only=True, tag="setup_requested"):
    """Prepare this node's machine and start Ray on it."""

    node: str


class DrainRequested(Command, frozen=True, kw_only=True, tag="drain_requested"):
    """Ask Ray to give up this node."""

    node: str
    reason: Removal
    close: bool = False
    """Close it to new work and let what runs finish. Otherwise Ray agrees only if it is idle."""
    deadline_s: int = 0
    """When closing: how long the machine will last, or 0 for as long as its work needs."""


class TerminationRequested(Command, frozen=True, kw_only=True, tag="termination_requested"):
    """Give these nodes' machines back. `unneeded` is void for a node that was told to start Ray."""

    nodes: tuple[str, ...]
    reason: Removal


class RoomReserved(Command, frozen=True, kw_only=True, tag="room_reserved"):
    """Pending bundles were assigned to free room on nodes that exist or are starting."""

    reserved: dict[str, tuple[Bundles, ...]]


class DemandWaiting(Command, frozen=True, kw_only=True, tag="demand_waiting"):
    """All the demand that has no node, and why. It replaces the list before it."""

    waiting: tuple[Waiting, ...] = ()


Order = LaunchRequested | SetupRequested | DrainRequested | TerminationRequested
"""The commands that a worker carries out. The others only change the view."""
