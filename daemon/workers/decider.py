"""The loop around `decide`: store a moment, decide at exactly that position, store the commands."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.decide import Decision, decide
from tidegate.daemon.core.evolve import is_decision_point
from tidegate.daemon.workers.projector import Projector
from tidegate.events import (
    AttemptStarted,
    DaemonStarted,
    DrainAccepted,
    Event,
    Fenced,
    LoadReported,
    Moment,
    RayStarting,
    SetupFinished,
    StepFinished,
    Ticked,
)
from tidegate.events.log import Deposed

CHANGES_NO_DECISION: Final = (Moment, AttemptStarted, StepFinished, RayStarting, SetupFinished, DrainAccepted)


class Decider:
    """One epoch in charge of a cluster. Its methods raise `Deposed` once another daemon is."""

    def __init__(self, projector: Projector, started: DaemonStarted) -> None:
        self.epoch = started.epoch
        self._projector = projector
        self._started = started
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._fence = projector.view.fence
        self._turn = asyncio.Lock()
        self._news = asyncio.Event()
        self._decision = Decision()
        self._due = self._began
        projector.listeners.append(self._hear)

    async def take_charge(self) -> None:
        """Depose any other daemon. The view must have been up to date when this one was made."""
        await self._append(self._started)
        await self._projector.reach(self._fence)

    async def report(self, parts: Sequence[LoadReported]) -> None:
        """Store one load report and decide on it. Its epoch and uptime are filled in here."""
        async with self._turn:
            await self._decide_on(parts)

    async def run(self) -> None:
        """Decide whenever a deadline or a worker's outcome calls for it."""
        while True:
            self._news.clear()
            async with self._turn:
                if self._loop.time() >= self._due:
                    await self._decide_on([Ticked(epoch="", uptime_ms=0)])
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._due):
                    await self._news.wait()

    async def _decide_on(self, parts: Sequence[Moment]) -> None:
        uptime_ms = round((self._loop.time() - self._began) * 1000)
        for part in parts:
            await self._projector.record(replace(part, epoch=self.epoch, uptime_ms=uptime_ms))
        if self._projector.view.fence > self._fence:
            raise Deposed("another daemon has taken charge of this cluster")
        commands, self._decision = self._decision.commands, Decision()
        for command in commands:
            await self._append(command)

    async def _append(self, event: Fenced) -> None:
        self._fence = await self._projector.log.append_fenced(event, self._fence)

    def _hear(self, event: Event) -> None:
        view = self._projector.view
        if isinstance(event, Moment) and event.epoch == self.epoch and is_decision_point(view, event):
            self._decision = decide(view)
            self._wake_at(self._began + (self._decision.wake_ms - view.epoch_ms) / 1000)
        elif self._calls_for_decision(event):
            self._wake_at(self._loop.time())

    def _calls_for_decision(self, event: Event) -> bool:
        if isinstance(event, Fenced):
            return event.epoch != self.epoch
        return not isinstance(event, CHANGES_NO_DECISION)

    def _wake_at(self, due: float) -> None:
        if due < self._due:
            self._news.set()
        self._due = due
