"""Holds the view against the cloud, and appends only where they differ."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.instances import owner_of
from tidegate.daemon.core.view import STARTING, Node, Phase
from tidegate.daemon.workers.calls import failure_of, once
from tidegate.daemon.workers.desk import Desk
from tidegate.daemon.workers.projector import Projector
from tidegate.events import (
    CloudListed,
    Event,
    Instance,
    InstanceFound,
    InstanceLost,
    InterruptionNoticed,
    ListingFailed,
    PricesChanged,
)
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import Provider, ProviderError

logger = logging.getLogger(__name__)

LONGEST_PAUSE_S: Final = 60
PRICES_S: Final = 3600
INTERRUPTIONS_S: Final = 5
MAINTAIN_S: Final = 10
DETAILS: Final = ("address", "name", "group", "node_type")
LIVE: Final = ("pending", "running")


class Lister:
    """The daemon's eyes on the cloud: machines, prices and interruption notices."""

    def __init__(
        self, projector: Projector, provider: Callable[[], Provider], private: PrivateFiles, epoch: str
    ) -> None:
        self._desk = Desk(projector, provider, private)
        self._epoch = epoch
        self._doubted_since: dict[str, float] = {}

    async def run(self) -> None:
        desk = self._desk
        await desk.projector.until(lambda: desk.view.cluster)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_listing())
            group.create_task(self._keep_pricing())
            if not desk.view.shadow:  # Both change something: a notice that is read leaves its queue.
                group.create_task(
                    _every(INTERRUPTIONS_S, self._hear_interruptions, "Reading interruption notices")
                )
                group.create_task(_every(MAINTAIN_S, self._maintain, "Syncing files or removing leftovers"))

    async def _keep_listing(self) -> None:
        desk, random, failed = self._desk, Random(self._epoch), 0
        while True:
            provider = desk.provider()
            try:
                await self._list(provider)
                failed, pause_s = 0, provider.listing_interval_s
            except ProviderError as error:
                last = desk.view.listing_failure
                if last is None or last.code != error.code:
                    await desk.projector.record(ListingFailed(failure=failure_of(error, desk.private)))
                failed = min(failed + 1, 10)
                pause_s = min(LONGEST_PAUSE_S, provider.listing_interval_s * 2 ** (failed - 1))
                pause_s *= random.uniform(0.7, 1.3)
            await asyncio.sleep(pause_s)

    async def _list(self, provider: Provider) -> None:
        view, projector = self._desk.view, self._desk.projector
        before = [node for node in view.nodes.values() if node.instance]
        instances = await once(provider.instances())
        seq = 0
        for event in list(self._differences(before, instances, provider.visible_within_s)):
            seq = await projector.log.append(event)
        await projector.reach(seq)
        if not view.listed or view.listing_failure:
            await projector.record(CloudListed(epoch=self._epoch))

    def _differences(self, before: list[Node], listed: Sequence[Instance], lag_s: float) -> Iterator[Event]:
        """A listing may lag. So what could be an echo of the past must last `lag_s` to be believed."""
        view, now = self._desk.view, asyncio.get_running_loop().time()
        since, self._doubted_since = self._doubted_since, {}

        def lasted(key: str, wait_s: float = lag_s) -> bool:
            self._doubted_since[key] = since.get(key, now)
            return now - self._doubted_since[key] >= wait_s

        by_id = {instance.id: instance for instance in listed}
        for node in before:
            if node.instance and node.phase is not Phase.GONE:
                yield from _news_of(node, node.instance, by_id.get(node.instance.id), lasted)
        for instance in listed:
            if instance.state in LIVE and not owner_of(view, instance.id):
                last = view.gone.get(view.by_instance.get(instance.id, ""))
                echo = last is not None and instance.attempt not in view.attempts
                if not echo or lasted(f"back {instance.id}", max(lag_s, 1)):
                    yield InstanceFound(instance=instance)

    async def _keep_pricing(self) -> None:
        desk = self._desk
        while True:
            cluster = desk.view.cluster
            with suppress(ProviderError):
                prices = dict(await once(desk.provider().prices()))
                if prices and prices != desk.view.cloud_prices:
                    await desk.projector.record(PricesChanged(prices=prices))
            for _ in range(PRICES_S // MAINTAIN_S):
                if desk.view.cluster is cluster:
                    await asyncio.sleep(MAINTAIN_S)

    async def _hear_interruptions(self) -> None:
        desk = self._desk
        for instance_id, seconds in (await once(desk.provider().interruptions())).items():
            if (node := owner_of(desk.view, instance_id)) and node.interrupted_ms is None:
                await desk.projector.record(InterruptionNoticed(node=node.id, deadline_s=seconds))

    async def _maintain(self) -> None:
        nodes = self._desk.view.nodes.values()
        running = [node.instance for node in nodes if node.instance and node.phase is Phase.RUNNING]
        await once(self._desk.provider().maintain(running))


def _news_of(
    node: Node, known: Instance, seen: Instance | None, lasted: Callable[[str], bool]
) -> Iterator[Event]:
    """A live raylet proves its machine, whatever a listing says short of `gone`."""
    if seen is not None and seen.attempt not in (known.attempt, "") and seen.state not in LIVE:
        seen = None  # The record of an earlier life, before we restarted it.
    if seen is None:
        if node.raylet is None and lasted(f"absent {known.id}") and node.phase is not Phase.STOPPING:
            yield InstanceLost(node=node.id)
    elif seen.state == "gone":
        if node.phase is not Phase.STOPPING:
            yield InstanceLost(node=node.id, failure=seen.failure)
    elif seen.state == "stopped" or seen.failure:
        if node.phase in STARTING and (seen.failure or lasted(f"stopped {known.id}")):
            yield InstanceLost(node=node.id, failure=seen.failure, remains=True)
    else:
        learned = {key: getattr(seen, key) or getattr(known, key) for key in DETAILS}
        if (updated := replace(known, **learned)) != known:
            yield InstanceFound(instance=updated)


async def _every(interval_s: float, chore: Callable[[], Awaitable[None]], doing: str) -> None:
    """A chore that fails is simply done again next time. Each new kind of failure is logged once."""
    last_code = None
    while True:
        try:
            await chore()
            last_code = None
        except ProviderError as error:
            if error.code != last_code:
                logger.warning("%s failed: %s (%s)", doing, error.kind, error.code)
            last_code = error.code
        await asyncio.sleep(interval_s)
