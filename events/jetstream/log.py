"""Appending to a log and reading it back, through outages and with nothing skipped."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from itertools import cycle
from typing import Final

from msgspec.structs import replace
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, Header, RawStreamMsg
from nats.js.errors import APIError, NotFoundError

from tidegate.events.base import Event, Fenced
from tidegate.events.codec import decode, encode
from tidegate.events.errors import TidegateError
from tidegate.events.facts import DaemonStarted, Unreadable
from tidegate.events.jetstream import orders, stream
from tidegate.events.jetstream.link import RETRY_WAIT_S, Link
from tidegate.events.jetstream.pull import positions, pulling
from tidegate.events.limits import MAX_EVENT_BYTES
from tidegate.events.log import Deposed, LogGap
from tidegate.events.subjects import LogName

READ_BATCH: Final = 2_000
READER_IDLE_S: Final = 30
"""After so long without a request, the server forgets a reader."""
PLACING_TIMEOUTS_S: Final = (0.4, 0.4, 0.4, 2)
"""A cluster may put a reader on a server that has died. Asking again soon finds another."""
FENCE_MOVED: Final = frozenset({10071, 10164})


class JetStreamLog:
    """A `Log`. Once it finds that the server lost what it had, it raises `LogGap`: make another."""

    def __init__(self, link: Link, name: LogName) -> None:
        self.link = link
        self.name = name
        self.read_bytes = 0
        self._is_creator = False
        self._newest = (0, b"")
        """The furthest message seen, by which a log that lost its tail or its store is told."""
        self._checked_at = link.reconnects

    async def create(self, replicas: int | None = None) -> None:
        """Make the stream and, unless it is a shadow's, the workers' consumer. Safe to repeat."""
        await stream.ensure_stream(self.link, stream.log_settings(self.name), replicas)
        self._is_creator = True
        if not self.name.shadow:
            await orders.ensure_consumer(self.link, self.name)

    async def identity(self) -> str:
        """Equal for all who use this log, and different for any other, even of the same name."""
        found = await self.link.ask(lambda: self.link.js.stream_info(self.name.stream))
        return f"{self.name.stream}@{found.created}"

    async def extent(self) -> stream.Extent:
        return await stream.extent(self.link, self.name)

    async def event(self, seq: int) -> Event | None:
        found = await stream.message(self.link, self.name.stream, seq)
        if not found:
            return None
        return stream.stored_event(found.data or b"", seq, found.subject == self.name.decisions)

    async def trim(self, first: int) -> None:
        """Drop every event before that position."""
        await self.link.ask(lambda: self.link.js.purge_stream(self.name.stream, first))

    async def append(self, event: Event) -> int:
        return await self._store(self.name.subject(event), _checked(event), _message_id())

    async def append_fenced(self, event: Fenced, fence: int) -> int:
        data, message_id = _checked(event), _message_id()
        while True:
            try:
                headers = message_id | {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(fence)}
                return await self._store(self.name.decisions, data, headers)
            except APIError as error:
                if error.err_code not in FENCE_MOVED:
                    raise
            last = await stream.message(self.link, self.name.stream, subject=self.name.decisions)
            if seq := _seq_if_ours(last, message_id):
                return seq  # An earlier try was stored, and its answer lost.
            if last and last.seq == fence:
                await asyncio.sleep(RETRY_WAIT_S)  # A write is in flight, and may be ours.
            elif not last and isinstance(event, DaemonStarted):
                fence = 0  # Every decision has been trimmed away.
            else:
                raise Deposed("another daemon has taken charge of this cluster")

    def follow(self, after: int) -> AsyncGenerator[Sequence[Event]]:
        return self.read(after, None)

    async def read(self, after: int, until: int | None) -> AsyncGenerator[Sequence[Event]]:
        """The events after one position and up to another, or for ever, in batches."""
        while until is None or after < until:
            await self._check()
            extent = await self.extent()
            if not extent.first - 1 <= after <= extent.last:
                raise LogGap(f"the log holds events {extent.first} to {extent.last}, not {after + 1}")
            async with aclosing(self._batches(after)) as batches:
                async for batch in batches:
                    yield batch if until is None else batch[: until - after]
                    after += len(batch)
                    if until is not None and after >= until:
                        return

    async def deliveries(self) -> AsyncGenerator[orders.Loan]:
        assert not self.name.shadow
        while True:
            async with aclosing(orders.loans(self.link, self.name)) as loans:
                async for loan in loans:
                    await self._check_after_outage()
                    yield loan
            await asyncio.sleep(RETRY_WAIT_S)
            if self._is_creator:
                await orders.ensure_consumer(self.link, self.name)

    async def _batches(self, after: int) -> AsyncGenerator[list[Event]]:
        """What one short-lived consumer delivers. It ends when that is lost, or drops a message."""
        reader = await self._add_reader(after + 1)
        if not reader:
            return
        delivered = 0
        try:
            async with pulling(self.link, self.name.stream, reader, READ_BATCH) as puller:
                while True:
                    messages = await puller.take()
                    delivered += len(messages)
                    if positions(messages[-1])[1] != delivered:
                        return
                    batch = await self._events(messages, after)
                    after += len(batch)
                    self.read_bytes += sum(len(message.data) for message in messages)
                    self._newest = max(self._newest, (after, messages[-1].data))
                    yield batch
        finally:
            if self.link.client.is_connected:
                await self.link.client.publish(f"$JS.API.CONSUMER.DELETE.{self.name.stream}.{reader}")

    async def _add_reader(self, start: int) -> str | None:
        settings = ConsumerConfig(
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=READER_IDLE_S,
            mem_storage=True,
            num_replicas=1,
        )
        timeouts_s = cycle(PLACING_TIMEOUTS_S if self.link.server.get("cluster") else [None])

        async def add() -> ConsumerInfo:
            name = f"reader-{secrets.token_hex(8)}"
            return await self.link.js.add_consumer(self.name.stream, settings, next(timeouts_s), name=name)

        with suppress(NotFoundError):
            reader = await self.link.ask(add)
            await self._check_after_outage()
            return reader.name
        return None

    async def _events(self, messages: list[Msg], after: int) -> list[Event]:
        events: list[Event] = []
        decisions = self.name.decisions
        for message in messages:
            seq, expected = positions(message)[0], after + len(events) + 1
            if seq != expected:
                if seq < expected or (await self.extent()).first > expected:
                    raise LogGap(f"the log no longer holds event {expected}")
                events += (Unreadable(seq=lost) for lost in range(expected, seq))
            events.append(stream.stored_event(message.data, seq, message.subject == decisions))
        return events

    async def _store(self, subject: str, data: bytes, headers: dict[str, str]) -> int:
        """Send the same bytes under the same id until the answer is definite."""
        sent = False

        async def publish() -> int:
            nonlocal sent
            await self._check_after_outage()
            if sent:  # The server drops a repeat too, but forgets ids during a long outage.
                await self.extent()  # It raises if the stream is gone, which no wait would mend.
                if seq := _seq_if_ours(
                    await stream.message(self.link, self.name.stream, 0, subject), headers
                ):
                    return seq
            sent, known = True, self._newest[0]
            ack = await self.link.js.publish(subject, data, headers=headers)
            if ack.seq <= known and not ack.duplicate:
                raise LogGap(f"the log has lost its events from {ack.seq} to {known}")
            return ack.seq

        seq = await self.link.ask(publish)
        self._newest = max(self._newest, (seq, data))
        return seq

    async def _check_after_outage(self) -> None:
        while self._checked_at != self.link.reconnects:
            await self._check()

    async def _check(self) -> None:
        reconnects, (seq, data) = self.link.reconnects, self._newest
        if seq:
            found = await stream.message(self.link, self.name.stream, seq)
            if not found or (found.data or b"") != data:
                raise LogGap(f"the log no longer holds event {seq}, which it had")
        self._checked_at = reconnects


def _message_id() -> dict[str, str]:
    return {Header.MSG_ID.value: secrets.token_hex(8)}


def _seq_if_ours(stored: RawStreamMsg | None, headers: dict[str, str]) -> int | None:
    key = Header.MSG_ID.value
    return stored.seq if stored and (stored.headers or {}).get(key) == headers[key] else None


def _checked(event: Event) -> bytes:
    """The event as it is stored. What could not be read back is never written."""
    data = encode(replace(event, seq=0, at=stream.now()))
    if len(data) > MAX_EVENT_BYTES:
        raise TidegateError(
            f"a {event.type} event of {len(data):,} bytes is over the limit of {MAX_EVENT_BYTES:,}"
        )
    decode(data)
    return data
