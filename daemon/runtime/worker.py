"""`tidegate worker`: carries out orders beside the daemon, and decides nothing."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from tidegate.daemon import config
from tidegate.daemon.core.view import View
from tidegate.daemon.ray.drainer import Drainer
from tidegate.daemon.ray.gcs import Gcs
from tidegate.daemon.runtime.daemon import RETRY_S, head_address, when_ray_answers
from tidegate.daemon.runtime.keeper import prune_private
from tidegate.daemon.runtime.machines import Machines
from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.service import Service, together
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.daemon.workers.cloud import CloudWorker
from tidegate.daemon.workers.projector import Projector
from tidegate.events import Cluster, Event
from tidegate.events.jetstream import JetStreamLog, Link, connect
from tidegate.events.jetstream.orders import Loan
from tidegate.events.log import LogGap
from tidegate.events.sentences import sentence
from tidegate.events.subjects import LogName
from tidegate.providers.base import Site

logger = logging.getLogger(__name__)


async def run_worker(file: Path, place: Place, ray_address: str, keep: timedelta, service: Service) -> None:
    name = LogName(config.read(file).cluster.name)
    url = place.nats or place.noted()[0]
    place.make()
    async with connect(url) as link, Gcs(ray_address) as gcs:
        head_ip = await when_ray_answers(lambda: head_address(gcs), service, patient=False)
        machines = Machines(file, Site(place.state_dir, ray_address, head_ip))
        await machines.load()
        service.reload, service.status = machines.source.reload, lambda: link.problem or "taking orders"
        service.ready()
        await together(machines.watch(), Worker(link, name, machines, gcs, place, keep).run())


class GuardedLog(JetStreamLog):
    """Passes an order on only once its guard has returned. Meanwhile it goes to other workers."""

    guard: Callable[[Event], Awaitable[None]]

    async def deliveries(self) -> AsyncGenerator[Loan]:
        async with aclosing(super().deliveries()) as loans:
            async for loan in loans:
                await self.guard(loan.order)
                yield loan


class Worker:
    def __init__(
        self, link: Link, name: LogName, machines: Machines, gcs: Gcs, place: Place, keep: timedelta
    ) -> None:
        self._link = link
        self._name = name
        self._machines = machines
        self._gcs = gcs
        self._private = place.private
        self._keep = keep

    async def run(self) -> None:
        said = None
        while True:
            log = GuardedLog(self._link, self._name)
            try:
                view = await Shelf(log).view()
                logger.info("Taking orders for cluster %s", self._name.cluster)
                said = None
                await self._take_orders(log, view)
            except LogGap as gap:
                if str(gap) != said:
                    logger.warning("Waiting for the daemon, since %s", said := str(gap))
            await asyncio.sleep(RETRY_S)

    async def _take_orders(self, log: GuardedLog, view: View) -> None:
        machines, projector = self._machines, Projector(log, view)

        async def guard(order: Event) -> None:
            await projector.reach(order.seq)
            waited_s = 0.0
            while not agree(view.cluster, machines.config.cluster):
                machines.source.reload()
                await asyncio.sleep(RETRY_S)
                if (waited_s := waited_s + RETRY_S) == 4 * RETRY_S:
                    logger.warning("Taking no orders while this cluster file differs from the daemon's")
            logger.info("Carrying out: %s", sentence(order))

        log.guard = guard
        projector.listeners.append(machines.follow_head)
        await together(
            projector.run(),
            CloudWorker(projector, lambda: machines.provider, Drainer(self._gcs), self._private).run(),
            prune_private(self._private, view, self._keep),
        )


def agree(theirs: Cluster | None, ours: Cluster) -> bool:
    """Whether two cluster files make the same nodes, as far as can be told."""
    if not theirs or theirs.node_types.keys() != ours.node_types.keys():
        return False
    if theirs.digest_key == ours.digest_key:
        return all(kind.digest == ours.node_types[name].digest for name, kind in theirs.node_types.items())
    return all(
        replace(kind, digest="") == replace(ours.node_types[name], digest="")
        for name, kind in theirs.node_types.items()
    )
