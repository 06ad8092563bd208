"""Ray's account of itself: up to a second old, and miscounted while work lands."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.shapes import Shape, resources_of
from tidegate.daemon.simulation.faults import Dice
from tidegate.daemon.simulation.loop import VirtualLoop
from tidegate.daemon.simulation.nodes import RayNode
from tidegate.events import Bundles, Gang, LoadReported, Usage

REFRESH_S: Final = 1


@dataclass(frozen=True, kw_only=True)
class Miscount:
    """How Ray errs when work lands. The defaults follow measurements of Ray 2.61."""

    over_s: float = 6
    """For up to this long, it counts as both running and pending."""
    under_s: float = 1.2
    """For up to this long, it counts as neither; a whole queue may vanish as a node joins."""
    chance: float = 0.5
    """That a landing of work that had to wait errs, one way or the other."""
    fresh_chance: float = 0
    """The same, for work that finds room as it is submitted."""

    @classmethod
    def up_to(cls, seconds: float) -> "Miscount":
        """Every landing errs."""
        return cls(over_s=seconds, under_s=seconds, chance=1, fresh_chance=1)


@dataclass(eq=False)
class _News:
    """What has changed since one reader's last report."""

    nodes: dict[RayNode, None] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    gangs: dict[str, None] = field(default_factory=dict)
    ready: asyncio.Event = field(default_factory=asyncio.Event)


