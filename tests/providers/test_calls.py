import asyncio
import threading

from tidegate.providers import calls
from tidegate.providers.base import ProviderError
from tidegate.providers.calls import Bucket, Calls, Rate, outcomes


async def test_calls_that_hang_end_at_their_deadline_and_exhaust_nothing(monkeypatch):
    made = Calls(lambda error: ProviderError("unknown", "Other"), Rate(1000, 1), {})
    released = threading.Event()
    with monkeypatch.context() as hurried:
        hurried.setattr(calls, "DEADLINE_S", 0.01)
        failures = await outcomes(made.make("delete", released.wait) for _ in range(3 * calls.CALLS_AT_ONCE))
    assert {(each.kind, each.code) for each in failures} == {("unknown", "Timeout")}
    assert await made.make("delete", lambda: "answered") == "answered"
    released.set()


async def test_a_taker_that_gives_up_returns_its_tokens():
    bucket = Bucket(Rate(burst=5, per_s=0.0001))
    taking = asyncio.create_task(bucket.take(100))
    await asyncio.sleep(0)
    assert bucket.level < 0
    taking.cancel()
    await asyncio.wait([taking])
    assert bucket.level >= 5
