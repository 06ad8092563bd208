"""The log, as its writers and readers see it. JetStream provides one, and the simulator another."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from tidegate.events.base import Event, Fenced
from tidegate.events.commands import Order
from tidegate.events.errors import TidegateError


class Deposed(TidegateError):
    """Another daemon wrote to the fenced subject first."""


class LogGap(TidegateError):
    """Events are missing: the log was trimmed past the reader, or lost its tail or its store."""


class Delivery(Protocol):
    """An order on loan to one worker. It goes to another if this one dies before `ack`."""

    @property
    def order(self) -> Order: ...

    async def ack(self) -> None:
        """The order's outcome is stored, or it no longer stands."""

    async def extend(self) -> None:
        """Still working. Due every few seconds."""


class Log(Protocol):
    """An append returns the event's position once it is stored, and waits out an outage."""

    async def append(self, event: Event) -> int: ...

    async def append_fenced(self, event: Fenced, fence: int) -> int:
        """Append only if the last fenced event is at `fence` (0: none). Else raise `Deposed`."""

    def follow(self, after: int) -> AsyncIterator[Sequence[Event]]:
        """Every event after that position, in batches, for ever. Raises `LogGap`, never skips."""

    def deliveries(self) -> AsyncIterator[Delivery]:
        """Orders, at least once each, shared among all workers."""
