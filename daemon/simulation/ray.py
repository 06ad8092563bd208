"""A model of Ray: it queues work, places it, runs it and answers drains."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count as counter
from typing import Final, Literal, NamedTuple

from tidegate.daemon.core.shapes import Shape, shape_of
from tidegate.daemon.simulation.faults import Dice
from tidegate.daemon.simulation.gcs import Gcs, Miscount
from tidegate.daemon.simulation.loop import VirtualLoop
from tidegate.daemon.simulation.nodes import UNNOTICED, Kind, RayNode, Work
from tidegate.daemon.simulation.placement import Pool
from tidegate.events import Bundles, Gang, Labels, Raylet, Resources, Selector, Strategy

DEATH_NOTICED_S: Final = 12
"""How long the GCS goes on showing a killed raylet."""

Answer = Literal["accepted", "busy", "driver", "no_answer"]
Cause = Literal["terminated", "preempted", "died", "drained"]


class Killed(NamedTuple):
    at_s: float
    node: RayNode
    kind: Kind
    cause: Cause


@dataclass(eq=False)
class Job:
    """What one call submitted."""

    ray: "ModelRay"
    work: list[Work]
    strategy: Strategy = "PACK"

    @property
    def running(self) -> int:
        return sum(each.node is not None for each in self.work)

    @property
    def finished(self) -> int:
        return sum(each.finished_s is not None for each in self.work)

    @property
    def pending(self) -> int:
        return len(self.work) - self.running - self.finished

    @property
    def nodes(self) -> list[RayNode]:
        return list({each.node: None for each in self.work if each.node})

    def end(self) -> None:
        self.ray.end(self.work)


class ModelRay:
    """Work that dies with its node is queued again, and recorded in `killed`."""

    def __init__(self, loop: VirtualLoop, dice: Dice, miscount: Miscount, head: Resources) -> None:
        self.gcs = Gcs(loop, dice, miscount)
        self.nodes: dict[str, RayNode] = {}
        self.killed: list[Killed] = []
        self.unfinished = 0
        self._loop = loop
        self._dice = dice
        self._pool = Pool(dice)
        self._numbers = counter(1)
        self._queues: dict[str, deque[Work]] = {}
        self._gangs: dict[str, Job] = {}
        self.head = self.join(head, head=True)

    @property
    def workers(self) -> list[RayNode]:
        return [node for node in self.nodes.values() if node is not self.head]

    @property
    def reachable(self) -> bool:
        return self.gcs.reachable

    @reachable.setter
    def reachable(self, value: bool) -> None:
        self.gcs.reachable = value
        self.gcs.wake_readers()

    def submit(
        self,
        resources: Resources,
        count: int = 1,
        duration_s: float | None = None,
        selectors: Sequence[Selector] = (),
        actor: bool = False,
    ) -> Job:
        shape, now_s = _shape(resources, selectors), self._loop.time()
        work = [Work("actor" if actor else "task", shape, now_s, duration_s) for _ in range(count)]
        self.unfinished += count
        self._enqueue(shape, work)
        return Job(self, work)

    def submit_gang(
        self,
        bundles: Sequence[Resources],
        strategy: Strategy = "PACK",
        duration_s: float | None = None,
        selectors: Sequence[Selector] = (),
    ) -> Job:
        """A placement group, which is removed `duration_s` after it is placed."""
        gang, now_s = f"group{next(self._numbers)}", self._loop.time()
        work = [Work("bundle", _shape(each, selectors), now_s, duration_s, gang) for each in bundles]
        self.unfinished += len(work)
        job = self._gangs[gang] = Job(self, work, strategy)
        self._place_gang(gang)
        return job

    def hold(self, node: RayNode, kind: Literal["object", "driver", "owner"]) -> Job:
        """Put the only copy of an object on a node, or a driver, or a worker that owns objects."""
        work = Work(kind, _shape({}, ()), self._loop.time())
        self.unfinished += 1
        node.take(work)
        self._start(node, [work])
        return Job(self, [work])

    def request(self, bundles: Iterable[Bundles]) -> None:
        """`request_resources`."""
        self.gcs.requested = tuple(bundles)
        self.gcs.wake_readers()

    def end(self, work: Sequence[Work]) -> None:
        """Finish what runs of it, and withdraw what waits."""
        freed: dict[RayNode, None] = {}
        for each in work:
            if each.finished_s is not None:
                continue
            each.finished_s = self._loop.time()
            self.unfinished -= 1
            self._gangs.pop(each.gang, None)
            if each.gang in self.gcs.gangs:
                self.gcs.show_gang(each.gang, None)
            if node := each.node:
                freed[node] = None
                self._stop(node, each)
            elif not each.gang:
                self._queues[each.shape.key].remove(each)
                self._drop_if_empty(each.shape.key)
                self.gcs.count(each.shape, -1)
        for node in freed:
            self._fill(node)

    def join(
        self, resources: Resources, labels: Labels | None = None, instance: str = "", head: bool = False
    ) -> RayNode:
        number = next(self._numbers)
        name, address = f"{number:08x}", f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
        raylet = Raylet(
            id=name,
            ray_node_id=name,
            instance=instance,
            address=address,
            head=head,
            total={key: amount for key, amount in resources.items() if amount},
            labels={"ray.io/node-id": name, **(labels or {})},
        )
        node = self.nodes[name] = RayNode(raylet, self._loop.time())
        if head:
            self.gcs.session = name
        self.gcs.joined(node)
        self._pool.add(node)
        self._fill(node)
        return node

    def kill(self, node: RayNode, cause: Cause = "died") -> None:
        if not node.alive:
            return
        lost, now_s = list(node.work), self._loop.time()
        node.alive = False
        del self.nodes[node.id]
        self._pool.remove(node)
        self._loop.call_later(0 if cause == "drained" else DEATH_NOTICED_S, self.gcs.left, node)
        for work in lost:
            self.killed.append(Killed(now_s, node, work.kind, cause))
            if work.kind in ("object", *UNNOTICED):
                self.end([work])
            else:
                self._stop(node, work)
        node.settle(now_s)
        for work in lost:
            if work.finished_s is None and not work.gang:
                self._enqueue(work.shape, [work])
        for gang in dict.fromkeys(work.gang for work in lost if work.gang):
            self._place_gang(gang)

    def replace_head(self) -> None:
        """A new GCS: every raylet of the old one exits, and the same work is submitted again."""
        old = list(self.nodes.values())
        for node in old:
            self._pool.remove(node)
        for node in old:
            self.kill(node)
            self.gcs.left(node)
        self.head = self.join(self.head.raylet.total, head=True)

    def drain(self, raylet: str, close: bool) -> Answer:
        """Ray's own answer, which overlooks drivers. A closed raylet exits once it is idle."""
        node = self.nodes.get(raylet)
        if not self.reachable or (not node and any(each.id == raylet for each in self.gcs.usage)):
            return "no_answer"
        if node and not node.closed:
            if not close and not node.idle:
                return "busy"
            node.closed = True
            self._pool.remove(node)
            self._fill(node)
        return "accepted"

    def _enqueue(self, shape: Shape, work: list[Work]) -> None:
        self.gcs.count(shape, len(work))
        waiting = deque(work)
        while waiting and shape.key not in self._queues and (node := self._pool.choose(shape)):
            node.take(waiting[0])
            self._start(node, [waiting.popleft()])
            self.gcs.landed(shape, 1, node, waited=False)
        if waiting:
            self._queues.setdefault(shape.key, deque()).extend(waiting)

    def _fill(self, node: RayNode) -> None:
        """Offer a node's room to what waits, one shape after another in no fixed order."""
        self._changed(node)
        if node.closed and node.idle:
            self.kill(node, "drained")
        if node.closed or not node.alive:
            return
        for gang in list(self.gcs.gangs):
            self._place_gang(gang)
        queues = [queue for queue in self._queues.values() if node.fits(queue[0].shape)]
        self._dice.shuffle(queues)
        for queue in queues:
            shape, taken = queue[0].shape, []
            while queue and node.fits(shape):
                node.take(queue[0])
                taken.append(queue.popleft())
            if taken:
                self._drop_if_empty(shape.key)
                self._start(node, taken)
                self.gcs.landed(shape, len(taken), node, waited=True)

    def _drop_if_empty(self, key: str) -> None:
        if not self._queues[key]:
            del self._queues[key]

    def _place_gang(self, gang: str) -> None:
        job = self._gangs[gang]
        missing = [each for each in job.work if not each.node]
        shown = None
        if self._pool.place_gang(job.strategy, job.work):
            for node in job.nodes:
                self._start(node, [each for each in missing if each.node is node])
        else:
            shapes = {each.shape.key: each.shape for each in missing}
            counts = Counter(each.shape.key for each in missing)
            bundles = tuple(shape.bundles(counts[key]) for key, shape in shapes.items())
            shown = Gang(id=gang, strategy=job.strategy, bundles=bundles)
        if shown != self.gcs.gangs.get(gang):
            self.gcs.show_gang(gang, shown)

    def _start(self, node: RayNode, work: list[Work]) -> None:
        for each in work:
            each.started_s = self._loop.time()
            if each.duration_s is not None:
                ending = self._gangs[each.gang].work if each.gang else [each]
                each.timer = self._loop.call_later(each.duration_s, self.end, ending)
        self._changed(node)

    def _stop(self, node: RayNode, work: Work) -> None:
        if work.timer:
            work.timer.cancel()
            work.timer = None
        node.release(work)

    def _changed(self, node: RayNode) -> None:
        node.settle(self._loop.time())
        self._pool.update(node)
        self.gcs.touch(node)


def _shape(resources: Resources, selectors: Sequence[Selector]) -> Shape:
    return shape_of(Bundles(resources=resources, selectors=tuple(selectors)))
