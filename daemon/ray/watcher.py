"""Polls the GCS: fast while that is cheap, and within a share of one core when it is not."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Final

from tidegate.daemon.ray import tenants
from tidegate.daemon.ray.backlog import Backlogs
from tidegate.daemon.ray.claim import Claim
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.daemon.ray.light_actors import LightActors
from tidegate.daemon.ray.load import Census, LoadDiffer, ResourceRequest
from tidegate.daemon.ray.wire import Message, NodeStatus
from tidegate.events import LoadReported

POLL_INTERVAL_S: Final = 0.16
CENSUS_INTERVAL_S: Final = 1.0
RETRY_INTERVAL_S: Final = 0.5
TOO_LARGE_RETRY_S: Final = 10
QUIET_CPU_SHARE: Final = 0.01
MAX_QUIET_INTERVAL_S: Final = 1.0
"""While nothing changes, polls slow down to that share of a core, but no further than this."""
MAX_CPU_SHARE: Final = 0.1
MAX_CENSUS_INTERVAL_S: Final = 60

REQUEST_KEY: Final = b"autoscaler_resource_request"


class LoadWatcher:
    """Without a claim, as in shadow mode, it writes nothing to Ray and minds no other autoscaler."""

    def __init__(self, gcs: Gcs, claim: Claim | None = None) -> None:
        self._gcs = gcs
        self._claim = claim
        self._session = ""
        self._backlogs = Backlogs(gcs)
        self._light_actors = LightActors(gcs)
        self._request = ResourceRequest()
        self._differ: LoadDiffer | None = None
        self._census = Census()
        self._census_due = 0.0
        self._census_task: asyncio.Task[None] | None = None

    def resend(self) -> None:
        """Make the next report a full one."""
        self._differ = None

    async def watch(self) -> AsyncGenerator[list[LoadReported] | RayProblem]:
        """The parts of each report, or why there can be none. A problem is told once."""
        told = None
        try:
            while True:
                try:
                    parts, cpu_s = await self._poll()
                except RayProblem as problem:
                    self.resend()
                    if problem.reason != told:
                        told = problem.reason
                        yield problem
                    await asyncio.sleep(TOO_LARGE_RETRY_S if told == "too_large" else RETRY_INTERVAL_S)
                    continue
                told = None
                quiet_s = 0 if parts else min(cpu_s / QUIET_CPU_SHARE, MAX_QUIET_INTERVAL_S)
                due = time.monotonic() + max(POLL_INTERVAL_S, quiet_s, cpu_s / MAX_CPU_SHARE)
                if parts:
                    yield parts
                await asyncio.sleep(due - time.monotonic())
        finally:
            if self._census_task:
                self._census_task.cancel()

    async def _poll(self) -> tuple[list[LoadReported], float]:
        state = await self._gcs.state()
        if self._claim:
            await self._claim.confirm()
        if self._session != self._gcs.session:
            self._session, self._request, self._differ = self._gcs.session, ResourceRequest(), None
        if self._differ is None:
            await self._take_census(state)
            self._differ = LoadDiffer(self._session, self._request)
            state = await self._gcs.state()  # The claim and the census may have taken seconds.
        elif time.monotonic() >= self._census_due:
            self._census_due = float("inf")
            self._census_task = asyncio.create_task(self._refresh_census(state))
        await self._backlogs.hold_back(state)
        await self._light_actors.correct(state)
        return self._changes(state)

    def _changes(self, state: Message) -> tuple[list[LoadReported], float]:
        began_s = time.thread_time()
        differ = self._differ if self._session == self._gcs.session else None
        parts = differ.changes(state, self._census, round(time.monotonic() * 1000)) if differ else []
        return parts, time.thread_time() - began_s

    async def _refresh_census(self, state: Message) -> None:
        """Runs beside the polls, which a long table of jobs or actors must not hold up."""
        with suppress(RayProblem):
            await self._take_census(state)

    async def _take_census(self, state: Message) -> None:
        began = time.monotonic()
        drivers, actors = self._census.drivers, None
        try:
            stored = await self._gcs.get(REQUEST_KEY)
            with suppress(RayProblem):  # Scaling goes on without them: the drainer looks for itself.
                drivers = await tenants.drivers(self._gcs)
                busy = any(n.status in (NodeStatus.RUNNING, NodeStatus.DRAINING) for n in state.node_states)
                actors = await tenants.actors(self._gcs) if busy else tenants.Places()
            self._census = Census(drivers, actors, stored.get(REQUEST_KEY, b""))
        finally:
            rest_s = (time.monotonic() - began) / tenants.TIME_SHARE
            self._census_due = time.monotonic() + min(max(CENSUS_INTERVAL_S, rest_s), MAX_CENSUS_INTERVAL_S)
