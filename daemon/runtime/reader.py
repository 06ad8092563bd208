"""The live log, for the commands that only read it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Final

from tidegate.daemon.core.snapshot import Snapshot
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime import presence
from tidegate.daemon.runtime.own_nats import OwnNats
from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.events import Event
from tidegate.events.errors import TidegateError
from tidegate.events.jetstream import JetStreamLog, Link, connect, find_logs
from tidegate.events.subjects import LogName

PATIENCE_S: Final = 30
"""How long a reader waits out an outage: enough for a restart or an election."""


class Reader:
    def __init__(self, log: JetStreamLog) -> None:
        self.log = log
        self._shelf = Shelf(log)

    async def last_seq(self) -> int:
        return (await self.log.extent()).last

    async def view(self, until: int | None = None) -> View:
        """The view now, or after the event at a position."""
        view = await self._shelf.view(None if until is None else min(until, await self.last_seq()))
        if until is not None and view.seq > until:
            raise TidegateError(f"the log has been trimmed: its history begins at event {view.seq}")
        return view

    async def base(self) -> Snapshot | None:
        """Where a trimmed log begins: its events go on from `seq + 1`. None if it is whole."""
        return await self._shelf.base()

    async def events(self, after: int = 0) -> AsyncIterator[Sequence[Event]]:
        """Batches of events, up to the present end."""
        async with aclosing(self.log.read(after, await self.last_seq())) as batches:
            async for batch in batches:
                yield batch

    async def daemon(self) -> str | None:
        """The host and process of the daemon in charge, if one is running."""
        return await presence.in_charge(self.log)


@asynccontextmanager
async def open_reader(place: Place) -> AsyncIterator[Reader]:
    """While no daemon runs its own nats-server, this runs one for as long as it reads."""
    url, noted = (place.nats, None) if place.nats else place.noted()
    async with AsyncExitStack() as stack:
        own = OwnNats(place.state_dir, for_reader=True)
        if own.access and own.access.url == url:
            stack.callback(own.close)
            await own.start()
            stack.callback(asyncio.create_task(own.supervise()).cancel)
        link = await stack.enter_async_context(connect(url, PATIENCE_S))
        as_noted = noted and place.cluster in (None, noted.cluster) and noted.shadow >= place.shadow
        yield Reader(JetStreamLog(link, noted if noted and as_noted else await _choose(link, place)))


async def _choose(link: Link, place: Place) -> LogName:
    """The log that the options name. Of a cluster's real log and its shadow, the later written."""
    held = [name for name in await find_logs(link) if name.shadow or not place.shadow]
    fitting = [name for name in held if place.cluster in (None, name.cluster)]
    if len({name.cluster for name in fitting}) == 1:
        return fitting[-1]
    kind = "shadow log" if place.shadow else "log"
    if not held:
        raise TidegateError(f"NATS at {link.address} holds no {kind} of tidegate's")
    clusters = ", ".join(sorted({name.cluster for name in held}))
    raise TidegateError(f"NATS at {link.address} holds a {kind} for: {clusters}. Choose one with --cluster")
