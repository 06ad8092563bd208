"""The live log, for code without an event loop: it reads like an export."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from tidegate.daemon.core.snapshot import Snapshot
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime.place import Place
from tidegate.events import Event
from tidegate.events.base import UNSTAMPED

if TYPE_CHECKING:
    from tidegate.daemon.runtime.reader import Reader

Batches = AsyncGenerator[Sequence[Event], None]
Point = int | datetime


class LiveLog:
    """A `Recording` that ends where the log did when first asked. Its loop runs only while it waits."""

    def __init__(self, runner: asyncio.Runner, reader: "Reader") -> None:
        self.follows = False
        """Whether its events go on for ever instead."""
        self._run = runner.run
        self._reader = reader
        self._unfinished: set[Batches] = set()

    @cached_property
    def start(self) -> Snapshot | None:
        return self._run(self._reader.base())

    @cached_property
    def last_seq(self) -> int:
        return self._run(self._reader.last_seq())

    @cached_property
    def begins(self) -> datetime:
        return self.start.at if self.start else self._time_of(1)

    def events(self, since: Point | None = None, until: Point | None = None) -> Iterator[Event]:
        return self._read(self._before(since), None if self.follows else self.position(until))

    def resume(self, since: Point | None = None, until: Point | None = None) -> tuple[View, Iterator[Event]]:
        view = self.view(self._before(since))
        return view, self.events(view.seq + 1, until)

    def view(self, until: Point | None = None) -> View:
        return self._run(self._reader.view(None if until is None else self.position(until)))

    def is_stopped(self) -> bool:
        return self._run(self._reader.daemon()) is None

    def position(self, until: Point | None) -> int:
        """That of the last event up to a point."""
        if isinstance(until, datetime):
            return self._held.start - 1 + bisect_right(self._held, until, key=self._time_of)
        return self.last_seq if until is None else min(until, self.last_seq)

    def news(self, after: int) -> Iterator[Event]:
        return self._read(after, self._run(self._reader.last_seq()))

    def pause(self, seconds: float) -> None:
        self._run(asyncio.sleep(seconds))

    async def aclose(self) -> None:
        """End the reads that were given up, while the connection still stands."""
        for batches in self._unfinished:
            await batches.aclose()

    @cached_property
    def _held(self) -> range:
        return range(self.start.seq + 1 if self.start else 1, self.last_seq + 1)

    def _before(self, since: Point | None) -> int:
        if isinstance(since, datetime):
            return self._held.start - 1 + bisect_left(self._held, since, key=self._time_of)
        return min(max(self._held.start, since or 0) - 1, self.last_seq)

    def _time_of(self, seq: int) -> datetime:
        event = self._run(self._reader.log.event(seq))
        return event.at if event else UNSTAMPED

    def _read(self, after: int, until: int | None) -> Iterator[Event]:
        return chain.from_iterable(self._batches(after, until))

    def _batches(self, after: int, until: int | None) -> Iterator[Sequence[Event]]:
        batches = self._reader.log.read(after, until)
        self._unfinished.add(batches)

        async def take() -> Sequence[Event] | None:
            return await anext(batches, None)

        while (batch := self._run(take())) is not None:
            yield batch
        self._unfinished.remove(batches)


@contextmanager
def open_live(where: Place) -> Iterator[LiveLog]:
    from tidegate.daemon.runtime.reader import open_reader  # Reading an export needs no NATS client.

    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            log = LiveLog(runner, runner.run(stack.enter_async_context(open_reader(where))))
            stack.push_async_callback(log.aclose)
            yield log
        finally:
            runner.run(stack.aclose())
