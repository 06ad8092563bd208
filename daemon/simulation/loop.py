"""An asyncio loop whose clock skips to the next timer instead of waiting for it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from typing import TypeVarTuple

Args = TypeVarTuple("Args")


class VirtualLoop(asyncio.BaseEventLoop):
    """Starts at 0 s. It serves no socket or thread and fires equal timers in order, so runs repeat."""

    _ready: deque[asyncio.Handle]
    _stopping: bool

    def __init__(self) -> None:
        super().__init__()
        self._now = 0.0
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._numbers = count()

    def time(self) -> float:
        return self._now

    def call_at(
        self, when: float, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heappush(self._timers, (when, next(self._numbers), timer))
        return timer

    def _run_once(self) -> None:
        ready = self._ready
        while not ready and not self._stopping:
            if not self._timers:
                raise RuntimeError("every task of the simulation waits, and no timer is set")
            when, _, timer = heappop(self._timers)
            if not timer.cancelled():
                self._now = max(self._now, when)
                ready.append(timer)
        while ready:
            if not (handle := ready.popleft()).cancelled():
                handle._run()

    def _write_to_self(self) -> None:
        """It never sleeps, so nothing needs to wake it."""
