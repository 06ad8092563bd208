"""Corrects the demand of light actors: those that name no resources, or only memory.

Each shows as needing a CPU, yet holds none once it runs, so one free CPU serves them all. The table of
actors tells how many there are. It also lists those that still wait for their arguments, and are no demand.
So it is believed only while it changes, or while the raylets hold a request for every one of them.
"""

import time
from collections import Counter
from contextlib import suppress
from typing import Final, NamedTuple

from tidegate.daemon.ray import backlog, shapes, tenants, wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem

MEMORY: Final = frozenset({"memory", "object_store_memory"})
LEAST_CPU: Final = 0.0001
"""Keeps an actor's memory from being reserved where no CPU is free."""
LAG_S: Final = 3.0
"""Longer than the load lags behind the table."""
REFRESH_S: Final = 1.0
CALL_TIMEOUT_S: Final = 1

Kind = tuple[backlog.Needs, frozenset[tuple[str, str]]]
"""What an actor shows as needing, and its label selector."""


class Reading(NamedTuple):
    at: float
    pending: Counter[Kind]
    unplaced: Counter[Kind]
    queued: Counter[backlog.Needs]


class LightActors:
    def __init__(self, gcs: Gcs) -> None:
        self._gcs = gcs
        self._readings: list[Reading] = []
        """Of the last `LAG_S`, and the one before. None while no demand could be theirs."""
        self._rested_at = 0.0

    async def correct(self, state: wire.Message) -> None:
        """Leave the CPU to one of each kind."""
        entries = state.pending_resource_requests
        suspects = [(kind, each) for each in entries if each.count > 1 and (kind := _kind(each.request))]
        pending = Counter({kind: each.count for kind, each in suspects})
        if not pending:
            self._readings.clear()
        elif self._is_due(pending):
            await self._read(pending)
        for kind, each in suspects if self._readings else ():
            if (others := self._light(kind, each.count) - 1) > 0:
                each.count -= others
                if len(each.request.resources_bundle) > 1:
                    memory = entries.add(request=each.request, count=others)
                    memory.request.resources_bundle["CPU"] = LEAST_CPU

    def _is_due(self, pending: Counter[Kind]) -> bool:
        now, last = time.monotonic(), self._readings[-1] if self._readings else None
        current = last and pending <= last.pending and now < last.at + REFRESH_S
        return not current and now >= self._rested_at

    async def _read(self, pending: Counter[Kind]) -> None:
        now, unplaced, queued = time.monotonic(), Counter[Kind](), Counter[backlog.Needs]()
        with suppress(RayProblem):  # Then the demand counts as Ray shows it.
            for actor in await tenants.unplaced_actors(self._gcs, CALL_TIMEOUT_S):
                if MEMORY.issuperset(actor.required_resources):
                    needs = frozenset([("CPU", 1), *actor.required_resources.items()])
                    unplaced[needs, frozenset(actor.label_selector.items())] += 1
            if unplaced:
                queued = await backlog.queued_at_raylets(self._gcs)
        self._rested_at = now + (time.monotonic() - now) / tenants.TIME_SHARE
        readings = self._readings or [Reading(now, Counter(), Counter(), Counter())]
        self._readings = [*readings, Reading(now, pending, unplaced, queued)]
        while self._readings[1].at <= now - LAG_S:
            del self._readings[0]

    def _light(self, kind: Kind, count: int) -> int:
        """How many of those pending are light actors. If any are, so is a rise until the table is read."""
        listed = [reading.unplaced[kind] for reading in self._readings]
        all_queued = any(reading.queued[kind[0]] >= min(listed) for reading in self._readings)
        believed = max(listed) if all_queued else max(listed) - min(listed)
        unread = max(0, count - self._readings[-1].pending[kind]) if believed else 0
        return min(count, believed + unread)


def _kind(request: wire.Message) -> Kind | None:
    """None if no light actor looks like this."""
    needs = request.resources_bundle
    if needs.get("CPU") != 1 or not MEMORY.issuperset(needs.keys() - {"CPU"}):
        return None
    selector = shapes.selector_of(request.label_selectors[0]) if request.label_selectors else ()
    return frozenset(needs.items()), frozenset(selector)
