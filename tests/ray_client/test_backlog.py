"""A new queue counts at once if a raylet has it, and after a while if only its submitter speaks of it."""

from types import SimpleNamespace

import pytest

from tidegate.daemon.ray import backlog, wire
from tidegate.daemon.ray.gcs import RayProblem

ONE, TWO = {"CPU": 1}, {"CPU": 2}


class Ray:
    def __init__(self):
        self.backlogs = backlog.Backlogs(self)
        self.now, self.calls, self.answers = 100, 0, True

    async def call(self, method, _):
        self.calls += 1
        if not self.answers:
            raise RayProblem("unreachable", "no answer")
        return method.reply(
            resource_usage_data={"resource_load_by_shape": {"resource_demands": self.demands}}
        )

    async def read(self, *demands, after_s=0.125):
        """Each demand is a shape, its requests at raylets and its backlog. Returns the counts let through."""
        self.now += after_s
        self.demands = [{"shape": shape, "num_ready_requests_queued": queued} for shape, queued, _ in demands]
        pending = [
            {"request": {"resources_bundle": shape}, "count": sum(counts)} for shape, *counts in demands
        ]
        reply = wire.GET_STATE.reply(cluster_resource_state={"pending_resource_requests": pending})
        await self.backlogs.hold_back(reply.cluster_resource_state)
        return [each.count for each in reply.cluster_resource_state.pending_resource_requests]


@pytest.fixture
def ray(monkeypatch):
    ray = Ray()
    monkeypatch.setattr(backlog, "time", SimpleNamespace(monotonic=lambda: ray.now))
    return ray


async def test_a_stale_backlog_never_shows_and_holds_up_no_other_shape(ray):
    assert await ray.read((ONE, 0, 6), (TWO, 10, 4)) == [14]
    assert await ray.read((ONE, 0, 6), (TWO, 0, 4), after_s=1) == [4]
    assert await ray.read(after_s=60) == []
    assert await ray.read((ONE, 0, 6)) == []


async def test_a_backlog_shows_once_a_raylet_queues_any_of_it(ray):
    assert await ray.read((ONE, 0, 6)) == []
    assert await ray.read((ONE, 1, 5)) == [6]


async def test_a_backlog_behind_slow_workers_shows_after_the_hold_and_is_not_asked_about_again(ray):
    assert await ray.read((ONE, 0, 14)) == []
    assert await ray.read((ONE, 0, 14), after_s=backlog.HOLD_S) == [14]
    assert (await ray.read((ONE, 0, 14)), ray.calls) == ([14], 1)


async def test_all_demand_counts_if_ray_does_not_say_where_it_is(ray):
    ray.answers = False
    assert await ray.read((ONE, 0, 6)) == [6]
