"""The log in memory, with JetStream's fence and its redelivery of unacknowledged orders."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.simulation.faults import Dice
from tidegate.daemon.simulation.loop import VirtualLoop
from tidegate.events import Event, Fenced, Order
from tidegate.events.log import Deposed, LogGap

START: Final = datetime(2030, 1, 1, tzinfo=UTC)
ACK_WAIT_S: Final = 30
LATE_S: Final = 90


class Loan:
    """A delivery, which is repeated unless it is acknowledged in time."""

    def __init__(self, log: "MemoryLog", order: Order) -> None:
        self.order = order
        self._log = log
        self._expiry = log.offer(order, ACK_WAIT_S)

    async def ack(self) -> None:
        self._expiry.cancel()

    async def extend(self) -> None:
        if not self._expiry.cancelled():
            self._expiry.cancel()
            self._expiry = self._log.offer(self.order, ACK_WAIT_S)


class MemoryLog:
    """An event's position is its index in `events`, plus one."""

    def __init__(self, loop: VirtualLoop, dice: Dice) -> None:
        self.events: list[Event] = []
        self.clock_error_s = 0.0
        self._loop = loop
        self._dice = dice
        self._fence = 0
        self._losses = 0
        self._orders: deque[Order] = deque()
        self._grown = asyncio.Event()
        self._offered = asyncio.Event()

    async def append(self, event: Event) -> int:
        at = START + timedelta(milliseconds=round((self._loop.time() + self.clock_error_s) * 1000))
        event = replace(event, seq=len(self.events) + 1, at=at)
        self.events.append(event)
        self._grown.set()
        if isinstance(event, Order):
            dice = self._dice
            self.offer(event, dice.uniform(0, LATE_S) if dice.hit(dice.faults.late) else 0)
            if dice.hit(dice.faults.duplicate):
                self.offer(event, dice.choice((0, dice.uniform(0, 3), dice.uniform(0, LATE_S))))
        return event.seq

    async def append_fenced(self, event: Fenced, fence: int) -> int:
        if fence != self._fence:
            raise Deposed("another daemon has taken charge of this cluster")
        self._fence = await self.append(event)
        return self._fence

    async def follow(self, after: int) -> AsyncIterator[Sequence[Event]]:
        losses = self._losses
        while losses == self._losses:
            if batch := self.events[after:]:
                after += len(batch)
                yield batch
            else:
                self._grown.clear()
                await self._grown.wait()
        raise LogGap("the log lost its tail")

    async def deliveries(self) -> AsyncIterator[Loan]:
        while True:
            while self._orders:
                order = self._orders.popleft()
                if self.events[order.seq - 1 : order.seq] == [order]:
                    yield Loan(self, order)
            self._offered.clear()
            await self._offered.wait()

    def offer(self, order: Order, after_s: float) -> asyncio.TimerHandle:
        return self._loop.call_later(after_s, self._enqueue, order)

    def _enqueue(self, order: Order) -> None:
        self._orders.append(order)
        self._offered.set()

    def lose_tail(self, count: int) -> None:
        """Forget the newest events, as a server that had not synced them does."""
        del self.events[max(0, len(self.events) - count) :]
        self._fence = next((each.seq for each in reversed(self.events) if isinstance(each, Fenced)), 0)
        self._losses += 1
        self._grown.set()
