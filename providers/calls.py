"""Blocking SDK calls, from asyncio: paced, bounded in number, and given up at a deadline."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Final, NamedTuple, TypeVar

from tidegate.providers.base import ProviderError

T = TypeVar("T")

CONNECT_TIMEOUT_S: Final = 10
READ_TIMEOUT_S: Final = 45
DEADLINE_S: Final = 60
"""Past the SDK's own timeouts, for what they miss: name lookups, credentials, a trickling reply."""
CALLS_AT_ONCE: Final = 32
"""Of each action, so that one which hangs leaves the others their threads."""


class Rate(NamedTuple):
    burst: int
    per_s: float


class Bucket:
    """Our copy of one of the cloud's token buckets. Takers wait in the order that they came."""

    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._level = float(rate.burst)
        self._at = time.monotonic()

    @property
    def level(self) -> float:
        return min(self._rate.burst, self._level + (time.monotonic() - self._at) * self._rate.per_s)

    def add(self, tokens: int) -> None:
        self._level, self._at = self.level + tokens, time.monotonic()

    async def take(self, tokens: int = 1) -> None:
        self.add(-tokens)
        try:
            await asyncio.sleep(-self._level / self._rate.per_s)
        except asyncio.CancelledError:
            self.add(tokens)
            raise


class Calls:
    """Each call has a thread of its own: one that hangs takes nothing from a pool, nor delays an exit."""

    def __init__(
        self, classify: Callable[[Exception], ProviderError], usual: Rate, rates: Mapping[str, Rate]
    ) -> None:
        self._classify = classify
        self._buckets = defaultdict(lambda: Bucket(usual), {key: Bucket(rate) for key, rate in rates.items()})
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(CALLS_AT_ONCE))

    async def make(self, action: str, call: Callable[[], T]) -> T:
        async with self._slots[action]:
            await self._buckets[action].take()
            outcome = Future[T]()
            threading.Thread(target=self._run, args=(call, outcome), name=action, daemon=True).start()
            try:
                async with asyncio.timeout(DEADLINE_S):
                    return await asyncio.wrap_future(outcome)
            except TimeoutError:
                raise ProviderError("unknown", "Timeout", f"{action}: no answer in {DEADLINE_S} s") from None

    def _run(self, call: Callable[[], T], outcome: Future[T]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except ProviderError as error:
                outcome.set_exception(error)
            except Exception as error:
                outcome.set_exception(self._classify(error))


async def outcome_of(call: Awaitable[T]) -> T | ProviderError:
    try:
        return await call
    except ProviderError as error:
        return error


async def outcomes(calls: Iterable[Awaitable[T]]) -> list[T | ProviderError]:
    """Make the calls side by side, each to its end."""
    return await asyncio.gather(*map(outcome_of, calls))


async def results(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `outcomes`, but then raise the first failure."""
    done = []
    for outcome in await outcomes(calls):
        if isinstance(outcome, ProviderError):
            raise outcome
        done.append(outcome)
    return done
