"""Messages from a pull consumer. nats-py's `fetch` costs two round trips for each lone event."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final

import msgspec
from nats import errors
from nats.aio.msg import Msg

from tidegate.events.jetstream.link import Link

PULL_S: Final = 2
"""How long a request waits at the server. The server's word that it expired is its heartbeat."""
GRACE_S: Final = 1.5
PULL_BYTES: Final = 8 * 2**20


class ConsumerLost(Exception):
    """The consumer fell silent or is gone, or its server was restarted."""


class Puller:
    """Keeps one request open, so that a message is sent as soon as it is stored."""

    def __init__(self, link: Link, stream: str, consumer: str, batch: int) -> None:
        self.inbox = link.client.new_inbox()
        self._link = link
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._batch = batch
        self._request = msgspec.json.encode(
            {"batch": batch, "max_bytes": PULL_BYTES, "expires": round(PULL_S * 1e9)}
        )
        self._owed = 0
        self._received: list[Msg] = []
        self._lost = False
        self._news = asyncio.Event()

    async def take(self) -> list[Msg]:
        """Whatever has arrived, as soon as anything has."""
        while not self._received:
            if self._lost or not self._link.client.is_connected:
                raise ConsumerLost
            self._news.clear()
            if self._owed <= 0:
                self._owed = self._batch
                await self._link.client.publish(self._subject, self._request, reply=self.inbox)
            try:
                async with asyncio.timeout(PULL_S + GRACE_S):
                    await self._news.wait()
            except TimeoutError:
                self._lost = True
        taken, self._received = self._received, []
        return taken

    async def hear(self, message: Msg) -> None:
        status = message.headers or {}
        if not message.reply:  # A status, which ends the request.
            if status.get("Description") == "Batch Completed":  # The next one may be open already.
                return
            self._owed = 0
            self._lost |= status.get("Status") != "408" and "MaxBytes" not in status.get("Description", "")
        elif not self._lost:
            self._owed -= 1
            self._received.append(message)
        self._news.set()

    def lose(self) -> None:
        self._lost = True
        self._news.set()


@asynccontextmanager
async def pulling(link: Link, stream: str, consumer: str, batch: int) -> AsyncIterator[Puller]:
    """The block ends quietly when the consumer is lost, for its caller to set it up again."""
    puller = Puller(link, stream, consumer, batch)
    subscription = await link.ask(lambda: link.client.subscribe(puller.inbox, cb=puller.hear))
    link.on_reconnect.add(puller.lose)
    try:
        with suppress(ConsumerLost):
            yield puller
    finally:
        link.on_reconnect.discard(puller.lose)
        with suppress(errors.Error):
            await subscription.unsubscribe()


def positions(message: Msg) -> tuple[int, int]:
    """Its place in the stream and among this consumer's deliveries. `metadata` is ten times slower."""
    fields = message.reply.split(".")
    at = 5 if len(fields) == 9 else 7
    return int(fields[at]), int(fields[at + 1])
