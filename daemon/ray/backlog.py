"""Holds back a new queue that is only a submitter's note of what it had yet to ask for.

That note can be a second old. When one stage of a job takes over the last one's room, no usage changes,
and the note alone would buy nodes for tasks that already run. A real queue has requests at a raylet too.
"""

import time
from collections import Counter
from typing import Final

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem

HOLD_S: Final = 2.5
"""Longer than a stale note shows. One that stays is real: its first tasks wait for their workers."""
CALL_TIMEOUT_S: Final = 1

Needs = frozenset[tuple[str, float]]


class Backlogs:
    def __init__(self, gcs: Gcs) -> None:
        self._gcs = gcs
        self._held_until: dict[Needs, float] = {}
        """For all that was pending at the last poll. Zero once it has been let through."""

    async def hold_back(self, state: wire.Message) -> None:
        """Take such queues out of the state."""
        now, pending = time.monotonic(), state.pending_resource_requests
        needs = [frozenset(each.request.resources_bundle.items()) for each in pending]
        until = {each: self._held_until.get(each, now + HOLD_S) for each in needs}
        noted = await self._only_noted() if any(due > now for due in until.values()) else set()
        self._held_until = {each: due if due > now and each in noted else 0 for each, due in until.items()}
        for index in reversed(range(len(needs))):
            if self._held_until[needs[index]]:
                del pending[index]

    async def _only_noted(self) -> set[Needs]:
        try:
            return {needs for needs, count in (await queued_at_raylets(self._gcs)).items() if not count}
        except RayProblem:  # Then all demand counts.
            return set()


async def queued_at_raylets(gcs: Gcs) -> Counter[Needs]:
    """For all that is pending, how many requests the raylets hold. The rest is submitters' notes."""
    reply, queued = await gcs.call(wire.GET_USAGE, CALL_TIMEOUT_S), Counter[Needs]()
    for demand in reply.resource_usage_data.resource_load_by_shape.resource_demands:
        count = demand.num_ready_requests_queued + demand.num_infeasible_requests_queued
        queued[frozenset(demand.shape.items())] += count
    return queued
