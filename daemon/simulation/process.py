"""One simulated process's ways out: to the log, the cloud and Ray. Faults strike here."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeVar
from zlib import crc32

from tidegate.daemon.simulation.cloud import ModelCloud
from tidegate.daemon.simulation.faults import Dice
from tidegate.daemon.simulation.log import Loan, MemoryLog
from tidegate.daemon.simulation.ray import Answer, ModelRay
from tidegate.events import Attempt, Event, Fenced, Instance, Moment, Order, Raylet
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import Progress, Provider, ProviderError

SLOW_LOG_S: Final = 8
HANG_S: Final = 900
DRAIN_TIMEOUT_S: Final = 10
LARGE_CLUSTER: Final = 600
TURN_S_PER_NODE: Final = 0.0003
"""Reading a large cluster and deciding take time, so that what happens meanwhile shares the next turn."""

T = TypeVar("T")


class Process(Provider):
    """It is the `Log`, the `Provider` and the `Drainer` of the code that runs in it."""

    def __init__(self, dice: Dice, log: MemoryLog, cloud: ModelCloud, ray: ModelRay) -> None:
        self.starts_ray = cloud.starts_ray
        self.listing_interval_s = cloud.listing_interval_s
        self.visible_within_s = cloud.traits.visible_within_s
        self.killed = asyncio.Event()
        self.restarts = True
        self.follow = log.follow
        self._dice = dice
        self._log = log
        self._cloud = cloud
        self._ray = ray

    def step(self) -> None:
        """A point at which it may be killed. Once it is, nothing that it tries has any effect."""
        if self.killed.is_set() or self._dice.hit(self._dice.faults.crash):
            self.killed.set()
            raise asyncio.CancelledError

    async def append(self, event: Event) -> int:
        if isinstance(event, Moment) and (nodes := len(self._ray.nodes)) > LARGE_CLUSTER:
            await asyncio.sleep(min(1, nodes * TURN_S_PER_NODE))
        await self._log_hop()
        seq = await self._log.append(event)
        await self._log_hop()
        return seq

    async def append_fenced(self, event: Fenced, fence: int) -> int:
        await self._log_hop()
        seq = await self._log.append_fenced(event, fence)
        await self._log_hop()
        return seq

    async def deliveries(self) -> AsyncIterator["_Delivery"]:
        async for loan in self._log.deliveries():
            yield _Delivery(loan.order, loan, self)

    async def drain(self, raylet: Raylet, *, close: bool, deadline_s: int, early: bool) -> Answer:
        """Like the real client, it looks for a driver first."""
        self.step()
        dice, node = self._dice, self._ray.nodes.get(raylet.id)
        answer: Answer = "no_answer"
        if node and any(work.kind == "driver" for work in node.work):
            answer = "driver"
        elif early and node and any(work.kind == "owner" for work in node.work):
            answer = "busy"
        elif not dice.hit(dice.faults.no_answer):
            answer = self._ray.drain(raylet.id, close)
        if answer == "no_answer" or dice.hit(dice.faults.lost_reply):
            answer = "no_answer"
            await asyncio.sleep(DRAIN_TIMEOUT_S)
        self.step()
        return answer

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        return await self._call("launch", lambda: self._cloud.launch(attempt))

    async def instances(self) -> Sequence[Instance]:
        return await self._call("instances", self._cloud.instances)

    async def terminate(self, instances: Sequence[Instance]) -> None:
        await self._call("terminate", lambda: self._cloud.terminate(instances))

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        self.step()
        await self._cloud.set_up(node, instance, progress)
        self.step()

    def zones(self, node_type: str) -> Sequence[str]:
        return self._cloud.zones(node_type)

    async def reusable(self, node_type: str) -> Sequence[str]:
        return await self._cloud.reusable(node_type)

    async def prices(self) -> Mapping[str, float]:
        return await self._cloud.prices()

    async def interruptions(self) -> Mapping[str, int]:
        return await self._cloud.interruptions()

    async def _log_hop(self) -> None:
        if self._dice.hit(self._dice.faults.slow_log):
            await asyncio.sleep(self._dice.uniform(0, SLOW_LOG_S))
        self.step()

    async def _call(self, name: str, effect: Callable[[], Awaitable[T]]) -> T:
        dice, way_s = self._dice, self._cloud.traits.call_s / 2
        await asyncio.sleep(way_s)
        self.step()
        if kind := self._cloud.refuse.get(name):
            raise ProviderError(kind, "Refused")
        if dice.hit(dice.faults.failed_call):
            raise ProviderError("throttled", "RequestLimitExceeded")
        if dice.hit(dice.faults.hang):
            if dice.hit(0.5):
                await effect()
            await asyncio.sleep(dice.uniform(0, HANG_S))
            raise ProviderError("unknown", "Timeout")
        result = await effect()
        await asyncio.sleep(way_s)
        self.step()
        if dice.hit(dice.faults.lost_reply):
            raise ProviderError("unknown", "ConnectionReset")
        return result


@dataclass
class _Delivery:
    order: Order
    loan: Loan
    process: Process

    async def ack(self) -> None:
        self.process.step()
        await self.loan.ack()
        self.process.step()

    async def extend(self) -> None:
        if not self.process.killed.is_set():
            await self.loan.extend()


class MemoryFiles(PrivateFiles):
    """Notes that touch no disk, under keys that every run repeats."""

    def __init__(self) -> None:
        super().__init__(Path())
        self._notes: dict[str, str] = {}

    def note(self, text: str) -> str:
        key = f"note-{crc32(text.encode()):08x}"
        self._notes[key] = text
        return key

    def tail(self, key: str) -> str | None:
        return self._notes.get(key)
