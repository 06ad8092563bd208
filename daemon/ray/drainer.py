"""Asks Ray to give up a node, after a last look for what Ray would overlook."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Final, Generic, Literal, TypeVar

from tidegate.daemon.ray import owners, tenants, wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.events import Raylet

DRAIN_TIMEOUT_S: Final = 5
"""A drain of a raylet that was killed is never answered."""

Answer = Literal["accepted", "busy", "driver", "no_answer"]
T = TypeVar("T")


class _Fresh(Generic[T]):
    """A reading that began after it was asked for. Those who ask together share one."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        self._next = self._next or asyncio.create_task(self._in_turn())
        return await asyncio.shield(self._next)

    async def _in_turn(self) -> T:
        async with self._turn:
            self._next = None
            return await self._read()


class Drainer:
    """Safe to repeat, and to call for many nodes at once."""

    def __init__(self, gcs: Gcs) -> None:
        self._gcs = gcs
        self._nodes = _Fresh(self._read_nodes)
        self._drivers = _Fresh(lambda: tenants.drivers(gcs))

    async def drain(self, raylet: Raylet, *, close: bool, deadline_s: int, early: bool = False) -> Answer:
        """Remove the node if it is idle or, with `close`, close it to new work.

        Close only a node whose machine is going anyway: Ray can lose the result of its last task.
        """
        node_id = bytes.fromhex(raylet.ray_node_id)
        try:
            if answer := await self._answer_without_asking(node_id, close):
                return answer
            if early and await owners.may_host_owner(self._gcs, node_id):
                return "busy"
            reply = await self._gcs.call(
                wire.DRAIN,
                DRAIN_TIMEOUT_S,
                node_id=node_id,
                reason=wire.DrainReason.PREEMPTION if close else wire.DrainReason.IDLE_TERMINATION,
                reason_message="its machine is being taken back"
                if close
                else "removed by tidegate while idle",
                deadline_timestamp_ms=round((time.time() + deadline_s) * 1000) if deadline_s else 0,
            )
        except RayProblem:
            return "no_answer"
        return "accepted" if reply.is_accepted else "busy"

    async def _answer_without_asking(self, node_id: bytes, close: bool) -> Answer | None:
        node = (await self._nodes()).get(node_id)
        if node is None:  # Ray would accept, even if this is not the node's cluster at all.
            return "no_answer"
        if node.status == wire.NodeStatus.DEAD:
            return "accepted"
        if node.status == wire.NodeStatus.DRAINING and not close:
            # Ray accepts any drain of a closed node, busy or not. It leaves by itself once idle.
            return "busy"
        return "driver" if (await self._drivers()).include(node) else None

    async def _read_nodes(self) -> dict[bytes, wire.Message]:
        return {node.node_id: node for node in (await self._gcs.state()).node_states}
