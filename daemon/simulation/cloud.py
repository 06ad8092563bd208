"""A model of a cloud: it sells machines, boots them, bills them and sometimes takes them back."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from tidegate.daemon.core.planner import offer_of
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.simulation.faults import Dice
from tidegate.daemon.simulation.loop import VirtualLoop
from tidegate.daemon.simulation.nodes import RayNode
from tidegate.daemon.simulation.ray import Cause, ModelRay
from tidegate.events import Attempt, Cluster, Failure, FailureKind, Instance, Labels, Resources, Step
from tidegate.providers.base import Progress, Provider, ProviderError

RAY_START_SHARE: Final = 0.05
"""The last part of a boot, from the start command until the raylet joins."""
LISTED_AFTER_END_S: Final = 120
STALE_S: Final = 60


@dataclass(frozen=True, kw_only=True)
class CloudTraits:
    """What kind of cloud it is."""

    boot_s: float = 90
    """From a launch until the raylet joins, set-up included."""
    boot_spread: float = 0.1
    """Boots take up to this share more or less."""
    zones: tuple[str, ...] = ("",)
    starts_ray: bool = False
    keeps_stopped: bool = False
    """Machines are stopped and reused, not terminated."""
    names_nodes: bool = False
    """Its instances say which node they were made for."""
    call_s: float = 1
    listing_s: float = Provider.listing_interval_s
    visible_within_s: float = Provider.visible_within_s
    visible_after_s: float = 0
    """How long a new machine is missing from listings."""
    prices: Mapping[str, float] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class Machine:
    """One life of an instance. A stopped one that is reused starts another, under the same id."""

    id: str
    node_type: str
    node: str
    attempt: str
    zone: str
    group: str
    resources: Resources
    labels: Labels
    price_per_hour: float
    launched_s: float
    boot_s: float
    state: Literal["running", "stopped", "gone"] = "running"
    told_to_start: bool = False
    raylet: RayNode | None = None
    ended_s: float | None = None
    failure: Failure | None = None


class ModelCloud(Provider):
    """Its public attributes are a scenario's to read and change."""

    def __init__(self, loop: VirtualLoop, dice: Dice, ray: ModelRay, cluster: Cluster, traits: CloudTraits):
        self.cluster = cluster
        self.traits = traits
        self.starts_ray = traits.starts_ray
        self.listing_interval_s = traits.listing_s
        self.machines: list[Machine] = []
        self.peak: Counter[str] = Counter()
        """The most that were alive at once: by type, and in all under the empty name."""
        self.stock: dict[tuple[str, str], int] = {}
        """By type and zone, how many more can be sold, where that is limited."""
        self.quota: dict[str, int] = {}
        self.broken: set[str] = set()
        self.refuse: dict[str, FailureKind] = {}
        self.real_resources: dict[str, Resources] = {}
        self._loop = loop
        self._dice = dice
        self._ray = ray
        self._listed: dict[str, Machine] = {}
        self._by_token: dict[tuple[str, str], list[Machine]] = {}
        self._shown: dict[tuple[Machine, str], Instance] = {}
        self._alive: Counter[str] = Counter()
        self._doomed: dict[Machine, float] = {}
        self._to_stick = 0

    @property
    def live(self) -> list[Machine]:
        return [each for each in self._listed.values() if each.ended_s is None]

    def launched(self) -> Counter[str]:
        return Counter(each.node_type for each in self.machines)

    def per_node(self) -> Counter[str]:
        return Counter(each.node for each in self.machines)

    def billed_s(self, machine: Machine) -> float:
        return (self._loop.time() if machine.ended_s is None else machine.ended_s) - machine.launched_s

    def bill(self) -> float:
        return sum(self.billed_s(each) * each.price_per_hour for each in self.machines) / 3600

    def stick(self, count: int = 1) -> None:
        """The next machines never boot."""
        self._to_stick += count

    def preempt(self, machine: Machine, notice_s: float = 0) -> None:
        self._doomed[machine] = self._loop.time() + notice_s
        self._loop.call_later(notice_s, self._end, machine, "preempted")

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        token = attempt.id, attempt.zone
        if token not in self._by_token:
            self._by_token[token] = [self._make(attempt, index) for index in range(self._allowance(attempt))]
        return [self._instance(each, "running") for each in self._by_token[token]]

    async def instances(self) -> Sequence[Instance]:
        dice, now_s = self._dice, self._loop.time()
        as_of_s = now_s - (dice.uniform(0, STALE_S) if dice.hit(dice.faults.stale_listing) else 0)
        return [
            self._instance(each, "running" if (each.ended_s or 0) > as_of_s else each.state)
            for each in self._listed.values()
            if each.launched_s + self.traits.visible_after_s <= as_of_s
        ]

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        if machine := self._listed.get(instance.id):
            ready_s = machine.launched_s + machine.boot_s * (1 - RAY_START_SHARE)
            await asyncio.sleep(ready_s - self._loop.time())
        if not machine or machine.ended_s is not None:
            raise ProviderError("setup", "unreachable")
        if machine.node_type in self.broken or self._dice.hit(self._dice.faults.failed_setup):
            await progress.step_finished(Step(kind="setup", exit_code=1))
            raise ProviderError("setup", "exit_1")
        await progress.starting_ray()
        self._start_ray(machine, machine.boot_s * RAY_START_SHARE)

    async def terminate(self, instances: Sequence[Instance]) -> None:
        for instance in instances:
            if machine := self._listed.get(instance.id):
                self._end(machine, "terminated")

    def zones(self, node_type: str) -> Sequence[str]:
        return self.traits.zones

    async def reusable(self, node_type: str) -> Sequence[str]:
        return [m.id for m in self._listed.values() if m.state == "stopped" and m.node_type == node_type]

    async def prices(self) -> Mapping[str, float]:
        return self.traits.prices

    async def interruptions(self) -> Mapping[str, int]:
        now_s = self._loop.time()
        return {each.id: int(at_s - now_s) for each, at_s in self._doomed.items() if each.ended_s is None}

    def _allowance(self, attempt: Attempt) -> int:
        name, wanted, dice = attempt.node_type, len(attempt.nodes), self._dice
        if name not in self.cluster.node_types:
            raise ProviderError("bad_config", "UnknownNodeType")
        if name in self.quota and (wanted := min(wanted, self.quota[name] - self._alive[name])) <= 0:
            raise ProviderError("quota", "InstanceLimitExceeded")
        if dice.hit(dice.faults.stockout):
            wanted = dice.randrange(wanted)
        wanted = min(wanted, self.stock.get((name, attempt.zone), wanted))
        if not (wanted := wanted - wanted % self.cluster.node_types[name].group_size):
            raise ProviderError("no_capacity", "InsufficientInstanceCapacity")
        if (name, attempt.zone) in self.stock:
            self.stock[name, attempt.zone] -= wanted
        return wanted

    def _make(self, attempt: Attempt, index: int) -> Machine:
        name, traits, dice = attempt.node_type, self.traits, self._dice
        node_type = self.cluster.node_types[name]
        offer = offer_of(name, node_type, traits.prices)
        old = self._listed.get(attempt.reuse[index]) if index < len(attempt.reuse) else None
        stuck = self._to_stick > 0 or dice.hit(dice.faults.stuck)
        self._to_stick = max(0, self._to_stick - 1)
        machine = Machine(
            id=old.id if old and old.state == "stopped" else f"i-{len(self.machines) + 1:06}",
            node_type=name,
            node=attempt.nodes[index],
            attempt=attempt.id,
            zone=attempt.zone,
            group=f"{attempt.id}-{index // node_type.group_size}" if node_type.group_size > 1 else "",
            resources=self.real_resources.get(name, node_type.resources),
            labels=offer.labels,
            price_per_hour=offer.price / MICRO,
            launched_s=self._loop.time(),
            boot_s=math.inf if stuck else traits.boot_s * (1 + dice.uniform(-1, 1) * traits.boot_spread),
        )
        self.machines.append(machine)
        self._listed[machine.id] = machine
        self._alive.update((name, ""))
        self.peak |= self._alive
        if self.starts_ray:
            self._start_ray(machine, machine.boot_s)
        return machine

    def _start_ray(self, machine: Machine, after_s: float) -> None:
        machine.told_to_start = True
        self._loop.call_later(after_s, self._join, machine)

    def _join(self, machine: Machine) -> None:
        if machine.ended_s is None and not (machine.raylet and machine.raylet.alive):
            machine.raylet = self._ray.join(machine.resources, machine.labels, machine.id)

    def _end(self, machine: Machine, cause: Cause) -> None:
        if machine.ended_s is not None:
            return
        machine.ended_s = self._loop.time()
        machine.state = "stopped" if self.traits.keeps_stopped and cause == "terminated" else "gone"
        if cause == "preempted":
            machine.failure = Failure(kind="interrupted", code="Server.SpotInstanceTermination")
        if machine.state == "gone":
            self._loop.call_later(LISTED_AFTER_END_S, self._listed.pop, machine.id)
        self._alive.subtract((machine.node_type, ""))
        if machine.raylet:
            self._ray.kill(machine.raylet, cause)

    def _instance(self, machine: Machine, state: Literal["running", "stopped", "gone"]) -> Instance:
        if not (instance := self._shown.get((machine, state))):
            instance = self._shown[machine, state] = Instance(
                id=machine.id,
                node_type=machine.node_type,
                state=state,
                node=machine.node if self.traits.names_nodes else "",
                attempt=machine.attempt,
                zone=machine.zone,
                group=machine.group,
                failure=None if state == "running" else machine.failure,
            )
        return instance