class Gcs:
    """`usage`, `pending`, `gangs` and `requested` are all that an autoscaler can know."""

    def __init__(self, loop: VirtualLoop, dice: Dice, miscount: Miscount) -> None:
        self.miscount = miscount
        self.session = ""
        self.reachable = True
        self.usage: dict[RayNode, Usage] = {}
        self.pending: dict[str, Bundles] = {}
        self.gangs: dict[str, Gang] = {}
        self.requested: tuple[Bundles, ...] = ()
        self._loop = loop
        self._dice = dice
        self._phase_s = dice.uniform(0, REFRESH_S)
        self._refresh: asyncio.TimerHandle | None = None
        self._changes = _News()
        self._readers: list[_News] = []
        self._counts: Counter[str] = Counter()
        self._hidden: set[RayNode | str] = set()
        self._revealed: set[RayNode | str] = set()
        """Shown at the next refresh for certain, so that no error outlasts its bound."""
        self._idle_since_s: dict[RayNode, float | None] = {}

    def idle_ms(self, node: RayNode) -> int | None:
        since_s = self._idle_since_s.get(node)
        return None if since_s is None else round((self._loop.time() - since_s) * 1000)

    def count(self, shape: Shape, change: int) -> None:
        self._counts[shape.key] += change
        self.touch(shape)

    def touch(self, changed: RayNode | Shape) -> None:
        """Show it afresh at the next refresh."""
        if isinstance(changed, Shape):
            self._changes.shapes[changed.key] = changed
        else:
            self._changes.nodes[changed] = None
        if not self._refresh:
            wait_s = REFRESH_S - (self._loop.time() + 1e-6 - self._phase_s) % REFRESH_S
            self._refresh = self._loop.call_later(wait_s + 1e-6, self._publish)

    def landed(self, shape: Shape, count: int, node: RayNode, waited: bool) -> None:
        """So many pending tasks or actors have just started on a node."""
        errs, dice, late_s = self.miscount, self._dice, 0.0
        if dice.hit(errs.chance if waited else errs.fresh_chance):
            if errs.over_s and (not errs.under_s or dice.hit(0.5)):
                late_s = dice.uniform(0, errs.over_s)
            else:
                self._hide(node)
                if self._loop.time() - node.joined_s <= REFRESH_S and dice.hit(0.5):
                    self._hide(shape)
        if late_s:
            self._loop.call_later(late_s, self.count, shape, -count)
        else:
            self.count(shape, -count)

    def joined(self, node: RayNode) -> None:
        """Like exits and gangs, this shows at once. Until its first refresh a node is free, but not idle."""
        self.usage[node] = Usage(raylet=node.id)
        self.touch(node)
        self._announce(_News(nodes={node: None}))

    def left(self, node: RayNode) -> None:
        self.usage.pop(node, None)
        self._idle_since_s.pop(node, None)
        self._announce(_News(nodes={node: None}))

    def show_gang(self, gang_id: str, gang: Gang | None) -> None:
        if gang:
            self.gangs[gang_id] = gang
        else:
            self.gangs.pop(gang_id, None)
        self._announce(_News(gangs={gang_id: None}))

    def wake_readers(self) -> None:
        self._announce(_News())

    async def reports(self) -> AsyncIterator[LoadReported]:
        """A full report, then what changes. It ends when the GCS is unreachable or replaced."""
        news = _News(dict.fromkeys(self.usage), {}, dict.fromkeys(self.gangs))
        session, requested = self.session, self.requested
        known: set[RayNode] = set()
        self._readers.append(news)
        try:
            full, pending = self._report(news, known), tuple(self.pending.values())
            yield replace(full, full=True, session=session, pending=pending, requested=requested)
            while await news.ready.wait() and self.reachable and session == self.session:
                report = self._report(news, known)
                if requested != self.requested:
                    report = replace(report, requested=(requested := self.requested))
                yield report
        finally:
            self._readers.remove(news)

    def _report(self, news: _News, known: set[RayNode]) -> LoadReported:
        live = [node for node in news.nodes if node in self.usage]
        left = [node for node in news.nodes if node in known and node not in self.usage]
        report = LoadReported(
            epoch="",
            uptime_ms=0,
            joined=tuple(node.raylet for node in live if node not in known),
            usage=tuple(replace(self.usage[node], idle_ms=self.idle_ms(node)) for node in live),
            left=tuple(node.id for node in left),
            pending=tuple(self.pending.get(key) or shape.bundles(0) for key, shape in news.shapes.items()),
            gangs=tuple(self.gangs[each] for each in news.gangs if each in self.gangs),
            gangs_left=tuple(each for each in news.gangs if each not in self.gangs),
        )
        known.update(live)
        known.difference_update(left)
        news.nodes, news.shapes, news.gangs = {}, {}, {}
        news.ready.clear()
        return report

    def _hide(self, what: RayNode | Shape) -> None:
        """Keep a node's usage as it was, or a shape's count at zero, for a while."""
        key = what.key if isinstance(what, Shape) else what
        if key not in self._hidden and key not in self._revealed:
            self._hidden.add(key)
            self._loop.call_later(self._dice.uniform(0, self.miscount.under_s), self._reveal, key, what)

    def _reveal(self, key: RayNode | str, what: RayNode | Shape) -> None:
        self._hidden.remove(key)
        self._revealed.add(key)
        self.touch(what)

    def _publish(self) -> None:
        changes, self._changes, self._refresh = self._changes, _News(), None
        self._revealed.clear()
        changes.nodes = {node: None for node in changes.nodes if self._show_node(node)}
        changes.shapes = {key: shape for key, shape in changes.shapes.items() if self._show_shape(shape)}
        if changes.nodes or changes.shapes:
            self._announce(changes)

    def _show_node(self, node: RayNode) -> bool:
        if not node.alive or node in self._hidden:
            return False
        kinds = {work.kind for work in node.work}
        used = {name: total - node.free[name] for name, total in node.size.items() if total > node.free[name]}
        usage = Usage(
            raylet=node.id,
            used=resources_of(used),
            draining=node.closed,
            driver="driver" in kinds,
            actors="actor" in kinds,
            gangs=tuple(sorted({work.gang for work in node.work if work.gang})) if "bundle" in kinds else (),
        )
        before = self.usage[node], self._idle_since_s.get(node)
        self.usage[node], self._idle_since_s[node] = usage, node.idle_since_s
        return before != (usage, node.idle_since_s)

    def _show_shape(self, shape: Shape) -> bool:
        count = 0 if shape.key in self._hidden else self._counts[shape.key]
        before = self.pending.pop(shape.key, None)
        if count:
            self.pending[shape.key] = replace(before, count=count) if before else shape.bundles(count)
        return count != (before.count if before else 0)

    def _announce(self, changes: _News) -> None:
        for news in self._readers:
            news.nodes |= changes.nodes
            news.shapes |= changes.shapes
            news.gangs |= changes.gangs
            news.ready.set()
