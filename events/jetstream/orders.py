"""The durable consumer from which all workers of a cluster take orders."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from nats import errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from tidegate.events.commands import Order
from tidegate.events.jetstream.link import Link
from tidegate.events.jetstream.pull import positions, pulling
from tidegate.events.jetstream.stream import extent, stored_event
from tidegate.events.limits import MAX_NODES
from tidegate.events.subjects import LogName

CONSUMER: Final = "workers"
ACK_WAIT_S: Final = 8
"""How long after a worker's last sign of life its order goes to another."""


@dataclass(frozen=True)
class Loan:
    """A `Delivery`. An acknowledgement that is lost only repeats an order, which is safe."""

    order: Order
    message: Msg

    async def ack(self) -> None:
        with suppress(errors.Error):
            await self.message.ack()

    async def extend(self) -> None:
        with suppress(errors.Error):
            await self.message.in_progress()


async def ensure_consumer(link: Link, name: LogName) -> None:
    """Create it, or renew one that remembers a tail that the log lost and would skip new orders."""
    start = 1
    with suppress(NotFoundError):
        found = await link.ask(lambda: link.js.consumer_info(name.stream, CONSUMER))
        assert found.delivered and found.ack_floor
        last = (await extent(link, name)).last
        if found.delivered.stream_seq <= last:
            return
        start = min(found.ack_floor.stream_seq, last) + 1
        await link.ask(lambda: link.js.delete_consumer(name.stream, CONSUMER))
    await extent(link, name)  # It raises if the stream is gone too.
    settings = ConsumerConfig(
        durable_name=CONSUMER,
        filter_subject=name.decisions,
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=start,
        ack_policy=AckPolicy.EXPLICIT,
        ack_wait=ACK_WAIT_S,
        max_ack_pending=2 * MAX_NODES,
    )
    await link.ask(lambda: link.js.add_consumer(name.stream, settings))


async def loans(link: Link, name: LogName) -> AsyncGenerator[Loan]:
    """Orders, until the consumer is lost. They are taken one at a time, so workers share evenly."""
    async with pulling(link, name.stream, CONSUMER, batch=1) as puller:
        while True:
            for message in await puller.take():
                event = stored_event(message.data, positions(message)[0])
                if isinstance(event, Order):
                    yield Loan(event, message)
                else:
                    await message.ack()
