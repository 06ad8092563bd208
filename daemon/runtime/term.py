"""One epoch in charge: every loop that acts on a view, started in the right order."""

import asyncio
import logging
import secrets
import string
from importlib.metadata import version
from typing import Final

from tidegate.daemon.core.planner import solver_version
from tidegate.daemon.ray.claim import Claim
from tidegate.daemon.ray.drainer import Drainer
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.daemon.ray.reporter import Reporter
from tidegate.daemon.ray.watcher import LoadWatcher
from tidegate.daemon.runtime.machines import Machines
from tidegate.daemon.runtime.service import together
from tidegate.daemon.runtime.standing import standing
from tidegate.daemon.workers.cloud import CloudWorker
from tidegate.daemon.workers.decider import Decider
from tidegate.daemon.workers.listing import Lister
from tidegate.daemon.workers.projector import Projector
from tidegate.events import (
    FORMAT,
    ConfigRejected,
    Configured,
    DaemonStarted,
    Event,
    Failure,
    RayLost,
    Unreadable,
)
from tidegate.events.log import LogGap
from tidegate.events.private import PrivateFiles

EPOCH_LENGTH: Final = 6

logger = logging.getLogger(__name__)


def new_epoch() -> str:
    """One of 1.5 billion, and fit to begin any cloud's name for a machine."""
    rest = (secrets.choice(string.ascii_lowercase + string.digits) for _ in range(EPOCH_LENGTH - 1))
    return secrets.choice(string.ascii_lowercase) + "".join(rest)


class Term:
    """Made when no other daemon is in charge. Without a claim on Ray it is a shadow's, and only looks."""

    def __init__(
        self, projector: Projector, machines: Machines, gcs: Gcs, claim: Claim | None, private: PrivateFiles
    ) -> None:
        self._projector = projector
        self._machines = machines
        self._gcs = gcs
        self._claim = claim
        self._private = private
        self._damaged: asyncio.Queue[int] = asyncio.Queue()
        started = DaemonStarted(
            epoch=new_epoch(),
            format=FORMAT,
            version=version("tidegate"),
            solver=solver_version(),
            shadow=claim is None,
        )
        self._decider = Decider(projector, started)

    async def begin(self) -> None:
        self._projector.listeners += [self._machines.follow_head, self._hear]
        await self._decider.take_charge()
        await self._projector.record(Configured(cluster=self._machines.config.cluster))

    async def run(self) -> None:
        """It ends only by raising: `Deposed` and `LogGap` call for another term."""
        projector, machines = self._projector, self._machines
        jobs = [
            self._decider.run(),
            Lister(projector, lambda: machines.provider, self._private, self._decider.epoch).run(),
            self._report_load(),
            self._record_edits(),
            self._end_at_damage(),
        ]
        if self._claim:
            jobs += [
                self._claim.run(),
                CloudWorker(projector, lambda: machines.provider, Drainer(self._gcs), self._private).run(),
                Reporter(self._gcs, lambda: standing(projector.view)).run(),
            ]
        await together(*jobs)

    async def _report_load(self) -> None:
        async for news in LoadWatcher(self._gcs, self._claim).watch():
            if isinstance(news, RayProblem):
                logger.warning("%s", news)
                await self._projector.record(RayLost(epoch=self._decider.epoch, reason=news.reason))
            else:
                await self._decider.report(news)

    async def _record_edits(self) -> None:
        machines, view = self._machines, self._projector.view
        while True:
            machines.changed.clear()
            machines.warn()
            cluster, rejection = machines.config.cluster, machines.rejection
            if view.cluster != cluster or (view.config_failure and not rejection):
                await self._projector.record(Configured(cluster=cluster))
            failure = rejection and Failure(kind="bad_config", note=self._private.note(str(rejection)))
            if failure and failure != view.config_failure:
                await self._projector.record(ConfigRejected(failure=failure))
            await machines.changed.wait()

    async def _end_at_damage(self) -> None:
        """What an unreadable event said is unknown. A new epoch learns all anew from Ray and the cloud."""
        raise LogGap(f"event {await self._damaged.get()} of the log cannot be read")

    def _hear(self, event: Event) -> None:
        if isinstance(event, Unreadable):
            self._damaged.put_nowait(event.seq)
        elif isinstance(event, Configured):  # It may be a deposed daemon's last word.
            self._machines.changed.set()
