"""Snapshots, kept in NATS beside their log. One counts only while the log holds its last event."""

import asyncio
import logging
import zlib
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Final, NamedTuple

import msgspec
from nats.js.api import DiscardPolicy, Header, StreamConfig
from nats.js.errors import NotFoundError

from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.snapshot import CODE, Snapshot, restore, take
from tidegate.daemon.core.view import View
from tidegate.events.base import UNSTAMPED
from tidegate.events.codec import encode
from tidegate.events.jetstream import JetStreamLog
from tidegate.events.jetstream.stream import ensure_stream, message
from tidegate.events.subjects import token

PART_BYTES: Final = 512 * 1024
MAX_REFOLD_BYTES: Final = 100_000_000
"""After an upgrade a log is folded anew, but only about this much of it, since scaling waits meanwhile."""

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One stored snapshot. These fields end the subject on which its parts lie."""

    seq: int
    at_ms: int
    code: str
    parts: int

    @property
    def at(self) -> datetime:
        return UNSTAMPED + timedelta(milliseconds=self.at_ms)


class Shelf:
    """nats-py's object store would do, but it keeps a marker per deleted object and can hang in `get`."""

    def __init__(self, log: JetStreamLog) -> None:
        self._log = log
        self._link = log.link
        self._stream = f"{log.name.root}-snapshots_{token(log.name.cluster)}"
        self._prefix = f"{log.name.prefix}.snapshot"

    async def create(self, replicas: int | None = None) -> None:
        settings = StreamConfig(name=self._stream, subjects=[f"{self._prefix}.>"], discard=DiscardPolicy.NEW)
        await ensure_stream(self._link, settings, replicas)

    async def view(self, until: int | None = None) -> View:
        """The view at a position, by default the end of the log."""
        view = await self.nearest(until)
        async for batch in self._log.read(
            view.seq, (await self._log.extent()).last if until is None else until
        ):
            for event in batch:
                evolve(view, event)
        return view

    async def nearest(self, until: int | None = None) -> View:
        """The latest view, not past a position, that takes no events to make."""
        first, last, size_bytes = await self._log.extent()
        until = last if until is None else until
        entries = [entry for entry in await self.entries() if entry.seq <= until]
        for entry in reversed(entries):
            if entry.code == CODE and (snapshot := await self.get(entry)):
                return restore(snapshot)
        affordable = MAX_REFOLD_BYTES * (last - first) // max(1, size_bytes)
        if until - first > affordable:
            for entry in sorted(entries, key=lambda entry: abs(until - entry.seq - affordable)):
                if snapshot := await self.get(entry):
                    logger.warning("Another version wrote this log: totals start anew at event %d", entry.seq)
                    return restore(snapshot)
        base = await self.base()
        return restore(base) if base else View()

    async def base(self) -> Snapshot | None:
        """What stands for the events that were trimmed away, if any were."""
        first = (await self._log.extent()).first
        if first == 1:
            return None
        for entry in await self.entries():
            if snapshot := await self.get(entry):
                return snapshot
        logger.warning("events before %d are gone, and so is their snapshot: history begins there", first)
        return msgspec.structs.replace(take(View(seq=first - 1)), code="")

    async def entries(self) -> list[Entry]:
        """Oldest first."""
        entries = []
        with suppress(NotFoundError):
            found = await self._link.ask(lambda: self._link.js.stream_info(self._stream, f"{self._prefix}.>"))
            for subject in found.state.subjects or ():
                with suppress(ValueError):
                    seq, at_ms, code, parts = subject.split(".")[3:]
                    entries.append(Entry(int(seq), int(at_ms), code, int(parts)))
        return sorted(entries)

    async def put(self, snapshot: Snapshot) -> None:
        """One try: it raises what NATS does, and may leave a snapshot that is not whole."""
        packed = await asyncio.to_thread(zlib.compress, encode(snapshot), 1)
        starts = range(0, len(packed), PART_BYTES)
        subject = self._subject(Entry(snapshot.seq, _milliseconds(snapshot.at), snapshot.code, len(starts)))
        for start in starts:
            headers = {Header.MSG_ID.value: f"{subject}.{start}"}
            part = packed[start : start + PART_BYTES]
            await self._link.once(partial(self._link.js.publish, subject, part, headers=headers))

    async def remove(self, entry: Entry) -> None:
        await self._link.ask(lambda: self._link.js.purge_stream(self._stream, subject=self._subject(entry)))

    async def get(self, entry: Entry) -> Snapshot | None:
        """None if it is damaged, or the log was trimmed past it, lost its tail or began again."""
        last = await self._log.event(entry.seq)
        if not last or _milliseconds(last.at) != entry.at_ms:
            return None
        parts, seq = [], 0
        for _ in range(entry.parts):
            part = await message(self._link, self._stream, seq + 1, self._subject(entry))
            if not (part and part.seq and part.data):
                return None
            parts.append(part.data)
            seq = part.seq
        with suppress(zlib.error, msgspec.DecodeError):  # zlib checks its own checksum.
            return msgspec.json.decode(zlib.decompress(b"".join(parts)), type=Snapshot)
        return None

    def _subject(self, entry: Entry) -> str:
        return ".".join(map(str, (self._prefix, *entry)))


def _milliseconds(at: datetime) -> int:
    return (at - UNSTAMPED) // timedelta(milliseconds=1)
