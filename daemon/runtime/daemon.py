"""`tidegate run`: gets hold of a log and of Ray, and serves one term in charge after another."""

import asyncio
import logging
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, TypeVar

from tidegate.daemon import config
from tidegate.daemon.core.view import View
from tidegate.daemon.ray.claim import Claim
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.daemon.runtime import presence
from tidegate.daemon.runtime.journal import Journal
from tidegate.daemon.runtime.keeper import Keeper, Retention, prune_private
from tidegate.daemon.runtime.machines import Machines
from tidegate.daemon.runtime.metrics import Metrics
from tidegate.daemon.runtime.own_nats import OwnNats, locked
from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.service import Service, together
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.daemon.runtime.term import Term
from tidegate.daemon.workers.projector import Projector
from tidegate.events import FORMAT, phrases
from tidegate.events.errors import TidegateError
from tidegate.events.jetstream import JetStreamLog, Link, connect
from tidegate.events.log import Deposed, LogGap
from tidegate.events.subjects import LogName
from tidegate.events.words import counted
from tidegate.providers.base import Site

RAY_START_S: Final = 5
"""How long a head that is not there yet is given, unless a service manager runs us."""
RETRY_S: Final = 0.5
SILENCE_S: Final = 3
"""How long the daemon in charge may fail to answer before another takes over."""

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    file: Path
    place: Place
    ray_address: str
    retention: Retention
    standby: bool = False
    replicas: int | None = None
    metrics: tuple[str, int] | None = None


async def run_daemon(settings: Settings, service: Service) -> None:
    place = settings.place
    name = LogName(config.read(settings.file).cluster.name, place.shadow)
    place.make()
    if place.nats:
        async with connect(place.nats) as link, Gcs(settings.ray_address) as gcs:
            await Daemon(settings, service, link, gcs).run(place.nats, name)
        return
    with locked(place.state_dir / "daemon.lock") as lock, closing(OwnNats(place.state_dir)) as own:
        if not lock:
            raise TidegateError(
                f"another tidegate daemon is running with the state directory {place.state_dir}"
            )
        url = await own.take_over()
        async with connect(url) as link, Gcs(settings.ray_address) as gcs:
            daemon = Daemon(_within_disk(settings, own.directory), service, link, gcs)
            await together(daemon.run(url, name), own.supervise(lambda: link.problem))


