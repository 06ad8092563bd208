"""Launching: store an attempt, ask the cloud, store its answer."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.draft import BATCH
from tidegate.daemon.core.instances import nodes_in, owner_of, unbound, unclaimed
from tidegate.daemon.core.view import Node, Phase
from tidegate.daemon.workers.calls import failure_of, once, retrying
from tidegate.daemon.workers.desk import Desk
from tidegate.events import (
    Attempt,
    AttemptFailed,
    AttemptStarted,
    Instance,
    InstancesCreated,
    LaunchRequested,
)
from tidegate.providers.base import ProviderError

GATHER_S: Final = 0.01
"""The orders of one decision come one by one. This lets them share a request."""
TRIES: Final = 11
"""About five minutes, by when a listing has shown whatever an unanswered request made."""
REUSE_TIMEOUT_S: Final = 20


class Launcher:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._starting: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._orders: dict[int, LaunchRequested] = {}
        self._begun: set[str] = set()
        self._asking: set[str] = set()

    async def launch(self, order: LaunchRequested) -> None:
        """Return once each node of the order has a machine, or never will."""
        desk = self._desk
        self._orders[order.seq] = order
        while nodes := self._waiting(order):
            await desk.informed()
            if attempts := [node.attempt for node in nodes if node.attempt in desk.view.attempts]:
                await self._resolve(attempts[0])
            else:
                async with self._starting[order.node_type]:
                    if any(node.phase is Phase.REQUESTED for node in self._waiting(order)):
                        await self._start(order.node_type)
        del self._orders[order.seq]
        if not self._orders:
            self._begun.clear()

    def _waiting(self, order: LaunchRequested) -> list[Node]:
        return [node for node in nodes_in(self._desk.view, order.nodes) if node.instance is None]

    async def _start(self, node_type: str) -> None:
        desk, provider = self._desk, self._desk.provider()
        await asyncio.sleep(GATHER_S)
        try:
            reusable = await once(provider.reusable(node_type), REUSE_TIMEOUT_S)
        except ProviderError:
            reusable = ()  # New machines will do as well.
        orders = [order for order in self._orders.values() if order.node_type == node_type]
        nodes = [node for order in orders for node in self._waiting(order) if node.phase is Phase.REQUESTED]
        last_group = nodes[BATCH - 1].group if len(nodes) > BATCH else ""
        nodes = nodes[:BATCH] + [node for node in nodes[BATCH:] if last_group and node.group == last_group]
        if nodes:
            attempt = Attempt(
                id=f"{nodes[0].id}-{nodes[0].tries + 1}",
                node_type=node_type,
                nodes=tuple(node.id for node in nodes),
                zone=self._zones(node_type, nodes)[0],
                reuse=tuple(unclaimed(desk.view, tuple(reusable))[: len(nodes)]),
            )
            self._begun.add(attempt.id)
            await self._announce(attempt)

    async def _announce(self, attempt: Attempt) -> None:
        """Every worker stores an attempt before it asks, also one that takes up another's."""
        starts_ray = self._desk.provider().starts_ray
        await self._desk.projector.record(AttemptStarted(attempt=attempt, starts_ray=starts_ray))

    def _zones(self, node_type: str, nodes: Sequence[Node]) -> list[str]:
        """Best first, and last those that have lately run out."""
        try:
            zones = self._desk.provider().zones(node_type)
        except KeyError:  # The file has just lost the type. The launch will say so.
            zones = ()
        cold = self._cold_zones(node_type, nodes)
        return sorted(zones or [""], key=lambda zone: zone in cold)

    def _cold_zones(self, node_type: str, nodes: Sequence[Node]) -> set[str]:
        """A zone stays cold for the nodes that it refused, so that slow refusals do not go round for ever."""
        view = self._desk.view
        since_ms = min((node.origin.at_ms for node in nodes if node.origin), default=view.now_ms)
        return {zone for zone, due_ms in view.type_state(node_type).cold_zones.items() if due_ms > since_ms}

    async def _resolve(self, attempt_id: str) -> None:
        view = self._desk.view
        if attempt_id in self._asking or view.attempts[attempt_id].refusal:
            await self._desk.projector.until(lambda: attempt_id not in view.attempts)
        else:
            self._asking.add(attempt_id)
            try:
                await self._ask(view.attempts[attempt_id].attempt)
            finally:
                self._asking.remove(attempt_id)

    async def _ask(self, attempt: Attempt) -> None:
        desk = self._desk
        if attempt.id not in self._begun:
            await self._announce(attempt)
        try:
            async for one_try in retrying(TRIES, attempt.id):
                with one_try:
                    await desk.informed()
                    if attempt.id not in desk.view.attempts or desk.view.attempts[attempt.id].refusal:
                        return
                    instances = await once(desk.provider().launch(attempt))
            if not instances:
                raise ProviderError("no_capacity", "NoInstances", "The cloud made none of the instances.")
        except ProviderError as error:
            nodes = nodes_in(desk.view, attempt.nodes)
            tried = {attempt.zone, *self._cold_zones(attempt.node_type, nodes)}
            elsewhere = not tried.issuperset(self._zones(attempt.node_type, nodes))
            await desk.projector.record(
                AttemptFailed(
                    attempt=attempt.id,
                    node_type=attempt.node_type,
                    zone=attempt.zone,
                    failure=failure_of(error, desk.private),
                    final=not (error.kind == "no_capacity" and elsewhere),
                )
            )
        else:
            bound = self._bind(attempt, instances)
            await desk.projector.record(InstancesCreated(attempt=attempt.id, instances=bound))

    def _bind(self, attempt: Attempt, instances: Sequence[Instance]) -> tuple[Instance, ...]:
        """Name each instance's node. A listing may have been first with some."""
        view = self._desk.view
        named = {instance.node for instance in instances}
        free = (node.id for node in unbound(view, attempt.id) if node.id not in named)

        def node_of(instance: Instance) -> str:
            owner = owner_of(view, instance.id)
            return owner.id if owner else instance.node or next(free, "")

        return tuple(replace(instance, node=node_of(instance), attempt=attempt.id) for instance in instances)
