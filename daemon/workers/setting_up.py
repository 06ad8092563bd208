"""Setting a node up, for as long as it is wanted."""

import asyncio
from typing import Final

from tidegate.daemon.core.orders import SETTING_UP
from tidegate.daemon.core.view import SERVING, Node, Phase
from tidegate.daemon.workers.calls import failure_of, once
from tidegate.daemon.workers.desk import Desk
from tidegate.events import RayStarting, SetupFailed, SetupFinished, SetupRequested, Step, StepFinished
from tidegate.providers.base import ProviderError

CHECK_S: Final = 5


class _Progress:
    def __init__(self, desk: Desk, node: Node) -> None:
        self._desk = desk
        self._node = node
        self.withdrawn = False

    async def step_finished(self, step: Step) -> None:
        await self._desk.projector.record(StepFinished(node=self._node.id, step=step))

    async def starting_ray(self) -> None:
        """The log decides between a start and a cancellation: whichever it holds first."""
        await self._desk.informed()
        await self._desk.projector.record(RayStarting(node=self._node.id))
        if self._node.phase is not Phase.JOINING:
            self.withdrawn = True
            raise ProviderError("setup", "Withdrawn", "The node was cancelled, or runs Ray already.")


async def set_up(desk: Desk, order: SetupRequested) -> None:
    await desk.informed()
    node = desk.view.nodes.get(order.node)
    if node is None or node.phase not in SETTING_UP or node.setup != "requested":
        return
    async with asyncio.TaskGroup() as group:
        work = group.create_task(_run(desk, node))
        while not work.done() and node.phase in SERVING:  # The node's deadline is the set-up's too.
            await asyncio.wait([work], timeout=CHECK_S)
        work.cancel()


async def _run(desk: Desk, node: Node) -> None:
    assert node.instance is not None
    provider, progress = desk.provider(), _Progress(desk, node)
    try:
        if not provider.starts_ray:
            await once(provider.set_up(node.id, node.instance, progress), timeout_s=None)
    except ProviderError as error:
        if not progress.withdrawn:
            await desk.projector.record(SetupFailed(node=node.id, failure=failure_of(error, desk.private)))
    else:
        await desk.projector.record(SetupFinished(node=node.id))
