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
    unplaced: Counter[Kind]
    queued: Counter[backlog.Needs]


class LightActors:
    def __init__(self, gcs: Gcs) -> None:
        self._gcs = gcs
        self._counts: Counter[Kind] = Counter()
        self._readings: list[Reading] = []
        """Of the last `LAG_S`, and the one before. None while no demand could be theirs."""

    async def correct(self, state: wire.Message) -> None:
        """Leave the CPU to one of each kind."""
        pending = state.pending_resource_requests
        suspects = [(kind, each) for each in pending if each.count > 1 and (kind := _kind(each.request))]
        before, self._counts = self._counts, Counter({kind: each.count for kind, each in suspects})
        if not suspects:
            self._readings.clear()
        elif self._counts - before or time.monotonic() >= self._readings[-1].at + REFRESH_S:
            await self._read()
        for kind, each in suspects:
            if (others := min(each.count, self._believed(kind)) - 1) > 0:
                each.count -= others
                if len(each.request.resources_bundle) > 1:
                    pending.add(request=each.request, count=others).request.resources_bundle["CPU"] = (
                        LEAST_CPU
                    )

    async def _read(self) -> None:
        now, unplaced, queued = time.monotonic(), Counter[Kind](), Counter[backlog.Needs]()
        with suppress(RayProblem):  # Then the demand counts as Ray shows it.
            for actor in await tenants.unplaced_actors(self._gcs, CALL_TIMEOUT_S):
                if MEMORY.issuperset(actor.required_resources):
                    needs = frozenset([("CPU", 1), *actor.required_resources.items()])
                    unplaced[needs, frozenset(actor.label_selector.items())] += 1
            if unplaced:
                queued = await backlog.queued_at_raylets(self._gcs)
        readings = self._readings or [Reading(now, Counter(), Counter())]
        self._readings = [*readings, Reading(now, unplaced, queued)]
        while self._readings[1].at <= now - LAG_S:
            del self._readings[0]

    def _believed(self, kind: Kind) -> int:
        counts = [reading.unplaced[kind] for reading in self._readings]
        all_queued = any(reading.queued[kind[0]] >= min(counts) for reading in self._readings)
        return max(counts) if all_queued else max(counts) - min(counts)


def _kind(request: wire.Message) -> Kind | None:
    """None if no light actor looks like this."""
    needs = request.resources_bundle
    if needs.get("CPU") != 1 or not MEMORY.issuperset(needs.keys() - {"CPU"}):
        return None
    selector = shapes.selector_of(request.label_selectors[0]) if request.label_selectors else ()
    return frozenset(needs.items()), frozenset(selector)
