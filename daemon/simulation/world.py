"""A cluster, its cloud, its log and its daemons, for a script to play with."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine
from importlib.metadata import version
from typing import Any, Final, TypeVar

from tidegate.daemon.core.planner import solver_version
from tidegate.daemon.core.view import View
from tidegate.daemon.simulation.cloud import CloudTraits, ModelCloud
from tidegate.daemon.simulation.faults import Dice, Faults
from tidegate.daemon.simulation.gcs import Miscount
from tidegate.daemon.simulation.log import MemoryLog
from tidegate.daemon.simulation.loop import VirtualLoop
from tidegate.daemon.simulation.process import MemoryFiles, Process
from tidegate.daemon.simulation.ray import ModelRay
from tidegate.daemon.workers.cloud import CloudWorker
from tidegate.daemon.workers.decider import Decider
from tidegate.daemon.workers.listing import Lister
from tidegate.daemon.workers.projector import Projector
from tidegate.events import FORMAT, Cluster, Configured, DaemonStarted, Event, RayLost
from tidegate.events.log import Deposed, LogGap

RESTART_S: Final = (1, 10)
POLL_S: Final = 1
VERSION: Final = version("tidegate")
SOLVER: Final = solver_version()

T = TypeVar("T")
E = TypeVar("E", bound=Event)
Program = Callable[[Process, asyncio.TaskGroup], Coroutine[None, None, None]]


class World:
    """Everything follows from the seed. Times are seconds since the run began."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        seed: int = 0,
        miscount: Miscount | None = None,
        cloud: CloudTraits | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.random = random.Random(f"script {seed}")
        self.view = View()
        """That of the daemon that started last."""
        self.crashes = 0
        self.private = MemoryFiles()
        self._loop = VirtualLoop()
        self._dice = Dice(seed)
        self._dice.faults = faults or Faults()
        head = cluster.node_types.get(cluster.head_type)
        self.log = MemoryLog(self._loop, self._dice)
        self.ray = ModelRay(self._loop, self._dice, miscount or Miscount(), head.resources if head else {})
        self.cloud = ModelCloud(self._loop, self._dice, self.ray, cluster, cloud or CloudTraits())
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: asyncio.Future[Any] = self._loop.create_future()
        self._daemons: dict[Process, asyncio.Event] = {}
        """Each with the signal that the cluster file was edited."""

    @property
    def now(self) -> float:
        return self._loop.time()

    @property
    def faults(self) -> Faults:
        return self._dice.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        self._dice.faults = faults

    def run(self, script: Callable[[], Awaitable[T]], daemon: bool = True) -> T:
        """Play a script to its end, once. An exception in a daemon ends the run too."""
        outer = random.getstate()
        random.seed(self._dice.random())  # Retries draw their jitter from it.
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                return runner.run(self._play(script, daemon))
        finally:
            random.setstate(outer)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def until(self, condition: Callable[[], object], within_s: float) -> None:
        deadline_s = self.now + within_s
        while not condition():
            if self.now >= deadline_s:
                raise TimeoutError(f"still not so after {within_s:g} s, at {self.now:.0f} s")
            await asyncio.sleep(POLL_S)

    def events(self, kind: type[E]) -> list[E]:
        return [event for event in self.log.events if isinstance(event, kind)]

    def configure(self, cluster: Cluster) -> None:
        """Edit the cluster file."""
        self.cloud.cluster = cluster
        for edited in self._daemons.values():
            edited.set()

    def start(self) -> None:
        """Start a daemon, which deposes any other."""
        self.spawn(self._supervise(self._daemon))

    def start_worker(self) -> None:
        """Start a further process of cloud workers."""
        self.spawn(self._supervise(self._worker))

    def crash(self) -> None:
        """Kill every running daemon. Only `start` brings one back."""
        for process in self._daemons:
            process.restarts = False
            process.killed.set()

    def jump_clock(self, seconds: float) -> None:
        self.log.clock_error_s += seconds

    def lose_tail(self, events: int) -> None:
        self.log.lose_tail(events)

    def replace_head(self) -> None:
        self.ray.replace_head()

    async def _play(self, script: Callable[[], Awaitable[T]], daemon: bool) -> T:
        if daemon:
            self.start()
        playing = asyncio.ensure_future(script())
        await asyncio.wait([playing, self._failure], return_when=asyncio.FIRST_COMPLETED)
        self.faults = Faults()
        if self._failure.done():
            self._failure.result()
        return playing.result()

    def spawn(self, coroutine: Coroutine[None, None, None]) -> None:
        """Run something beside the script. If it raises, so does the run."""

        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._failure.done():
                self._failure.set_exception(error)

        self._tasks.append(self._loop.create_task(coroutine))
        self._tasks[-1].add_done_callback(report)

    async def _supervise(self, program: Program) -> None:
        """As systemd does: run it again when it ends, unless a newer daemon has deposed it."""
        while True:
            process = Process(self._dice, self.log, self.cloud, self.ray)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(_raise_when(process.killed))
                    tasks.create_task(program(process, tasks))
            except* Deposed:
                process.restarts &= process is next(reversed(self._daemons))
            except* (_Killed, LogGap):
                self.crashes += 1
            process.killed.set()
            await asyncio.sleep(self._dice.uniform(*RESTART_S) if process.restarts else 0)
            self._daemons.pop(process, None)
            if not process.restarts:
                return

    async def _worker(self, process: Process, tasks: asyncio.TaskGroup) -> None:
        projector = await self._project(process, tasks)
        await CloudWorker(projector, lambda: process, process, self.private).run()

    async def _daemon(self, process: Process, tasks: asyncio.TaskGroup) -> None:
        edited = self._daemons[process] = asyncio.Event()
        projector = await self._project(process, tasks)
        self.view, epoch = projector.view, f"{self._dice.getrandbits(32):08x}"
        started = DaemonStarted(epoch=epoch, format=FORMAT, version=VERSION, solver=SOLVER)
        decider = Decider(projector, started)
        await decider.take_charge()
        await projector.record(Configured(cluster=self.cloud.cluster))
        tasks.create_task(decider.run())
        tasks.create_task(CloudWorker(projector, lambda: process, process, self.private).run())
        tasks.create_task(Lister(projector, lambda: process, self.private, epoch).run())
        tasks.create_task(self._watch_ray(projector, decider))
        while await edited.wait():
            edited.clear()
            await projector.record(Configured(cluster=self.cloud.cluster))

    async def _project(self, process: Process, tasks: asyncio.TaskGroup) -> Projector:
        projector = Projector(process, View())
        tasks.create_task(projector.run())
        await projector.reach(len(self.log.events))
        return projector

    async def _watch_ray(self, projector: Projector, decider: Decider) -> None:
        while True:
            if not self.ray.reachable:
                await projector.record(RayLost(epoch=decider.epoch, reason="unreachable"))
                await self.until(lambda: self.ray.reachable, within_s=float("inf"))
            async for report in self.ray.gcs.reports():
                await decider.report([report])


class _Killed(Exception):
    """Ends a simulated process."""


async def _raise_when(killed: asyncio.Event) -> None:
    await killed.wait()
    raise _Killed
