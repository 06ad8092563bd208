"""A cloud worker: takes orders from the log, carries each out, then acknowledges it."""

import asyncio
from collections.abc import Callable
from typing import Final, Literal, Protocol

from tidegate.daemon.core.view import Phase
from tidegate.daemon.workers.desk import Desk
from tidegate.daemon.workers.launching import Launcher
from tidegate.daemon.workers.projector import Projector
from tidegate.daemon.workers.setting_up import set_up
from tidegate.daemon.workers.terminating import Terminator
from tidegate.events import (
    DrainAccepted,
    DrainRefused,
    DrainRequested,
    LaunchRequested,
    Order,
    Raylet,
    SetupRequested,
    TerminationRequested,
)
from tidegate.events.log import Delivery
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import Provider

EXTEND_S: Final = 3

DrainAnswer = Literal["accepted", "busy", "driver", "no_answer"]


class Drainer(Protocol):
    """Ray, as far as workers need it. It answers within a deadline, and never raises."""

    async def drain(self, raylet: Raylet, *, close: bool, deadline_s: int, early: bool) -> DrainAnswer:
        """`early` is before the node's idle timeout, so it is also `busy` if a worker there owns anything."""


class CloudWorker:
    """Orders run side by side, so that one that hangs holds up no other."""

    def __init__(
        self, projector: Projector, provider: Callable[[], Provider], ray: Drainer, private: PrivateFiles
    ) -> None:
        self._desk = Desk(projector, provider, private)
        self._ray = ray
        self._launcher = Launcher(self._desk)
        self._terminator = Terminator(self._desk)
        self._held: dict[int, Delivery] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._extend())
            async for delivery in self._desk.projector.log.deliveries():
                seq = delivery.order.seq
                if seq not in self._held:
                    group.create_task(self._handle(delivery.order))
                self._held[seq] = delivery

    async def _extend(self) -> None:
        while True:
            await asyncio.sleep(EXTEND_S)
            for delivery in list(self._held.values()):
                await delivery.extend()

    async def _handle(self, order: Order) -> None:
        await self._desk.projector.reach(order.seq)
        match order:
            case LaunchRequested():
                await self._launcher.launch(order)
            case SetupRequested():
                await set_up(self._desk, order)
            case DrainRequested():
                await self._drain(order)
            case TerminationRequested():
                await self._terminator.terminate(order)
        await self._held.pop(order.seq).ack()

    async def _drain(self, order: DrainRequested) -> None:
        await self._desk.informed()
        node = self._desk.view.nodes.get(order.node)
        if node is None or node.raylet is None or node.phase is not Phase.DRAINING:
            return
        if order.close and not node.closing:  # A late copy of an order that Ray has refused.
            return
        raylet, record = node.raylet, self._desk.projector.record
        early = order.reason == "consolidated"
        answer = await self._ray.drain(raylet, close=order.close, deadline_s=order.deadline_s, early=early)
        if answer == "accepted":
            await record(DrainAccepted(node=node.id, raylet=raylet.id))
        else:
            await record(DrainRefused(node=node.id, reason=answer))
