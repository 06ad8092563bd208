"""The stream that holds a log: its settings, its extent and its single messages."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import force_setattr
from nats.js.api import DiscardPolicy, RawStreamMsg, RePublish, StreamConfig, StreamInfo
from nats.js.errors import NotFoundError

from tidegate.events.base import UNSTAMPED, Event
from tidegate.events.codec import decode
from tidegate.events.errors import TidegateError
from tidegate.events.facts import Unreadable
from tidegate.events.jetstream.link import Link
from tidegate.events.log import LogGap
from tidegate.events.subjects import LogName


class Extent(NamedTuple):
    """What a log holds now. An empty one has `last` below `first`."""

    first: int
    last: int
    size_bytes: int


def now() -> datetime:
    """The wall clock, to the millisecond."""
    moment = datetime.now(UTC)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def stored_event(data: bytes, seq: int, fenced: bool = False) -> Event:
    """The event in a stored message, or the one that stands for a message that holds none."""
    try:
        event = decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Unreadable(seq=seq, at=UNSTAMPED, fenced=fenced)
    force_setattr(event, "seq", seq)
    return event


def log_settings(name: LogName) -> StreamConfig:
    return StreamConfig(
        name=name.stream,
        description=name.cluster,
        subjects=[name.stored],
        republish=RePublish(src=name.stored, dest=name.live),
        discard=DiscardPolicy.NEW,  # A limit that an operator sets must not drop history unseen.
        deny_delete=True,
    )


async def ensure_stream(link: Link, settings: StreamConfig, replicas: int | None) -> None:
    """Create a stream if it is absent. `replicas` of None means as many as it has, else one."""
    assert settings.name
    found = await _describe(link, settings.name)
    replicas = replicas or (found and found.config.num_replicas) or 1
    if replicas > 1 and link.version < (2, 10):
        raise TidegateError(
            f"a replicated log needs nats-server 2.10 or later, and {link.address} is older: "
            "on 2.9, two daemons can both win one decision"
        )
    if replicas > 1 and not link.server.get("cluster"):
        raise TidegateError(f"{replicas} replicas need a NATS cluster, and {link.address} is a lone server")
    if not found:
        await link.ask(lambda: link.js.add_stream(settings, num_replicas=replicas))
    elif found.config.num_replicas != replicas:
        await link.ask(lambda: link.js.update_stream(found.config, num_replicas=replicas))


async def extent(link: Link, name: LogName) -> Extent:
    found = await _describe(link, name.stream)
    if not found:
        raise LogGap(f"NATS at {link.address} has no log of cluster {name.cluster}")
    return Extent(max(1, found.state.first_seq), found.state.last_seq, found.state.bytes)


async def message(link: Link, stream: str, seq: int = 0, subject: str | None = None) -> RawStreamMsg | None:
    """The one at a position, the last on a subject, or with both the next on that subject."""
    try:
        return await link.ask(lambda: link.js.get_msg(stream, seq, subject, next=bool(seq and subject)))
    except NotFoundError:
        return None


async def find_logs(link: Link) -> list[LogName]:
    """The logs that a server holds, the most recently written last."""
    _require_jetstream(link)
    found: list[tuple[datetime, LogName]] = []
    for stream in await link.ask(link.js.streams_info):
        for shadow in (False, True):
            name = LogName(stream.config.description or "", shadow)
            if name.stream == stream.config.name:
                last = await message(link, name.stream, subject=name.stored)
                found.append(((last and last.time) or UNSTAMPED, name))
    return [name for _, name in sorted(found)]


def _require_jetstream(link: Link) -> None:
    if not link.server.get("jetstream"):
        raise TidegateError(f"NATS at {link.address} has JetStream turned off: start it with --jetstream")


async def _describe(link: Link, stream: str) -> StreamInfo | None:
    _require_jetstream(link)
    try:
        return await link.ask(lambda: link.js.stream_info(stream))
    except NotFoundError:
        return None
