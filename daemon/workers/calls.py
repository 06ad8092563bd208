"""Calls to the cloud: each try has a deadline, and this is the only place that retries."""

import asyncio
from collections.abc import Awaitable
from random import Random
from typing import Final, TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from tidegate.daemon.core.timing import CALL_MS
from tidegate.events import Failure
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import ProviderError

CALL_TIMEOUT_S: Final = CALL_MS / 1000
FIRST_WAIT_S: Final = 0.5
LONGEST_WAIT_S: Final = 60

T = TypeVar("T")


async def once(call: Awaitable[T], timeout_s: float | None = CALL_TIMEOUT_S) -> T:
    """Whatever goes wrong, even a bug in an adapter, is a failure of this call alone."""
    try:
        async with asyncio.timeout(timeout_s):
            return await call
    except ProviderError:
        raise
    except Exception as error:
        raise ProviderError("unknown", type(error).__name__, repr(error)) from error


def retrying(tries: int, seed: str) -> AsyncRetrying:
    """Repeats what was throttled or unanswered. The jitter is seeded, so that simulations repeat."""
    random = Random(seed)

    def wait(state: RetryCallState) -> float:
        wait_s = min(LONGEST_WAIT_S, FIRST_WAIT_S * 2.0 ** (state.attempt_number - 1))
        return wait_s * random.uniform(0.7, 1.3)

    return AsyncRetrying(
        stop=stop_after_attempt(tries), wait=wait, retry=retry_if_exception(_may_pass), reraise=True
    )


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and error.kind in ("throttled", "unknown")


def failure_of(error: ProviderError, private: PrivateFiles) -> Failure:
    try:
        note = private.note(str(error))
    except OSError:  # A full disk must not keep the failure itself out of the log.
        note = ""
    return Failure(kind=error.kind, code=error.code, note=note)
