"""The one protocol that every source of machines implements, and its typed failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tidegate.events import Attempt, FailureKind, Instance, Resources, Step
from tidegate.events.private import PrivateFiles


class ProviderError(Exception):
    """A classified failure. Kind and code reach the log; the text stays in a private file."""

    def __init__(self, kind: FailureKind, code: str, text: str = "") -> None:
        super().__init__(text or code)
        self.kind: FailureKind = kind
        self.code = code


@dataclass(frozen=True)
class Site:
    """Where the daemon runs."""

    state_dir: Path
    ray_address: str
    """HOST:PORT of the GCS, as the daemon reaches it."""
    head_ip: str
    """The head's private address, as workers reach it."""
    shadow: bool = False
    """The daemon only looks on, so not even a listing may write."""

    @property
    def private(self) -> PrivateFiles:
        return PrivateFiles(self.state_dir)


class Progress(Protocol):
    """How a set-up tells the log what it does."""

    async def step_finished(self, step: Step) -> None: ...

    async def starting_ray(self) -> None:
        """Await this before the first start command. It raises if the node was cancelled."""


class Provider(Protocol):
    """Machines of one cluster.

    Each call makes one try, with a deadline, and raises only `ProviderError`. Retries are the
    workers' job, so every call is safe to repeat. Adapters subclass this for its defaults.
    """

    starts_ray: bool = False
    """Machines start Ray by themselves, and `set_up` is never called."""
    listing_interval_s: float = 10
    visible_within_s: float = 300
    """How long a new instance may be absent from listings."""

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        """Make up to one instance per node. The same attempt again returns the same instances."""

    async def instances(self) -> Sequence[Instance]:
        """All of this cluster's workers, never the head or an unmanaged node. Whole, or it raises."""

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        """Wait for the machine, prepare it and start Ray. A failed step raises kind `setup`."""

    async def terminate(self, instances: Sequence[Instance]) -> None:
        """Terminate them, or stop those that are kept for reuse. One that is gone is no error."""

    def zones(self, node_type: str) -> Sequence[str]:
        """Where to try, best first."""
        return ("",)

    async def reusable(self, node_type: str) -> Sequence[str]:
        """Ids of instances that an attempt may take in place of new ones."""
        return ()

    async def resources(self) -> Mapping[str, Resources]:
        """What the cloud says that each node type has."""
        return {}

    async def prices(self) -> Mapping[str, float]:
        """Dollars per hour, for the node types whose price may be read."""
        return {}

    async def interruptions(self) -> Mapping[str, int]:
        """Instances that the cloud is about to take, and in how many seconds."""
        return {}

    async def maintain(self, running: Sequence[Instance]) -> None:
        """Periodic care for running nodes, such as copying changed file mounts."""
        return
