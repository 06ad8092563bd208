"""Giving machines back, many in one request."""

import asyncio
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.draft import batches
from tidegate.daemon.core.instances import nodes_in
from tidegate.daemon.core.view import Node, Phase
from tidegate.daemon.workers.calls import failure_of, once, retrying
from tidegate.daemon.workers.desk import Desk
from tidegate.events import Failure, Instance, NodesTerminated, TerminationFailed, TerminationRequested
from tidegate.providers.base import ProviderError

GATHER_S: Final = 0.05
TRIES: Final = 3
FAULTY: Final = ("setup_failed", "join_timeout", "raylet_died")
ENDING: Final = (Phase.STOPPING, Phase.GONE)


class Terminator:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._gathered: dict[str, Node] = {}
        self._request: asyncio.Event | None = None

    async def terminate(self, order: TerminationRequested) -> None:
        """The first order to come waits a moment, then makes the request for all that joined it."""
        nodes = [node for node in nodes_in(self._desk.view, order.nodes) if node.phase is Phase.STOPPING]
        self._gathered.update((node.id, node) for node in nodes)
        if self._request is not None:
            await self._request.wait()
        elif nodes:
            self._request = done = asyncio.Event()
            await asyncio.sleep(GATHER_S)
            units: dict[str, list[Node]] = {}
            for node in self._gathered.values():
                units.setdefault(node.group or node.id, []).append(node)
            self._gathered, self._request = {}, None
            await asyncio.gather(*(self._give_back(list(batch)) for batch in batches(list(units.values()))))
            done.set()

    async def _give_back(self, units: list[list[Node]]) -> None:
        """One bad id can fail a whole request, so a failed one is halved until it stands alone."""
        desk, nodes = self._desk, []
        try:
            async for one_try in retrying(TRIES if len(units) == 1 else 1, units[0][0].id):
                with one_try:
                    await desk.informed()
                    due = [unit for unit in units if all(node.phase in ENDING for node in unit)]
                    nodes = [node for unit in due for node in unit if node.phase is Phase.STOPPING]
                    if instances := [_with_verdict(node, node.instance) for node in nodes if node.instance]:
                        await once(desk.provider().terminate(instances))
        except ProviderError as error:
            if len(units) > 1 and error.kind not in ("auth", "throttled"):
                half = len(units) // 2
                await asyncio.gather(self._give_back(units[:half]), self._give_back(units[half:]))
            else:
                failure = failure_of(error, desk.private)
                for node in nodes:
                    await desk.projector.record(TerminationFailed(node=node.id, failure=failure))
        else:
            if nodes:
                await desk.projector.record(NodesTerminated(nodes=tuple(node.id for node in nodes)))


def _with_verdict(node: Node, instance: Instance) -> Instance:
    """A machine that failed says so, and its provider does not keep it for reuse."""
    if node.removal in FAULTY:
        return replace(instance, failure=node.failure or Failure(kind="unknown", code=node.removal))
    return instance