def _within_disk(settings: Settings, store: Path) -> Settings:
    """Never let the log take more than half of the room that the disk has for it."""
    room = shutil.disk_usage(store).free + sum(block.stat().st_size for block in store.rglob("*.blk"))
    size_bytes = min(settings.retention.size_bytes, room // 2)
    return replace(settings, retention=replace(settings.retention, size_bytes=size_bytes))


async def when_ray_answers(call: Callable[[], Awaitable[T]], service: Service, patient: bool) -> T:
    """Repeat a call to Ray. An impatient caller is refused at once, or soon where Ray may be starting."""
    began, said = time.monotonic(), None
    status = service.status
    while True:
        try:
            answer = await call()
            service.status = status
            return answer
        except RayProblem as problem:
            absent = problem.reason == "unreachable"
            if patient or (absent and service.managed):
                if problem.reason != said:
                    logger.warning("%s", problem)
                    said, service.status = problem.reason, problem.__str__
                    service.ready()
            elif not absent or time.monotonic() - began > RAY_START_S:
                raise
        await asyncio.sleep(RETRY_S)


async def head_address(gcs: Gcs) -> str:
    if address := await gcs.head_address():
        return address
    raise RayProblem("unreachable", f"Ray at {gcs.address} has no head node yet")


class Daemon:
    def __init__(self, settings: Settings, service: Service, link: Link, gcs: Gcs) -> None:
        self._settings = settings
        self._place = settings.place
        self._service = service
        self._link = link
        self._gcs = gcs
        self._view: View | None = None
        self._in_charge = False
        self._established = settings.standby
        """Whether the start went well, after which trouble with Ray is waited out."""
        self._metrics = Metrics(lambda: self._view, self._problem)
        service.status = self._status

    async def run(self, url: str, name: LogName) -> None:
        settings = self._settings
        head_ip = await when_ray_answers(lambda: head_address(self._gcs), self._service, self._established)
        site = Site(self._place.state_dir, settings.ray_address, head_ip, shadow=name.shadow)
        machines = Machines(settings.file, site)
        await machines.load()
        self._service.reload = machines.source.reload
        jobs = [self._serve(url, name, machines), machines.watch()]
        await together(*jobs, *([self._metrics.serve(*settings.metrics)] if settings.metrics else []))

    async def _serve(self, url: str, name: LogName, machines: Machines) -> None:
        """Whenever the log is not what we took it for, begin again from what it holds."""
        while True:
            log = JetStreamLog(self._link, name)
            try:
                await log.create(self._settings.replicas)
                await Shelf(log).create(self._settings.replicas)
                self._view = view = await Shelf(log).view()
                if view.daemon and view.daemon.format > FORMAT:
                    raise TidegateError(
                        f"tidegate {view.daemon.version} wrote this log, in a newer format than ours"
                    )
                projector = Projector(log, view)
                await together(projector.run(), self._take_turn(url, log, projector, machines))
            except LogGap as gap:
                logger.warning("Starting a new epoch from what Ray and the cloud show, since %s", gap)
            except Deposed:
                logger.warning("Another decision came before ours, so this epoch is over")
            finally:
                self._in_charge = False
            await asyncio.sleep(RETRY_S)

    async def _take_turn(self, url: str, log: JetStreamLog, projector: Projector, machines: Machines) -> None:
        settings, view, private = self._settings, projector.view, self._place.private
        if settings.standby:
            self._place.note(url, log.name)
            await self._stand_by(log, view)
        elif other := await presence.in_charge(log, SILENCE_S):
            raise TidegateError(
                f"another tidegate daemon ({other}) is in charge of cluster {log.name.cluster}. "
                "To have this one take over when that one fails, add --standby"
            )
        claim = None if log.name.shadow else Claim(self._gcs, await log.identity())
        term = Term(projector, machines, self._gcs, claim, private)

        async def serve() -> None:
            if claim:
                await when_ray_answers(claim.take, self._service, self._established)
            self._place.note(url, log.name)
            projector.listeners += [Journal(view, private), self._metrics.hear]
            await term.begin()
            self._in_charge = self._established = True
            self._service.ready()
            await together(term.run(), prune_private(private, view, settings.retention.age))

        try:
            await together(serve(), presence.answer(log), Keeper(log, view, settings.retention).run())
        finally:
            if claim:
                await claim.release()

    async def _stand_by(self, log: JetStreamLog, view: View) -> None:
        """Return once whoever was in charge has been silent for long enough."""
        said, fence, misses = None, view.fence, 0
        self._service.ready()
        while misses * presence.ANSWER_TIMEOUT_S <= SILENCE_S:
            _, other = await asyncio.gather(asyncio.sleep(presence.ANSWER_TIMEOUT_S), presence.in_charge(log))
            misses = 0 if other or view.fence != fence else misses + 1
            fence = view.fence
            if other and other != said:
                logger.info("Standing by for the daemon in charge (%s)", said := other)

    def _problem(self) -> str | None:
        return self._link.problem or (None if self._in_charge else "the daemon is not in charge")

    def _status(self) -> str:
        view = self._view
        if problem := self._link.problem:
            return problem
        if not (view and self._in_charge):
            return "standing by" if view and self._settings.standby else "starting"
        if view.ray_problem == "not_read":
            return "in charge, and about to read Ray's load"
        if view.ray_problem:
            return f"not scaling: {phrases.RAY_PROBLEMS[view.ray_problem]}"
        return f"in charge of {counted(sum(node.managed for node in view.nodes.values()), 'worker')}"
