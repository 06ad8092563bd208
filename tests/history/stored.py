"""Puts a simulated history into a real NATS, with its own times."""

from msgspec.structs import replace

from tidegate.daemon.core.snapshot import take
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.events.codec import encode
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.subjects import LogName

BATCH = 500


async def store(url, events, snapshot=None, trim=False):
    """Append the events. With `trim`, the log then begins at the position of the `snapshot`."""
    async with connect(url) as link:
        log = JetStreamLog(link, LogName("test"))
        await log.create()
        await Shelf(log).create()
        for event in events:
            send = link.client.publish if event.seq % BATCH and event is not events[-1] else link.js.publish
            await send(log.name.subject(event), encode(replace(event, seq=0)))
        if snapshot:
            await Shelf(log).put(take(fold(View(), events[:snapshot])))
        if trim:
            await log.trim(snapshot)
