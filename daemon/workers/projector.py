"""Keeps a view up to date with the log."""

import asyncio
from collections.abc import Callable

from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.view import View
from tidegate.events import Event
from tidegate.events.log import Log


class Projector:
    """One process's view. Listeners hear of each event right after it is applied."""

    def __init__(self, log: Log, view: View) -> None:
        self.log = log
        self.view = view
        self.listeners: list[Callable[[Event], None]] = []
        self._advanced = asyncio.Event()

    async def run(self) -> None:
        async for batch in self.log.follow(self.view.seq):
            for event in batch:
                evolve(self.view, event)
                for listener in self.listeners:
                    listener(event)
            self._advanced.set()
            self._advanced = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for the view to meet a condition."""
        while not condition():
            await self._advanced.wait()

    async def reach(self, seq: int) -> None:
        await self.until(lambda: self.view.seq >= seq)

    async def record(self, event: Event) -> None:
        """Store a fact and wait until the view shows it, and so all that was stored before it."""
        await self.reach(await self.log.append(event))
