"""Follow a cluster's events from your own program.

async with subscribe(url, "my-cluster") as events:
    async for event in events:
        match event:
            case LaunchRequested(nodes=nodes): ...
            case Gap(): ...
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Final

from msgspec import Struct
from nats.aio.subscription import Subscription

from tidegate.events.base import Event
from tidegate.events.errors import TidegateError
from tidegate.events.jetstream import JetStreamLog, Link, connect, stored_event
from tidegate.events.log import LogGap
from tidegate.events.subjects import LogName

MAX_BACKLOG_EVENTS: Final = 100_000
MAX_BACKLOG_BYTES: Final = 64 << 20
"""What a reader may fall behind by. Events past it are dropped, and reported as a gap."""


class Gap(Struct, frozen=True):
    """The next event is number `found`, where `expected` was due.

    If it is the lower of the two, the log lost its tail or was made anew, and numbers repeat.
    """

    expected: int
    found: int


@asynccontextmanager
async def subscribe(
    url: str, cluster: str, *, after: int | None = None, replay: bool = False, shadow: bool = False
) -> AsyncIterator[AsyncIterator[Event | Gap]]:
    """Yield every event after number `after`, or from now on, and a `Gap` for those that are missed.

    The read-only credential sees events only as they happen. With `replay`, which takes a trusted
    one, they are read from the log, so that only what has been trimmed from it can be missed.
    """
    name = LogName(cluster, shadow)
    async with connect(url) as link:
        if replay:
            last = (await JetStreamLog(link, name).extent()).last
            events = _stored(link, name, last if after is None else after)
        else:
            subscription = await link.client.subscribe(
                name.live, pending_msgs_limit=MAX_BACKLOG_EVENTS, pending_bytes_limit=MAX_BACKLOG_BYTES
            )
            await link.client.flush()
            events = _live(link, name, subscription, after)
        async with aclosing(events):
            yield events


async def _live(
    link: Link, name: LogName, subscription: Subscription, after: int | None
) -> AsyncGenerator[Event | Gap]:
    async for message in subscription.messages:
        headers = message.headers or {}
        seq = int(headers["Nats-Sequence"])
        if after is not None and seq != after + 1:
            yield Gap(after + 1, seq)
        yield stored_event(message.data, seq, headers.get("Nats-Subject") == name.decisions)
        after = seq
    raise TidegateError(f"NATS at {link.address} ended the connection: {link.client.last_error}")


async def _stored(link: Link, name: LogName, after: int) -> AsyncGenerator[Event | Gap]:
    while True:
        log = JetStreamLog(link, name)
        try:
            async with aclosing(log.follow(after)) as batches:
                async for batch in batches:
                    for event in batch:
                        yield event
                    after += len(batch)
        except LogGap:
            first = (await log.extent()).first
            yield Gap(after + 1, first)
            after = first - 1
