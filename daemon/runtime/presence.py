"""Whether a daemon is in charge of a log right now. It asks over NATS, so a quiet log stays quiet."""

import asyncio
import os
import socket
from contextlib import suppress
from typing import Final

from nats import errors
from nats.aio.msg import Msg

from tidegate.events.jetstream import JetStreamLog

ANSWER_TIMEOUT_S: Final = 1.0


async def answer(log: JetStreamLog) -> None:
    """Say who we are to whoever asks, until cancelled."""
    name = f"{socket.gethostname()}, pid {os.getpid()}".encode()

    async def reply(message: Msg) -> None:
        if message.reply.startswith("_INBOX."):
            await message.respond(name)

    subscription = await log.link.client.subscribe(log.name.presence, cb=reply)
    try:
        await asyncio.Future()
    finally:
        with suppress(errors.Error):
            await subscription.unsubscribe()


async def in_charge(log: JetStreamLog, timeout_s: float = ANSWER_TIMEOUT_S) -> str | None:
    """Its host and process. None at once if none is connected, and after the timeout if it hangs."""

    async def ask() -> str | None:
        try:
            reply = await log.link.client.request(log.name.presence, timeout=timeout_s)
        except (errors.NoRespondersError, errors.TimeoutError):
            await log.link.client.flush()  # The silence must be the daemon's, not the server's.
            return None
        return reply.data.decode(errors="replace")

    return await log.link.ask(ask)
